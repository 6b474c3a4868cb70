"""Convolution, max pooling and an optional ReLU as one step. `can_fuse(pool)` must hold.

Besides the pooled values, the forward pass keeps one byte for each: its *winner*. That is the
argmax within the pooling window, in row-major order, or DEAD where ReLU gave zero. Only winners
have a gradient.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import DEAD, Window

from .conv import conv_forward
from .pool import window_maxima
from .taps import pad, padded_zeros, unpad


def conv_pool_forward(
    x: Array, w: Array, b: Array | None, window: Window, pool: Window, relu: bool
) -> tuple[Array, Array]:
    """The pooled values and their uint8 winners, both (N, *pool.out, F)."""
    y, winners = window_maxima(conv_forward(x, w, b, window), pool)
    if relu:  # max and ReLU commute, so ReLU can see the smaller array
        y, winners = np.maximum(y, 0), np.where(y <= 0, DEAD, winners)
    return y, winners.astype(np.uint8)


def conv_pool_input_grad(
    dy: Array, winners: Array, w: Array, window: Window, pool: Window
) -> Array:
    """dx[patch] += dy · w[..., f], for each winner's patch of the input."""
    dx = padded_zeros(dy, window, channels=w.shape[-2])
    for f, gradients, patches in _winning_patches(dy, winners, window, pool):
        np.add.at(dx, patches, gradients[:, None, None, None, None] * w[..., f])
    return unpad(dx, window)


def conv_pool_weight_grad(
    x: Array, dy: Array, winners: Array, window: Window, pool: Window
) -> tuple[Array, Array]:
    """dw[..., f] += dy · x[patch] and db[f] += dy, for each winner's patch of the input."""
    padded = pad(x, window)
    dw = np.zeros((*window.kernel, x.shape[-1], dy.shape[-1]), x.dtype)
    db = np.zeros(dy.shape[-1], x.dtype)
    for f, gradients, patches in _winning_patches(dy, winners, window, pool):
        dw[..., f] = np.tensordot(gradients, padded[patches], axes=1)
        db[f] = gradients.sum()
    return dw, db


def _winning_patches(
    dy: Array, winners: Array, window: Window, pool: Window
) -> Iterator[tuple[int, Array, Any]]:
    """For each filter, its M winners' gradients and the (M, kT, kH, kW) index of their patches."""
    kernel_taps = np.indices(window.kernel)
    for f in range(dy.shape[-1]):
        alive = winners[..., f] != DEAD
        samples, *pooled = np.nonzero(alive)
        offsets = np.unravel_index(winners[..., f][alive], pool.kernel)
        patches = [samples[:, None, None, None]]
        for axis in range(3):
            position = pooled[axis] * pool.stride[axis] + offsets[axis]
            corner = position[:, None, None, None] * window.stride[axis]
            patches.append(corner + kernel_taps[axis] * window.dilation[axis])
        yield f, dy[..., f][alive], tuple(patches)
