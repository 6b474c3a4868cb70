"""Convolution, channels last: x is (N, *size, Cin) and w is (*kernel, Cin, Cout).

Σ dy·conv(x, w) is linear in each of x, w and dy. Its three partial derivatives are the three
kernels, so the derivatives of each kernel are the other two, to any order.
"""

from typing import TypeAlias

from tinylip.autograd import Grads, Needs
from tinylip.ops._support import hashable
from tinylip.ops.dense import bias_grad, check_bias, with_bias
from tinylip.ops.folding import folded, unfolded
from tinylip.tensor import Operand, Tensor, record
from tinylip_kernels.backends import kernels_for
from tinylip_kernels.geometry import PerAxis, Window, conv_window, transposed_window

Padding: TypeAlias = PerAxis | str


def convolve(window: Window, x: Tensor, w: Tensor, *bias: Tensor) -> Tensor:
    """y[o] = b + Σₖ x[o·stride + k·dilation − padding]·w[k]."""

    def backward(dy: Tensor, _: Tensor, needs: Needs) -> Grads:
        return (
            input_grad(window, dy, w) if needs[0] else None,
            weight_grad(window, x, dy) if needs[1] else None,
            bias_grad(dy) if bias and needs[2] else None,
        )

    b = bias[0].data if bias else None
    y = kernels_for(x.data).conv_forward(folded(x.data), folded(w.data, 0), b, window)
    return record("conv", unfolded(y, x.data), (x, w, *bias), backward, window=window)


def input_grad(window: Window, dy: Tensor, w: Tensor, *bias: Tensor) -> Tensor:
    """Each output spreads dy·wᵀ over the patch that it read: the transposed convolution."""

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:  # grad has the shape of x
        return (
            convolve(window, grad, w) if needs[0] else None,
            weight_grad(window, grad, dy) if needs[1] else None,
            bias_grad(grad) if bias and needs[2] else None,
        )

    b = bias[0].data if bias else None
    dx = kernels_for(w.data).conv_input_grad(folded(dy.data), folded(w.data, 0), window, b)
    return record("conv transpose", unfolded(dx, dy.data), (dy, w, *bias), backward, window=window)


def weight_grad(window: Window, x: Tensor, dy: Tensor) -> Tensor:
    """The sum, over all outputs, of the patch that each read times its dy."""

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:  # grad has the shape of w
        d_x = input_grad(window, dy, grad) if needs[0] else None
        return d_x, convolve(window, x, grad) if needs[1] else None

    dw = kernels_for(x.data).conv_weight_grad(folded(x.data), folded(dy.data), window)
    return record("conv weight gradient", unfolded(dw, x.data, 0), (x, dy), backward, window=window)


def conv(
    dims: int,
    x: Operand,
    w: Operand,
    b: Operand | None,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
) -> Tensor:
    """Convolution over `dims` spatial axes."""
    x, w, bias = with_bias(x, w, b)
    window = conv_window(dims, x.shape, w.shape, *map(hashable, (stride, padding, dilation)))
    check_bias(bias, w.shape[-1])
    return convolve(window, x, w, *bias)


def conv_transpose(dims: int, x: Operand, w: Operand, b: Operand | None, *how: PerAxis) -> Tensor:
    """Transposed convolution. `how` is the stride, padding, output padding and dilation."""
    x, w, bias = with_bias(x, w, b)
    window = transposed_window(dims, x.shape, w.shape, *map(hashable, how))
    check_bias(bias, w.shape[-2])
    return input_grad(window, x, w, *bias)


def conv1d(
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
) -> Tensor:
    """x (N, L, Cin), w (k, Cin, Cout). Padding is numbers, "same" or "valid"."""
    return conv(1, x, w, b, stride, padding, dilation)


def conv2d(
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
) -> Tensor:
    """x (N, H, W, Cin), w (kH, kW, Cin, Cout). Padding is numbers, "same" or "valid"."""
    return conv(2, x, w, b, stride, padding, dilation)


def conv3d(
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
) -> Tensor:
    """x (N, T, H, W, Cin), w (kT, kH, kW, Cin, Cout). Padding is numbers, "same" or "valid"."""
    return conv(3, x, w, b, stride, padding, dilation)


def conv_transpose1d(
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
) -> Tensor:
    """x (N, L, Cin), w (k, Cout, Cin)."""
    return conv_transpose(1, x, w, b, stride, padding, output_padding, dilation)


def conv_transpose2d(
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
) -> Tensor:
    """x (N, H, W, Cin), w (kH, kW, Cout, Cin)."""
    return conv_transpose(2, x, w, b, stride, padding, output_padding, dilation)


def conv_transpose3d(
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
) -> Tensor:
    """x (N, T, H, W, Cin), w (kT, kH, kW, Cout, Cin)."""
    return conv_transpose(3, x, w, b, stride, padding, output_padding, dilation)
