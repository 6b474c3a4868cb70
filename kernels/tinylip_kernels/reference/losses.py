"""Losses that start from logits. Each gives one loss per sample, and that loss's gradient."""

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import HUGE


def cross_entropy(logits: Array, labels: Array, smoothing: float) -> tuple[Array, Array]:
    """−Σ target·log softmax(logits) for (N, C) logits and (N,) int64 labels.

    The target is one-hot, with a share `smoothing` of it spread over all classes.
    The gradient is softmax − target.
    """
    classes = logits.shape[1]
    log_probabilities = _log_softmax(logits)
    target = np.full_like(logits, smoothing / classes)
    target[np.arange(len(labels)), labels] += 1 - smoothing
    # A class masked with a logit of −∞ costs nothing unless it is a target.
    losses = -(target * np.where(target > 0, log_probabilities, 0)).sum(axis=1)
    return losses, np.exp(log_probabilities) - target


def ctc(
    logits: Array, targets: Array, input_lengths: Array, target_lengths: Array, blank: int
) -> tuple[Array, Array]:
    """−log of the total probability of all paths through (N, T, C) logits that spell the targets.

    `targets` is (N, S) and the lengths are (N,), all int64. Every target must fit in its frames.
    The gradient is softmax − (the share of that probability that emits each class at each
    frame), and zero past a sample's length.
    """
    losses, gradient = np.zeros(len(logits), logits.dtype), np.zeros_like(logits)
    for n, (frames, letters) in enumerate(zip(input_lengths, target_lengths, strict=True)):
        scores = logits[n, :frames].astype(np.float64)
        states = np.full(2 * letters + 1, blank)  # a blank before, between and after the letters
        states[1::2] = targets[n, :letters]
        log_likelihood, shares = _arrivals(_emissions(scores, states), states)
        emitted = np.zeros_like(scores)
        np.add.at(emitted.T, states, _occupancy(shares).T)
        losses[n], gradient[n, :frames] = -log_likelihood, np.exp(_log_softmax(scores)) - emitted
    return losses, gradient


def _arrivals(emit: Array, states: Array) -> tuple[float, Array]:
    """The forward recursion. Returns log P, and shares of shape (T + 1, 3, states).

    Of the paths in state s at frame t, shares[t, back, s] came from state s − back. Paths wait in
    the first blank before the first frame, and gather in the last blank after the last frame.
    """
    sources = np.arange(len(states)) - np.arange(3)[:, None]  # (3, states): s − back
    allowed, sources = sources >= 0, np.maximum(sources, 0)
    allowed[2] &= states != states[sources[2]]  # a skipped blank lies between different letters
    alpha = np.full((2, len(states)), -np.inf)  # log α, as a huge part and a small part
    alpha[:, 0] = 0
    shares = []
    for emission in [*emit, 0]:
        huge, small = np.where(allowed, alpha[:, sources], -np.inf)
        terms = small + _gap(huge, huge.max(axis=0))
        with np.errstate(invalid="ignore"):  # a NaN among the logits passes through
            total = np.logaddexp.reduce(terms, axis=0)
        shares.append(np.exp(_gap(terms, total)))
        alpha = np.array([huge.max(axis=0), total]) + emission
    return alpha[:, -1].sum(), np.array(shares)


def _occupancy(shares: Array) -> Array:
    """P(the path is in state s at frame t), (T, states): backpropagation through `_arrivals`."""
    occupancy = np.zeros_like(shares[:, 0])
    occupancy[-1, -1] = 1
    for t in range(len(shares) - 1, 0, -1):
        stayed, advanced, skipped = shares[t] * occupancy[t]
        occupancy[t - 1] = stayed
        occupancy[t - 1, :-1] += advanced[1:]
        occupancy[t - 1, :-2] += skipped[2:]
    return occupancy[:-1]


def _emissions(logits: Array, states: Array) -> Array:
    """log P(frame t emits the class of state s), as a huge part and a small part: (T, 2, states).

    In one number, a masked logit of −10³⁰ would round away all that tells the paths apart.
    """

    def split(x: Array) -> Array:
        is_huge = np.abs(x) > HUGE
        return np.stack([np.where(is_huge, x, 0), np.where(is_huge, 0, x)], axis=1)

    emit = _gap(split(logits[:, states]), split(logits.max(axis=1, keepdims=True)))
    emit[:, 1] += _log_softmax(logits).max(axis=1, keepdims=True)  # log P of the largest logit
    return emit


def _gap(a: Array, b: Array) -> Array:
    """a − b, which is 0 for equal infinities too."""
    gap: Array = np.where(a == b, 0, a) - np.where(a == b, 0, b)
    return gap


def _log_softmax(logits: Array) -> Array:
    """A logit of +∞ takes all the probability. Two in one row have no limit, and give NaN."""
    peak = logits.max(axis=-1, keepdims=True)  # taken off, so that exp cannot overflow
    has_limit = (logits == np.inf).sum(axis=-1, keepdims=True) == 1
    shifted = _gap(logits, np.where(has_limit | np.isfinite(peak), peak, np.nan))
    result: Array = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return result
