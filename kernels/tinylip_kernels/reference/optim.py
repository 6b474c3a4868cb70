"""Optimizer updates, in place on one contiguous parameter and its state. The rules are PyTorch's.

`lr` (of the parameter's dtype) and Adam's `step` (int64) are arrays of one element. A recorded
CUDA graph freezes plain numbers, but reads arrays anew at each replay.
"""

import numpy as np

from tinylip_kernels import Array


def sgd(
    weight: Array,
    grad: Array,
    velocity: Array,
    lr: Array,
    momentum: float,
    nesterov: bool,
    weight_decay: float,
) -> None:
    grad = _with_decay(grad, weight, weight_decay)
    if momentum:
        _accumulate(velocity, momentum, grad)
        grad = grad + momentum * velocity if nesterov else velocity
    weight -= lr[0] * grad


def rmsprop(
    weight: Array,
    grad: Array,
    square: Array,
    lr: Array,
    alpha: float,
    eps: float,
    weight_decay: float,
) -> None:
    grad = _with_decay(grad, weight, weight_decay)
    _accumulate(square, alpha, (1 - alpha) * grad * grad)
    weight -= lr[0] * grad / (np.sqrt(square) + eps)


def adam(
    weight: Array,
    grad: Array,
    mean: Array,
    square: Array,
    step: Array,
    lr: Array,
    betas: tuple[float, float],
    eps: float,
    weight_decay: float,
    decoupled: bool,
) -> None:
    """Adam, or AdamW if the weight decay is `decoupled` from the gradient. Advances `step`."""
    step += 1
    if decoupled:
        weight *= 1 - lr[0] * weight_decay
    else:
        grad = _with_decay(grad, weight, weight_decay)
    _accumulate(mean, betas[0], (1 - betas[0]) * grad)
    _accumulate(square, betas[1], (1 - betas[1]) * grad * grad)
    # Both averages start from zero, so after t steps they hold only 1 − βᵗ of their full weight.
    mean_weight, square_weight = (1 - beta ** int(step[0]) for beta in betas)
    weight -= lr[0] * (mean / mean_weight) / (np.sqrt(square / square_weight) + eps)


def _with_decay(grad: Array, weight: Array, weight_decay: float) -> Array:
    """Without decay the weight takes no part: it may be a mask of −∞, and 0·∞ is NaN."""
    return grad + weight_decay * weight if weight_decay else grad


def _accumulate(state: Array, rate: float, term: Array) -> None:
    """state ← rate·state + term, cut to zero before it turns subnormal, which is slow to use."""
    updated = rate * state + term
    state[...] = np.where(np.abs(updated) < np.finfo(state.dtype).tiny, 0, updated)
