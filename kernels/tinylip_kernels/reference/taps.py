"""Sliding windows as slices: one tap of a kernel sees a strided view of the padded input."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Shape, Window


def pad(x: Array, window: Window) -> Array:
    """Surround (N, T, H, W, C) with zeros, far enough that every tap lands inside."""
    axes = zip(window.padding, window.size, window.reach, strict=True)
    widths = [(before, max(0, reach - before - size)) for before, size, reach in axes]
    return np.pad(x, [(0, 0), *widths, (0, 0)])


def padded_zeros(like: Array, window: Window, channels: int) -> Array:
    """A padded input of zeros, to gather gradients in."""
    return pad(np.zeros((len(like), *window.size, channels), like.dtype), window)


def unpad(padded: Array, window: Window) -> Array:
    inside = (slice(p, p + size) for p, size in zip(window.padding, window.size, strict=True))
    return padded[:, *inside]


def taps(window: Window) -> Iterator[tuple[Shape, Any]]:
    """Each tap, with the index of the padded positions that it reads: one for every output."""
    for tap in np.ndindex(window.kernel):
        axes = zip(tap, window.dilation, window.stride, window.out, strict=True)
        yield tap, (slice(None), *(slice(k * d, k * d + (o - 1) * s + 1, s) for k, d, s, o in axes))
