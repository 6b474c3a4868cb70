"""Functions of each element. The gradient is the upstream gradient times the slope."""

import numpy as np

from tinylip import random
from tinylip.autograd import Grads, Needs
from tinylip.tensor import Operand, Tensor, operands, record
from tinylip_kernels import Array
from tinylip_kernels.backends import kernels_for, to_device
from tinylip_kernels.buffers import apply


def exp(x: Operand) -> Tensor:
    """y = eˣ, so dy/dx = y."""
    (x,) = operands(x)
    return record("exp", apply(np.exp, x.data), (x,), lambda grad, y, _: (grad * y,))


def log(x: Operand) -> Tensor:
    """y = log x, so dy/dx = 1 / x."""
    return operands(x)[0].log()


def sqrt(x: Operand) -> Tensor:
    """y = √x, so dy/dx = 1 / 2y."""
    (x,) = operands(x)
    return record("sqrt", apply(np.sqrt, x.data), (x,), lambda grad, y, _: (grad / (2 * y),))


def abs(x: Operand) -> Tensor:
    """y = |x|."""
    return operands(x)[0].__abs__()


def tanh(x: Operand) -> Tensor:
    """y = tanh x, so dy/dx = 1 − y²."""
    (x,) = operands(x)
    return record("tanh", apply(np.tanh, x.data), (x,), lambda grad, y, _: (grad * (1 - y * y),))


def sigmoid(x: Operand) -> Tensor:
    """y = 1 / (1 + e⁻ˣ), so dy/dx = y·(1 − y)."""
    (x,) = operands(x)
    with np.errstate(over="ignore"):  # where e⁻ˣ overflows, 1 / ∞ is the right limit
        denominator = apply(np.exp, apply(np.negative, x.data))
        denominator += 1
    value = apply(np.reciprocal, denominator)
    return record("sigmoid", value, (x,), lambda grad, y, _: (grad * y * (1 - y),))


def softplus(x: Operand) -> Tensor:
    """y = log(1 + eˣ), so dy/dx = sigmoid x."""
    (x,) = operands(x)
    value = np.maximum(x.data, 0) + np.log1p(np.exp(-np.abs(x.data)))
    return record("softplus", value, (x,), lambda grad, *_: (grad * sigmoid(x),))


def relu(x: Operand) -> Tensor:
    """y = max(x, 0), so the gradient passes where y > 0."""
    (x,) = operands(x)
    value = kernels_for(x.data).relu(x.data)
    return record("relu", value, (x,), lambda grad, y, _: (_where_active(grad, y.data),))


def _where_active(x: Tensor, y: Array) -> Tensor:
    """A fixed mask is linear, and is its own derivative."""
    value = kernels_for(y).relu_backward(x.data, y)
    return record("relu mask", value, (x,), lambda grad, *_: (_where_active(grad, y),), y=y)


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """`a` where the condition holds and `b` elsewhere. The gradient goes to the one chosen."""
    a, b = operands(a, b)
    mask = to_device(Tensor(condition, dtype=bool).data, a.device)

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
        d_a = where(mask, grad, 0) if needs[0] else None
        return d_a, where(mask, 0, grad) if needs[1] else None

    return record("where", np.where(mask, a.data, b.data), (a, b), backward, condition=mask)


def dropout(x: Operand, p: float = 0.5, training: bool = True) -> Tensor:
    """In training, zero each element with probability p, and scale the rest to keep the mean."""
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must be between 0 and 1, not {p}")
    (x,) = operands(x)
    if not training or p == 0:
        return x
    return x * 0 if p == 1 else _drop(x, random.next_key(x.device), float(p))


def _drop(x: Tensor, key: Array, p: float) -> Tensor:
    """The key fixes the mask, so the backward pass is the same dropout again."""
    value = kernels_for(x.data).dropout(x.data, key, p)
    return record("dropout", value, (x,), lambda grad, *_: (_drop(grad, key, p),), p=p)
