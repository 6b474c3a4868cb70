"""Convolution and its two gradients."""

from collections.abc import Iterator
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from tinylip_kernels import Array
from tinylip_kernels.geometry import Window, expect

from .dense import add_parts
from .device import empty, zeros
from .launch import kernel
from .tiles import TILE_THREADS, tiling


def conv_forward(x: Array, w: Array, b: Array | None, window: Window) -> Array:
    channels, filters = check_operands(x, w, b, window)
    positions = len(x) * prod(window.out)
    y = empty((len(x), *window.out, filters), x.dtype)
    tile = tiling(positions, filters)
    launch = kernel("conv.cu", "conv_forward", x.dtype, TILE_COLUMNS=tile.columns)
    launch((tile.tiles,), TILE_THREADS, x, w, b, y, window, positions, channels, filters)
    return y


def conv_input_grad(dy: Array, w: Array, window: Window, b: Array | None = None) -> Array:
    """A convolution of dy with the flipped filter, and with channels and filters swapped.

    With a stride s, only one tap (filter position) in s reaches a given input position. Which
    taps do depends on the position modulo s, its phase. Each phase is a smaller convolution of
    its own (a polyphase decomposition), so no work is spent on the other taps.
    """
    channels, filters = w.shape[-2:]
    expect("the weights", w, (*window.kernel, channels, filters), dy.dtype)
    swapped = w.transpose(0, 1, 2, 4, 3)
    dx = None if max(window.stride) == 1 else zeros((len(dy), *window.size, channels), dy.dtype)
    if dx is not None and b is not None:
        dx[...] = b  # for the positions that no tap reaches
    for phase in product(*map(_phases, *window)):
        inputs, taps, *fields = zip(*phase, strict=True)
        part = conv_forward(dy, swapped[taps], b, Window(*fields))
        if dx is None:
            return part  # the only phase
        dx[:, *inputs] = part
    assert dx is not None
    return dx


def conv_weight_grad(x: Array, dy: Array, window: Window) -> Array:
    channels, filters = x.shape[-1], dy.shape[-1]
    expect("the input", x, (len(x), *window.size, channels), x.dtype)
    expect("the gradient", dy, (len(x), *window.out, filters), x.dtype)
    positions = len(x) * prod(window.out)
    tile = tiling(prod(window.kernel) * channels, filters, steps=positions)
    parts = empty((tile.parts, *window.kernel, channels, filters), x.dtype)
    launch = kernel("conv.cu", "conv_weight_grad", x.dtype, TILE_COLUMNS=tile.columns)
    blocks = (tile.tiles, tile.parts)
    launch(blocks, TILE_THREADS, x, dy, parts, window, positions, channels, filters)
    return add_parts(parts)


def check_operands(x: Array, w: Array, b: Array | None, window: Window) -> tuple[int, int]:
    """Check the shapes against the window, and return (channels, filters)."""
    channels, filters = w.shape[-2:]
    expect("the input", x, (len(x), *window.size, channels), x.dtype)
    expect("the weights", w, (*window.kernel, channels, filters), x.dtype)
    if b is not None:
        expect("the bias", b, (filters,), x.dtype)
    return channels, filters


class _Phase(NamedTuple):
    """Along one axis: the input positions of one phase, and the taps that reach them."""

    inputs: slice
    taps: slice
    size: int  # from here on, the fields of the Window that convolves dy with those taps
    kernel: int
    stride: int
    dilation: int
    padding: int
    out: int


def _phases(
    size: int, kernel: int, stride: int, dilation: int, padding: int, out: int
) -> Iterator[_Phase]:
    # Tap k reaches the inputs o·stride + k·dilation − padding. Taps `period` apart share a phase.
    period = stride // gcd(stride, dilation)
    for tap in range(min(period, kernel)):
        shift, first = divmod(tap * dilation - padding, stride)
        if first < size:
            yield _Phase(
                inputs=slice(first, None, stride),
                taps=slice(tap, None, period),
                size=out,
                kernel=len(range(tap, kernel, period)),
                stride=1,
                dilation=-period * dilation // stride,
                padding=shift,
                out=len(range(first, size, stride)),
            )
