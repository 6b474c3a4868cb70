"""Column sums and batch norm, as passes over flat memory.

The channels repeat with a period that is a whole number of vectors, so per-channel values are laid
out over one such period. Then every lane is busy, with 3 channels as with 64.
"""

from math import lcm

import numpy as np

from tinylip_kernels import Array

from .memory import ceil_div, empty, flat, float_type
from .threads import kernel, share, task_count
from .vectors import clear, lanes, load, store

COST = 8  # of reading an element, in multiply-adds


def column_sums(x: Array) -> Array:
    rows, channels = x.shape
    if x.size <= 2048:
        sums: Array = x.sum(axis=0)
        return sums
    data = flat("x", x, (rows, channels), float_type(x))
    zeros = np.zeros(channels, x.dtype)
    return _moments(data, zeros, data, zeros).astype(x.dtype)[0]


def batch_norm_forward(
    x: Array, gamma: Array, beta: Array, eps: float
) -> tuple[Array, Array, Array]:
    (rows, channels), dtype = x.shape, float_type(x)
    data = flat("x", x, x.shape, dtype)
    gamma, beta = flat("gamma", gamma, (channels,), dtype), flat("beta", beta, (channels,), dtype)
    # E[x²] − E[x]² cancels badly around zero, but not around a rough mean from a few rows.
    rough = x[:: ceil_div(rows, 64)].mean(axis=0)
    shift, square = _moments(data, rough, data, rough) / rows
    mean, variance = (rough + shift).astype(dtype), np.maximum(square - shift * shift, 0)
    y = _combine(data, mean, gamma / np.sqrt(variance + eps), beta, data[:0], beta)
    return y.reshape(x.shape), mean, variance.astype(dtype)


def batch_norm_backward(
    dy: Array, x: Array, gamma: Array, mean: Array, variance: Array, eps: float
) -> tuple[Array, Array, Array]:
    (rows, channels), dtype = x.shape, float_type(x)
    gradients, data = flat("dy", dy, x.shape, dtype), flat("x", x, x.shape, dtype)
    gamma, mean, variance = (
        flat("a statistic", v, (channels,), dtype) for v in (gamma, mean, variance)
    )
    inverse = 1 / np.sqrt(variance + eps)
    d_beta, products = _moments(gradients, np.zeros_like(mean), data, mean)
    d_gamma, scale = products * inverse, gamma * inverse
    slope, offset = -scale * inverse * d_gamma / rows, -scale * d_beta / rows
    dx = _combine(data, mean, slope, offset, gradients, scale)
    return dx.reshape(x.shape), d_gamma.astype(dtype), d_beta.astype(dtype)


def _periodic(dtype: np.dtype, *values: Array) -> tuple[Array, int]:
    """Each of the per-channel `values`, repeated over one period; and that period."""
    channels = len(values[0])
    unit = lcm(channels, 16) if channels < 256 else channels
    period = ceil_div(128, unit) * unit
    table = np.empty((len(values), period // channels, channels), dtype)
    for row, value in zip(table, values, strict=True):
        row[:] = value
    return table.ravel(), period


def _moments(a: Array, a_centre: Array, b: Array, b_centre: Array) -> Array:
    """Σ (a − centre) and Σ (a − centre)·(b − centre) for each channel, as float64 (2, C)."""
    centres, period = _periodic(a.dtype, a_centre, b_centre)
    parts = ceil_div(len(a), 256 * period)  # short float32 sums stay accurate
    sums = empty((parts, 2, period), a.dtype)
    _partial_moments(parts, COST * len(a), parts, sums.ravel(), a, b, centres, period)
    totals: Array = sums.reshape(parts, 2, -1, len(a_centre)).sum(axis=(0, 2), dtype=np.float64)
    return totals


@kernel
def _partial_moments(
    part: int, _: int, parts: int, sums: Array, a: Array, b: Array, centres: Array, period: int
) -> None:
    at = part * 2 * period
    clear(sums, at, 2 * period)
    first, end = share(part, parts, (len(a) + period - 1) // period)
    for start in range(first * period, end * period, period):
        count = min(period, len(a) - start)
        for i in range(0, count, lanes(a)):
            left = count - i
            u = load(a, start + i, left) - load(centres, i, left)
            v = load(b, start + i, left) - load(centres, period + i, left)
            store(sums, at + i, left, load(sums, at + i, left) + u)
            store(sums, at + period + i, left, load(sums, at + period + i, left) + u * v)


def _combine(
    x: Array, mean: Array, slope: Array, offset: Array, extra: Array, scale: Array
) -> Array:
    """(x − mean)·slope + offset, plus extra·scale unless `extra` is empty."""
    table, period = _periodic(x.dtype, mean, slope, offset, scale)
    out = empty(x.shape, x.dtype)
    tasks = task_count(ceil_div(len(x), period), 2 * COST * len(x))
    _affine(tasks, 2 * COST * len(x), tasks, out, x, extra, table, period)
    return out


@kernel
def _affine(
    task: int, _: int, tasks: int, out: Array, x: Array, extra: Array, table: Array, period: int
) -> None:
    first, end = share(task, tasks, (len(x) + period - 1) // period)
    for start in range(first * period, end * period, period):
        count = min(period, len(x) - start)
        for i in range(0, count, lanes(x)):
            left = count - i
            centred = load(x, start + i, left) - load(table, i, left)
            value = centred * load(table, period + i, left) + load(table, 2 * period + i, left)
            if len(extra):
                value += load(extra, start + i, left) * load(table, 3 * period + i, left)
            store(out, start + i, left, value)
