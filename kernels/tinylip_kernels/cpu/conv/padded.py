"""Convolution on padded slabs (see `slabs.py`), for few channels. All arrays are flat."""

from math import prod

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import Shape, Window

from ..dense.blocks import summed
from ..dense.gemm import (
    PATCHES,
    SINGLE,
    Indirect,
    Matrix,
    Panels,
    Strided,
    multiply,
    multiply_runs,
    offsets,
    pack,
    panels,
)
from ..runtime.memory import round_up
from ..runtime.threads import kernel, share, task_count
from ..simd.vectors import clear, lanes
from .slabs import Slabs, add_run, layout, open_samples, part_count, sample_groups, transfer
from .taps import Taps, backwards, packed


def convolve(y: Array, x: Array, taps: Taps, bias: Array, window: Window, batch: int) -> None:
    plan = layout(window, None, batch, taps.inputs, taps.inputs)
    work = y.size * len(plan.depths)
    tasks = task_count(plan.slabs.pieces, work)
    arguments = y, x, packed(taps), bias, *plan.tables
    _forward(work, tasks, tasks, *arguments, scratch=(plan.size, x.dtype))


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
        for row in range(0, count * slabs.piece_rows, PATCHES):
            band = min(PATCHES, count * slabs.piece_rows - row)
            out = Matrix(y, (piece * slabs.piece_rows + row) * filters, filters)
            patches = Indirect(slab, 0, rows, row, depths)
            w = panels(weights, 0, len(depths), filters)
            multiply_runs(out, Matrix(bias, 0, 0), patches, w, band, slabs.channels, SINGLE)


def weight_grad(x: Array, dy: Array, shape: Shape, window: Window, batch: int) -> Array:
    """dW of this shape."""
    channels, filters = shape[-2:]
    plan = layout(window, None, batch, channels, channels)
    parts = part_count(plan.slabs.pieces, batch * prod(window.out))
    sums, slab_size = empty((parts, *shape), x.dtype), round_up(plan.size, 16)
    scratch = slab_size + PATCHES * round_up(filters, 16), x.dtype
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
        for row in range(0, count * slabs.piece_rows, PATCHES):
            band = min(PATCHES, count * slabs.piece_rows - row)
            gradients = Strided(dy, (piece * slabs.piece_rows + row) * filters, filters, 1)
            dy_rows = Panels(dy, gradients.at, lanes(dy), filters, band, filters)
            if filters != lanes(dy):  # or dy is a panel as it stands
                pack(slab, packed_at, gradients, band, filters)
                dy_rows = panels(slab, packed_at, band, filters)
            transposed = Indirect(slab, 0, depths, 0, rows[row:])  # swapping the tables gives Pᵀ
            multiply(dw, dw, transposed, dy_rows, len(depths))


def input_grad(dx: Array, dy: Array, taps: Taps, bias: Array, window: Window, batch: int) -> None:
    """Fill dx. The lanes hold a whole patch's taps, so that even one channel fills them."""
    plan = layout(window, None, batch, taps.inputs, taps.inputs)
    whole = taps._replace(starts=offsets(1, 0), inputs=len(plan.depths))  # W as one (K, F) matrix
    depth, slab_size = round_up(len(plan.depths), 16), round_up(plan.size, 16)
    band, tasks = 24 * min(max(256 // depth, 1), 4), sample_groups(plan.slabs)
    line = np.tile(bias, window.size[2])  # what dx starts from
    arrays = dx, line, dy, packed(backwards(whole, mirrored=False)), np.zeros(depth, dx.dtype)
    tables = offsets(band, taps.outputs), offsets(taps.outputs, 1), plan.slabs, plan.rows, plan.runs
    arguments, scratch = (*arrays, *tables, plan.run_length, slab_size), slab_size + band * depth
    _input_grad(dy.size * depth, tasks, tasks, *arguments, scratch=(scratch, dx.dtype))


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
