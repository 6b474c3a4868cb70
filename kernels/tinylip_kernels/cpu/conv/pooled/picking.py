"""The weight gradient of fused convolution and pooling, for inputs with few channels.

    dW[k, f] += dy[f] · x[patch of f's winner][k]

A small patch cannot fill the lanes, as `sparse.py` would have it. The filters can, but each wants
the patch of another member of the window. So the slab is rewritten with the members side by side:
in place of each value stand the values that all the members have there. One instruction then
lets every lane pick its own winner's.
"""

from math import prod
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import Window

from ...dense.blocks import summed
from ...runtime.jit import inline
from ...runtime.memory import lane_count, round_up
from ...runtime.threads import kernel, share
from ...simd.tiles import NINE, TWO, add_picked, load_narrow, look_up, read, spaced, write
from ...simd.vectors import (
    clear,
    interleave,
    item,
    keep_rolled,
    lanes,
    load,
    load_bytes,
    prefetch,
    select,
    store,
)
from ..slabs import SLAB_SIZE, Layout, Slabs, layout, part_count, transfer

BLOCK = 64  # windows that go past one group of nine taps
MOST_MEMBERS = 8
LARGEST = 1 << 20  # elements of a rewritten slab


def suits(window: Window, pool: Window, batch: int, channels: int, dtype: np.dtype) -> bool:
    members = prod(pool.kernel)
    if max(pool.kernel) > 2 or members > lane_count(dtype):
        return False
    return members * _slabs(window, pool, batch, channels).size <= LARGEST


def _slabs(window: Window, pool: Window, batch: int, channels: int) -> Layout:
    return layout(window, pool, batch, channels, channels, SLAB_SIZE // prod(pool.kernel))


def weight_grad(
    x: Array, dy: Array, winners: Array, window: Window, pool: Window, shape: tuple[int, int, int]
) -> tuple[Array, Array]:
    """dW as (K, F), and db. `shape` is the batch, channels and filters of the flat arrays."""
    (batch, channels, filters), members, step = shape, prod(pool.kernel), lane_count(x.dtype)
    plan = _slabs(window, pool, batch, channels)
    parts, depth = part_count(plan.slabs.pieces, batch * prod(pool.out)), len(plan.depths)
    sums = empty((parts, round_up(depth, 9) + 1, round_up(filters, step)), x.dtype)  # dW, then db
    size = round_up(plan.size, 16) + 16
    arrays = sums.ravel(), x, dy, winners
    settings = filters, members, (0,) * min(step, MOST_MEMBERS), *plan.tables, size
    scratch = 2 * members * size + 2 * BLOCK * step, x.dtype
    _weight_grad(2 * dy.size * depth, parts, parts, *arrays, *settings, scratch=scratch)
    total = summed(sums)
    return total[:depth, :filters], total[-1, :filters]


@kernel
def _weight_grad(
    part: int,
    worker: int,
    parts: int,
    sums: Array,
    x: Array,
    dy: Array,
    winners: Array,
    filters: int,
    members: int,
    table: Any,
    slabs: Slabs,
    rows: Array,
    depths: Array,
    size: int,
    scratches: Array,
) -> None:
    slab, step, piece_windows = scratches[worker], lanes(x), slabs.piece_rows // members
    width, listed_at = round_up(filters, step), 2 * members * size
    dw_at, db_at = part * (len(sums) // parts), (part + 1) * (len(sums) // parts) - width
    clear(sums, dw_at, len(sums) // parts)
    first, end = share(part, parts, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, x, slabs, piece, count, True)
        sides = slab[_side_by_side(slab, count * slabs.piece_size, size, rows, members) :]
        for start in range(0, count * piece_windows, BLOCK):
            windows = min(BLOCK, count * piece_windows - start)
            for f in range(0, filters, step):
                db = load(sums, db_at + f, step)
                for i in range(windows):
                    at = (piece * piece_windows + start + i) * filters + f
                    prefetch(dy, at + BLOCK * filters)
                    winner = load_bytes(winners, at, len(winners) - at, dy)
                    gradient = select(winner < members, load(dy, at, filters - f), 0)
                    winner = select(winner < members, winner, 0)
                    write(slab, listed_at + 2 * i * step, step, (gradient, winner))
                    db += gradient
                    keep_rolled()
                store(sums, db_at + f, step, db)
                for k in range(0, len(depths), len(NINE)):
                    group = look_up(spaced(NINE, k, len(depths) - 1, 1), depths, 0)
                    group = look_up(group, members, 0)  # each times `members`
                    tile = read(sums, dw_at + k * width + f, width, NINE)
                    for i in range(windows):
                        gradient, winner = read(slab, listed_at + 2 * i * step, step, TWO)
                        corner = item(rows, (start + i) * members) * members
                        candidates = load_narrow(sides, corner, group, table)
                        tile = add_picked(tile, candidates, winner, gradient)
                    write(sums, dw_at + k * width + f, width, tile)


@inline
def _side_by_side(slab: Array, length: int, size: int, rows: Array, members: int) -> int:
    """Each pooled axis doubles the slab: every value is paired with its neighbour on that axis.

    Each copy goes after the one before. Returns where the last one starts.
    """
    step, at, copies = lanes(slab), 0, 1
    while copies < members:
        gap, out = item(rows, members // (2 * copies)), at + copies * size
        length -= gap
        for i in range(0, copies * length, step):
            pairs = interleave(load(slab, at + i, step), load(slab, at + copies * gap + i, step))
            write(slab, out + 2 * i, step, pairs)
            keep_rolled()
        at, copies = out, 2 * copies
    return at
