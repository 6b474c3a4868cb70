"""Cross-entropy and CTC: each sample's loss and its gradient in one call."""

from math import exp, inf, log, nan
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import HUGE, expect_range

from .runtime.jit import inline, routine
from .runtime.memory import flat, float_type
from .runtime.tasks import Job, Task, kernel
from .simd import vector_math
from .simd.vectors import clear, item, lane_max, lane_sum, lanes, load, put, select, splat, store

EXP_COST = 200  # in multiply-adds


def cross_entropy(logits: Array, labels: Array, smoothing: float) -> tuple[Array, Array]:
    (batch, _), dtype = logits.shape, float_type(logits)
    losses, gradient = np.empty(batch, dtype), empty(logits.shape, dtype)
    logits = flat("logits", logits, logits.shape, dtype)
    labels, job = flat("labels", labels, (batch,), np.int64), Job(batch, 32 * logits.size)
    _cross_entropy(job, losses, gradient.ravel(), logits, labels, float(smoothing))
    return losses, gradient


@kernel
def _cross_entropy(
    task: Task, losses: Array, gradient: Array, logits: Array, labels: Array, smoothing: float
) -> None:
    classes = len(logits) // len(labels)
    for n in task.items:
        at, label = n * classes, min(max(labels[n], 0), classes - 1)
        peak, log_total = _softmax(gradient, logits, at, classes)
        minus_log_p = log_total - _gap(logits[at + label], peak)
        loss = (1 - smoothing) * minus_log_p if smoothing < 1 else 0.0
        gradient[at + label] -= 1 - smoothing
        if smoothing:  # otherwise a class masked with a logit of −∞ costs nothing
            for c in range(at, at + classes):
                loss += smoothing / classes * (log_total - _gap(item(logits, c), peak))
                put(gradient, c, item(gradient, c) - smoothing / classes)
        losses[n] = loss


@routine
def _softmax(out: Array, logits: Array, at: int, classes: int) -> tuple[float, float]:
    """Write one row's softmax. Returns peak and log_total: its log is logit − peak − log_total."""
    step, end = lanes(out), at + classes
    peaks, whole = splat(out, item(logits, at)), end - classes % step
    for c in range(at, whole, step):
        value = load(logits, c, step)
        peaks = select(value > peaks, value, peaks)
    peak, totals = lane_max(peaks), splat(out, 0)
    for c in range(whole, end):
        peak = max(peak, item(logits, c))
    if peak == inf:
        return float(peak), _softmax_of_infinity(out, logits, at, end)
    for c in range(at, end, step):
        store(out, c, end - c, vector_math.exp(load(logits, c, end - c) - peak))
        totals += load(out, c, end - c)  # read back, so that lanes past the end are zero
    total = lane_sum(totals)
    for c in range(at, end, step):
        store(out, c, end - c, load(out, c, end - c) / total)
    return float(peak), log(float(total))


@routine
def _softmax_of_infinity(out: Array, logits: Array, at: int, end: int) -> float:
    """A logit of +∞ takes all the probability. Two in one row have no limit, and give NaN."""
    finite = 0
    for c in range(at, end):
        finite += logits[c] < inf
    log_total = 0.0 if finite == end - at - 1 else nan
    for c in range(at, end):
        out[c] = (logits[c] == inf) + log_total
    return log_total


def ctc(
    logits: Array, targets: Array, input_lengths: Array, target_lengths: Array, blank: int
) -> tuple[Array, Array]:
    (batch, steps, classes), longest, dtype = logits.shape, targets.shape[-1], float_type(logits)
    labels = flat("targets", targets, (batch, longest), np.int64)
    frames = flat("input lengths", input_lengths, (batch,), np.int64)
    letters = flat("target lengths", target_lengths, (batch,), np.int64)
    expect_range("targets and the blank", np.append(labels, blank), 0, classes - 1)
    expect_range("input lengths", frames, 0, steps)
    expect_range("target lengths", letters, 0, longest)
    losses, gradient = np.empty(batch, dtype), empty(logits.shape, dtype)
    logits, states = flat("logits", logits, logits.shape, dtype), 2 * longest + 1
    work = EXP_COST * batch * steps * (3 * states + classes)
    scratch = states, states, states, 3 * (steps + 1) * states
    job = Job(batch, work, scratch, np.dtype(np.float64), tasks=batch)
    sizes = steps, classes, longest, int(blank)
    _ctc(job, losses, gradient.ravel(), logits, (labels, frames, letters), sizes)
    return losses, gradient


@kernel
def _ctc(
    task: Task, losses: Array, gradient: Array, logits: Array, targets: Any, sizes: Any
) -> None:
    """One sample's forward recursion, and backpropagation through it. Odd states are letters.

    As in the reference, each log α is the sum of a huge part and a small part. Of the paths in
    state s at frame t, shares[3·(t·states + s) + back] came from state s − back.
    """
    (labels, input_lengths, target_lengths), (steps, classes, longest, blank) = targets, sizes
    (huge, small, occupancy, shares), n = task.scratch, task.number
    target, frames, states = labels[n * longest :], input_lengths[n], 2 * target_lengths[n] + 1

    for s in range(states):  # before the first frame, all paths wait in the first blank
        huge[s] = small[s] = -inf if s else 0.0
    for t in range(frames):
        at = (n * steps + t) * classes
        peak, log_total = _softmax(gradient, logits, at, classes)
        huge_peak, small_peak = _split(peak)
        for s in range(states - 1, -1, -1):  # downwards, so that lower states still hold t − 1
            _arrive(huge, small, s, _may_skip_to(s, target), shares, 3 * (t * states + s))
            huge_logit, small_logit = _split(logits[at + (target[s // 2] if s % 2 else blank)])
            huge[s] += _gap(huge_logit, huge_peak)
            small[s] += small_logit - small_peak - log_total
    last = states - 1  # after the last frame, all paths gather in the last blank
    _arrive(huge, small, last, False, shares, 3 * (frames * states + last))
    losses[n] = -(huge[last] + small[last])

    for s in range(states):
        occupancy[s] = shares[3 * (frames * states + last) + last - s] if s >= last - 1 else 0.0
    for t in range(frames - 1, -1, -1):
        for s in range(states):  # upwards, so that higher states still hold frame t
            at, here = 3 * (t * states + s), occupancy[s]
            gradient[(n * steps + t) * classes + (target[s // 2] if s % 2 else blank)] -= here
            occupancy[s] = 0.0
            for back in range(min(s, 2) + 1):
                occupancy[s - back] += here * shares[at + back]
    clear(gradient, (n * steps + frames) * classes, (steps - frames) * classes)


@inline
def _may_skip_to(state: int, target: Array) -> bool:
    """Only the blank between two different letters is optional."""
    return state % 2 == 1 and state > 1 and bool(target[state // 2] != target[state // 2 - 1])


@routine
def _arrive(huge: Array, small: Array, s: int, may_skip: bool, shares: Array, at: int) -> None:
    """Add up the paths that enter state s, and note the share of each source, from `at` on."""
    sources = 3 if may_skip else min(s, 1) + 1
    most_huge, largest, total = -inf, -inf, 0.0
    for back in range(sources):
        most_huge = max(most_huge, huge[s - back])
    for back in range(3):
        term = small[s - back] + _gap(huge[s - back], most_huge) if back < sources else -inf
        shares[at + back], largest = term, max(largest, term)
    for back in range(3):  # the largest term and the impossible ones cost no exp
        gap = _gap(shares[at + back], largest)
        shares[at + back] = 1.0 if gap == 0 else 0.0 if gap == -inf else exp(gap)
        total += shares[at + back]
    for back in range(3):
        shares[at + back] *= 1 / total
    huge[s], small[s] = most_huge, largest + log(total)


@inline
def _split(logit: float) -> tuple[float, float]:
    """A huge part and a small part, of which one is zero."""
    wide = np.float64(logit)
    return (wide, 0.0) if abs(wide) > HUGE else (0.0, wide)


@routine
def _gap(a: float, b: float) -> float:
    """a − b, which is 0 for equal infinities too."""
    return 0.0 if a == b else a - b
