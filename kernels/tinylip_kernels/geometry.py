"""Output sizes, padding and shape validation, for every back end.

Kernels are 3D, so (N, L, C) is viewed as (N, L, 1, 1, C), and (N, H, W, C) as (N, H, 1, W, C). That
is called *folding*. The ones go in the middle because kernels split the first axis among threads,
and read contiguous memory along the last.
"""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.backends import is_readable

Shape: TypeAlias = tuple[int, ...]
PerAxis: TypeAlias = int | tuple[int, ...]
Running: TypeAlias = tuple[Array, Array, float] | None  # batch norm's mean, variance and momentum

DEAD = 255  # in place of the argmax of a fused pooling window whose result ReLU set to zero
HUGE = 1e6  # CTC sums logits beyond ±HUGE separately, or rounding would erase the small ones
GATES = {"rnn": 1, "lstm": 4, "gru": 3}  # blocks of H columns in a cell's weights
STATES = {"rnn": 1, "lstm": 2, "gru": 1}  # vectors that it carries: h, and the LSTM's c

_LAYOUTS = {1: "(N, L, C)", 2: "(N, H, W, C)", 3: "(N, T, H, W, C)"}


class Window(NamedTuple):
    """How a kernel slides over an input. Each field has one entry per spatial axis.

    Tap k of output position o reads input position o·stride + k·dilation − padding.
    Positions outside the input are padding, at either end.
    """

    size: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: Shape
    out: Shape

    @property
    def reach(self) -> Shape:
        """The extent of padded input that the outputs read, from the first tap to the last."""
        axes = zip(self.out, self.stride, self.kernel, self.dilation, strict=True)
        return tuple((o - 1) * s + (k - 1) * d + 1 for o, s, k, d in axes)


def fold(values: Shape, unit: int = 1) -> Shape:
    """(L,) → (L, unit, unit), and (H, W) → (H, unit, W). Three values stay as they are."""
    first, *rest = values
    return (first, *[unit] * (2 - len(rest)), *rest)


def unfold(values: Shape, dims: int) -> Shape:
    """The inverse of `fold`."""
    return (values[0], *values[4 - dims :])


@lru_cache(maxsize=1024, typed=True)
def conv_window(
    dims: int, x: Shape, w: Shape, stride: PerAxis, padding: PerAxis | str, dilation: PerAxis
) -> Window:
    """The window of a convolution of an input of shape `x` with weights of shape `w`."""
    _check_layout(dims, x, w, channels_axis=-2)
    size, kernel = x[1:-1], w[:-2]
    stride, dilation = per_axis("stride", stride, dims), per_axis("dilation", dilation, dims)
    span = tuple((k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True))
    if padding == "same":
        if max(stride) > 1:
            raise ValueError(f"padding='same' needs a stride of 1, not {stride}")
        # An even kernel needs an odd amount of padding. The extra one goes at the end.
        return _folded(size, kernel, stride, dilation, tuple((s - 1) // 2 for s in span), size)
    if isinstance(padding, str):
        if padding != "valid":
            raise ValueError(f"padding must be 'same', 'valid' or numbers, not {padding!r}")
        padding = 0
    padding = per_axis("padding", padding, dims, least=0)
    out = _positions(size, span, stride, padding, ceil_mode=False)
    return _folded(size, kernel, stride, dilation, padding, out)


@lru_cache(maxsize=1024, typed=True)
def transposed_window(
    dims: int,
    x: Shape,
    w: Shape,
    stride: PerAxis,
    padding: PerAxis,
    output_padding: PerAxis,
    dilation: PerAxis,
) -> Window:
    """The window of the convolution whose *output* has shape `x`."""
    _check_layout(dims, x, w, channels_axis=-1)
    out, kernel = x[1:-1], w[:-2]
    stride, dilation = per_axis("stride", stride, dims), per_axis("dilation", dilation, dims)
    padding = per_axis("padding", padding, dims, least=0)
    extra = per_axis("output_padding", output_padding, dims, least=0)
    if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
        raise ValueError(
            f"output_padding {extra} must be less than the stride {stride} or dilation {dilation}"
        )
    axes = zip(out, stride, kernel, dilation, padding, extra, strict=True)
    size = tuple((o - 1) * s + (k - 1) * d + 1 - 2 * p + e for o, s, k, d, p, e in axes)
    if min(size) < 1:
        raise ValueError(f"padding {padding} leaves an output of size {size} from an input {x}")
    return _folded(size, kernel, stride, dilation, padding, out)


@lru_cache(maxsize=1024, typed=True)
def pool_window(
    dims: int, x: Shape, kernel: PerAxis, stride: PerAxis | None, padding: PerAxis, ceil_mode: bool
) -> Window:
    """The window of a pooling over an input of shape `x`."""
    _check_input(dims, x)
    size, kernel = x[1:-1], per_axis("kernel", kernel, dims)
    stride = kernel if stride is None or stride == () else per_axis("stride", stride, dims)
    padding = per_axis("padding", padding, dims, least=0)
    if any(2 * p > k for p, k in zip(padding, kernel, strict=True)):
        raise ValueError(f"padding {padding} must be at most half of the pooling kernel {kernel}")
    if prod(size) >= 2**31:  # winners are 32-bit positions
        raise ValueError(f"cannot pool over {size}: the limit is 2³¹ positions in one sample")
    out = _positions(size, kernel, stride, padding, ceil_mode)
    return _folded(size, kernel, stride, (1,) * dims, padding, out)


@lru_cache(maxsize=1024)
def can_fuse(pool: Window) -> bool:
    """Whether the windows are whole, do not overlap, and have an argmax that fits in one byte."""
    whole = not any(pool.padding) and all(map(int.__le__, pool.reach, pool.size))
    return whole and all(map(int.__ge__, pool.stride, pool.kernel)) and prod(pool.kernel) < DEAD


def pool_counts(pool: Window) -> Array:
    """What each average divides by, shaped like `pool.out`. Padding counts, but not the part
    of a window that `ceil_mode` lets hang beyond it."""
    frames, rows, columns = (
        np.minimum(kernel, size + 2 * padding - stride * np.arange(out))
        for size, kernel, stride, _, padding, out in zip(*pool, strict=True)
    )
    counts: Array = frames[:, None, None] * rows[:, None] * columns
    return counts


def recurrent_weights(cell: str, features: int, hidden: int) -> tuple[Shape, ...]:
    """The shapes of w_ih, w_hh, b and, in a GRU, b_hn."""
    width = GATES[cell] * hidden
    return (features, width), (hidden, width), (width,), *[(hidden,)] * (cell == "gru")


def expect(name: str, array: Array, shape: Shape, dtype: Any) -> None:
    """Compiled kernels check no bounds, so each array is checked here before one runs."""
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if array.dtype != dtype:
        raise TypeError(f"{name} must be {np.dtype(dtype)}, not {array.dtype}")


def expect_range(name: str, values: Array, low: int, high: int) -> None:
    """Check that every integer in `values` lies in low..high, both included."""
    if not (values.size and is_readable(values)):
        return
    values = values.ravel()  # on few values, argmin takes a fraction of the time of min
    if values[values.argmin()] < low or values[values.argmax()] > high:
        wrong = sorted(set(values[(values < low) | (values > high)].tolist()))
        raise ValueError(f"{name} must be between {low} and {high}, but include {wrong[:8]}")


def _folded(*fields: Shape) -> Window:
    size, kernel, stride, dilation, padding, out = fields
    return Window(
        fold(size), fold(kernel), fold(stride), fold(dilation), fold(padding, 0), fold(out)
    )


def _positions(size: Shape, span: Shape, stride: Shape, padding: Shape, ceil_mode: bool) -> Shape:
    """How many times a kernel of extent `span` fits along each axis."""
    out = []
    for length, extent, step, pad in zip(size, span, stride, padding, strict=True):
        count = (length + 2 * pad - extent + (step - 1 if ceil_mode else 0)) // step + 1
        if ceil_mode and (count - 1) * step >= length + pad:
            count -= 1  # that window would start past the end of the input
        out.append(count)
    if min(out) < 1:
        raise ValueError(
            f"a kernel that spans {span} is larger than its input of size {size} "
            f"with padding {padding}"
        )
    return tuple(out)


def per_axis(name: str, value: PerAxis, dims: int, least: int = 1) -> Shape:
    """A size for each axis. One number stands for all of them, alone or in a tuple."""
    values = value if isinstance(value, tuple) else (value,)
    values = values * dims if len(values) == 1 else values
    if len(values) != dims or not all(isinstance(v, int | np.integer) for v in values):
        raise ValueError(f"{name} must be one integer or {dims} of them, not {value!r}")
    if not all(least <= v < 2**31 for v in values):
        raise ValueError(f"{name} must be at least {least} and below 2³¹, not {value!r}")
    return tuple(map(int, values))


def _check_input(dims: int, x: Shape) -> None:
    if len(x) != dims + 2:
        raise ValueError(f"the input must have the axes {_LAYOUTS[dims]}, but has shape {x}")
    if 0 in x[1:]:
        raise ValueError(f"only the batch axis may be empty, but the input has shape {x}")


def _check_layout(dims: int, x: Shape, w: Shape, channels_axis: int) -> None:
    _check_input(dims, x)
    if len(w) != dims + 2 or 0 in w:
        raise ValueError(
            f"the weights must have {dims} kernel axes and then 2 channel axes, none of them "
            f"empty, but have shape {w}"
        )
    channels = w[channels_axis]
    if x[-1] != channels:
        message = f"weights of shape {w} take {channels} channels, but the input {x} has {x[-1]}"
        if x[1] == channels:
            order = (0, *range(2, dims + 2), 1)
            message += f". Channels come last, {_LAYOUTS[dims]}: use x.transpose{order}"
        raise ValueError(message)
