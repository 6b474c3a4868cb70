"""The weight gradient of `winograd.py`, by the chain rule through its three stages.

There, each product is m = v·u, of a transformed input and a transformed weight. So

    dm = (dy₀, dy₀ + dy₁, dy₀ − dy₁, −dy₁)        du = Σ v·dm over the tiles        dW = ruleᵀ·du

and the saving is the same as in the forward pass.
"""

from tinylip_kernels import Array
from tinylip_kernels.backends import get_num_threads
from tinylip_kernels.buffers import empty

from ...dense.blocks import summed
from ...dense.gemm import Indirect, Matrix, Panels, Series, multiply, multiply_series, offsets
from ...runtime.jit import inline
from ...runtime.memory import ceil_div, lane_count, round_up
from ...runtime.threads import kernel, share
from ...simd.tiles import FOUR, read, write
from ...simd.vectors import Vector, clear, lanes
from ..slabs import part_count, transfer
from .places import load_tiles
from .rules import PLANE, pitch_for, transform_band, weight_rule
from .tiling import Tiling

BAND = 64  # tiles in one product
LARGEST = 1 << 21  # elements of du in one task
OUTER_RULE = ((1, 0), (1, 1), (1, -1), (0, -1))  # the factors of dy₀ and dy₁


def weight_grad(x: Array, dy: Array, filters: int, tiling: Tiling) -> Array:
    """dW as (taps, C, F), for flat arrays."""
    slabs, dtype, step = tiling.slabs, x.dtype, lane_count(x.dtype)
    taps, points, channels = 9 if tiling.planes == 1 else 27, tiling.planes * PLANE, slabs.channels
    width, rows = round_up(filters, step), slabs.pieces * slabs.piece_rows
    # A task takes one part of the tiles, and one block of the channels. Each block computes dm
    # anew, so there are only as many as the threads or the memory call for. No sum depends on them.
    parts = part_count(slabs.pieces, 4 * rows // taps)
    blocks = max(ceil_div(get_num_threads(), parts), ceil_div(points * channels * filters, LARGEST))
    block = round_up(max(ceil_div(channels, blocks), min(channels, 32)), step)
    sums, tasks = empty((parts, taps, channels, filters), dtype), parts * ceil_div(channels, block)

    # After the slab come a band's v, dm and dy, and then du.
    v_at, u_pitch = round_up(tiling.size + step, 16), round_up(block * filters, 32) + 16
    m_at = v_at + BAND * pitch_for(block)
    y_at = m_at + BAND * pitch_for(width)
    u_at = y_at + BAND * 8 * width
    tables = weight_rule(taps, dtype), offsets(block, 1), offsets(BAND, pitch_for(block))
    arguments = (
        sums.ravel(),
        x,
        dy,
        *tables,
        parts,
        filters,
        tiling,
        (v_at, m_at, y_at, u_at, u_pitch),
    )
    scratch = u_at + points * u_pitch, dtype
    _weight_grad(4 * rows * channels * filters, tasks, *arguments, scratch=scratch)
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
    tiling: Tiling,
    regions: tuple[int, ...],
    scratches: Array,
) -> None:
    slab, slabs, (v_at, m_at, y_at, u_at, u_pitch) = scratches[worker], tiling.slabs, regions
    step, block, width = lanes(x), len(v_rows), round_up(filters, lanes(x))
    part, low = task % parts, task // parts * block
    channels, points = min(block, slabs.channels - low), tiling.planes * PLANE
    v, m_pitch = Matrix(slab, v_at, pitch_for(block)), pitch_for(width)
    series = Series(PLANE, u_pitch, u_pitch, block, width)  # from point to point
    clear(slab, u_at, points * u_pitch)
    first, end = share(part, parts, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, x, slabs, piece, count, True)
        tiles = count * slabs.piece_rows // tiling.outputs
        for band in range(ceil_div(tiles, BAND)):
            start, stop = share(band, ceil_div(tiles, BAND), tiles)
            load_tiles(Matrix(slab, y_at, width), dy, filters, tiling, piece, (start, stop))
            corners = tiling.corners[start:stop]
            for plane in range(tiling.planes):
                transform_band(v, corners, tiling.steps, plane, low, low + channels)
                for i in range(stop - start):
                    source = y_at + i * tiling.outputs * width
                    for f in range(0, width, step):
                        _expand(slab, source + f, plane, m_at + i * m_pitch + f, width)
                du = Matrix(slab, u_at + plane * PLANE * u_pitch, filters)
                transposed = Indirect(slab, v_at, v_rows, 0, v_depths)
                dm = Panels(slab, m_at, step, m_pitch, stop - start, filters)
                multiply_series(du, du, transposed, dm, channels, series)

    (entries, by_point, by_tap), size = rule, slabs.channels * filters
    dw = Matrix(sums, part * len(by_tap) * size + low * filters, size)
    for tap in range(len(by_tap)):
        clear(sums, dw.at + tap * size, channels * filters)
    every_du = Panels(slab, u_at, step, u_pitch, points, channels * filters)
    multiply(dw, dw, Indirect(entries, 0, by_tap, 0, by_point), every_du, len(by_tap))


@inline
def _expand(slab: Array, at: int, plane: int, out: int, width: int) -> None:
    """One plane of a tile's dm, for one vector of filters."""
    down = 4 * width
    a, b, c, d = read(slab, at, width, FOUR)
    if plane:
        (near, far), (e, f, g, h) = OUTER_RULE[plane], read(slab, at + down, width, FOUR)
        a, b, c, d = near * a + far * e, near * b + far * f, near * c + far * g, near * d + far * h
    top, bottom = _shares(a, b), _shares(c, d)
    for j in range(4):
        write(slab, out + j * width, down, _shares(top[j], bottom[j]))


@inline
def _shares(first: Vector, second: Vector) -> tuple[Vector, ...]:
    return first, first + second, first - second, 0 - second
