"""Batch normalisation over every axis but the last."""

from functools import partial

from tinylip.autograd import Grads, Needs, recording
from tinylip.ops._support import replay
from tinylip.ops.elementwise import sqrt
from tinylip.tensor import Operand, Tensor, operands, record
from tinylip_kernels.backends import kernels_for


def batch_norm(
    x: Operand, gamma: Operand, beta: Operand, eps: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """y = γ·(x − μ) / √(σ² + ε) + β, with the batch's own mean μ and variance σ² per channel.

    Returns y, and μ and σ² as constants.
    """
    x, gamma, beta = operands(x, gamma, beta)
    check_channels(x, gamma, beta)
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, but is {eps}")
    rows = x.as_matrix()
    if len(rows) < 2:
        raise ValueError(f"batch norm needs 2 or more values per channel to train, not {x.shape}")
    kernels = kernels_for(x.data)
    y, mean, variance = kernels.batch_norm_forward(rows.data, gamma.data, beta.data, eps)

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
        if recording.get():
            return replay(partial(_plain, eps), (rows, gamma, beta), grad, needs)
        arrays = kernels.batch_norm_backward(grad.data, rows.data, gamma.data, mean, variance, eps)
        return [Tensor.wrap(array) for array in arrays]

    output = record("batch norm", y, (rows, gamma, beta), backward)
    return output.reshape(x.shape), Tensor(mean), Tensor(variance)


def _plain(eps: float, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    centred = x - x.mean(axis=0)
    return gamma * centred / sqrt((centred * centred).mean(axis=0) + eps) + beta


def check_channels(x: Tensor, gamma: Tensor, beta: Tensor) -> None:
    if x.ndim < 2 or not gamma.shape == beta.shape == x.shape[-1:]:
        raise ValueError(
            f"batch norm with a scale {gamma.shape} and a shift {beta.shape} does not fit an "
            f"input of shape {x.shape}: channels come last, after the batch axis"
        )
