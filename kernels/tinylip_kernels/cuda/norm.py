"""Batch normalisation."""

from tinylip_kernels import Array
from tinylip_kernels.geometry import Running, expect

from .dense import column_sums, sum_columns
from .device import contiguous, empty
from .launch import kernel


def batch_norm_forward(
    x: Array, gamma: Array, beta: Array, eps: float, running: Running = None
) -> tuple[Array, Array, Array]:
    _check(x, gamma, beta)
    x, rows = contiguous(x), len(x)
    mean = column_sums(x) / rows
    variance = sum_columns(kernel("norm.cu", "squared_deviations", x.dtype), x, mean) / rows
    if running:
        running_mean, running_variance, momentum = running
        _check(x, running_mean, running_variance)
        running_mean += float(momentum) * (mean - running_mean)
        running_variance += float(momentum) * (variance * (rows / (rows - 1)) - running_variance)
    return batch_norm_fixed(x, gamma, beta, mean, variance, eps), mean, variance


def batch_norm_fixed(
    x: Array, gamma: Array, beta: Array, mean: Array, variance: Array, eps: float
) -> Array:
    _check(x, gamma, beta, mean, variance)
    y, launch = empty(x.shape, x.dtype), kernel("norm.cu", "normalise", x.dtype)
    launch.for_each(x.size, x, mean, variance, gamma, beta, y, eps, x.shape[1])
    return y


def batch_norm_backward(
    dy: Array, x: Array, gamma: Array, mean: Array, variance: Array, eps: float
) -> tuple[Array, Array, Array]:
    _check(x, gamma, mean, variance)
    expect("the gradient", dy, x.shape, x.dtype)
    dy, x, (rows, channels) = contiguous(dy), contiguous(x), x.shape  # at most one copy of each
    d_gamma = sum_columns(kernel("norm.cu", "gamma_grad", x.dtype), dy, x, mean, variance, eps)
    d_beta, dx = column_sums(dy), empty(x.shape, x.dtype)
    kernel("norm.cu", "input_grad", x.dtype).for_each(
        x.size, dy, x, mean, variance, gamma, d_gamma, d_beta, dx, eps, 1 / rows, channels
    )
    return dx, d_gamma, d_beta


def _check(x: Array, *per_channel: Array) -> None:
    for array in per_channel:
        expect("a scale, shift or statistic of batch norm", array, x.shape[1:], x.dtype)
