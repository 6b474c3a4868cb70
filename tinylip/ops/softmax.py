"""Softmax. Subtracting the largest logit changes nothing, and keeps exp from overflowing."""

import numpy as np

from tinylip.autograd import Grads, Needs
from tinylip.ops.elementwise import exp
from tinylip.tensor import Operand, Tensor, operands, record


def softmax(x: Operand, axis: int = -1) -> Tensor:
    """yᵢ = exp(xᵢ) / Σⱼ exp(xⱼ), so ∂L/∂xᵢ = yᵢ·(gᵢ − Σⱼ gⱼ·yⱼ)."""
    (x,) = operands(x)
    powers = np.exp(x.data - x.data.max(axis, keepdims=True))

    def backward(grad: Tensor, y: Tensor, _: Needs) -> Grads:
        return (y * (grad - (grad * y).sum(axis, keepdims=True)),)

    return record("softmax", powers / powers.sum(axis, keepdims=True), (x,), backward)


def log_softmax(x: Operand, axis: int = -1) -> Tensor:
    """yᵢ = xᵢ − log Σⱼ exp(xⱼ), so ∂L/∂xᵢ = gᵢ − exp(yᵢ)·Σⱼ gⱼ."""
    (x,) = operands(x)
    shifted = x.data - x.data.max(axis, keepdims=True)

    def backward(grad: Tensor, y: Tensor, _: Needs) -> Grads:
        return (grad - exp(y) * grad.sum(axis, keepdims=True),)

    value = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return record("log softmax", value, (x,), backward)
