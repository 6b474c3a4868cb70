"""Cross-entropy and CTC: each sample's loss and its gradient in one call."""

from math import exp, inf, log

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import expect_range

from . import vector_math
from .jit import inline, routine
from .memory import flat, float_type
from .threads import kernel, share, task_count
from .vectors import clear, item, lane_max, lane_sum, lanes, load, put, select, splat, store

EXP_COST = 200  # in multiply-adds


def cross_entropy(logits: Array, labels: Array, smoothing: float) -> tuple[Array, Array]:
    (batch, classes), dtype = logits.shape, float_type(logits)
    arrays = flat("logits", logits, logits.shape, dtype), flat("labels", labels, (batch,), np.int64)
    losses, gradient = np.empty(batch, dtype), empty(logits.shape, dtype)
    work = 32 * logits.size
    tasks = task_count(batch, work)
    _cross_entropy(work, tasks, tasks, losses, gradient.ravel(), *arrays, classes, float(smoothing))
    return losses, gradient


@kernel
def _cross_entropy(
    task: int,
    _: int,
    tasks: int,
    losses: Array,
    gradient: Array,
    logits: Array,
    labels: Array,
    classes: int,
    smoothing: float,
) -> None:
    first, end = share(task, tasks, len(labels))
    for n in range(first, end):
        at, label = n * classes, min(max(labels[n], 0), classes - 1)
        peak, log_total = _softmax(gradient, logits, at, classes)
        loss = (1 - smoothing) * (log_total - (logits[at + label] - peak))
        gradient[at + label] -= 1 - smoothing
        if smoothing:  # otherwise a class masked with a logit of −∞ costs nothing
            for c in range(at, at + classes):
                loss += smoothing / classes * (log_total - (item(logits, c) - peak))
                put(gradient, c, item(gradient, c) - smoothing / classes)
        losses[n] = loss


@routine
def _softmax(out: Array, logits: Array, at: int, classes: int) -> tuple[float, float]:
    """Write one row's softmax. Its logarithm is the logit minus the two numbers returned."""
    step, end = lanes(out), at + classes
    peaks, whole = splat(out, item(logits, at)), end - classes % step
    for c in range(at, whole, step):
        value = load(logits, c, step)
        peaks = select(value > peaks, value, peaks)
    peak, totals = lane_max(peaks), splat(out, 0)
    for c in range(whole, end):
        peak = max(peak, item(logits, c))
    for c in range(at, end, step):
        store(out, c, end - c, vector_math.exp(load(logits, c, end - c) - peak))
        totals += load(out, c, end - c)  # read back, so that lanes past the end are zero
    total = lane_sum(totals)
    for c in range(at, end, step):
        store(out, c, end - c, load(out, c, end - c) / total)
    return float(peak), log(float(total))


def ctc(
    logits: Array, targets: Array, input_lengths: Array, target_lengths: Array, blank: int
) -> tuple[Array, Array]:
    (batch, steps, classes), longest, dtype = logits.shape, targets.shape[-1], float_type(logits)
    labels = flat("targets", targets, (batch, longest), np.int64)
    frames = flat("input lengths", input_lengths, (batch,), np.int64)
    letters = flat("target lengths", target_lengths, (batch,), np.int64)
    expect_range("targets and the blank", np.append(labels, blank), 0, classes - 1)
    expect_range("input lengths", frames, 1, steps)
    expect_range("target lengths", letters, 0, longest)
    losses, gradient = np.empty(batch, dtype), empty(logits.shape, dtype)
    states = 2 * longest + 1
    arrays = losses, gradient.ravel(), flat("logits", logits, logits.shape, dtype)
    settings = labels, frames, letters, steps, classes, longest, int(blank)
    scratch = (2 * steps + 1) * states, np.dtype(np.float64)
    _ctc(
        EXP_COST * batch * steps * (6 * states + classes),
        batch,
        *arrays,
        *settings,
        scratch=scratch,
    )
    return losses, gradient


@kernel
def _ctc(
    n: int,
    worker: int,
    losses: Array,
    gradient: Array,
    logits: Array,
    labels: Array,
    input_lengths: Array,
    target_lengths: Array,
    steps: int,
    classes: int,
    longest: int,
    blank: int,
    scratches: Array,
) -> None:
    """The forward-backward algorithm, in float64 logarithms. Odd states are letters."""
    frames, states = input_lengths[n], 2 * target_lengths[n] + 1
    target, cells = labels[n * longest :], frames * states
    emit = scratches[worker]  # log P(state s emits frame t), at t·states + s
    alpha, beta = emit[cells:], emit[2 * cells :]

    for t in range(frames):
        at = (n * steps + t) * classes
        peak, log_total = _softmax(gradient, logits, at, classes)
        for s in range(states):
            cell = t * states + s
            emit[cell] = logits[at + (target[s // 2] if s % 2 else blank)] - peak - log_total
            arrival = 0.0 if s < 2 else -inf
            if t > 0:
                stay = cell - states
                step = alpha[stay - 1] if s > 0 else -inf
                skip = alpha[stay - 2] if _may_skip_to(s, target) else -inf
                arrival = _log_sum(alpha[stay], step, skip)
            alpha[cell] = arrival + emit[cell]
    log_likelihood = _log_sum(alpha[cells - 1], alpha[cells - 2] if states > 1 else -inf, -inf)
    losses[n] = -log_likelihood

    for t in range(frames - 1, -1, -1):
        for s in range(states):  # upwards, so that beta[s:] still holds frame t + 1
            onward = 0.0 if s >= states - 2 else -inf
            if t < frames - 1:
                step = beta[s + 1] if s + 1 < states else -inf
                skip = beta[s + 2] if s + 2 < states and _may_skip_to(s + 2, target) else -inf
                onward = _log_sum(beta[s], step, skip)
            beta[s] = onward + emit[t * states + s]
            at = (n * steps + t) * classes + (target[s // 2] if s % 2 else blank)
            gradient[at] -= exp(alpha[t * states + s] + onward - log_likelihood)
    clear(gradient, (n * steps + frames) * classes, (steps - frames) * classes)


@inline
def _may_skip_to(state: int, target: Array) -> bool:
    """Only the blank between two different letters is optional."""
    return state % 2 == 1 and state > 1 and bool(target[state // 2] != target[state // 2 - 1])


@routine
def _log_sum(a: float, b: float, c: float) -> float:
    """log(eᵃ + eᵇ + eᶜ). The largest term is taken out, and an impossible c costs no exp."""
    if a < b:
        a, b = b, a
    if a < c:
        a, c = c, a
    if a == -inf:
        return a + b + c  # −∞, unless one is NaN
    return a + log(1 + exp(b - a) + (0.0 if c == -inf else exp(c - a)))
