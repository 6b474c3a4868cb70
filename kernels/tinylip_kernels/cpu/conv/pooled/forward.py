"""Convolution, max pooling and ReLU in one pass.

A few windows' worth of the convolution is pooled while it is still in the L1 cache, so the full
result is never written. The backward pass is in `sparse.py` and `picking.py`.
"""

from functools import lru_cache
from math import prod

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import Shape, Window, can_fuse

from ...dense.gemm import SINGLE, Indirect, Matrix, multiply_runs, panels
from ...pool import pool_members
from ...runtime.memory import bias_or_zeros, ceil_div, flat, float_type, lane_count, round_up
from ...runtime.threads import kernel, share, task_count
from ..slabs import Slabs, layout, transfer
from ..taps import packed, taps_of
from ..winograd import forward as winograd
from ..winograd.tiling import tile
from . import picking, sparse

BYTE = np.dtype(np.uint8)


def conv_pool_forward(
    x: Array, w: Array, b: Array | None, window: Window, pool: Window, relu: bool
) -> tuple[Array, Array]:
    dtype, batch, (channels, filters) = float_type(x), len(x), w.shape[-2:]
    x = flat("x", x, (batch, *window.size, channels), dtype)
    taps, members = taps_of(w, window, dtype), _members(window, pool)
    shape, b = (batch, *pool.out, filters), bias_or_zeros(b, filters, dtype)
    y, winners = empty(shape, dtype), empty(shape, BYTE)
    if tiling := tile(window, pool, batch, channels, filters):
        winograd.convolve(y.ravel(), winners.ravel(), x, taps, b, bool(relu), tiling)
        return y, winners
    plan = layout(window, pool, batch, channels, channels)
    width, slab_size = round_up(filters, lane_count(dtype)), round_up(plan.size, 16)
    bias = np.zeros(width, dtype)
    bias[:filters] = b
    windows = max(192 // members, 1)
    work = y.size * members * len(plan.depths)
    tasks = task_count(plan.slabs.pieces, work)
    arrays = y.ravel(), winners.ravel(), x, packed(taps), bias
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
            multiply_runs(
                convolved, Matrix(bias, 0, 0), patches, w, band * members, slabs.channels, SINGLE
            )
            for window in range(band):
                source = Matrix(slab, convolved_at + window * members * width, width)
                out = (piece * piece_windows + start + window) * filters
                pool_members(y, winners, out, filters, source, members, relu)


def conv_pool_input_grad(
    dy: Array, winners: Array, w: Array, window: Window, pool: Window
) -> Array:
    dtype, shape = float_type(dy), (len(dy), w.shape[-2], w.shape[-1])
    gradients = _gradients(dy, winners, window, pool, shape, dtype)
    return sparse.input_grad(*gradients, taps_of(w, window, dtype).data, window, pool, shape)


def conv_pool_weight_grad(
    x: Array, dy: Array, winners: Array, window: Window, pool: Window
) -> tuple[Array, Array]:
    dtype, shape = float_type(x), (len(x), x.shape[-1], dy.shape[-1])
    batch, channels, filters = shape
    x = flat("x", x, (batch, *window.size, channels), dtype)
    gradients = _gradients(dy, winners, window, pool, shape, dtype)
    route = picking if _picking_is_faster(window, pool, shape, dtype) else sparse
    dw, db = route.weight_grad(x, *gradients, window, pool, shape)
    return dw.reshape(*window.kernel, channels, filters), db


@lru_cache(maxsize=128)
def _picking_is_faster(window: Window, pool: Window, shape: Shape, dtype: np.dtype) -> bool:
    """By the cycles that each route takes for one window."""
    (batch, channels, filters), step, members = shape, lane_count(dtype), prod(pool.kernel)
    if not picking.suits(window, pool, batch, channels, dtype):
        return False
    rewriting = 2.5 * channels * prod(window.stride) * prod(pool.stride)
    picks = ceil_div(filters, step) * (4 + (0.6 + members / 20) * prod(window.kernel) * channels)
    _, chunks, _ = sparse.chunked(window, pool, batch, channels, channels, step)
    per_chunk = 0.9 if channels % step else 0.45  # a vector across two cache lines is two loads
    return rewriting + picks < filters * (8 + per_chunk * len(chunks))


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
