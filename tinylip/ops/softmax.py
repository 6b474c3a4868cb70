"""Softmax. Subtracting the largest logit changes nothing, and keeps exp from overflowing."""

import numpy as np

from tinylip.autograd import Grads, Needs
from tinylip.ops.elementwise import exp
from tinylip.tensor import Operand, Tensor, operands, record
from tinylip_kernels import Array
from tinylip_kernels.buffers import apply


def softmax(x: Operand, axis: int = -1) -> Tensor:
    """yᵢ = exp(xᵢ) / Σⱼ exp(xⱼ), so ∂L/∂xᵢ = yᵢ·(gᵢ − Σⱼ gⱼ·yⱼ)."""
    (x,) = operands(x)
    powers = apply(np.exp, _shifted(x.data, axis))
    value = apply(np.divide, powers, powers.sum(axis, keepdims=True))

    def backward(grad: Tensor, y: Tensor, _: Needs) -> Grads:
        return (y * (grad - (grad * y).sum(axis if x.ndim else None, keepdims=True)),)

    return record("softmax", value, (x,), backward, axis=axis)


def log_softmax(x: Operand, axis: int = -1) -> Tensor:
    """yᵢ = xᵢ − log Σⱼ exp(xⱼ), so ∂L/∂xᵢ = gᵢ − exp(yᵢ)·Σⱼ gⱼ."""
    (x,) = operands(x)
    shifted = _shifted(x.data, axis)

    def backward(grad: Tensor, y: Tensor, _: Needs) -> Grads:
        return (grad - exp(y) * grad.sum(axis if x.ndim else None, keepdims=True),)

    totals = apply(np.exp, shifted).sum(axis, keepdims=True)
    value = apply(np.subtract, shifted, np.log(totals)) if x.size else shifted
    return record("log softmax", value, (x,), backward, axis=axis)


def _shifted(x: Array, axis: int) -> Array:
    """x minus its largest value along the axis. An empty axis has none."""
    return apply(np.subtract, x, x.max(axis, keepdims=True)) if x.size else x.copy()
