"""Metrics for a classifier: confidence intervals, the confusion matrix, and calibration."""

from math import sqrt

import numpy as np

from tinylip_kernels import Array

Z = 1.959964  # 95% of a normal distribution lies within this many standard deviations


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """The 95% interval of right / count. Unlike p ± 1.96·σ, it works for few or no errors."""
    centre = (right + Z**2 / 2) / (count + Z**2)
    margin = Z * sqrt(right * (count - right) / count + Z**2 / 4) / (count + Z**2)
    return 0.0 if right == 0 else centre - margin, 1.0 if right == count else centre + margin


def confusion_matrix(targets: Array, predicted: Array, classes: int) -> Array:
    """(C, C) counts: the row is the true class, and the column the predicted one."""
    return np.bincount(targets * classes + predicted, minlength=classes**2).reshape(classes, -1)


def log_probabilities(logits: Array, temperature: float = 1.0) -> Array:
    scaled = (logits - logits.max(-1, keepdims=True)) / temperature
    logs: Array = scaled - np.log(np.exp(scaled).sum(-1, keepdims=True))
    return logs


def fit_temperature(logits: Array, targets: Array) -> float:
    """Temperature scaling (Guo et al., 2017): the T that minimizes the loss of softmax(logits / T).

    If every clip is classified correctly, that T is zero. So the labels are smoothed: each counts
    as wrong with probability 1 / (N + 2), by Laplace's rule of succession.
    """
    count, classes = logits.shape
    right = logits[np.arange(count), targets]
    wrong = (logits.sum(-1) - right) / (classes - 1)
    target_logit = (right + (wrong - right) / (count + 2)).mean()
    # At the minimum, the expected logit equals `target_logit`. It falls as T rises, so bisect.
    low, high = 0.05, 50.0
    for _ in range(20):
        middle = sqrt(low * high)
        expected = (np.exp(log_probabilities(logits, middle)) * logits).sum(-1).mean()
        low, high = (middle, high) if expected > target_logit else (low, middle)
    return middle


def calibration_error(confidence: Array, right: Array) -> float:
    """The expected calibration error: the mean |confidence − accuracy| over ten confidence bins."""
    bin_of_clip = np.minimum((confidence * 10).astype(int), 9)
    return float(np.abs(np.bincount(bin_of_clip, confidence - right)).sum() / len(right))
