"""ReLU and dropout."""

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import expect

from .device import empty
from .launch import kernel


def relu(x: Array) -> Array:
    y = empty(x.shape, x.dtype)
    kernel("elementwise.cu", "relu", x.dtype).for_each(x.size, x, y)
    return y


def relu_backward(dy: Array, y: Array) -> Array:
    expect("the gradient", dy, y.shape, y.dtype)
    dx = empty(y.shape, y.dtype)
    kernel("elementwise.cu", "relu_backward", y.dtype).for_each(y.size, dy, y, dx)
    return dx


def dropout(x: Array, key: Array, p: float) -> Array:
    expect("the key", key, (2,), np.uint32)
    y = empty(x.shape, x.dtype)
    launch = kernel("elementwise.cu", "dropout", x.dtype)
    launch.for_each(x.size, x, key, y, int(p * 2**32), 1 / (1 - p))
    return y
