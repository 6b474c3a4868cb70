"""Judging a classifier: how sure a score is, and how sure the model should be."""

from math import sqrt

import numpy as np

from tinylip_kernels import Array

Z = 1.959964  # 95% of a normal distribution lies within this many standard deviations


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """The 95% interval of a share. Unlike p ± 1.96·σ, it holds for few clips, and near 0 and 1."""
    centre = (right + Z**2 / 2) / (count + Z**2)
    reach = Z * sqrt(right * (count - right) / count + Z**2 / 4) / (count + Z**2)
    return 0.0 if right == 0 else centre - reach, 1.0 if right == count else centre + reach


def confusion_matrix(targets: Array, predicted: Array, classes: int) -> Array:
    """(C, C) counts: the row is the true class, and the column the predicted one."""
    return np.bincount(targets * classes + predicted, minlength=classes**2).reshape(classes, -1)


def log_probabilities(logits: Array, temperature: float = 1.0) -> Array:
    scaled = (logits - logits.max(-1, keepdims=True)) / temperature
    logs: Array = scaled - np.log(np.exp(scaled).sum(-1, keepdims=True))
    return logs


def fit_temperature(logits: Array, targets: Array) -> float:
    """The T for which softmax(logits / T) is as sure as it is right (Guo et al., 2017).

    A few clips that are all read correctly would drive T to zero. So, by Laplace's rule of
    succession, each label counts as wrong with probability 1 / (N + 2).
    """
    count, classes = logits.shape
    right = logits[np.arange(count), targets]
    wrong = (logits.sum(-1) - right) / (classes - 1)
    wanted = (right + (wrong - right) / (count + 2)).mean()
    # The loss is least where the expected logit equals the label's, and that falls as T rises.
    low, high = 0.05, 50.0
    for _ in range(20):
        middle = sqrt(low * high)
        expected = (np.exp(log_probabilities(logits, middle)) * logits).sum(-1).mean()
        low, high = (middle, high) if expected > wanted else (low, middle)
    return middle


def calibration_error(confidence: Array, right: Array, bins: int = 10) -> float:
    """The mean gap between confidence and accuracy, among clips of similar confidence."""
    places = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(places, confidence - right)).sum() / len(right))
