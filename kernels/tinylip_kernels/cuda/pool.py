"""Max and average pooling."""

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Shape, Window, expect

from .device import empty
from .launch import kernel


def max_pool_forward(x: Array, pool: Window) -> tuple[Array, Array]:
    y = _empty_output(x, pool.size, pool.out)
    winners = empty(y.shape, np.int32)
    launch = kernel("pool.cu", "max_pool_forward", x.dtype)
    launch.for_each(y.size, x, y, winners, pool, x.shape[-1])
    return y, winners


def max_pool_backward(dy: Array, winners: Array, pool: Window) -> Array:
    expect("the winners", winners, dy.shape, np.int32)
    dx = _empty_output(dy, pool.out, pool.size)
    launch = kernel("pool.cu", "max_pool_backward", dy.dtype)
    launch.for_each(dx.size, dy, winners, dx, pool, dy.shape[-1])
    return dx


def avg_pool_forward(x: Array, pool: Window) -> Array:
    y = _empty_output(x, pool.size, pool.out)
    kernel("pool.cu", "avg_pool_forward", x.dtype).for_each(y.size, x, y, pool, x.shape[-1])
    return y


def avg_pool_backward(dy: Array, pool: Window) -> Array:
    dx = _empty_output(dy, pool.out, pool.size)
    kernel("pool.cu", "avg_pool_backward", dy.dtype).for_each(dx.size, dy, dx, pool, dy.shape[-1])
    return dx


def _empty_output(source: Array, size: Shape, new_size: Shape) -> Array:
    """Check that `source` is (N, *size, C), and allocate (N, *new_size, C)."""
    samples, channels = len(source), source.shape[-1]
    expect("the array to pool", source, (samples, *size, channels), source.dtype)
    return empty((samples, *new_size, channels), source.dtype)
