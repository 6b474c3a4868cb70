"""Gradient clipping: call between `backward()` and `step()`."""

from collections.abc import Iterable

import numpy as np

from tinylip.gradients import listed
from tinylip.tensor import Tensor


def clip_grad_norm(parameters: Tensor | Iterable[Tensor], max_norm: float) -> Tensor:
    """Scale all gradients alike, so that their joint length is at most `max_norm`.

    Returns the length that they had.
    """
    if not max_norm > 0:
        raise ValueError(f"max_norm must be positive, not {max_norm}")
    grads = {x: x.grad.data for x in listed(parameters) if x.grad is not None}
    if not grads:
        return Tensor(0.0)
    # In float64, since an exploding gradient is just what would overflow float32 when squared.
    norm = np.sqrt(sum(np.square(grad, dtype=np.float64).sum() for grad in grads.values()))
    scale = np.minimum(max_norm / (norm + 1e-6), 1)
    for x, grad in grads.items():
        x.grad = Tensor.wrap(grad * scale.astype(grad.dtype))
    return Tensor.wrap(norm.astype(grad.dtype))


def clip_grad_value(parameters: Tensor | Iterable[Tensor], limit: float) -> None:
    """Hold every element of every gradient within ±`limit`."""
    if not limit > 0:
        raise ValueError(f"the limit must be positive, not {limit}")
    for x in listed(parameters):
        if x.grad is not None:
            x.grad = Tensor.wrap(np.clip(x.grad.data, -float(limit), float(limit)))
