"""Convolution on the input where it lies, with no work spent on taps that miss it.

Near an edge, some taps fall on the padding. In a transposed convolution of stride s, only every
s-th tap along an axis reaches a given output. So the outputs are sorted into *groups* that use the
same taps, and each group is one matrix product.

A group's rows are a grid of samples × frames × lines × pixels, and its depth is a grid of three
axes of taps × channels. Each axis is a list of pairs: an offset into the input, and one into the
output or the weights.
"""

from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Shape, Window

from .dense import summed
from .gemm import Indirect, Matrix, Panels, multiply, multiply_runs, offsets
from .jit import inline, routine
from .memory import empty, lane_count, round_up
from .slabs import part_count
from .taps import Taps, packed
from .threads import kernel, task_count
from .vectors import clear, item, lanes, load, put, store

BAND = 240  # rows of a job at most: a multiple of every tile's height


class Plan(NamedTuple):
    pairs: Array  # all the lists, end to end
    groups: Array  # (groups, 8, 2): where each of a group's lists starts, and its length
    jobs: Array  # (jobs, 3): a group, the first of some rows, and their count
    costs: Array  # rows times taps, of the jobs before each one, and then of all
    taps: int  # the most that a group has


@lru_cache(maxsize=128)
def plan(
    window: Window, transposed: bool, batch: int, inputs: int, outputs: int, step: int
) -> Plan:
    """For so many channels in and out, and weights that are packed in vectors of `step` lanes."""
    source, target = (window.out, window.size) if transposed else (window.size, window.out)
    lists: list[Array] = []

    def listed(ins: Array, outs: Array) -> tuple[int, int]:
        lists.append(np.stack([ins, outs], axis=1))
        return sum(map(len, lists[:-1])), len(ins)

    n, c = np.arange(batch), np.arange(inputs)
    samples, channels = (
        listed(n * prod(source) * inputs, n * prod(target) * outputs),
        listed(c, c * step),
    )
    axes = []
    for axis in range(3):
        x_step, y_step = prod(source[axis + 1 :]) * inputs, prod(target[axis + 1 :]) * outputs
        w_step = prod(window.kernel[axis + 1 :]) * inputs * step
        axes.append(
            [
                (listed(firsts * x_step, places * y_step), listed(shifts * x_step, taps * w_step))
                for places, firsts, taps, shifts in _alike(window, axis, transposed)
            ]
        )
    groups = np.array(
        [(samples, t[0], h[0], w[0], t[1], h[1], w[1], channels) for t, h, w in product(*axes)]
    )

    rows, taps = groups[:, :4, 1].prod(axis=1), groups[:, 4:7, 1].prod(axis=1)
    band = min(max(round_up(batch * prod(target) // 16, 24), 48), BAND)
    counts = -(-rows // band)
    group = np.repeat(np.arange(len(groups)), counts)
    first = band * (np.arange(len(group)) - (counts.cumsum() - counts)[group])
    jobs = np.stack([group, first, np.minimum(band, rows[group] - first)], axis=1)
    jobs = jobs[
        np.argsort((first + jobs[:, 2] / 2) / rows[group], kind="stable")
    ]  # so that neighbours share their inputs
    costs = (-(-jobs[:, 2] // 8) * 8 + 2) * (taps[jobs[:, 0]] + 1 / inputs)
    return Plan(
        np.concatenate(lists).ravel(), groups, jobs, np.append(0, costs.cumsum()), int(taps.max())
    )


def _alike(window: Window, axis: int, transposed: bool) -> list[tuple[Any, ...]]:
    """Along one axis, each set of outputs that use the same taps: their places, the input of their
    first tap, those taps, and how far each tap's input lies from the first one's."""
    size, kernel, stride, dilation, padding, out = (field[axis] for field in window)

    def source(place: Any, tap: Any) -> tuple[Any, Any]:
        """The input that a tap reads, and whether there is one."""
        if transposed:
            at, remainder = np.divmod(place + padding - tap * dilation, stride)
            return at, (remainder == 0) & (at >= 0) & (at < out)
        at = place * stride + tap * dilation - padding
        return at, (at >= 0) & (at < size)

    places = np.arange(size if transposed else out)
    lowest, highest = np.full_like(places, kernel), np.zeros_like(places)
    for tap in range(kernel):
        used = source(places, tap)[1]
        lowest[used], highest[used] = np.minimum(lowest[used], tap), tap
    keys = lowest * kernel + highest
    sets: list[tuple[Any, ...]] = []
    order = np.argsort(keys, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        ats, used = source(members[0], np.arange(kernel))
        firsts = source(members, lowest[members[0]])[0]
        sets.append((members, firsts, np.flatnonzero(used), ats[used] - firsts[0]))
    return sets


def convolve(y: Array, x: Array, taps: Taps, bias: Array, planned: Plan) -> None:
    """Fill y. All arrays are flat."""
    pairs, groups, jobs, costs, most_taps = planned
    work = int(costs[-1]) * taps.inputs * max(taps.outputs, 16)
    tasks, depth = task_count(len(jobs), work), most_taps * taps.inputs
    arguments = y, x, packed(taps), bias, len(taps.starts) * taps.inputs, pairs, groups, jobs, costs
    _convolve(work, tasks, tasks, *arguments, scratch=(3 * BAND + 2 * depth, pairs.dtype))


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
    pairs: Array,
    groups: Array,
    jobs: Array,
    costs: Array,
    scratches: Array,
) -> None:
    zeros = scratches[worker]
    x_rows, y_rows, x_depths = zeros[BAND:], zeros[2 * BAND :], zeros[3 * BAND :]
    w_depths, known = x_depths[len(x_depths) // 2 :], -1
    clear(zeros, 0, BAND)
    for job in range(len(jobs)):
        if _owner(costs, job, tasks) != task:
            continue
        group, first, rows = jobs[job, 0], jobs[job, 1], jobs[job, 2]
        axes = groups[group]
        depth = axes[4, 1] * axes[5, 1] * axes[6, 1] * axes[7, 1]
        _tabulate(x_rows, y_rows, pairs, axes[:4], first, rows)
        if group != known:
            _tabulate(x_depths, w_depths, pairs, axes[4:], 0, depth)
            known = group
        w = Panels(weights, 0, weight_rows * lanes(x), w_depths, depth, len(bias))
        patches = Indirect(x, 0, x_rows, 0, x_depths)
        multiply_runs(Matrix(y, 0, y_rows), Matrix(bias, 0, zeros), patches, w, rows, axes[7, 1])


def weight_grad(x: Array, dy: Array, shape: Shape, planned: Plan) -> Array:
    """dW of this shape, for flat arrays and a plan whose `step` is the number of filters."""
    (pairs, groups, jobs, costs, most_taps), (channels, filters) = planned, shape[-2:]
    parts = part_count(len(jobs), len(dy) // filters)
    sums, packed_size = empty((parts, *shape), x.dtype), BAND * round_up(filters, 16)
    arguments = (
        sums.ravel(),
        x,
        dy,
        filters,
        offsets(BAND, lane_count(x.dtype)),
        pairs,
        groups,
        jobs,
        costs,
    )
    scratch = packed_size + 4 * (BAND + most_taps * channels), x.dtype
    _weight_grad(
        int(costs[-1]) * channels * max(filters, 16), parts, parts, *arguments, scratch=scratch
    )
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
    pairs: Array,
    groups: Array,
    jobs: Array,
    costs: Array,
    scratches: Array,
) -> None:
    scratch, step, size = scratches[worker], lanes(x), len(sums) // parts
    x_rows = scratch[BAND * round_up(filters, 16) :].view(np.int64)
    y_rows, x_depths = x_rows[BAND:], x_rows[2 * BAND :]
    w_depths, known = x_depths[len(x_depths) // 2 :], -1
    clear(sums, part * size, size)
    for job in range(len(jobs)):
        if _owner(costs, job, parts) != part:
            continue
        group, first, rows = jobs[job, 0], jobs[job, 1], jobs[job, 2]
        axes = groups[group]
        depth = axes[4, 1] * axes[5, 1] * axes[6, 1] * axes[7, 1]
        _tabulate(x_rows, y_rows, pairs, axes[:4], first, rows)
        if group != known:
            _tabulate(x_depths, w_depths, pairs, axes[4:], 0, depth)
            known = group
        for row in range(rows):
            for f in range(0, filters, step):
                store(
                    scratch,
                    f * rows + row * step,
                    step,
                    load(dy, item(y_rows, row) + f, filters - f),
                )
        dw, transposed = Matrix(sums, part * size, w_depths), Indirect(x, 0, x_depths, 0, x_rows)
        multiply(
            dw, dw, transposed, Panels(scratch, 0, rows * step, packed_rows, rows, filters), depth
        )


@inline
def _owner(costs: Array, job: int, tasks: int) -> int:
    """Tasks take consecutive jobs of about equal cost."""
    return int((costs[job] + costs[job + 1]) / 2 / costs[-1] * tasks)


@routine
def _tabulate(ins: Array, outs: Array, pairs: Array, axes: Array, first: int, count: int) -> None:
    """The two offsets of some consecutive points of a grid with four axes."""
    done, length = 0, axes[3, 1]
    while done < count:
        line, start = divmod(first + done, length)
        inner, outer = 0, 0
        for axis in range(2, -1, -1):
            line, index = divmod(line, axes[axis, 1])
            at = 2 * (axes[axis, 0] + index)
            inner, outer = inner + item(pairs, at), outer + item(pairs, at + 1)
        run, at = min(length - start, count - done), 2 * (axes[3, 0] + start)
        for i in range(run):
            put(ins, done + i, inner + item(pairs, at + 2 * i))
            put(outs, done + i, outer + item(pairs, at + 2 * i + 1))
        done += run
