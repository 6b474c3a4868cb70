"""The shape of a convolution: all that the choice of a route, and each route's plan, depend on."""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels.geometry import Shape, Window

from ..runtime.memory import lane_count


class Conv(NamedTuple):
    window: Window
    pool: Window | None  # a max pool that is fused with the convolution
    batch: int
    channels: int  # in
    filters: int  # channels out
    dtype: np.dtype[Any]

    @property
    def x_shape(self) -> Shape:
        return self.batch, *self.window.size, self.channels

    @property
    def w_shape(self) -> Shape:
        return *self.window.kernel, self.channels, self.filters

    @property
    def y_shape(self) -> Shape:
        return self.batch, *(self.pool or self.window).out, self.filters

    @property
    def taps(self) -> int:
        """The positions in the kernel: 9 for 3×3."""
        return prod(self.window.kernel)

    @property
    def members(self) -> int:
        """The outputs in one pooling window."""
        return prod(self.pool.kernel) if self.pool else 1

    @property
    def positions(self) -> int:
        """Of the result, after any pool, in the whole batch."""
        return self.batch * prod((self.pool or self.window).out)

    @property
    def multiply_adds(self) -> int:
        """Of the forward pass by the definition, with the taps that fall on padding."""
        return self.positions * self.members * self.taps * self.channels * self.filters

    @property
    def lanes(self) -> int:
        return lane_count(self.dtype)


@lru_cache(maxsize=128)
def mirror(conv: Conv) -> Conv:
    """At stride 1, the input gradient is itself a convolution: from dy to dx, with the kernel
    flipped on every axis. This is that convolution. Its own input gradient is the forward pass."""
    window = conv.window
    axes = zip(window.kernel, window.dilation, window.padding, strict=True)
    padding = tuple((kernel - 1) * dilation - before for kernel, dilation, before in axes)
    window = window._replace(size=window.out, padding=padding, out=window.size)
    return conv._replace(window=window, channels=conv.filters, filters=conv.channels)
