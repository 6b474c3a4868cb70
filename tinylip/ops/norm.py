"""Batch normalisation over every axis but the last."""

from functools import partial

import numpy as np

from tinylip.arrays import rows_of
from tinylip.autograd import Grads, Needs, recording
from tinylip.ops._support import replay
from tinylip.ops.elementwise import sqrt
from tinylip.tensor import Operand, Tensor, operands, record
from tinylip_kernels import Array
from tinylip_kernels.backends import kernels_for


def batch_norm(
    x: Operand, gamma: Operand, beta: Operand, eps: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """y = γ·(x − μ) / √(σ² + ε) + β, with the batch's own mean μ and variance σ² per channel.

    Returns y, and μ and σ² as constants.
    """
    y, mean, variance = normalise(x, gamma, beta, eps)
    return y, Tensor(mean), Tensor(variance)


def normalise(
    x: Operand, gamma: Operand, beta: Operand, eps: float, *running: Tensor, momentum: float = 0.0
) -> tuple[Tensor, Array, Array]:
    """As `batch_norm`. A `running` mean and variance move towards the batch's by `momentum`."""
    x, gamma, beta, *averages = operands(x, gamma, beta, *running)
    _check_channels(x, gamma, beta)
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, but is {eps}")
    rows, shape = rows_of(x.data), x.data.shape
    if not len(rows):  # as in PyTorch: an empty result, and the running averages stay as they are
        unknown = np.full_like(gamma.data, np.nan)
        return x * gamma + beta, unknown, unknown
    if len(rows) < 2:
        raise ValueError(f"batch norm needs 2 or more values per channel to train, not {shape}")
    update = (averages[0].for_writing(), averages[1].for_writing(), momentum) if running else None
    y, mean, variance = kernels_for(rows).batch_norm_forward(
        rows, gamma.data, beta.data, eps, update
    )

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
        if recording.get():
            return replay(partial(_plain, eps), (x, gamma, beta), grad, needs)
        dx, d_gamma, d_beta = kernels_for(rows).batch_norm_backward(
            rows_of(grad.data), rows, gamma.data, mean, variance, eps
        )
        return Tensor.wrap(dx.reshape(shape)), Tensor.wrap(d_gamma), Tensor.wrap(d_beta)

    return (
        record("batch norm", y.reshape(shape), (x, gamma, beta), backward, eps=eps),
        mean,
        variance,
    )


def normalise_by(x: Operand, gamma: Operand, beta: Operand, eps: float, *running: Tensor) -> Tensor:
    """y = γ·(x − μ) / √(σ² + ε) + β, for a `running` mean μ and variance σ² that are constants."""
    x, gamma, beta, *averages = operands(x, gamma, beta, *running)
    _check_channels(x, gamma, beta)
    mean, variance = averages[0].data.copy(), averages[1].data.copy()  # training may move them on

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
        inverse = Tensor.wrap(1 / np.sqrt(variance + eps))
        return (
            grad * (gamma * inverse) if needs[0] else None,
            grad * (x - Tensor.wrap(mean)) * inverse if needs[1] else None,
            grad,
        )

    kernel = kernels_for(x.data).batch_norm_fixed
    y = kernel(rows_of(x.data), gamma.data, beta.data, mean, variance, eps)
    settings = {"mean": mean, "variance": variance, "eps": eps}
    return record("fixed batch norm", y.reshape(x.shape), (x, gamma, beta), backward, **settings)


def _plain(eps: float, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    axes = range(x.ndim - 1)
    centred = x - x.mean(axes)
    return gamma * centred / sqrt((centred * centred).mean(axes) + eps) + beta


def _check_channels(x: Tensor, gamma: Tensor, beta: Tensor) -> None:
    if x.data.ndim < 2 or not gamma.data.shape == beta.data.shape == x.data.shape[-1:]:
        raise ValueError(
            f"batch norm with a scale {gamma.shape} and a shift {beta.shape} does not fit an "
            f"input of shape {x.shape}: channels come last, after the batch axis"
        )
