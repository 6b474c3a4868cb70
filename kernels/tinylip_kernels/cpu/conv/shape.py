"""The shape of a convolution: all that the choice of a route, and each route's plan, depend on."""

from functools import lru_cache
from math import prod
from typing import Any

from tinylip_kernels.geometry import Shape, Window, can_fuse

from ..runtime.memory import lane_count


class Conv:
    """`pool` is a fused max pool. `sizes` is the batch, the channels in and the filters."""

    def __init__(self, window: Window, pool: Window | None, sizes: Shape, dtype: Any) -> None:
        self.window, self.pool, self.sizes, self.dtype = window, pool, sizes, dtype
        self.batch, self.channels, self.filters = sizes
        self.x_shape = self.batch, *window.size, self.channels
        self.w_shape = *window.kernel, self.channels, self.filters
        self.y_shape = self.batch, *(pool or window).out, self.filters
        self.taps = prod(window.kernel)  # positions in the kernel: 9 for 3×3
        self.members = prod(pool.kernel) if pool else 1  # outputs in one pooling window
        self.positions = prod(self.y_shape[:-1])
        self.multiply_adds = self.positions * self.members * prod(self.w_shape)  # by the definition
        self.lanes = lane_count(dtype)


@lru_cache(maxsize=256)
def describe(window: Window, pool: Window | None, sizes: Shape, dtype: Any) -> Conv:
    """`Conv`, but equal arguments give the same object, under which its plans are cached."""
    if pool and (pool.size != window.out or not can_fuse(pool)):
        raise ValueError(f"the pool {pool} cannot be fused with the convolution {window}")
    return Conv(window, pool, sizes, dtype)


@lru_cache(maxsize=128)
def mirror(conv: Conv) -> Conv:
    """At stride 1, the input gradient is itself a convolution: from dy to dx, with the kernel
    flipped on every axis. This is that convolution. Its own input gradient is the forward pass."""
    window = conv.window
    axes = zip(window.kernel, window.dilation, window.padding, strict=True)
    padding = tuple((kernel - 1) * dilation - before for kernel, dilation, before in axes)
    window = window._replace(size=window.out, padding=padding, out=window.size)
    return Conv(window, None, (conv.batch, conv.filters, conv.channels), conv.dtype)
