"""Losses that start from logits. Each gives one loss per sample, and that loss's gradient."""

import numpy as np

from tinylip_kernels import Array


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
        log_probabilities = _log_softmax(logits[n, :frames].astype(np.float64))
        states = np.full(2 * letters + 1, blank)  # a blank before, between and after the letters
        states[1::2] = targets[n, :letters]
        emit = log_probabilities[:, states]
        before = _arrivals(emit, states)
        after = _arrivals(emit[::-1, ::-1], states[::-1])[::-1, ::-1]
        through = before + emit + after  # log P(the path is in state s at frame t)
        log_likelihood = np.logaddexp.reduce(through[0])
        emitted = np.zeros_like(log_probabilities)
        np.add.at(emitted.T, states, np.exp(through - log_likelihood).T)
        losses[n], gradient[n, :frames] = -log_likelihood, np.exp(log_probabilities) - emitted
    return losses, gradient


def _arrivals(emit: Array, states: Array) -> Array:
    """log P(arriving in state s at frame t), before that frame's own emission."""
    arrivals = np.full(emit.shape, -np.inf)
    arrivals[0, :2] = 0  # a path opens with a blank or with the first letter
    may_skip = states[2:] != states[:-2]  # only the blank between different letters is optional
    for t in range(1, len(emit)):
        previous = arrivals[t - 1] + emit[t - 1]
        arrivals[t] = previous
        arrivals[t, 1:] = np.logaddexp(arrivals[t, 1:], previous[:-1])
        arrivals[t, 2:] = np.logaddexp(arrivals[t, 2:], np.where(may_skip, previous[:-2], -np.inf))
    return arrivals


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)  # so that exp cannot overflow
    result: Array = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return result
