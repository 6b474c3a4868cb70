"""Batch normalisation."""

from tinylip_kernels import Array
from tinylip_kernels.geometry import Running, expect

from .dense import add_parts, column_sums
from .device import contiguous, empty
from .launch import kernel
from .tiles import column_grid


def batch_norm_forward(
    x: Array, gamma: Array, beta: Array, eps: float, running: Running = None
) -> tuple[Array, Array, Array]:
    _check(x, gamma, beta)
    x, (rows, channels) = contiguous(x), x.shape
    mean = column_sums(x) / rows
    blocks, threads = column_grid(rows, channels)
    parts = empty((blocks[1], channels), x.dtype)
    kernel("norm.cu", "squared_deviations", x.dtype)(blocks, threads, x, mean, parts, *x.shape)
    variance = add_parts(parts) / rows
    if running:
        _check(x, *running[:2])
        for average, latest in (running[0], mean), (running[1], variance * (rows / (rows - 1))):
            average += float(running[2]) * (latest - average)
    return batch_norm_fixed(x, gamma, beta, mean, variance, eps), mean, variance


def batch_norm_fixed(
    x: Array, gamma: Array, beta: Array, mean: Array, variance: Array, eps: float
) -> Array:
    _check(x, gamma, beta, mean, variance)
    y, launch = empty(x.shape, x.dtype), kernel("norm.cu", "normalise", x.dtype)
    launch.for_each(x.size, contiguous(x), mean, variance, gamma, beta, y, eps, x.shape[1])
    return y


def batch_norm_backward(
    dy: Array, x: Array, gamma: Array, mean: Array, variance: Array, eps: float
) -> tuple[Array, Array, Array]:
    _check(x, gamma, mean, variance)
    expect("the gradient", dy, x.shape, x.dtype)
    rows, channels = x.shape
    seen = (contiguous(dy), contiguous(x), mean, variance)
    blocks, threads = column_grid(rows, channels)
    parts, dx = empty((blocks[1], channels), x.dtype), empty(x.shape, x.dtype)
    kernel("norm.cu", "gamma_grad", x.dtype)(blocks, threads, *seen, parts, eps, rows, channels)
    d_gamma, d_beta = add_parts(parts), column_sums(seen[0])
    launch = kernel("norm.cu", "input_grad", x.dtype)
    launch.for_each(x.size, *seen, gamma, d_gamma, d_beta, dx, eps, 1 / rows, channels)
    return dx, d_gamma, d_beta


def _check(x: Array, *per_channel: Array) -> None:
    for array in per_channel:
        expect("a scale, shift or statistic of batch norm", array, x.shape[1:], x.dtype)
