"""Convolution, max pooling and ReLU in one pass, and a backward pass over the winners alone.

Forward, a few windows' worth of the convolution is pooled while it is still in the L1 cache.

Backward, each filter has one winner per window, or none. For that winner's patch,

    dW[:, f] += dy · x[patch]        dx[patch] += dy · W[:, f]

A patch is a few contiguous runs, which are cut into vectors. A group of those vectors, of dW or of
W, stays in registers while the filter's winners go past.
"""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import DEAD, Window, can_fuse

from .conv import weight_matrix
from .gemm import Indirect, Matrix, multiply, packed_weights
from .jit import inline
from .memory import bias_or_zeros, ceil_div, empty, flat, float_type, lane_count, round_up
from .slabs import Layout, Slabs, clear_samples, layout, part_count, transfer
from .threads import kernel, share, task_count
from .tiles import add_each, add_outer, load_narrow, look_up, spaced, store_each
from .vectors import clear, item, lanes, load, select, store

GROUP = (0,) * 9  # vectors that are held at once: 3×3 and 3×3×3 patches fill whole groups
LISTED = 128  # windows whose winners are listed at a time
BYTE = np.dtype(np.uint8)


def conv_pool_forward(
    x: Array, w: Array, b: Array | None, window: Window, pool: Window, relu: bool
) -> tuple[Array, Array]:
    dtype, batch, (channels, filters) = float_type(x), len(x), w.shape[-2:]
    x = flat("x", x, (batch, *window.size, channels), dtype)
    weights, members = weight_matrix(w, window, dtype), _members(window, pool)
    plan = layout(window, pool, batch, channels, channels)
    shape = (batch, *pool.out, filters)
    y, winners = empty(shape, dtype), empty(shape, BYTE)
    width, slab_size = round_up(filters, lane_count(dtype)), round_up(plan.size, 16)
    bias = np.zeros(width, dtype)
    bias[:filters] = bias_or_zeros(b, filters, dtype)
    windows = max(192 // members, 1)
    work = y.size * members * len(weights)
    tasks = task_count(plan.slabs.pieces, work)
    arrays = y.ravel(), winners.ravel(), x, packed_weights(weights), bias
    settings = filters, members, windows, bool(relu), *plan[:3], slab_size
    scratch = slab_size + windows * members * width, dtype
    _forward(tasks, work, tasks, *arrays, *settings, scratch=scratch)
    return y, winners


@kernel
def _forward(
    task: int,
    worker: int,
    tasks: int,
    y: Array,
    winners: Array,
    x: Array,
    weights: Array,
    bias: Array,
    filters: int,
    members: int,
    windows: int,
    relu: bool,
    slabs: Slabs,
    rows: Array,
    depths: Array,
    convolved_at: int,
    scratches: Array,
) -> None:
    slab, width, step = scratches[worker], len(bias), lanes(x)
    convolved, piece_windows = Matrix(slab, convolved_at, width), slabs.piece_rows // members
    first, end = share(task, tasks, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, x, slabs, piece, count, True)
        for start in range(0, count * piece_windows, windows):
            band = min(windows, count * piece_windows - start)
            patches = Indirect(slab, 0, rows, start * members, depths)
            multiply(
                convolved,
                Matrix(bias, 0, 0),
                patches,
                weights,
                0,
                band * members,
                len(depths),
                width,
            )
            for window in range(band):
                f = 0
                while f < filters:
                    at = convolved_at + window * members * width + f
                    best = load(slab, at, step)
                    winner = select(best != best, 0, 0)
                    for member in range(1, members):
                        value = load(slab, at + member * width, step)
                        wins = (value > best) | (value != value)  # a NaN wins
                        best, winner = select(wins, value, best), select(wins, member, winner)
                    if relu:
                        best, winner = select(best <= 0, 0, best), select(best <= 0, DEAD, winner)
                    out = (piece * piece_windows + start + window) * filters + f
                    store(y, out, filters - f, best)
                    store(winners, out, filters - f, winner)
                    f += step


def conv_pool_weight_grad(
    x: Array, dy: Array, winners: Array, window: Window, pool: Window
) -> tuple[Array, Array]:
    dtype, batch, channels, filters = float_type(x), len(x), x.shape[-1], dy.shape[-1]
    x = flat("x", x, (batch, *window.size, channels), dtype)
    gradients = _gradients(dy, winners, window, pool, batch, dtype)
    plan, chunks, width = _chunked(window, pool, batch, channels, channels, lane_count(dtype))
    parts = part_count(plan.slabs, 4 * batch * prod(pool.out))
    sums = empty((parts, filters, len(chunks) * width + lane_count(dtype)), dtype)  # dW, then db
    slab_size = round_up(plan.size + width, 16)  # a run's last vector may reach past its end
    arguments = parts, sums.ravel(), x, *gradients, *plan[:2], chunks, (0,) * width, slab_size
    _weight_grad(
        parts, 2 * dy.size * len(chunks) * width, *arguments, scratch=_scratch(slab_size, dtype)
    )
    total = sums.sum(axis=0)
    dw = _runs(total, plan, width).transpose(1, 2, 0).reshape(*window.kernel, channels, filters)
    return np.ascontiguousarray(dw), total[:, len(chunks) * width :].sum(axis=1)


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
    slabs: Slabs,
    rows: Array,
    chunks: Array,
    vector: Any,
    values_at: int,
    scratches: Array,
) -> None:
    slab, step = scratches[worker], lanes(x)
    corners = slab[values_at + LISTED :].view(np.int64)
    filter_size, piece_windows = len(chunks) * len(vector) + step, slabs.piece_rows // members
    held = spaced(GROUP, 0, len(GROUP), len(vector))
    clear(sums, part * filters * filter_size, filters * filter_size)
    clear(slab, 0, values_at)
    first, end = share(part, parts, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, x, slabs, piece, count, True)
        for start in range(0, count * piece_windows, LISTED):
            stop = min(start + LISTED, count * piece_windows)
            for f in range(filters):
                source = dy, winners, piece * piece_windows * filters + f, filters
                alive = _list_winners(slab, values_at, corners, source, rows, members, start, stop)
                at = (part * filters + f) * filter_size
                for chunk in range(0, len(chunks), len(GROUP)):
                    group = look_up(spaced(GROUP, chunk, len(chunks), 1), chunks, 0)
                    dw = load_narrow(sums, at, held, vector)
                    for i in range(alive):
                        patch = load_narrow(slab, item(corners, i), group, vector)
                        dw = add_outer(dw, slab, values_at + i, (0,), patch)
                    store_each(sums, at, held, dw)
                    at += len(GROUP) * len(vector)
                db = load(sums, at, step)
                for i in range(0, alive, step):
                    db += load(slab, values_at + i, alive - i)
                store(sums, at, step, db)


def conv_pool_input_grad(
    dy: Array, winners: Array, w: Array, window: Window, pool: Window
) -> Array:
    dtype, batch, (channels, filters) = float_type(dy), len(dy), w.shape[-2:]
    gradients = _gradients(dy, winners, window, pool, batch, dtype)
    if dy.shape[-1] != filters:
        raise ValueError(f"dy has {dy.shape[-1]} channels, but w has {filters} filters")
    # With whole vectors per pixel, patches that overlap read back exactly the vectors that were
    # just written. The processor forwards those at once, and would stall on any other overlap.
    width = min(4, lane_count(dtype)) if channels <= 4 else lane_count(dtype)
    pitch = round_up(channels, width)
    plan, chunks, width = _chunked(window, pool, batch, channels, pitch, width)
    weights = empty((filters, len(chunks) * width), dtype)
    weights.fill(0)
    taps = weights[:, : prod(window.kernel) * pitch].reshape(filters, -1, pitch)
    taps[..., :channels] = weight_matrix(w, window, dtype).T.reshape(filters, -1, channels)
    dx = empty((batch, *window.size, channels), dtype)
    work, slab_size = 2 * dy.size * len(chunks) * width, round_up(plan.size, 16)
    tasks = task_count(batch, work)  # whole samples, because neighbouring pieces overlap in dx
    arguments = dx.ravel(), weights.ravel(), *gradients, *plan[:2], chunks, (0,) * width, slab_size
    _input_grad(tasks, work, tasks, *arguments, scratch=_scratch(slab_size, dtype))
    return dx


@kernel
def _input_grad(
    task: int,
    worker: int,
    tasks: int,
    dx: Array,
    weights: Array,
    dy: Array,
    winners: Array,
    filters: int,
    members: int,
    slabs: Slabs,
    rows: Array,
    chunks: Array,
    vector: Any,
    values_at: int,
    scratches: Array,
) -> None:
    slab, piece_windows = scratches[worker], slabs.piece_rows // members
    corners = slab[values_at + LISTED :].view(np.int64)
    held = spaced(GROUP, 0, len(GROUP), len(vector))
    first, end = share(task, tasks, slabs.pieces // slabs.per_sample)
    clear_samples(dx, slabs, first, end)
    for piece in range(first * slabs.per_sample, end * slabs.per_sample, slabs.per_slab):
        count = min(slabs.per_slab, end * slabs.per_sample - piece)
        clear(slab, 0, count * slabs.piece_size)
        for start in range(0, count * piece_windows, LISTED):
            stop = min(start + LISTED, count * piece_windows)
            for f in range(filters):
                source = dy, winners, piece * piece_windows * filters + f, filters
                alive = _list_winners(slab, values_at, corners, source, rows, members, start, stop)
                for chunk in range(0, len(chunks), len(GROUP)):
                    group = look_up(spaced(GROUP, chunk, len(chunks), 1), chunks, 0)
                    w = load_narrow(weights, (f * len(chunks) + chunk) * len(vector), held, vector)
                    for i in range(alive):
                        add_each(slab, item(corners, i), group, item(slab, values_at + i), w)
        transfer(slab, dx, slabs, piece, count, False)


@inline
def _list_winners(
    values: Array,
    values_at: int,
    corners: Array,
    source: Any,
    rows: Array,
    members: int,
    start: int,
    stop: int,
) -> int:
    """List the gradient and the patch of each living winner of one filter, and count them.

    Every window is written down, but only a living one moves the count on. A branch here would
    be as hard to predict as a coin.
    """
    dy, winners, at, filters = source
    alive = 0
    for window in range(start, stop):
        winner = np.int64(item(winners, at + window * filters))
        values[np.uint64(values_at + alive)] = item(dy, at + window * filters)
        corners[np.uint64(alive)] = item(rows, window * members + min(winner, members - 1))
        alive += int(winner < members)
    return alive


@lru_cache(maxsize=128)
def _chunked(
    window: Window, pool: Window, batch: int, channels: int, pitch: int, width: int
) -> tuple[Layout, Array, int]:
    """The slabs, where each vector of a patch starts (filled up to whole groups), and its lanes."""
    plan = layout(window, pool, batch, channels, pitch)
    width = min(width, 4) if plan.run_length <= 4 else width
    chunks = np.add.outer(plan.runs, np.arange(0, plan.run_length, width)).ravel()
    return plan, np.resize(chunks, round_up(len(chunks), len(GROUP))), width


def _runs(chunked: Array, plan: Layout, width: int) -> Array:
    """(F, vectors·lanes) as (F, runs, run length), without the lanes past the end of each run."""
    padded = ceil_div(plan.run_length, width) * width
    runs = chunked[:, : len(plan.runs) * padded].reshape(len(chunked), -1, padded)
    return runs[..., : plan.run_length]


def _gradients(
    dy: Array, winners: Array, window: Window, pool: Window, batch: int, dtype: np.dtype
) -> tuple[Array, Array, int, int]:
    shape = (batch, *pool.out, dy.shape[-1])
    arrays = flat("dy", dy, shape, dtype), flat("winners", winners, shape, BYTE)
    return *arrays, shape[-1], _members(window, pool)


def _members(window: Window, pool: Window) -> int:
    if pool.size != window.out or not can_fuse(pool):
        raise ValueError(f"the pool {pool} cannot be fused with the convolution {window}")
    return prod(pool.kernel)


def _scratch(slab_size: int, dtype: np.dtype) -> tuple[int, np.dtype]:
    """Room for a slab, and after it the listed gradients and their int64 corners."""
    return slab_size + 3 * LISTED, dtype
