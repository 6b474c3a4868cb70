"""Convolution: the arrays are checked here, and the fastest route for their shapes is chosen.

With P the (outputs, K) matrix of patches, which is never written out, and W the weights as (K, F):

    y = P·W + b        dW = Pᵀ·dy        dP = dy·Wᵀ, added back to where each patch lay
"""

from functools import lru_cache
from math import prod

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import Window

from ..runtime.memory import bias_or_zeros, flat, float_type, lane_count
from . import padded, unpadded
from .groups import Groups, grouped
from .taps import Taps, backwards, taps_of
from .winograd import forward as winograd
from .winograd import weight_grad as winograd_grad
from .winograd.tiling import tile

FEW_CHANNELS = 4  # up to here, a padded copy costs less than finding the taps that miss
NO_WINNERS = np.empty(0, np.uint8)


def conv_forward(x: Array, w: Array, b: Array | None, window: Window) -> Array:
    dtype, (channels, filters) = float_type(x), w.shape[-2:]
    if _too_few(filters, channels, dtype) and (reverse := _reversed(window)):
        return conv_input_grad(x, _mirrored(w), reverse, b)
    return _convolve("x", x, taps_of(w, window, dtype), b, window)


def _convolve(name: str, x: Array, taps: Taps, b: Array | None, window: Window) -> Array:
    dtype, batch, channels, filters = x.dtype, len(x), taps.inputs, taps.outputs
    x = flat(name, x, (batch, *window.size, channels), dtype)
    y, bias = empty((batch, *window.out, filters), dtype), bias_or_zeros(b, filters, dtype)
    if tiling := tile(window, None, batch, channels, filters):
        winograd.convolve(y.ravel(), NO_WINNERS, x, taps, bias, False, tiling)
    elif groups := _groups(window, (batch, channels, filters), lane_count(dtype)):
        unpadded.convolve(y.ravel(), x, taps, bias, groups)
    else:
        padded.convolve(y.ravel(), x, taps, bias, window, batch)
    return y


def conv_weight_grad(x: Array, dy: Array, window: Window) -> Array:
    dtype, batch, channels, filters = float_type(x), len(x), x.shape[-1], dy.shape[-1]
    if _too_few(filters, channels, dtype) and (reverse := _reversed(window)):
        return np.ascontiguousarray(_mirrored(conv_weight_grad(dy, x, reverse)))
    x = flat("x", x, (batch, *window.size, channels), dtype)
    dy = flat("dy", dy, (batch, *window.out, filters), dtype)
    shape = *window.kernel, channels, filters
    if (tiling := tile(window, None, batch, channels, filters)) and not tiling.thin:
        return winograd_grad.weight_grad(x, dy, filters, tiling).reshape(shape)
    if groups := _groups(window, (batch, channels, filters), filters):
        return unpadded.weight_grad(x, dy, shape, groups)
    return padded.weight_grad(x, dy, shape, window, batch)


def conv_input_grad(dy: Array, w: Array, window: Window, b: Array | None = None) -> Array:
    dtype, batch, (channels, filters) = float_type(dy), len(dy), w.shape[-2:]
    taps, few = taps_of(w, window, dtype), _too_few(channels, filters, dtype)
    if not few and (reverse := _reversed(window)):
        return _convolve("dy", dy, backwards(taps, mirrored=True), b, reverse)
    dy = flat("dy", dy, (batch, *window.out, filters), dtype)
    dx, bias = empty((batch, *window.size, channels), dtype), bias_or_zeros(b, channels, dtype)
    if few:
        padded.input_grad(dx.ravel(), dy, taps, bias, window, batch)
    else:
        groups = grouped(window, True, (batch, filters, channels), lane_count(dtype))
        unpadded.convolve(dx.ravel(), dy, backwards(taps, mirrored=False), bias, groups)
    return dx


def _groups(window: Window, shape: tuple[int, int, int], pitch: int) -> Groups | None:
    """None where padded slabs are faster."""
    groups = grouped(window, False, shape, pitch) if shape[1] > FEW_CHANNELS else None
    return groups if groups and not groups.crumbled else None


def _too_few(outputs: int, inputs: int, dtype: np.dtype) -> bool:
    """Whether so few output channels leave most lanes empty. The reversed route then fills them."""
    return 4 * outputs <= min(inputs, 2 * lane_count(dtype))


@lru_cache(maxsize=128)
def _reversed(window: Window) -> Window | None:
    """At stride 1, the input gradient is itself a convolution: of dy, with mirrored weights.

    That has one patch per input position, so there must not be far more of those than outputs.
    """
    if max(window.stride) > 1 or prod(window.size) > 2 * prod(window.out):
        return None
    axes = zip(window.kernel, window.dilation, window.padding, strict=True)
    padding = tuple((kernel - 1) * dilation - before for kernel, dilation, before in axes)
    return window._replace(size=window.out, padding=padding, out=window.size)


def _mirrored(w: Array) -> Array:
    return w[::-1, ::-1, ::-1].swapaxes(3, 4)
