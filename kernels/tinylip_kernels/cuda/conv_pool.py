"""Convolution, max pooling and ReLU as one kernel, and its sparse backward pass."""

from math import prod
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Window, can_fuse, expect

from .conv import check_operands
from .dense import add_parts
from .device import empty, zeros
from .launch import ceil_div, kernel, next_power_of_two
from .tiles import TILE_THREADS, tiling

_THREAD_ROWS = 8  # as in tiles.cuh
_THREAD_CHANNELS = 8  # as in conv_pool_backward.cu
# The weight gradient's sum over windows is split into parts, to give the GPU this many threads.
_TARGET_THREADS = 65536
_MIN_WINDOWS_PER_PART = 16


def conv_pool_forward(
    x: Array, w: Array, b: Array | None, window: Window, pool: Window, relu: bool
) -> tuple[Array, Array]:
    channels, filters = check_operands(x, w, b, window)
    _check_pool(window, pool)
    y = empty((len(x), *pool.out, filters), x.dtype)
    winners = empty(y.shape, np.uint8)
    slots = min(next_power_of_two(prod(pool.kernel)), _THREAD_ROWS)
    rows = len(x) * prod(pool.out) * slots
    tile = tiling(rows, filters)
    launch = kernel("conv_pool.cu", "conv_pool_forward", x.dtype, TILE_COLUMNS=tile.columns)
    sizes = (rows, slots, channels, filters)
    launch((tile.tiles,), TILE_THREADS, x, w, b, y, winners, window, pool, relu, *sizes)
    return y, winners


def conv_pool_input_grad(
    dy: Array, winners: Array, w: Array, window: Window, pool: Window
) -> Array:
    channels, filters = w.shape[-2:]
    expect("the weights", w, (*window.kernel, channels, filters), dy.dtype)
    _check_gradient(dy, winners, (len(dy), *pool.out, filters), window, pool)
    groups = ceil_div(channels, _THREAD_CHANNELS)
    allocate = zeros if channels % _THREAD_CHANNELS else empty
    by_filter = allocate((filters, *window.kernel, groups * _THREAD_CHANNELS), w.dtype)
    by_filter[..., :channels] = w.transpose(4, 0, 1, 2, 3)
    dx = empty((len(dy), *window.size, channels), dy.dtype)
    launch = _backward_kernel("conv_pool_input_grad", dy.dtype, window)
    count = len(dy) * prod(window.size) * groups
    launch.for_each(count, dy, winners, by_filter, dx, window, pool, groups, channels, filters)
    return dx


def conv_pool_weight_grad(
    x: Array, dy: Array, winners: Array, window: Window, pool: Window
) -> tuple[Array, Array]:
    channels, filters = x.shape[-1], dy.shape[-1]
    expect("the input", x, (len(x), *window.size, channels), dy.dtype)
    _check_gradient(dy, winners, (len(x), *pool.out, filters), window, pool)
    x, window = _padded(x, window)
    taps, windows = prod(window.kernel), len(x) * prod(pool.out)
    threads = channels * filters * ceil_div(taps, _thread_taps(window))  # for one part
    part_count = max(min(_TARGET_THREADS // threads, windows // _MIN_WINDOWS_PER_PART), 1)
    parts = empty((part_count, taps * channels + 1, filters), x.dtype)  # the last row is db
    launch = _backward_kernel("conv_pool_weight_grad", x.dtype, window)
    sizes = (windows, part_count, channels, filters)
    launch.for_each(part_count * threads, x, dy, winners, parts, window, pool, *sizes)
    total = add_parts(parts)
    return total[:-1].reshape(*window.kernel, channels, filters), total[-1]


def _thread_taps(window: Window) -> int:
    return 9 if prod(window.kernel) <= 18 else 27


def _backward_kernel(name: str, dtype: Any, window: Window) -> Any:
    return kernel("conv_pool_backward.cu", name, dtype, THREAD_TAPS=_thread_taps(window))


def _padded(x: Array, window: Window) -> tuple[Array, Window]:
    """A zero-padded copy of x. Copying costs less than a bounds check on every tap."""
    axes = zip(window.padding, window.size, window.reach, strict=True)
    size = tuple(max(before + length, reach) for before, length, reach in axes)
    if size == window.size:
        return x, window
    padded = zeros((len(x), *size, x.shape[-1]), x.dtype)
    padded[:, *(slice(p, p + n) for p, n in zip(window.padding, window.size, strict=True))] = x
    return padded, window._replace(size=size, padding=(0, 0, 0))


def _check_pool(window: Window, pool: Window) -> None:
    if pool.size != window.out or not can_fuse(pool):
        raise ValueError(f"the pooling {pool} cannot be fused with the convolution {window}")


def _check_gradient(dy: Array, winners: Array, shape: Any, window: Window, pool: Window) -> None:
    _check_pool(window, pool)
    expect("the gradient", dy, shape, dy.dtype)
    expect("the winners", winners, shape, np.uint8)
