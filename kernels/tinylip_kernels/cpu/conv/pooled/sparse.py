"""The backward pass of fused convolution and pooling, over the winners alone.

Each filter has one winner per window, or none. For that winner's patch,

    dW[:, f] += dy · x[patch]        dx[patch] += dy · W[:, f]

A patch is a few contiguous runs, which are cut into vectors, and those into groups. Both kernels
hold one group's sums in registers while a list goes past. For dW that is the list of one filter's
winning patches, and for dx the list of the filters that won at one patch.
"""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import Window

from ...dense.blocks import summed
from ...dense.gemm import MANY_REGISTERS
from ...runtime.jit import inline
from ...runtime.memory import lane_count, on_line, round_up
from ...runtime.threads import kernel, share
from ...simd.tiles import NINE, add_each, add_outer, load_narrow, look_up, spaced, store_each
from ...simd.vectors import (
    clear,
    copy,
    item,
    lane_sum,
    lanes,
    load,
    lowest_bit,
    places_holding,
    put,
    splat,
)
from ..slabs import Layout, Slabs, layout, open_samples, part_count, sample_groups, transfer

GROUP = NINE  # vectors that are held at once: 3×3 and 3×3×3 patches fill whole groups
RESIDENT = 24_000  # bytes that can be counted on to stay in the L1 cache


@lru_cache(maxsize=128)
def chunked(
    window: Window, pool: Window, batch: int, channels: int, pitch: int, width: int
) -> tuple[Layout, Array, int]:
    """The slabs, where each vector of a patch starts (filled up to whole groups), and its lanes."""
    plan = layout(window, pool, batch, channels, pitch)
    width = min(width, 4) if plan.run_length <= 4 else width
    chunks = np.add.outer(plan.runs, np.arange(0, plan.run_length, width)).ravel()
    return plan, np.resize(chunks, round_up(len(chunks), len(GROUP))), width


def weight_grad(
    x: Array, dy: Array, winners: Array, window: Window, pool: Window, shape: tuple[int, int, int]
) -> tuple[Array, Array]:
    """dW as (K, F), and db. `shape` is the batch, channels and filters of the flat arrays."""
    (batch, channels, filters), dtype, members = shape, x.dtype, prod(pool.kernel)
    plan, chunks, width = chunked(window, pool, batch, channels, channels, lane_count(dtype))
    parts = part_count(plan.slabs.pieces, 4 * batch * prod(pool.out))
    held = len(GROUP) * width
    # So many windows at a time that the pixels which one group reads stay in the cache.
    block = min(max(RESIDENT // (members * min(channels, held) * dtype.itemsize), 16), 120) | 1
    dw = on_line((parts, len(chunks) // len(GROUP), filters, held), dtype)
    db = empty((parts, filters), dtype)
    slab_size = round_up(plan.size + width, 16)  # a run's last vector may reach past its end
    arrays = dw.ravel(), db.ravel(), x, dy, winners
    settings = filters, members, block, plan.slabs, plan.rows, chunks, (0,) * width, slab_size
    scratch = slab_size + 3 * filters * (block + 1) + 2, dtype
    _weight_grad(
        2 * dy.size * len(chunks) * width, parts, parts, *arrays, *settings, scratch=scratch
    )
    vectors = summed(dw).transpose(0, 2, 1).reshape(-1, filters)
    padded = round_up(plan.run_length, width)
    runs = vectors[: len(plan.runs) * padded].reshape(-1, padded, filters)
    return runs[:, : plan.run_length].reshape(-1, filters), db.sum(axis=0)


@kernel
def _weight_grad(
    part: int,
    worker: int,
    parts: int,
    dw: Array,
    db: Array,
    x: Array,
    dy: Array,
    winners: Array,
    filters: int,
    members: int,
    block: int,
    slabs: Slabs,
    rows: Array,
    chunks: Array,
    vector: Any,
    values_at: int,
    scratches: Array,
) -> None:
    slab, piece_windows = scratches[worker], slabs.piece_rows // members
    corners = slab[values_at + filters * (block + 1) :].view(np.int64)
    counts = corners[filters * block :]
    held, size = spaced(GROUP, 0, len(GROUP), len(vector)), filters * len(chunks) * len(vector)
    clear(dw, part * size, size)
    clear(db, part * filters, filters)
    clear(slab, 0, values_at)
    first, end = share(part, parts, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, x, slabs, piece, count, True)
        for start in range(0, count * piece_windows, block):
            for f in range(filters):
                # Every window is written down, but only a living one moves the list on. A branch
                # here would be as hard to predict as a coin.
                listed, total = f * block, item(db, part * filters + f)
                for window in range(start, min(start + block, count * piece_windows)):
                    at = (piece * piece_windows + window) * filters + f
                    winner = int(item(winners, at))
                    put(slab, values_at + listed, item(dy, at))
                    put(corners, listed, item(rows, window * members + min(winner, members - 1)))
                    listed += int(winner < members)
                put(counts, f, listed)
                sums = splat(dy, 0)
                for i in range(f * block, listed, lanes(dy)):
                    sums += load(slab, values_at + i, listed - i)
                put(db, part * filters + f, total + lane_sum(sums))
            at = part * size
            for chunk in range(0, len(chunks), len(GROUP)):
                group = look_up(spaced(GROUP, chunk, len(chunks), 1), chunks, 0)
                for f in range(filters):
                    tile = load_narrow(dw, at, held, vector)
                    for i in range(f * block, item(counts, f)):
                        patch = load_narrow(slab, item(corners, i), group, vector)
                        tile = add_outer(tile, slab, i, (values_at,), patch)
                    store_each(dw, at, held, tile)
                    at += len(GROUP) * len(vector)


def input_grad(
    dy: Array, winners: Array, w: Array, window: Window, pool: Window, shape: tuple[int, int, int]
) -> Array:
    """dx, for flat arrays."""
    (batch, channels, filters), dtype, members = shape, dy.dtype, prod(pool.kernel)
    # With whole vectors per pixel, patches that overlap read back exactly the vectors that were
    # just written. The processor forwards those at once, and would stall on any other overlap.
    width = min(4, lane_count(dtype)) if channels <= 4 else lane_count(dtype)
    pitch = round_up(channels, width)
    plan, chunks, width = chunked(window, pool, batch, channels, pitch, width)
    # Larger groups leave fewer lists, and each list ends in a branch that cannot be predicted.
    group = GROUP * 3 if MANY_REGISTERS and len(chunks) % (3 * len(GROUP)) == 0 else GROUP
    held, groups = len(group) * width, len(chunks) // len(group)
    padded = np.zeros((len(chunks) * width, filters), dtype)
    taps = padded[: prod(window.kernel) * pitch].reshape(-1, pitch, filters)
    taps[:, :channels] = w.reshape(-1, channels, filters)
    weights = on_line((groups, filters, held), dtype)
    weights[...] = padded.reshape(groups, held, filters).transpose(0, 2, 1)
    block, slab_size = max(256 // members, 1), round_up(plan.size, 16)
    dx, tasks = empty((batch, *window.size, channels), dtype), sample_groups(plan.slabs)
    arrays = dx.ravel(), np.zeros(window.size[2] * channels, dtype), weights.ravel(), dy, winners
    settings = (
        filters,
        members,
        block,
        plan.slabs,
        plan.rows,
        chunks,
        group,
        (0,) * width,
        slab_size,
    )
    scratch = slab_size + 16 + block * filters + 32, dtype
    _input_grad(
        2 * dy.size * len(chunks) * width, tasks, tasks, *arrays, *settings, scratch=scratch
    )
    return dx


@kernel
def _input_grad(
    task: int,
    worker: int,
    tasks: int,
    dx: Array,
    line: Array,
    weights: Array,
    dy: Array,
    winners: Array,
    filters: int,
    members: int,
    block: int,
    slabs: Slabs,
    rows: Array,
    chunks: Array,
    group: Any,
    vector: Any,
    zeros_at: int,
    scratches: Array,
) -> None:
    slab, piece_windows = scratches[worker], slabs.piece_rows // members
    won = slab[zeros_at + 16 :].view(np.uint8)  # a copy of the winners, with room to read on
    clear(slab, zeros_at, 16)
    first, end = share(task, tasks, slabs.pieces // slabs.per_sample)
    for piece in range(first * slabs.per_sample, end * slabs.per_sample, slabs.per_slab):
        count = min(slabs.per_slab, end * slabs.per_sample - piece)
        clear(slab, 0, count * slabs.piece_size)
        for start in range(0, count * piece_windows, block):
            windows = min(block, count * piece_windows - start)
            at = (piece * piece_windows + start) * filters
            copy(won, 0, winners, at, windows * filters)
            for chunk in range(0, len(chunks), len(group)):  # outermost: its weights stay cached
                part = chunks, chunk, group, vector, zeros_at
                for window in range(windows):
                    gradients = dy, at + window * filters, won, window * filters, filters
                    for member in range(members):
                        corner = item(rows, (start + window) * members + member)
                        _add_patch(slab, corner, part, weights, gradients, member)
        open_samples(dx, line, slabs, piece, count)
        transfer(slab, dx, slabs, piece, count, False)


@inline
def _add_patch(
    slab: Array, corner: int, part: Any, weights: Array, gradients: Any, member: int
) -> None:
    """One group of patch += Σ dy[f]·W[:, f], over the filters that this member won."""
    (chunks, chunk, group, vector, zeros_at), (dy, at, won, won_at, filters) = part, gradients
    held, size = spaced(group, 0, len(group), len(vector)), len(group) * len(vector)
    tile, any_won = load_narrow(slab, zeros_at, group, vector), 0
    for first in range(0, filters, 32):
        bits = places_holding(won, won_at + first, filters - first, member)
        any_won |= bits
        while bits:
            f, bits = first + lowest_bit(bits), bits & (bits - 1)
            w = load_narrow(weights, chunk * filters * len(vector) + f * size, held, vector)
            tile = add_outer(tile, dy, f, (at,), w)
    if any_won:
        add_each(slab, corner, chunks, chunk, tile)
