"""Convolution as matrix products on patches that are never copied out (see `slabs.py`).

With P the (outputs, K) matrix of patches, and W the weights as (K, F):

    y = P·W + b        dW = Pᵀ·dy        dP = dy·Wᵀ, added back to where each patch lay
"""

from functools import lru_cache
from math import prod

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Window

from . import unpadded, winograd, winograd_grad
from .dense import summed
from .gemm import Indirect, Matrix, Panels, Strided, multiply, multiply_runs, offsets, pack, panels
from .memory import bias_or_zeros, empty, flat, float_type, lane_count, round_up
from .slabs import Slabs, add_run, layout, open_samples, part_count, sample_groups, transfer
from .taps import Taps, backwards, packed, taps_of
from .threads import kernel, share, task_count
from .vectors import clear, lanes
from .winograd_plan import tile

BAND = 240  # outputs per product: a multiple of every tile's height
FEW_CHANNELS = 4  # up to here, a padded copy costs less than finding the taps that miss


def conv_forward(x: Array, w: Array, b: Array | None, window: Window) -> Array:
    dtype, (channels, filters) = float_type(x), w.shape[-2:]
    if _too_few(filters, channels, dtype) and (reverse := _reversed(window)):
        return _spread_patches(x, _mirrored(w), reverse, b)
    return _convolve("x", x, taps_of(w, window, dtype), b, window)


def _convolve(name: str, x: Array, taps: Taps, b: Array | None, window: Window) -> Array:
    dtype, batch, channels, filters = x.dtype, len(x), taps.inputs, taps.outputs
    x = flat(name, x, (batch, *window.size, channels), dtype)
    y, b = empty((batch, *window.out, filters), dtype), bias_or_zeros(b, filters, dtype)
    if tiled := tile(window, None, batch, channels, filters):
        winograd.convolve(y.ravel(), np.empty(0, np.uint8), x, taps, b, False, tiled)
        return y
    if channels > FEW_CHANNELS:
        groups = unpadded.plan(window, False, batch, channels, filters, lane_count(dtype))
        unpadded.convolve(y.ravel(), x, taps, b, groups)
        return y
    plan = layout(window, None, batch, channels, channels)
    work = y.size * len(plan.depths)
    tasks = task_count(plan.slabs.pieces, work)
    arguments = y.ravel(), x, packed(taps), b
    _forward(work, tasks, tasks, *arguments, *plan.tables, scratch=(plan.size, dtype))
    return y


@kernel
def _forward(
    task: int,
    worker: int,
    tasks: int,
    y: Array,
    x: Array,
    weights: Array,
    bias: Array,
    slabs: Slabs,
    rows: Array,
    depths: Array,
    scratches: Array,
) -> None:
    slab, filters = scratches[worker], len(bias)
    first, end = share(task, tasks, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, x, slabs, piece, count, True)
        for row in range(0, count * slabs.piece_rows, BAND):
            band = min(BAND, count * slabs.piece_rows - row)
            out = Matrix(y, (piece * slabs.piece_rows + row) * filters, filters)
            patches = Indirect(slab, 0, rows, row, depths)
            w = panels(weights, 0, len(depths), filters)
            multiply_runs(out, Matrix(bias, 0, 0), patches, w, band, slabs.channels)


def conv_weight_grad(x: Array, dy: Array, window: Window) -> Array:
    dtype, batch, channels, filters = float_type(x), len(x), x.shape[-1], dy.shape[-1]
    if _too_few(filters, channels, dtype) and (reverse := _reversed(window)):
        return np.ascontiguousarray(_mirrored(conv_weight_grad(dy, x, reverse)))
    x = flat("x", x, (batch, *window.size, channels), dtype)
    dy = flat("dy", dy, (batch, *window.out, filters), dtype)
    if (tiled := tile(window, None, batch, channels, filters)) and not tiled[1].thin:
        dw = winograd_grad.weight_grad(x, dy, filters, tiled)
        return dw.reshape(*window.kernel, channels, filters)
    if channels > FEW_CHANNELS:
        groups = unpadded.plan(window, False, batch, channels, filters, filters)
        return unpadded.weight_grad(x, dy, (*window.kernel, channels, filters), groups)
    plan = layout(window, None, batch, channels, channels)
    parts = part_count(plan.slabs.pieces, batch * prod(window.out))
    sums = empty((parts, *window.kernel, channels, filters), dtype)
    slab_size = round_up(plan.size, 16)
    scratch = slab_size + BAND * round_up(filters, 16), dtype
    arguments = parts, sums.ravel(), x, dy, filters, *plan.tables, slab_size
    _weight_grad(dy.size * len(plan.depths), parts, *arguments, scratch=scratch)
    return summed(sums)


@kernel
def _weight_grad(
    part: int,
    worker: int,
    parts: int,
    sums: Array,
    x: Array,
    dy: Array,
    filters: int,
    slabs: Slabs,
    rows: Array,
    depths: Array,
    packed_at: int,
    scratches: Array,
) -> None:
    slab, size = scratches[worker], len(depths) * filters
    dw = Matrix(sums, part * size, filters)
    clear(sums, dw.at, size)
    first, end = share(part, parts, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, x, slabs, piece, count, True)
        for row in range(0, count * slabs.piece_rows, BAND):
            band = min(BAND, count * slabs.piece_rows - row)
            gradients = Strided(dy, (piece * slabs.piece_rows + row) * filters, filters, 1)
            dy_rows = Panels(dy, gradients.at, lanes(dy), filters, band, filters)
            if filters != lanes(dy):  # or dy is a panel as it stands
                pack(slab, packed_at, gradients, band, filters)
                dy_rows = panels(slab, packed_at, band, filters)
            transposed = Indirect(slab, 0, depths, 0, rows[row:])  # swapping the tables gives Pᵀ
            multiply(dw, dw, transposed, dy_rows, len(depths))


def conv_input_grad(dy: Array, w: Array, window: Window, b: Array | None = None) -> Array:
    dtype, (channels, filters) = float_type(dy), w.shape[-2:]
    if _too_few(channels, filters, dtype):
        return _spread_patches(dy, w, window, b)
    if reverse := _reversed(window):
        return _convolve("dy", dy, backwards(taps_of(w, window, dtype), mirrored=True), b, reverse)
    batch, taps = len(dy), backwards(taps_of(w, window, dtype), mirrored=False)
    dy, dx = (
        flat("dy", dy, (batch, *window.out, filters), dtype),
        empty((batch, *window.size, channels), dtype),
    )
    plan = unpadded.plan(window, True, batch, filters, channels, lane_count(dtype))
    unpadded.convolve(dx.ravel(), dy, taps, bias_or_zeros(b, channels, dtype), plan)
    return dx


def _spread_patches(dy: Array, w: Array, window: Window, b: Array | None) -> Array:
    """The input gradient for any geometry. It has the taps in its lanes, so one channel will do."""
    dtype, batch, (channels, filters) = float_type(dy), len(dy), w.shape[-2:]
    dy = flat("dy", dy, (batch, *window.out, filters), dtype)
    plan = layout(window, None, batch, channels, channels)
    matrix = taps_of(w, window, dtype)._replace(starts=offsets(1, 0), inputs=len(plan.depths))
    dx = empty((batch, *window.size, channels), dtype)
    depth, slab_size = round_up(len(plan.depths), 16), round_up(plan.size, 16)
    band = 24 * min(max(256 // depth, 1), 4)
    work = dy.size * depth
    tasks = sample_groups(plan.slabs)
    tables = offsets(band, filters), offsets(filters, 1)
    line = np.tile(bias_or_zeros(b, channels, dtype), window.size[2])  # what dx starts from
    arguments = (
        dx.ravel(),
        line,
        dy,
        packed(backwards(matrix, mirrored=False)),
        np.zeros(depth, dtype),
        *tables,
    )
    shape = plan.slabs, plan.rows, plan.runs, plan.run_length, slab_size
    _input_grad(work, tasks, tasks, *arguments, *shape, scratch=(slab_size + band * depth, dtype))
    return dx


@kernel
def _input_grad(
    task: int,
    worker: int,
    tasks: int,
    dx: Array,
    line: Array,
    dy: Array,
    weights: Array,
    zeros: Array,
    dy_rows: Array,
    dy_depths: Array,
    slabs: Slabs,
    rows: Array,
    runs: Array,
    run_length: int,
    patches_at: int,
    scratches: Array,
) -> None:
    slab, filters, depth = scratches[worker], len(dy_depths), len(zeros)
    patches = Matrix(slab, patches_at, depth)
    first, end = share(task, tasks, slabs.pieces // slabs.per_sample)
    for piece in range(first * slabs.per_sample, end * slabs.per_sample, slabs.per_slab):
        count = min(slabs.per_slab, end * slabs.per_sample - piece)
        clear(slab, 0, count * slabs.piece_size)
        for row in range(0, count * slabs.piece_rows, len(dy_rows)):
            band = min(len(dy_rows), count * slabs.piece_rows - row)
            at = (piece * slabs.piece_rows + row) * filters
            gradients = Indirect(dy, at, dy_rows, 0, dy_depths)
            w = panels(weights, 0, filters, len(runs) * run_length)
            multiply(patches, Matrix(zeros, 0, 0), gradients, w, band)
            for r in range(band):
                for run in range(len(runs)):
                    source = patches_at + r * depth + run * run_length
                    add_run(slab, rows[row + r] + runs[run], slab, source, run_length)
        open_samples(dx, line, slabs, piece, count)
        transfer(slab, dx, slabs, piece, count, False)


def _too_few(outputs: int, inputs: int, dtype: np.dtype) -> bool:
    """Whether so few output channels leave most lanes empty. The reversed route then fills them."""
    return 4 * outputs <= min(inputs, 2 * lane_count(dtype))


@lru_cache(maxsize=128)
def _reversed(window: Window) -> Window | None:
    """At stride 1, the input gradient is itself a convolution: of dy, with mirrored weights.

    That has one patch per input position, so there must not be far more of those than outputs.
    """
    if max(window.stride) > 1 or prod(window.size) > 2 * prod(window.out):
        return None
    axes = zip(window.kernel, window.dilation, window.padding, strict=True)
    padding = tuple((kernel - 1) * dilation - before for kernel, dilation, before in axes)
    return window._replace(size=window.out, padding=padding, out=window.size)


def _mirrored(w: Array) -> Array:
    return w[::-1, ::-1, ::-1].swapaxes(3, 4)
