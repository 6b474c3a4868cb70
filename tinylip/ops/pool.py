"""Max and average pooling, channels last. The stride defaults to the kernel's size."""

from math import prod

import numpy as np

from tinylip.autograd import Grads
from tinylip.ops._support import hashable
from tinylip.ops.folding import folded, unfolded
from tinylip.tensor import Operand, Tensor, operands, record
from tinylip_kernels import Array
from tinylip_kernels.backends import kernels_for
from tinylip_kernels.geometry import PerAxis, Window, pool_window


def maxima(pool: Window, x: Tensor) -> Tensor:
    """Only a window's winner affects its maximum, so it takes the whole gradient."""
    y, winners = kernels_for(x.data).max_pool_forward(folded(x.data), pool)
    y = unfolded(y, x.data)
    return record("max pool", y, (x,), lambda dy, *_: (_to_winners(pool, dy, winners),), pool=pool)


def _to_winners(pool: Window, dy: Tensor, winners: Array) -> Tensor:
    """Put each value where its winner was. The derivative reads those places back."""

    def backward(grad: Tensor, *_: object) -> Grads:
        batch, channels = grad.shape[0], grad.shape[-1]
        samples = np.arange(batch).reshape(batch, 1, 1, 1, 1)
        positions = grad.reshape(batch, prod(pool.size), channels)
        return (positions[samples, winners, np.arange(channels)].reshape(dy.shape),)

    dx = kernels_for(dy.data).max_pool_backward(folded(dy.data), winners, pool)
    return record("max unpool", unfolded(dx, dy.data), (dy,), backward, pool=pool, winners=winners)


def averages(pool: Window, x: Tensor) -> Tensor:
    """Every member of a window takes an equal share of its gradient."""
    y = unfolded(kernels_for(x.data).avg_pool_forward(folded(x.data), pool), x.data)
    return record("average pool", y, (x,), lambda dy, *_: (_to_members(pool, dy),), pool=pool)


def _to_members(pool: Window, dy: Tensor) -> Tensor:
    dx = unfolded(kernels_for(dy.data).avg_pool_backward(folded(dy.data), pool), dy.data)
    return record("average unpool", dx, (dy,), lambda grad, *_: (averages(pool, grad),), pool=pool)


def max_pool(dims: int, x: Operand, *how: PerAxis | None) -> Tensor:
    """`how` is the kernel, stride, padding and ceil mode. The first of equal maxima wins."""
    (x,) = operands(x)
    return maxima(pool_window(dims, x.shape, *map(hashable, how)), x)


def avg_pool(dims: int, x: Operand, *how: PerAxis | None) -> Tensor:
    """`how` is the kernel, stride, padding and ceil mode. Padding counts as zeros."""
    (x,) = operands(x)
    return averages(pool_window(dims, x.shape, *map(hashable, how)), x)


def max_pool1d(
    x: Operand,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window of (N, L, C)."""
    return max_pool(1, x, kernel, stride, padding, ceil_mode)


def max_pool2d(
    x: Operand,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window of (N, H, W, C)."""
    return max_pool(2, x, kernel, stride, padding, ceil_mode)


def max_pool3d(
    x: Operand,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window of (N, T, H, W, C)."""
    return max_pool(3, x, kernel, stride, padding, ceil_mode)


def avg_pool1d(
    x: Operand,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
) -> Tensor:
    """The mean of each window of (N, L, C)."""
    return avg_pool(1, x, kernel, stride, padding, ceil_mode)


def avg_pool2d(
    x: Operand,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
) -> Tensor:
    """The mean of each window of (N, H, W, C)."""
    return avg_pool(2, x, kernel, stride, padding, ceil_mode)


def avg_pool3d(
    x: Operand,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
) -> Tensor:
    """The mean of each window of (N, T, H, W, C)."""
    return avg_pool(3, x, kernel, stride, padding, ceil_mode)
