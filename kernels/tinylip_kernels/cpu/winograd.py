"""3×3 and 3×3×3 convolutions with fewer multiplications: Winograd's F(2, 3) along each axis.

Two adjacent outputs of the kernel (g₀, g₁, g₂) on the inputs d₀ … d₃ take four products, not six:

    m₀ = (d₀ − d₂)·g₀                 m₁ = (d₁ + d₂)·(g₀ + g₁ + g₂)/2         y₀ = m₀ + m₁ + m₂
    m₃ = (d₁ − d₃)·g₂                 m₂ = (d₂ − d₁)·(g₀ − g₁ + g₂)/2         y₁ = m₁ − m₂ − m₃

A 2×2 tile of outputs so takes 16 products for 36, and a 2×2×2 tile 64 for 216. With channels, each
product is a matrix product, beside which the additions are cheap. And a tile is a pooling window.
"""

from functools import cache, lru_cache, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Window

from .dense import matmul
from .gemm import Indirect, Matrix, Strided, multiply, offsets, pack, panels
from .jit import inline
from .memory import aligned, ceil_div, empty, lane_count, round_up
from .pool import pool_members
from .slabs import Layout, Places, Slabs, grid, layout, locate, places_of, transfer
from .threads import kernel, share, task_count
from .tiles import FOUR, load_each, spaced, store_each
from .vectors import Vector, item, lanes

WEIGHT_RULE = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
OUTER_RULE = ((0, 2, -1), (1, 2, 1), (2, 1, -1), (1, 3, -1))  # d[first] + sign·d[second]
PLANE = 16  # products of a 2×2 tile. A third axis makes four such planes.


class Tiling(NamedTuple):
    steps: tuple[int, ...]  # in the slab, along the outer axis (0 if there are two) and the others
    planes: int
    members: int  # outputs of a tile that are pooled into one result
    band: int  # tiles that are worked on together


@lru_cache(maxsize=128)
def tile(
    window: Window, pool: Window | None, batch: int, channels: int, filters: int
) -> tuple[Layout, Tiling, Places] | None:
    """The slabs with a row for each tile, the tiling and its places; None if it would not pay."""
    axes = [axis for axis in range(3) if window.kernel[axis] > 1]
    if len(axes) < 2 or {*window.kernel} - {1, 3} or max(window.stride) > 1:
        return None
    tiled = np.array(window.kernel) > 1
    size, gap = np.where(tiled, 2, 1), np.where(tiled, window.dilation, 1)  # of a tile's outputs
    pooled, out = (np.array(pool.kernel), pool.out) if pool else (np.ones(3, int), window.out)
    if pool and (pool.stride != pool.kernel or gap.max() > 1 or (pooled > size).any()):
        return None
    if (np.diff(pooled[axes]) < 0).any():  # a window's members must be neighbours in the tile
        return None
    # With a dilation d, a tile's outputs lie d apart, and d tiles interleave in a block of 2·d.
    results = size // pooled
    blocks = tuple(map(ceil_div, out, (results * gap).tolist()))
    points, count = 4 ** len(axes), batch * prod(blocks) * prod(gap.tolist())
    direct = batch * prod(out) * int(pooled.prod()) * prod(window.kernel) * channels * filters
    # Besides its products, each point costs transforms and memory traffic, of tiles and weights.
    if points * (count * (channels + 10) * (filters + 6) + 32 * channels * filters) > direct:
        return None

    block = tuple((size * gap).tolist())
    blocking = Window(window.out, block, block, (1, 1, 1), (0, 0, 0), blocks)
    plan = layout(window, blocking, batch, channels, channels)
    slabs, frames = plan.slabs, blocks[0] // plan.slabs.per_sample
    strides = np.array([prod(slabs.extent[1:]), slabs.extent[2], 1]) * channels
    firsts = grid((frames, *blocks[1:]), results * gap)
    origins = (firsts[:, :, None] + grid(gap)[:, None, :]).reshape(3, -1)
    corners = np.add.outer(np.arange(slabs.per_slab) * slabs.piece_size, strides * pooled @ origins)
    places = places_of(origins, grid(results, gap), out, frames * int(results[0] * gap[0]))
    steps = (0, *(strides * gap)[axes].tolist())[-3:]
    band = 24 if channels * filters < 128 * 128 else 48  # large weights want more use per reading
    tiling = Tiling(steps, points // PLANE, int(pooled.prod()), band)
    return plan._replace(rows=corners.ravel()), tiling, places


def convolve(
    y: Array,
    winners: Array,
    x: Array,
    w: Array,
    bias: Array,
    relu: bool,
    tiled: tuple[Layout, Tiling, Places],
) -> None:
    """Fill y, and `winners` unless it is empty. All arrays are flat, except w, which is (K, F)."""
    (plan, tiling, places), dtype, filters = tiled, x.dtype, len(bias)
    channels, step = plan.slabs.channels, lane_count(dtype)
    taps, width = len(w) // channels, round_up(filters, step)
    packed = empty((taps, channels * width), dtype)
    _pack_taps(16 * w.size, taps, packed.ravel(), w.ravel(), channels, filters, width)
    weights = aligned((tiling.planes * PLANE * channels * width,), dtype)
    weights[:] = matmul(_weight_rule(taps, dtype), packed).ravel()
    starts = np.zeros(2 * width, dtype)  # zeros, and then the bias
    starts[width : width + filters] = bias

    # After the slab come a band's transformed inputs (v), their products (m), and its outputs (y).
    # The odd cache line between tiles keeps them from competing for the same cache sets.
    v_pitch, m_pitch = PLANE * round_up(channels, step) + 16, PLANE * width + 16
    v_at = round_up(plan.size + step, 16)
    m_at = v_at + tiling.band * v_pitch
    y_at = m_at + tiling.band * m_pitch
    work = len(weights) * plan.slabs.pieces * plan.slabs.piece_rows // 4
    tasks = task_count(plan.slabs.pieces, work)
    arrays = y, winners, x, weights, starts, filters, relu, plan.slabs, plan.rows, tiling, places
    tables = offsets(tiling.band, v_pitch), offsets(channels, 1)
    scratch = y_at + tiling.band * 8 * width, dtype
    regions = v_at, v_pitch, m_at, m_pitch, y_at
    _convolve(work, tasks, tasks, *arrays, *tables, regions, scratch=scratch)


@cache
def _weight_rule(taps: int, dtype: np.dtype) -> Array:
    """The (products, taps) matrix that applies the rule along every axis."""
    return np.asarray(reduce(np.kron, [WEIGHT_RULE] * (2 if taps == 9 else 3)), dtype)


@kernel
def _pack_taps(
    tap: int, _: int, packed: Array, w: Array, channels: int, filters: int, width: int
) -> None:
    source = Strided(w, tap * channels * filters, filters, 1)
    pack(packed, tap * channels * width, source, channels, filters)


@kernel
def _convolve(
    task: int,
    worker: int,
    tasks: int,
    y: Array,
    winners: Array,
    x: Array,
    weights: Array,
    starts: Array,
    filters: int,
    relu: bool,
    slabs: Slabs,
    corners: Array,
    tiling: Tiling,
    places: Places,
    v_rows: Array,
    v_depths: Array,
    regions: tuple[int, ...],
    scratches: Array,
) -> None:
    slab, (v_at, v_pitch, m_at, m_pitch, y_at) = scratches[worker], regions
    channels, width, padded = slabs.channels, len(starts) // 2, (v_pitch - 16) // PLANE
    outputs = 4 if tiling.planes == 1 else 8
    piece_tiles, tile_results = slabs.piece_rows // outputs, outputs // tiling.members
    centre = 5 if tiling.planes == 1 else PLANE + 5  # m₁ on every axis: a part of each output
    first, end = share(task, tasks, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, x, slabs, piece, count, True)
        for start in range(0, count * piece_tiles, tiling.band):
            band = min(tiling.band, count * piece_tiles - start)
            for plane in range(tiling.planes):
                for i in range(band):
                    corner, v = item(corners, start + i), v_at + i * v_pitch
                    for c in range(0, channels, lanes(x)):
                        _transform(slab, corner + c, tiling.steps, plane, v + c, padded)
                for point in range(plane * PLANE, (plane + 1) * PLANE):
                    products = Matrix(slab, m_at + point % PLANE * width, m_pitch)
                    bias = Matrix(starts, width if point == centre else 0, 0)
                    inputs = Indirect(slab, v_at + point % PLANE * padded, v_rows, 0, v_depths)
                    w = panels(weights, point * channels * width, channels, width)
                    multiply(products, bias, inputs, w, band)
                for i in range(band):
                    m, out = m_at + i * m_pitch, y_at + i * outputs * width
                    for f in range(0, width, lanes(x)):
                        _restore(slab, m + f, plane, out + f, width)

            for result in range(band * tile_results):
                position = locate(places, slabs, piece, start * tile_results + result)
                if position >= 0:
                    source = Matrix(slab, y_at + result * tiling.members * width, width)
                    pool_members(
                        y, winners, position * filters, filters, source, tiling.members, relu
                    )


@inline
def _transform(slab: Array, at: int, steps: Any, plane: int, out: int, pitch: int) -> None:
    """One plane of a tile's inputs, for one vector of channels."""
    outer, down, across = steps
    first, second, sign = OUTER_RULE[plane]
    line, column = spaced(FOUR, 0, 3, across), spaced(FOUR, 0, 3, 4 * pitch)
    at, second = at + first * outer, (second - first) * outer
    a, b = _line(slab, at, line, second, sign), _line(slab, at + down, line, second, sign)
    c = _line(slab, at + 2 * down, line, second, sign)
    d = _line(slab, at + 3 * down, line, second, sign)
    for j in range(4):
        store_each(slab, out + j * pitch, column, _differences((a[j], b[j], c[j], d[j])))


@inline
def _line(slab: Array, at: int, line: Any, second: int, sign: int) -> tuple[Vector, ...]:
    """The rule along four neighbouring pixels, after the rule along the outer axis, if any."""
    d = load_each(slab, at, line)
    if second:
        d = _add(d, sign, load_each(slab, at + second, line))
    return _differences(d)


@inline
def _differences(d: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]


@inline
def _sums(m: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return m[0] + m[1] + m[2], m[1] - m[2] - m[3]


@inline
def _restore(slab: Array, at: int, plane: int, out: int, width: int) -> None:
    """Add one plane of products into a tile's outputs, for one vector of filters."""
    line, down = spaced(FOUR, 0, 3, width), 4 * width
    a, b = _sums(load_each(slab, at, line)), _sums(load_each(slab, at + down, line))
    c, d = _sums(load_each(slab, at + 2 * down, line)), _sums(load_each(slab, at + 3 * down, line))
    left, right = _sums((a[0], b[0], c[0], d[0])), _sums((a[1], b[1], c[1], d[1]))
    m = left[0], right[0], left[1], right[1]
    if plane <= 1:  # along the outer axis, y₀ starts with m₀, and y₁ with m₁
        store_each(slab, out + plane * down, line, m)
    if 1 <= plane <= 2:
        store_each(slab, out, line, _add(load_each(slab, out, line), 1, m))
    if plane >= 2:
        store_each(slab, out + down, line, _add(load_each(slab, out + down, line), -1, m))


@inline
def _add(a: tuple[Vector, ...], scale: int, b: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2], a[3] + scale * b[3]
