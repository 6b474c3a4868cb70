"""Convolution, max pooling and ReLU in one pass.

A few windows' worth of the convolution is pooled while it is still in the L1 cache, so the full
result is never written. The backward pass is in `sparse.py`.
"""

from math import prod

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Window, can_fuse

from . import sparse, winograd
from .conv import weight_matrix
from .gemm import Indirect, Matrix, multiply, packed_weights, panels
from .memory import bias_or_zeros, ceil_div, empty, flat, float_type, lane_count, round_up
from .pool import pool_members
from .slabs import Slabs, layout, part_count, transfer
from .threads import kernel, share, task_count
from .vectors import clear, lanes, load, load_bytes, select, splat, store

BYTE = np.dtype(np.uint8)


def conv_pool_forward(
    x: Array, w: Array, b: Array | None, window: Window, pool: Window, relu: bool
) -> tuple[Array, Array]:
    dtype, batch, (channels, filters) = float_type(x), len(x), w.shape[-2:]
    x = flat("x", x, (batch, *window.size, channels), dtype)
    weights, members = weight_matrix(w, window, dtype), _members(window, pool)
    shape, b = (batch, *pool.out, filters), bias_or_zeros(b, filters, dtype)
    y, winners = empty(shape, dtype), empty(shape, BYTE)
    if tiled := winograd.tile(window, pool, batch, channels, filters):
        winograd.convolve(y.ravel(), winners.ravel(), x, weights, b, bool(relu), tiled)
        return y, winners
    plan = layout(window, pool, batch, channels, channels)
    width, slab_size = round_up(filters, lane_count(dtype)), round_up(plan.size, 16)
    bias = np.zeros(width, dtype)
    bias[:filters] = b
    windows = max(192 // members, 1)
    work = y.size * members * len(weights)
    tasks = task_count(plan.slabs.pieces, work)
    arrays = y.ravel(), winners.ravel(), x, packed_weights(weights), bias
    settings = filters, members, windows, bool(relu), *plan.tables, slab_size
    scratch = slab_size + windows * members * width, dtype
    _forward(work, tasks, tasks, *arrays, *settings, scratch=scratch)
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
    slab, width = scratches[worker], len(bias)
    convolved, piece_windows = Matrix(slab, convolved_at, width), slabs.piece_rows // members
    first, end = share(task, tasks, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, x, slabs, piece, count, True)
        for start in range(0, count * piece_windows, windows):
            band = min(windows, count * piece_windows - start)
            patches = Indirect(slab, 0, rows, start * members, depths)
            w = panels(weights, 0, len(depths), width)
            multiply(convolved, Matrix(bias, 0, 0), patches, w, band * members)
            for window in range(band):
                source = Matrix(slab, convolved_at + window * members * width, width)
                out = (piece * piece_windows + start + window) * filters
                pool_members(y, winners, out, filters, source, members, relu)


def conv_pool_input_grad(
    dy: Array, winners: Array, w: Array, window: Window, pool: Window
) -> Array:
    dtype, shape = float_type(dy), (len(dy), w.shape[-2], w.shape[-1])
    gradients = _gradients(dy, winners, window, pool, shape, dtype)
    return sparse.input_grad(*gradients, weight_matrix(w, window, dtype), window, pool, shape)


def conv_pool_weight_grad(
    x: Array, dy: Array, winners: Array, window: Window, pool: Window
) -> tuple[Array, Array]:
    dtype, shape = float_type(x), (len(x), x.shape[-1], dy.shape[-1])
    (batch, channels, filters), step = shape, lane_count(dtype)
    x = flat("x", x, (batch, *window.size, channels), dtype)
    gradients = _gradients(dy, winners, window, pool, shape, dtype)
    # Cycles per window. A tiny patch fills few lanes, and is not worth listing the winners for.
    _, chunks, _ = sparse.chunked(window, pool, batch, channels, channels, step)
    products = prod(pool.kernel) * ceil_div(filters, step)
    dense_cost = products * (2 + 0.6 * prod(window.kernel) * channels)
    sparse_cost = filters * (5 + 0.7 * len(chunks))
    route = _dense_weight_grad if dense_cost < sparse_cost else sparse.weight_grad
    dw, db = route(x, *gradients, window, pool, shape)
    return dw.reshape(*window.kernel, channels, filters), db


def _dense_weight_grad(
    x: Array, dy: Array, winners: Array, window: Window, pool: Window, shape: tuple[int, int, int]
) -> tuple[Array, Array]:
    """The ordinary weight gradient, with the losers' zeros written out a band at a time."""
    (batch, channels, filters), members = shape, prod(pool.kernel)
    plan = layout(window, pool, batch, channels, channels)
    parts, windows = part_count(plan.slabs, batch * prod(pool.out)), max(192 // members, 1)
    sums = empty((parts, len(plan.depths) + 1, filters), x.dtype)  # dW, and then db
    slab_size = round_up(plan.size, 16)
    arguments = (
        parts,
        sums.ravel(),
        x,
        dy,
        winners,
        filters,
        members,
        windows,
        *plan.tables,
        slab_size,
    )
    scratch = slab_size + windows * members * round_up(filters, 16), x.dtype
    _weight_grad(dy.size * members * len(plan.depths), parts, *arguments, scratch=scratch)
    total = sums.sum(axis=0)
    return total[:-1], total[-1]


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
    windows: int,
    slabs: Slabs,
    rows: Array,
    depths: Array,
    packed_at: int,
    scratches: Array,
) -> None:
    slab, step, piece_windows = scratches[worker], lanes(x), slabs.piece_rows // members
    dw = Matrix(sums, part * (len(depths) + 1) * filters, filters)
    db_at = dw.at + len(depths) * filters
    clear(sums, dw.at, (len(depths) + 1) * filters)
    first, end = share(part, parts, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, x, slabs, piece, count, True)
        for start in range(0, count * piece_windows, windows):
            band, packed = min(windows, count * piece_windows - start), packed_at
            for f in range(0, filters, step):
                db = splat(dy, 0)
                for window in range(start, start + band):
                    at = (piece * piece_windows + window) * filters + f
                    gradient = load(dy, at, filters - f)
                    winner = load_bytes(winners, at, filters - f, dy)
                    db += select(winner < members, gradient, 0)
                    for _ in range(members):
                        store(slab, packed, step, select(winner != 0, 0, gradient))
                        winner, packed = winner - 1, packed + step
                store(sums, db_at + f, filters - f, load(sums, db_at + f, filters - f) + db)
            transposed = Indirect(slab, 0, depths, 0, rows[start * members :])
            packed_dy = panels(slab, packed_at, band * members, filters)
            multiply(dw, dw, transposed, packed_dy, len(depths))


def _gradients(
    dy: Array, winners: Array, window: Window, pool: Window, shape: tuple[int, ...], dtype: np.dtype
) -> tuple[Array, Array]:
    _members(window, pool)
    pooled = (shape[0], *pool.out, shape[-1])
    return flat("dy", dy, pooled, dtype), flat("winners", winners, pooled, BYTE)


def _members(window: Window, pool: Window) -> int:
    if pool.size != window.out or not can_fuse(pool):
        raise ValueError(f"the pool {pool} cannot be fused with the convolution {window}")
    return prod(pool.kernel)
