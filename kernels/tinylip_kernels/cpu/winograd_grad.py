"""The weight gradient of `winograd.py`, by the chain rule through its three stages.

There, each product is m = v·u, of a transformed input and a transformed weight. So

    dm = (dy₀, dy₀ + dy₁, dy₀ − dy₁, −dy₁)        du = Σ v·dm over the tiles        dW = ruleᵀ·du

and the saving is the same as in the forward pass.
"""

from tinylip_kernels import Array

from .dense import summed
from .gemm import Indirect, Matrix, Panels, multiply, offsets
from .jit import inline
from .memory import ceil_div, empty, lane_count, round_up
from .slabs import Places, Slabs, locate, part_count, transfer
from .threads import kernel, share
from .tiles import FOUR, load_each, spaced, store_each
from .vectors import Vector, clear, lanes, load, splat, store
from .winograd_plan import Tiled, Tiling
from .winograd_rules import PLANE, transform_band, weight_rule

BAND = 64  # tiles in one product
RESIDENT = 100_000  # elements of du that can be counted on to stay in the L2 cache
OUTER_RULE = ((1, 0), (1, 1), (1, -1), (0, -1))  # the factors of dy₀ and dy₁


def weight_grad(x: Array, dy: Array, filters: int, tiled: Tiled) -> Array:
    """dW as (taps, C, F), for flat arrays."""
    (plan, tiling, places), dtype, step = tiled, x.dtype, lane_count(x.dtype)
    taps, channels = 9 if tiling.planes == 1 else 27, plan.slabs.channels
    points, width, rows = (
        tiling.planes * PLANE,
        round_up(filters, step),
        plan.slabs.pieces * plan.slabs.piece_rows,
    )
    # A task takes one part of the tiles, and one block of the channels.
    parts = part_count(plan.slabs.pieces, 4 * rows // taps)
    block = round_up(ceil_div(channels, ceil_div(points * channels * filters, RESIDENT)), step)
    block = max(block, min(round_up(channels, step), 32))
    sums = empty((parts, taps, channels, filters), dtype)

    # After the slab come a band's v, dm and dy, and then du.
    v_pitch, m_pitch, u_pitch = (
        PLANE * block + 16,
        PLANE * width + 16,
        round_up(block * filters, 32) + 16,
    )
    v_at = round_up(plan.size + step, 16)
    m_at = v_at + BAND * v_pitch
    y_at = m_at + BAND * m_pitch
    u_at = y_at + BAND * 8 * width
    regions = v_at, v_pitch, m_at, m_pitch, y_at, u_at, u_pitch
    arrays = (
        sums.ravel(),
        x,
        dy,
        weight_rule(taps, dtype),
        offsets(block, 1),
        offsets(BAND, v_pitch),
    )
    settings = parts, filters, plan.slabs, plan.rows, tiling, places, regions
    tasks, scratch = parts * ceil_div(channels, block), (u_at + points * u_pitch, dtype)
    _weight_grad(4 * rows * channels * filters, tasks, *arrays, *settings, scratch=scratch)
    return summed(sums)


@kernel
def _weight_grad(
    task: int,
    worker: int,
    sums: Array,
    x: Array,
    dy: Array,
    rule: tuple[Array, Array, Array],
    v_rows: Array,
    v_depths: Array,
    parts: int,
    filters: int,
    slabs: Slabs,
    corners: Array,
    tiling: Tiling,
    places: Places,
    regions: tuple[int, ...],
    scratches: Array,
) -> None:
    slab, (v_at, v_pitch, m_at, m_pitch, y_at, u_at, u_pitch) = scratches[worker], regions
    step, block, width = lanes(x), len(v_rows), (m_pitch - 16) // PLANE
    part, low = task % parts, task // parts * block
    channels, outputs = min(block, slabs.channels - low), tiling.outputs
    piece_tiles, points = slabs.piece_rows // outputs, tiling.planes * PLANE
    clear(slab, u_at, points * u_pitch)
    first, end = share(part, parts, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, x, slabs, piece, count, True)
        bands = ceil_div(count * piece_tiles, BAND)
        for number in range(bands):
            start, stop = share(number, bands, count * piece_tiles)
            for result in range((stop - start) * outputs):
                position = locate(places, slabs, piece, start * outputs + result)
                for f in range(0, filters, step):
                    gradient = (
                        load(dy, position * filters + f, filters - f)
                        if position >= 0
                        else splat(dy, 0)
                    )
                    store(slab, y_at + result * width + f, step, gradient)
            for plane in range(tiling.planes):
                transform_band(
                    slab[low:],
                    corners[start:stop],
                    tiling.steps,
                    plane,
                    channels,
                    v_at - low,
                    v_pitch,
                )
                for i in range(stop - start):
                    for f in range(0, width, step):
                        _expand(
                            slab,
                            y_at + i * outputs * width + f,
                            plane,
                            m_at + i * m_pitch + f,
                            width,
                        )
                for point in range(PLANE):
                    du = Matrix(slab, u_at + (plane * PLANE + point) * u_pitch, filters)
                    transposed = Indirect(slab, v_at + point * block, v_rows, 0, v_depths)
                    dm = Panels(slab, m_at + point * width, step, m_pitch, stop - start, filters)
                    multiply(du, du, transposed, dm, channels)

    (entries, by_point, by_tap), size = rule, slabs.channels * filters
    dw = Matrix(sums, part * len(by_tap) * size + low * filters, size)
    for tap in range(len(by_tap)):
        clear(sums, dw.at + tap * size, channels * filters)
    every_du = Panels(slab, u_at, step, u_pitch, points, channels * filters)
    multiply(dw, dw, Indirect(entries, 0, by_tap, 0, by_point), every_du, len(by_tap))


@inline
def _expand(slab: Array, at: int, plane: int, out: int, width: int) -> None:
    """One plane of a tile's dm, for one vector of filters."""
    line, down = spaced(FOUR, 0, 3, width), 4 * width
    a, b, c, d = load_each(slab, at, line)
    if plane:
        (near, far), (e, f, g, h) = OUTER_RULE[plane], load_each(slab, at + down, line)
        a, b, c, d = near * a + far * e, near * b + far * f, near * c + far * g, near * d + far * h
    top, bottom, column = _shares(a, b), _shares(c, d), spaced(FOUR, 0, 3, down)
    for j in range(4):
        store_each(slab, out + j * width, column, _shares(top[j], bottom[j]))


@inline
def _shares(first: Vector, second: Vector) -> tuple[Vector, ...]:
    return first, first + second, first - second, 0 - second
