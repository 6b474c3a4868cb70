"""Convolution as a sum, over the kernel's taps, of matrix products over the channels.

    y[n, o, f] = b[f] + Σ_k Σ_c x[n, o·stride + k·dilation − padding, c] · w[k, c, f]

x is (N, *window.size, C), w is (*window.kernel, C, F) and y is (N, *window.out, F).
The gradients are sums over the same taps: of dy·wᵀ for dx, and of xᵀ·dy for dw.
"""

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Window

from .taps import pad, padded_zeros, taps, unpad


def conv_forward(x: Array, w: Array, b: Array | None, window: Window) -> Array:
    padded = pad(x, window)
    y = np.zeros((len(x), *window.out, w.shape[-1]), x.dtype)
    for tap, seen in taps(window):
        y += padded[seen] @ w[tap]
    return y if b is None else y + b


def conv_input_grad(dy: Array, w: Array, window: Window, b: Array | None = None) -> Array:
    """With a bias `b` (C,), this is the whole of a transposed convolution."""
    dx = padded_zeros(dy, window, channels=w.shape[-2])
    for tap, seen in taps(window):
        dx[seen] += dy @ w[tap].T
    return unpad(dx if b is None else dx + b, window)


def conv_weight_grad(x: Array, dy: Array, window: Window) -> Array:
    padded = pad(x, window)
    dw = np.zeros((*window.kernel, x.shape[-1], dy.shape[-1]), x.dtype)
    for tap, seen in taps(window):
        dw[tap] = np.tensordot(padded[seen], dy, axes=(range(4), range(4)))
    return dw
