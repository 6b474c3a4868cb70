"""The unpadded route: one matrix product for each group of outputs (see `groups.py`).

The input is never copied, and no work is spent on taps that miss it.
"""

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty

from ..dense.blocks import sum_parts
from ..dense.gemm import PATCHES, SINGLE, Indirect, Matrix, Panels, multiply, multiply_runs
from ..runtime.jit import inline
from ..runtime.memory import round_up
from ..runtime.tasks import Job, Task, kernel
from ..simd.vectors import clear, item, lanes, load, put, store
from .groups import Groups, fill_tables, grouped
from .output import Output
from .shape import Conv
from .slabs import part_count
from .taps import Taps, packed, transposed_taps

INDEX = np.dtype(np.int64)


def forward(conv: Conv, output: Output, x: Array, taps: Taps, bias: Array) -> None:
    _convolve(grouped(conv, False, conv.lanes), output.values, x, taps, bias)


def input_grad(conv: Conv, dx: Array, dy: Array, taps: Taps, bias: Array) -> None:
    _convolve(grouped(conv, True, conv.lanes), dx, dy, transposed_taps(taps, flipped=False), bias)


def _convolve(groups: Groups, y: Array, x: Array, taps: Taps, bias: Array) -> None:
    panel_rows = len(taps.starts) * taps.inputs
    _multiply_groups(_job(groups), y, x, packed(taps), panel_rows, bias, groups)


def _job(groups: Groups, *more_scratch: int, tasks: int | None = None) -> Job:
    tables = PATCHES, PATCHES, groups.depth, groups.depth, PATCHES
    work = groups.cost * groups.inputs * max(groups.outputs, 16)
    return Job(len(groups.bands), work, (*tables, *more_scratch), INDEX, tasks)


@kernel
def _multiply_groups(
    task: Task, y: Array, x: Array, weights: Array, panel_rows: int, bias: Array, groups: Groups
) -> None:
    x_rows, y_rows, x_depths, w_depths, bias_rows = task.scratch
    out, start = Matrix(y, 0, y_rows), Matrix(bias, 0, bias_rows)
    patches, group = Indirect(x, 0, x_rows, x_depths), -1
    clear(bias_rows, 0, PATCHES)
    for band in _bands_of(task, groups):
        group, rows, depth = fill_tables(task.scratch[:4], groups, band, group)
        w = Panels(weights, 0, panel_rows * lanes(x), w_depths, depth, groups.outputs)
        multiply_runs(out, start, patches, w, rows, SINGLE, groups.inputs)


def weight_grad(conv: Conv, x: Array, dy: Array) -> Array:
    groups = grouped(conv, False, conv.filters)
    parts = part_count(len(groups.bands), conv.positions)
    sums = empty((parts, *conv.w_shape), conv.dtype)
    job = _job(groups, PATCHES * round_up(conv.filters, conv.lanes), tasks=parts)
    _weight_grad(job, sums.ravel(), x, dy, groups)
    return sum_parts(sums)


@kernel
def _weight_grad(task: Task, sums: Array, x: Array, dy: Array, groups: Groups) -> None:
    x_rows, y_rows, x_depths, w_depths, packed_rows, memory = task.scratch
    packed_dy, filters, step = memory.view(dy.dtype), groups.outputs, lanes(x)
    size, group = len(sums) // task.total, -1
    dw, transposed = Matrix(sums, task.number * size, w_depths), Indirect(x, 0, x_depths, x_rows)
    clear(sums, dw.at, size)
    for band in _bands_of(task, groups):
        group, rows, depth = fill_tables(task.scratch[:4], groups, band, group)
        for row in range(rows):
            put(packed_rows, row, row * step)  # a table, to reuse the forward pass's microkernel
            for f in range(0, filters, step):
                gradient = load(dy, item(y_rows, row) + f, filters - f)
                store(packed_dy, f * rows + row * step, step, gradient)
        gradients = Panels(packed_dy, 0, rows * step, packed_rows, rows, filters)
        multiply(dw, dw, transposed, gradients, depth, SINGLE)


@inline
def _bands_of(task: Task, groups: Groups) -> range:
    """Bands differ in cost, so each task takes an equal share of the cost, not of the bands."""
    first = np.searchsorted(groups.progress, task.number / task.total)
    return range(first, np.searchsorted(groups.progress, (task.number + 1) / task.total))
