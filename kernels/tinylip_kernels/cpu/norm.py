"""Column sums and batch norm, as passes over flat memory.

In a flat (rows, C) array the channels repeat. A *period* is a whole number of rows and also, for
few channels, of SIMD vectors. Per-channel values are repeated over one period, so that every lane
is busy with 3 channels as with 64.
"""

from functools import lru_cache
from math import lcm, sqrt
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import Running

from .runtime.atomics import package
from .runtime.jit import inline, routine
from .runtime.memory import NOTHING, ceil_div, flat, float_type, in_place, round_up
from .runtime.tasks import share, task_count
from .runtime.threads import THREADS, driver, spread
from .simd.vectors import add_onto, clear, item, lanes, load, no_unroll, put, store

COST = 8  # of reading an element, in multiply-adds
PERIODS = 128  # that one task sums. So short a sum stays accurate in float32.


class Plan(NamedTuple):
    work: int
    period: int
    sums: int  # room for two sums of each channel from each task
    scratch: tuple[int, np.dtype[Any]]


@lru_cache(maxsize=256)
def _plan(size: int, channels: int, dtype: np.dtype[Any]) -> Plan:
    if not channels:
        raise ValueError("there must be at least one channel")
    unit = lcm(channels, 16) if channels < 128 else channels
    period = round_up(min(max(size // 1024, 32), 256), unit)  # a long one has less overhead
    sums = 2 * channels * max(ceil_div(size, PERIODS * period), 1)
    return Plan(3 * COST * size, period, sums, (4 * period, dtype))


def _checked(x: Array) -> tuple[Plan, Array]:
    (_, channels), dtype = x.shape, float_type(x)
    return _plan(x.size, channels, dtype), flat("x", x, x.shape, dtype)


def _per_channel(x: Array, *arrays: Array) -> tuple[Array, ...]:
    return tuple([flat("a per-channel array", each, x.shape[1:], x.dtype) for each in arrays])


def column_sums(x: Array) -> Array:
    if x.size <= 4096:
        sums: Array = np.add.reduce(x)
        return sums
    (plan, data), out = _checked(x), np.zeros(x.shape[1], x.dtype)
    _column_sums(plan.work, plan.period, np.zeros(plan.sums), out, data, scratch=plan.scratch)
    return out


@driver
def _column_sums(
    board: Array, period: int, sums: Array, out: Array, x: Array, scratch: Array
) -> None:
    _moments((board, period, scratch), sums, x, x[:0], out)
    for c in range(len(out)):
        out[c] = sums[c]


def batch_norm_forward(
    x: Array, gamma: Array, beta: Array, eps: float, running: Running = None
) -> tuple[Array, Array, Array]:
    (plan, data), dtype, shape = _checked(x), x.dtype, x.shape[1:]
    averages = NOTHING[dtype], NOTHING[dtype], 0.0
    if running:
        mean, variance = (in_place("a running average", each, shape, dtype) for each in running[:2])
        averages = mean, variance, float(running[2])
    y, table = empty(x.shape, dtype), np.empty((3, *shape), dtype)
    arrays = y.ravel(), table, np.zeros(plan.sums), data, *_per_channel(x, gamma, beta)
    _forward(plan.work, plan.period, arrays, float(eps), averages, scratch=plan.scratch)
    return y, table[0], table[1]


@driver
def _forward(
    board: Array, period: int, arrays: Any, eps: float, averages: Any, scratch: Array
) -> None:
    (y, table, sums, x, gamma, beta), (running_mean, running_variance, momentum) = arrays, averages
    mean, variance, slope = table[0], table[1], table[2]
    channels, count = len(gamma), len(x) // len(gamma)
    # E[x²] − E[x]² loses its digits if the mean is large. So first subtract the mean of a few rows.
    sampled = range(0, count, ceil_div(count, 32) | 1)
    clear(mean, 0, channels)
    for row in sampled:
        add_onto(mean, 0, x, row * channels, channels)
    for c in range(channels):
        mean[c] /= len(sampled)
    _moments((board, period, scratch), sums, x, x[:0], mean)
    for c in range(channels):
        shift = sums[c] / count
        square = sums[channels + c] / count - shift * shift
        mean[c], variance[c] = mean[c] + shift, 0 if square < 0 else square
        slope[c] = gamma[c] / sqrt(variance[c] + eps)
    for c in range(len(running_mean)):
        unbiased = variance[c] * (count / (count - 1))
        running_mean[c] += momentum * (mean[c] - running_mean[c])
        running_variance[c] += momentum * (unbiased - running_variance[c])
    _affine((board, period, scratch), y, x, x[:0], (mean, slope, beta, beta))


def batch_norm_fixed(
    x: Array, gamma: Array, beta: Array, mean: Array, variance: Array, eps: float
) -> Array:
    plan, data = _checked(x)
    y, slope = empty(x.shape, x.dtype), np.empty(x.shape[1], x.dtype)
    arrays = y.ravel(), slope, data, *_per_channel(x, gamma, beta, mean, variance)
    _fixed(plan.work, plan.period, arrays, float(eps), scratch=plan.scratch)
    return y


@driver
def _fixed(board: Array, period: int, arrays: Any, eps: float, scratch: Array) -> None:
    y, slope, x, gamma, beta, mean, variance = arrays
    for c in range(len(gamma)):
        slope[c] = gamma[c] / sqrt(variance[c] + eps)
    _affine((board, period, scratch), y, x, x[:0], (mean, slope, beta, beta))


def batch_norm_backward(
    dy: Array, x: Array, gamma: Array, mean: Array, variance: Array, eps: float
) -> tuple[Array, Array, Array]:
    (plan, data), dy = _checked(x), flat("dy", dy, x.shape, x.dtype)
    dx, table = empty(x.shape, x.dtype), np.empty((5, x.shape[1]), x.dtype)
    arrays = dx.ravel(), table, np.zeros(plan.sums), data, dy
    statistics = _per_channel(x, gamma, mean, variance)
    _backward(plan.work, plan.period, arrays, statistics, float(eps), scratch=plan.scratch)
    return dx, table[0], table[1]


@driver
def _backward(
    board: Array, period: int, arrays: Any, statistics: Any, eps: float, scratch: Array
) -> None:
    (dx, table, sums, x, dy), (gamma, mean, variance) = arrays, statistics
    d_gamma, d_beta, slope, offset, scale = table[0], table[1], table[2], table[3], table[4]
    channels, count = len(gamma), len(x) // len(gamma)
    _moments((board, period, scratch), sums, x, dy, mean)
    for c in range(channels):
        inverse = 1 / sqrt(variance[c] + eps)
        d_beta[c], d_gamma[c], scale[c] = sums[c], sums[channels + c] * inverse, gamma[c] * inverse
        slope[c] = -scale[c] * inverse * d_gamma[c] / count
        offset[c] = -scale[c] * d_beta[c] / count
    _affine((board, period, scratch), dx, x, dy, (mean, slope, offset, scale))


@inline
def _repeat(table: Array, at: int, values: Array, period: int) -> None:
    for start in range(at, at + period, len(values)):
        for c in range(len(values)):
            put(table, start + c, item(values, c))


@inline
def _moments(workspace: Any, sums: Array, x: Array, dy: Array, centre: Array) -> None:
    """Leave each channel's Σu, and then its Σu·v, at the start of the float64 `sums`.

    v = x − centre. u is dy, or v if dy is empty.
    """
    (board, period, scratch), size = workspace, 2 * len(centre)
    spread(board, len(sums) // size, package(_sum_part, (sums, (x, dy, centre), period, scratch)))
    for at in range(size, len(sums), size):
        for c in range(size):
            put(sums, c, item(sums, c) + item(sums, at + c))


@routine
def _sum_part(
    part: int, worker: int, sums: Array, inputs: Any, period: int, scratch: Array
) -> None:
    x, dy, centre = inputs
    table, channels = scratch[worker], len(centre)  # Σu, Σu·v and the centre, a period each
    clear(table, 0, 2 * period)
    _repeat(table, 2 * period, centre, period)
    for start in range(part * PERIODS * period, min((part + 1) * PERIODS * period, len(x)), period):
        count, i = min(period, len(x) - start), 0
        while i < count:
            left = count - i
            v = load(x, start + i, left) - load(table, 2 * period + i, left)
            u = load(dy, start + i, left) if len(dy) else v
            store(table, i, left, load(table, i, left) + u)
            store(table, period + i, left, load(table, period + i, left) + u * v)
            i += lanes(x)
            no_unroll()
    for start in range(0, 2 * period, channels):
        at = (2 * part + start // period) * channels
        for c in range(channels):
            put(sums, at + c, item(sums, at + c) + item(table, start + c))


@inline
def _affine(workspace: Any, out: Array, x: Array, dy: Array, factors: Any) -> None:
    """out = (x − mean)·slope + offset + dy·scale, for those four factors. dy may be empty."""
    board, period, scratch = workspace
    tasks = task_count(board[THREADS], ceil_div(len(x), period), 2 * COST * len(x))
    spread(board, tasks, package(_affine_part, (tasks, (out, x, dy, factors), period, scratch)))


@routine
def _affine_part(
    task: int, worker: int, tasks: int, arrays: Any, period: int, scratch: Array
) -> None:
    (out, x, dy, factors), table = arrays, scratch[worker]
    for row in range(4):
        _repeat(table, row * period, factors[row], period)
    first, end = share(task, tasks, (len(x) + period - 1) // period)
    for start in range(first * period, end * period, period):
        count, i = min(period, len(x) - start), 0
        while i < count:
            left = count - i
            centred = load(x, start + i, left) - load(table, i, left)
            value = centred * load(table, period + i, left) + load(table, 2 * period + i, left)
            if len(dy):
                value += load(dy, start + i, left) * load(table, 3 * period + i, left)
            store(out, start + i, left, value)
            i += lanes(x)
            no_unroll()
