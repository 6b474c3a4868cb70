"""How a convolution's outputs are cut into tiles, and moved between tiles and row-major order.

With a dilation d, a tile's outputs lie d apart, and d tiles interleave in a *block* of 2·d.
"""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Window

from ...runtime.jit import inline, routine
from ...runtime.memory import ceil_div
from ...simd.vectors import item, lanes, load, no_unroll, store
from ..output import Output, store_pooled
from ..shape import Conv
from ..slabs import Slabs, grid, plan_slabs


class Tiling(NamedTuple):
    slabs: Slabs
    corners: Array  # where each tile's input starts in the slab
    steps: tuple[int, ...]  # in the slab, along the outer axis (0 if there are two) and the others
    planes: int  # 1 or 4
    outputs: int  # of a tile: 4 or 8
    positions: Array  # of each result in a piece, from its first; past the sample if over an edge
    piece_positions: int
    sample_positions: int


def fits(conv: Conv) -> bool:
    window, pool = conv.window, conv.pool
    if sorted(window.kernel) not in ([1, 3, 3], [3, 3, 3]) or max(window.stride) > 1:
        return False
    if pool is None:
        return True
    # Each pooling window must lie within one tile, and be consecutive outputs of it.
    size, gap, pooled = _tile_shape(conv)
    within = pool.stride == pool.kernel and gap.max() == 1 and (pooled <= size).all()
    return bool(within and (np.diff(pooled[size > 1]) >= 0).all())


def tile_count(conv: Conv) -> int:
    return conv.batch * prod(_blocks(conv).out) * prod(_tile_shape(conv)[1].tolist())


def _tile_shape(conv: Conv) -> tuple[Array, Array, Array]:
    """Along each axis: a tile's outputs, their distance, and the length of the pool."""
    tiled, pooled = np.array(conv.window.kernel) > 1, conv.pool.kernel if conv.pool else (1, 1, 1)
    return np.where(tiled, 2, 1), np.where(tiled, conv.window.dilation, 1), np.array(pooled)


def _blocks(conv: Conv) -> Window:
    """The blocks, as if they were the windows of a pool that may hang over the edge."""
    size, gap, pooled = _tile_shape(conv)
    counts = map(ceil_div, (conv.pool or conv.window).out, (size // pooled * gap).tolist())
    block = tuple((size * gap).tolist())
    return Window(conv.window.out, block, block, (1, 1, 1), (0, 0, 0), tuple(counts))


@lru_cache(maxsize=128)
def plan_tiles(conv: Conv) -> Tiling:
    (size, gap, pooled), blocks, out = _tile_shape(conv), _blocks(conv), conv.y_shape[1:4]
    slabs = plan_slabs(Conv(conv.window, blocks, conv.sizes, conv.dtype))
    results = size // pooled  # of a tile
    frames = blocks.out[0] // slabs.per_sample  # blocks in a piece, along T
    strides = np.array([prod(slabs.extent[1:]), slabs.extent[2], 1]) * conv.channels
    block_origins = grid((frames, *blocks.out[1:]), results * gap)
    origins = (block_origins[:, :, None] + grid(gap)[:, None, :]).reshape(3, -1)  # of the tiles
    corners = np.add.outer(np.arange(slabs.per_slab) * slabs.piece_size, strides * pooled @ origins)
    t, h, w = origins[:, :, None] + grid(results, gap)[:, None, :]
    positions = np.where((h < out[1]) & (w < out[2]), (t * out[1] + h) * out[2] + w, prod(out))
    return Tiling(
        slabs,
        corners.ravel(),
        steps=(0, *(strides * gap)[size > 1].tolist())[-3:],
        planes=1 if conv.taps == 9 else 4,
        outputs=int(size.prod()),
        positions=positions.ravel(),
        piece_positions=frames * int(results[0] * gap[0]) * out[1] * out[2],
        sample_positions=prod(out),
    )


@inline
def store_tiles(output: Output, rows: Array, width: int, tiling: Tiling, tiles: range) -> None:
    """Write out these tiles of the batch, from a matrix with a row for each of their outputs."""
    results, filters, at = tiling.outputs // output.members, output.filters, 0
    for tile in tiles:
        entry, first, room = _locate(tiling, tile * results)
        for result in range(results):
            position = item(tiling.positions, entry + result)
            if position < room and len(output.winners):
                store_pooled(output, first + position, rows, at, width)
            elif position < room:
                for f in range(0, filters, lanes(rows)):
                    value = load(rows, at + f, lanes(rows))
                    store(output.values, (first + position) * filters + f, filters - f, value)
                    no_unroll()
            at += output.members * width


@routine
def load_tiles(
    rows: Array, width: int, dy: Array, filters: int, tiling: Tiling, tiles: range
) -> None:
    """The inverse of `store_tiles`, without a pool. What hangs over an edge is zero."""
    at = 0
    for tile in tiles:
        entry, first, room = _locate(tiling, tile * tiling.outputs)
        for output in range(tiling.outputs):
            position = item(tiling.positions, entry + output)
            for f in range(0, filters, lanes(dy)):
                count = filters - f if position < room else 0
                store(rows, at + f, lanes(dy), load(dy, (first + position) * filters + f, count))
                no_unroll()
            at += width


@inline
def _locate(tiling: Tiling, result: int) -> tuple[int, int, int]:
    """For the batch's results in tile order: one's entry in `tiling.positions`, the position of its
    piece in the batch, and the number of positions from there to the end of the sample."""
    piece, entry = _unsigned_divmod(result, len(tiling.positions))
    sample, number = _unsigned_divmod(piece, tiling.slabs.per_sample)
    before = number * tiling.piece_positions
    return entry, sample * tiling.sample_positions + before, tiling.sample_positions - before


@inline
def _unsigned_divmod(a: int, b: int) -> tuple[int, int]:
    """Faster than `divmod`, which corrects for a negative a."""
    quotient = int(np.int64(np.uint64(a) // np.uint64(b)))
    return quotient, a - quotient * b
