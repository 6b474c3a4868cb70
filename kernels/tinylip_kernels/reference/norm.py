"""Batch normalisation of (M, C) over its M rows: y = γ·x̂ + β, with x̂ = (x − μ) / √(σ² + ε)."""

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Running


def batch_norm_forward(
    x: Array, gamma: Array, beta: Array, eps: float, running: Running = None
) -> tuple[Array, Array, Array]:
    """y, and each channel's mean and (biased) variance. `running` is updated in place."""
    mean, variance = x.mean(axis=0), x.var(axis=0)
    if running:
        running_mean, running_variance, momentum = running
        running_mean += momentum * (mean - running_mean)
        running_variance += momentum * (x.var(axis=0, ddof=1) - running_variance)
    return batch_norm_fixed(x, gamma, beta, mean, variance, eps), mean, variance


def batch_norm_fixed(
    x: Array, gamma: Array, beta: Array, mean: Array, variance: Array, eps: float
) -> Array:
    """y, for a given mean and variance."""
    y: Array = gamma * (x - mean) / np.sqrt(variance + eps) + beta
    return y


def batch_norm_backward(
    dy: Array, x: Array, gamma: Array, mean: Array, variance: Array, eps: float
) -> tuple[Array, Array, Array]:
    """dx, dγ and dβ. Every row moves μ and σ², which gives dx its second and third terms."""
    deviation = np.sqrt(variance + eps)
    normalised = (x - mean) / deviation
    d_gamma, d_beta = (dy * normalised).sum(axis=0), dy.sum(axis=0)
    dx = gamma / deviation * (dy - d_beta / len(x) - normalised * d_gamma / len(x))
    return dx, d_gamma, d_beta
