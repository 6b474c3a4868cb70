"""Convolution on the input where it lies: one matrix product for each group of `groups.py`.

The input is never copied, and no work is spent on taps that miss it.
"""

from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import Shape

from ..dense.blocks import summed
from ..dense.gemm import PATCHES, SINGLE, Indirect, Matrix, Panels, multiply, multiply_runs, offsets
from ..runtime.jit import inline
from ..runtime.memory import lane_count, round_up
from ..runtime.threads import kernel, task_count
from ..simd.vectors import clear, item, lanes, load, store
from .groups import Groups, tabulate
from .slabs import part_count
from .taps import Taps, packed


def convolve(y: Array, x: Array, taps: Taps, bias: Array, groups: Groups) -> None:
    """Fill y. All arrays are flat, and the groups' pitch is one vector."""
    work = groups.cost * taps.inputs * max(taps.outputs, 16)
    tasks, scratch = task_count(len(groups.jobs), work), 3 * PATCHES + 2 * groups.depth
    arguments = y, x, packed(taps), bias, len(taps.starts) * taps.inputs, groups[:4]
    _convolve(work, tasks, tasks, *arguments, scratch=(scratch, groups.pairs.dtype))


@kernel
def _convolve(
    task: int,
    worker: int,
    tasks: int,
    y: Array,
    x: Array,
    weights: Array,
    bias: Array,
    weight_rows: int,
    groups: Any,
    scratches: Array,
) -> None:
    (_, axes, _, progress), zeros, known = groups, scratches[worker], -1
    x_rows, y_rows, x_depths = zeros[PATCHES:], zeros[2 * PATCHES :], zeros[3 * PATCHES :]
    w_depths, channels = x_depths[len(x_depths) // 2 :], axes[0, 7, 1]
    clear(zeros, 0, PATCHES)
    for job in range(*_share(progress, task, tasks)):
        known, rows, depth = _prepare((x_rows, y_rows, x_depths, w_depths), groups, job, known)
        w = Panels(weights, 0, weight_rows * lanes(x), w_depths, depth, len(bias))
        patches = Indirect(x, 0, x_rows, 0, x_depths)
        multiply_runs(
            Matrix(y, 0, y_rows), Matrix(bias, 0, zeros), patches, w, rows, channels, SINGLE
        )


def weight_grad(x: Array, dy: Array, shape: Shape, groups: Groups) -> Array:
    """dW of this shape, for flat arrays and groups whose pitch is the number of filters."""
    channels, filters = shape[-2:]
    work = groups.cost * channels * max(filters, 16)
    parts = part_count(len(groups.jobs), len(dy) // filters)
    sums, packed_rows = empty((parts, *shape), x.dtype), offsets(PATCHES, lane_count(x.dtype))
    scratch = PATCHES * round_up(filters, 16) + 4 * (PATCHES + groups.depth), x.dtype
    arguments = parts, sums.ravel(), x, dy, filters, packed_rows, groups[:4]
    _weight_grad(work, parts, *arguments, scratch=scratch)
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
    packed_rows: Array,
    groups: Any,
    scratches: Array,
) -> None:
    progress, scratch, step = groups[3], scratches[worker], lanes(x)
    x_rows, known = scratch[PATCHES * round_up(filters, 16) :].view(np.int64), -1
    y_rows, x_depths = x_rows[PATCHES:], x_rows[2 * PATCHES :]
    w_depths, size = x_depths[len(x_depths) // 2 :], len(sums) // parts
    dw, transposed = Matrix(sums, part * size, w_depths), Indirect(x, 0, x_depths, 0, x_rows)
    clear(sums, dw.at, size)
    for job in range(*_share(progress, part, parts)):
        known, rows, depth = _prepare((x_rows, y_rows, x_depths, w_depths), groups, job, known)
        for row in range(rows):
            for f in range(0, filters, step):
                gradient = load(dy, item(y_rows, row) + f, filters - f)
                store(scratch, f * rows + row * step, step, gradient)
        packed_dy = Panels(scratch, 0, rows * step, packed_rows, rows, filters)
        multiply(dw, dw, transposed, packed_dy, depth)


@inline
def _prepare(tables: Any, groups: Any, job: int, known: int) -> tuple[int, int, int]:
    """Fill a job's tables, which hold the depths of the `known` group already.

    Returns its group, its rows and its depth.
    """
    (x_rows, y_rows, x_depths, w_depths), (pairs, axes, jobs, _) = tables, groups
    group, first, rows = jobs[job, 0], jobs[job, 1], jobs[job, 2]
    depth = axes[group, 4, 1] * axes[group, 5, 1] * axes[group, 6, 1] * axes[group, 7, 1]
    tabulate(x_rows, y_rows, pairs, axes[group][:4], first, rows)
    if group != known:
        tabulate(x_depths, w_depths, pairs, axes[group][4:], 0, depth)
    return group, rows, depth


@inline
def _share(progress: Array, task: int, tasks: int) -> tuple[Any, Any]:
    """Tasks take consecutive jobs of about equal cost."""
    return np.searchsorted(progress, task / tasks), np.searchsorted(progress, (task + 1) / tasks)
