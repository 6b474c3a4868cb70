"""Column sums and batch norm, as passes over flat memory.

The channels repeat with a period that is a whole number of vectors, so per-channel values are laid
out over one such period. Then every lane is busy, with 3 channels as with 64.
"""

from functools import lru_cache
from math import lcm, sqrt
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import Running

from .conv.slabs import add_run
from .runtime.atomics import package
from .runtime.jit import inline, routine
from .runtime.memory import NOTHING, ceil_div, flat, float_type, in_place, round_up
from .runtime.threads import THREADS, driver, share, spread, tasks_for
from .simd.vectors import clear, item, keep_rolled, lanes, load, put, store

COST = 8  # of reading an element, in multiply-adds
PERIODS = 128  # that one task sums. So short a sum stays accurate in float32.


def column_sums(x: Array) -> Array:
    rows, channels = x.shape
    if x.size <= 4096:
        sums: Array = np.add.reduce(x)
        return sums
    dtype = float_type(x)
    data, out = flat("x", x, (rows, channels), dtype), np.zeros(channels, dtype)
    _run(_column_sums, data, channels, out)
    return out


@driver
def _column_sums(
    board: Array, x: Array, period: int, sums: Array, out: Array, scratches: Array
) -> None:
    _moments((board, period, sums, scratches), x, x[:0], out)
    for c in range(len(out)):
        out[c] = sums[c]


def batch_norm_forward(
    x: Array, gamma: Array, beta: Array, eps: float, running: Running = None
) -> tuple[Array, Array, Array]:
    dtype, shape = float_type(x), x.shape[1:]
    given = flat("gamma", gamma, shape, dtype), flat("beta", beta, shape, dtype), float(eps)
    if running:
        means = in_place("the running mean", running[0], shape, dtype)
        averages = (
            means,
            in_place("the running variance", running[1], shape, dtype),
            float(running[2]),
        )
    else:
        averages = NOTHING[dtype], NOTHING[dtype], 0.0
    y, table = empty(x.shape, dtype), np.empty((3, *shape), dtype)
    _run(_forward, flat("x", x, x.shape, dtype), *shape, y.ravel(), table, *given, *averages)
    return y, table[0], table[1]


@driver
def _forward(
    board: Array,
    x: Array,
    period: int,
    sums: Array,
    y: Array,
    table: Array,
    gamma: Array,
    beta: Array,
    eps: float,
    running_mean: Array,
    running_variance: Array,
    momentum: float,
    scratches: Array,
) -> None:
    mean, variance, slope, tools = table[0], table[1], table[2], (board, period, sums, scratches)
    channels, rows = len(gamma), len(x) // len(gamma)
    # E[x²] − E[x]² cancels badly around zero, but not around a rough mean from a few rows.
    sampled = range(0, rows, ceil_div(rows, 32) | 1)
    clear(mean, 0, channels)
    for row in sampled:
        add_run(mean, 0, x, row * channels, channels)
    for c in range(channels):
        mean[c] /= len(sampled)
    _moments(tools, x, x[:0], mean)
    for c in range(channels):
        shift = sums[c] / rows
        square = sums[channels + c] / rows - shift * shift
        mean[c], variance[c] = mean[c] + shift, 0 if square < 0 else square
        slope[c] = gamma[c] / sqrt(variance[c] + eps)
    for c in range(len(running_mean)):
        running_mean[c] += momentum * (mean[c] - running_mean[c])
        running_variance[c] += momentum * (variance[c] * (rows / (rows - 1)) - running_variance[c])
    _combine(tools, y, x, x[:0], (mean, slope, beta, beta))


def batch_norm_fixed(
    x: Array, gamma: Array, beta: Array, mean: Array, variance: Array, eps: float
) -> Array:
    dtype, shape = float_type(x), x.shape[1:]
    y = empty(x.shape, dtype)
    given = [flat("a statistic", each, shape, dtype) for each in (gamma, beta, mean, variance)]
    _run(
        _fixed,
        flat("x", x, x.shape, dtype),
        *shape,
        y.ravel(),
        np.empty(shape, dtype),
        *given,
        float(eps),
    )
    return y


@driver
def _fixed(
    board: Array,
    x: Array,
    period: int,
    sums: Array,
    y: Array,
    slope: Array,
    gamma: Array,
    beta: Array,
    mean: Array,
    variance: Array,
    eps: float,
    scratches: Array,
) -> None:
    for c in range(len(gamma)):
        slope[c] = gamma[c] / sqrt(variance[c] + eps)
    _combine((board, period, sums, scratches), y, x, x[:0], (mean, slope, beta, beta))


def batch_norm_backward(
    dy: Array, x: Array, gamma: Array, mean: Array, variance: Array, eps: float
) -> tuple[Array, Array, Array]:
    dtype, shape = float_type(x), x.shape[1:]
    dx, table = empty(x.shape, dtype), np.empty((5, *shape), dtype)
    given = flat("dy", dy, x.shape, dtype), flat("gamma", gamma, shape, dtype), float(eps)
    saved = flat("the mean", mean, shape, dtype), flat("the variance", variance, shape, dtype)
    _run(_backward, flat("x", x, x.shape, dtype), *shape, dx.ravel(), table, *given, *saved)
    return dx, table[0], table[1]


@driver
def _backward(
    board: Array,
    x: Array,
    period: int,
    sums: Array,
    dx: Array,
    table: Array,
    dy: Array,
    gamma: Array,
    eps: float,
    mean: Array,
    variance: Array,
    scratches: Array,
) -> None:
    d_gamma, d_beta, slope, offset, scale = table[0], table[1], table[2], table[3], table[4]
    channels, rows, tools = len(gamma), len(x) // len(gamma), (board, period, sums, scratches)
    _moments(tools, x, dy, mean)
    for c in range(channels):
        inverse = 1 / sqrt(variance[c] + eps)
        d_beta[c], d_gamma[c], scale[c] = sums[c], sums[channels + c] * inverse, gamma[c] * inverse
        slope[c], offset[c] = -scale[c] * inverse * d_gamma[c] / rows, -scale[c] * d_beta[c] / rows
    _combine(tools, dx, x, dy, (mean, slope, offset, scale))


def _run(function: Any, x: Array, channels: int, *arguments: Any) -> None:
    period, room = _sizes(len(x), channels)
    function(
        3 * COST * len(x), x, period, np.zeros(room), *arguments, scratch=(4 * period, x.dtype)
    )


@lru_cache(maxsize=256)
def _sizes(size: int, channels: int) -> tuple[int, int]:
    """The period, and room for two sums of each channel in each part."""
    if not channels:
        raise ValueError("there must be at least one channel")
    unit = lcm(channels, 16) if channels < 128 else channels
    period = round_up(min(max(size // 1024, 32), 256), unit)  # a long one has less overhead
    return period, 2 * channels * max(ceil_div(size, PERIODS * period), 1)


@inline
def _repeat(table: Array, at: int, values: Array, period: int) -> None:
    for start in range(at, at + period, len(values)):
        for c in range(len(values)):
            put(table, start + c, item(values, c))


@inline
def _moments(tools: Any, x: Array, other: Array, centre: Array) -> None:
    """Each channel's Σu and then its Σu·v, for v = x − centre and u = `other`, or else u = v.

    They are left at the start of the tools' `sums`, in float64.
    """
    (board, period, sums, scratches), size = tools, 2 * len(centre)
    spread(
        board, len(sums) // size, package(_sum_part, (sums, x, other, centre, period, scratches))
    )
    for at in range(size, len(sums), size):
        for c in range(size):
            put(sums, c, item(sums, c) + item(sums, at + c))


@routine
def _sum_part(
    part: int,
    worker: int,
    sums: Array,
    x: Array,
    other: Array,
    centre: Array,
    period: int,
    scratches: Array,
) -> None:
    table, channels = scratches[worker], len(centre)  # Σu, Σu·v and the centre, a period each
    clear(table, 0, 2 * period)
    _repeat(table, 2 * period, centre, period)
    for start in range(part * PERIODS * period, min((part + 1) * PERIODS * period, len(x)), period):
        count, i = min(period, len(x) - start), 0
        while i < count:
            left = count - i
            v = load(x, start + i, left) - load(table, 2 * period + i, left)
            u = load(other, start + i, left) if len(other) else v
            store(table, i, left, load(table, i, left) + u)
            store(table, period + i, left, load(table, period + i, left) + u * v)
            i += lanes(x)
            keep_rolled()
    for start in range(0, 2 * period, channels):
        at = (2 * part + start // period) * channels
        for c in range(channels):
            put(sums, at + c, item(sums, at + c) + item(table, start + c))


@inline
def _combine(tools: Any, out: Array, x: Array, other: Array, per_channel: Any) -> None:
    """out = (x − mean)·slope + offset, plus other·scale unless `other` is empty."""
    board, period, _, scratches = tools
    tasks = tasks_for(board[THREADS], ceil_div(len(x), period), 2 * COST * len(x))
    spread(board, tasks, package(_affine, (tasks, out, x, other, per_channel, period, scratches)))


@routine
def _affine(
    task: int,
    worker: int,
    tasks: int,
    out: Array,
    x: Array,
    other: Array,
    per_channel: tuple[Array, ...],
    period: int,
    scratches: Array,
) -> None:
    table = scratches[worker]  # the mean, slope, offset and scale, a period each
    for row in range(4):
        _repeat(table, row * period, per_channel[row], period)
    first, end = share(task, tasks, (len(x) + period - 1) // period)
    for start in range(first * period, end * period, period):
        count, i = min(period, len(x) - start), 0
        while i < count:
            left = count - i
            centred = load(x, start + i, left) - load(table, i, left)
            value = centred * load(table, period + i, left) + load(table, 2 * period + i, left)
            if len(other):
                value += load(other, start + i, left) * load(table, 3 * period + i, left)
            store(out, start + i, left, value)
            i += lanes(x)
            keep_rolled()
