"""The fully connected layer."""

from tinylip.arrays import rows_of
from tinylip.autograd import Grads, Needs, recording
from tinylip.ops._support import replay
from tinylip.tensor import Operand, Tensor, operands, record
from tinylip_kernels.backends import kernels_for


def dense(x: Operand, w: Operand, b: Operand | None = None) -> Tensor:
    """y = x·W + b over the last axis, for x (..., I), W (I, O) and b (O,).

    With the other axes as rows: ∂L/∂x = G·Wᵀ, ∂L/∂W = xᵀ·G, and ∂L/∂b is the sum of G's rows.
    """
    x, w, bias = with_bias(x, w, b)
    shape, weights = x.data.shape, w.data
    if weights.ndim != 2 or shape[-1:] != weights.shape[:1]:
        raise ValueError(f"weights of shape {w.shape} do not fit an input of shape {shape}")
    check_bias(bias, weights.shape[1])
    rows = rows_of(x.data)

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
        if recording.get():
            return replay(lambda x, w, b=0: x @ w + b, (x, w, *bias), grad, needs)
        g, kernels = rows_of(grad.data), kernels_for(weights)
        return (
            Tensor.wrap(kernels.matmul(g, weights.T).reshape(shape)) if needs[0] else None,
            Tensor.wrap(kernels.matmul(rows.T, g)) if needs[1] else None,
            Tensor.wrap(kernels.column_sums(g)) if bias and needs[2] else None,
        )

    y = kernels_for(weights).matmul(rows, weights, bias[0].data if bias else None)
    return record("dense", y.reshape(shape[:-1] + y.shape[1:]), (x, w, *bias), backward)


def with_bias(x: Operand, w: Operand, b: Operand | None) -> tuple[Tensor, Tensor, list[Tensor]]:
    """A layer's operands. The bias comes in a list, which is empty if there is none."""
    x, w, *bias = operands(x, w) if b is None else operands(x, w, b)
    return x, w, bias


def check_bias(bias: list[Tensor], outputs: int) -> None:
    if bias and bias[0].shape != (outputs,):
        raise ValueError(f"the bias must have shape {(outputs,)}, not {bias[0].shape}")


def bias_grad(grad: Tensor) -> Tensor:
    """A bias is added at every position, so its gradient is the sum over all but the last axis."""
    value = kernels_for(grad.data).column_sums(rows_of(grad.data))
    return record("bias gradient", value, (grad,), lambda g, *_: (g.broadcast_to(grad.shape),))
