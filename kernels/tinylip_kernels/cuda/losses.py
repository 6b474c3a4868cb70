"""Softmax cross-entropy and CTC."""

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import HUGE, expect

from .device import empty
from .launch import THREADS, ceil_div, kernel

_WARP = 32
_SAMPLES_PER_BLOCK = 4  # in cross-entropy, which gives each sample a warp


def cross_entropy(logits: Array, labels: Array, smoothing: float) -> tuple[Array, Array]:
    samples, classes = logits.shape
    expect("the labels", labels, (samples,), np.int64)
    losses, gradient = empty((samples,), logits.dtype), empty(logits.shape, logits.dtype)
    launch = kernel("losses.cu", "cross_entropy", logits.dtype)
    target = (1 - smoothing, smoothing / classes)
    blocks, threads = (ceil_div(samples, _SAMPLES_PER_BLOCK),), (_WARP, _SAMPLES_PER_BLOCK)
    launch(blocks, threads, logits, labels, losses, gradient, *target, samples, classes)
    return losses, gradient


def ctc(
    logits: Array, targets: Array, input_lengths: Array, target_lengths: Array, blank: int
) -> tuple[Array, Array]:
    (samples, frames, classes), letters = logits.shape, targets.shape[-1]
    expect("the targets", targets, (samples, letters), np.int64)
    expect("the input lengths", input_lengths, (samples,), np.int64)
    expect("the target lengths", target_lengths, (samples,), np.int64)
    if not 0 <= blank < classes:
        raise ValueError(f"the blank must be between 0 and {classes - 1}, not {blank}")
    losses, gradient = empty((samples,), logits.dtype), empty(logits.shape, logits.dtype)
    states = 2 * letters + 1
    # The emissions, alphas, shares and occupancy of losses.cu. A LogP is two doubles.
    shapes = (frames, classes, 2), (2, states, 2), (frames, states, 3), (frames, states)
    scratch = [empty((samples, *shape), np.float64) for shape in shapes]
    arrays = (logits, targets, input_lengths, target_lengths, losses, gradient, *scratch)
    launch = kernel("losses.cu", "ctc", logits.dtype)
    launch((samples,), (THREADS,), *arrays, HUGE, blank, frames, letters, classes)
    return losses, gradient
