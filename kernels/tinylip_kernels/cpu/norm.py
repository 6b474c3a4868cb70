"""Column sums and batch norm, as passes over flat memory.

The channels repeat with a period that is a whole number of vectors, so per-channel values are laid
out over one such period. Then every lane is busy, with 3 channels as with 64.
"""

from functools import lru_cache
from math import lcm

import numpy as np

from tinylip_kernels import Array

from .jit import inline
from .memory import ceil_div, empty, flat, float_type
from .threads import kernel, share, task_count
from .vectors import clear, item, lanes, load, put, store

COST = 8  # of reading an element, in multiply-adds
PERIODS = 256  # that one task sums. So short a sum stays accurate in float32.


def column_sums(x: Array) -> Array:
    rows, channels = x.shape
    if x.size <= 4096:
        sums: Array = np.add.reduce(x)
        return sums
    data = flat("x", x, (rows, channels), float_type(x))
    return _moments(data, data[:0], np.zeros(channels, x.dtype))[:channels].astype(x.dtype)


def batch_norm_forward(
    x: Array, gamma: Array, beta: Array, eps: float
) -> tuple[Array, Array, Array]:
    (rows, channels), dtype = x.shape, float_type(x)
    data = flat("x", x, x.shape, dtype)
    gamma, beta = flat("gamma", gamma, (channels,), dtype), flat("beta", beta, (channels,), dtype)
    # E[x²] − E[x]² cancels badly around zero, but not around a rough mean from a few rows.
    sample = x[:: ceil_div(rows, 32) | 1]
    rough = np.add.reduce(sample) / len(sample)
    shift, square = _moments(data, data[:0], rough).reshape(2, -1) / rows
    mean = (rough + shift).astype(dtype)
    variance = np.maximum(square - shift * shift, 0).astype(dtype)
    y = _combine(data, data[:0], mean, gamma / np.sqrt(variance + float(eps)), beta, beta)
    return y.reshape(x.shape), mean, variance


def batch_norm_backward(
    dy: Array, x: Array, gamma: Array, mean: Array, variance: Array, eps: float
) -> tuple[Array, Array, Array]:
    (rows, channels), dtype = x.shape, float_type(x)
    gradients, data = flat("dy", dy, x.shape, dtype), flat("x", x, x.shape, dtype)
    gamma, mean, variance = (
        flat("a statistic", v, (channels,), dtype) for v in (gamma, mean, variance)
    )
    inverse = 1 / np.sqrt(variance + float(eps))
    d_beta, products = _moments(data, gradients, mean).astype(dtype).reshape(2, -1)
    d_gamma, scale = products * inverse, gamma * inverse
    part = scale / -rows
    dx = _combine(data, gradients, mean, part * inverse * d_gamma, part * d_beta, scale)
    return dx.reshape(x.shape), d_gamma, d_beta


@lru_cache(maxsize=256)
def _period(channels: int) -> int:
    unit = lcm(channels, 16) if channels < 128 else channels
    return ceil_div(32, unit) * unit


@inline
def _repeat(table: Array, at: int, values: Array, period: int) -> None:
    for start in range(at, at + period, len(values)):
        for c in range(len(values)):
            put(table, start + c, item(values, c))


def _moments(x: Array, other: Array, centre: Array) -> Array:
    """Each channel's Σu and then its Σu·v, in float64, for v = x − centre and u = `other`.

    If `other` is empty, u = v.
    """
    period = _period(len(centre))
    parts = ceil_div(len(x), PERIODS * period)
    sums = np.zeros((parts, 2 * len(centre)))
    _sum_part(
        COST * len(x), parts, sums.ravel(), x, other, centre, period, scratch=(3 * period, x.dtype)
    )
    totals: Array = sums[0] if parts == 1 else np.add.reduce(sums)
    return totals


@kernel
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
    for start in range(0, 2 * period, channels):
        at = (2 * part + start // period) * channels
        for c in range(channels):
            put(sums, at + c, item(sums, at + c) + item(table, start + c))


def _combine(x: Array, other: Array, *per_channel: Array) -> Array:
    """(x − mean)·slope + offset, plus other·scale unless `other` is empty."""
    period, out, work = _period(len(per_channel[0])), empty(x.shape, x.dtype), 2 * COST * len(x)
    tasks = task_count(ceil_div(len(x), period), work)
    _affine(work, tasks, tasks, out, x, other, per_channel, period, scratch=(4 * period, x.dtype))
    return out


@kernel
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
