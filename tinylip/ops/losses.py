"""Losses, each a mean over the batch, and penalties on weights."""

from collections.abc import Iterable

import numpy as np

from tinylip.autograd import Grads, Needs, recording
from tinylip.gradients import listed
from tinylip.ops._support import integers
from tinylip.ops.elementwise import abs, sigmoid, where
from tinylip.ops.softmax import log_softmax, softmax
from tinylip.tensor import Operand, Tensor, operands, record
from tinylip_kernels import Array
from tinylip_kernels.backends import is_readable, kernels_for
from tinylip_kernels.geometry import expect_range

ROUNDING = 1e-6  # how far a computed target, such as a mix of two labels, may stray from 0..1


def cross_entropy(logits: Operand, targets: Operand, label_smoothing: float = 0.0) -> Tensor:
    """−Σ target·log softmax(logits), for logits (..., C).

    Targets are integer labels (...) or probabilities (..., C). Smoothing spreads that share of
    each target evenly over all the classes. A class with a logit of −∞ and a target of 0 costs
    nothing.
    """
    (logits,) = operands(logits)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1, not {label_smoothing}")
    shape = logits.data.shape
    if not shape:
        raise ValueError("logits must be (..., C), with a score for each class, not one number")
    classes: int = shape[-1]
    if (targets.data.shape if isinstance(targets, Tensor) else np.shape(targets)) == shape:
        _, probabilities = operands(logits, targets)
        return _against_probabilities(logits, probabilities, label_smoothing)

    labels = integers("labels", targets, shape[:-1], 0, classes - 1, like=logits)
    if not labels.size:
        return _mean(logits)
    rows = logits.as_matrix()
    kernel, count = kernels_for(rows.data).cross_entropy, labels.size
    losses, errors = kernel(rows.data, labels.reshape(-1), float(label_smoothing))

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
        """softmax − target. The target is constant, so only softmax has a further derivative."""
        if not recording.get():
            return (Tensor.wrap(errors * (grad.data[()] / count)),)
        probabilities = softmax(_without_plus_infinity(rows))
        return ((probabilities - probabilities.detach() + errors) * (grad / count),)

    return record(
        "cross entropy",
        losses.sum() / count,
        (rows,),
        backward,
        labels=labels,
        smoothing=label_smoothing,
    )


def _against_probabilities(logits: Tensor, t: Tensor, smoothing: float) -> Tensor:
    classes, t = t.shape[-1], _from_0_to_1(t)
    if classes == 1 and is_readable(t.data) and (t.data < 1 - ROUNDING).any():
        raise ValueError("with one logit for each sample, use binary_cross_entropy_with_logits")
    if not t.size:
        return _mean(t * logits)
    if smoothing:
        t = (1 - smoothing) * t + smoothing / classes
    log_p = log_softmax(_without_plus_infinity(logits))
    if _may_hold(log_p.data, -np.inf):  # t·log p is 0 where t is 0, but 0·∞ would give NaN
        log_p = where((t.data == 0) & (log_p.data == -np.inf), 0, log_p)
    return (t * log_p).sum() / -(t.size // classes)


def _without_plus_infinity(logits: Tensor) -> Tensor:
    """Take its largest logit off each row, so that (+∞, 3) becomes (0, −∞) and not (NaN, −∞).

    Softmax does not change with a shift. Two of +∞ in one row have no limit, and give NaN.
    """
    x = logits.data
    if not _may_hold(x, np.inf):
        return logits
    alone = (x == np.inf) & ((x == np.inf).sum(axis=-1, keepdims=True) == 1)
    with np.errstate(invalid="ignore"):
        shifted = np.where(alone, 0, x - x.max(axis=-1, keepdims=True))
    return record("shift", shifted, (logits,), lambda grad, *_: (grad,))


def binary_cross_entropy(probabilities: Operand, targets: Operand) -> Tensor:
    """−t·log p − (1 − t)·log(1 − p). As in PyTorch, no logarithm goes below −100."""
    p, t = _paired(probabilities, targets)
    try:
        expect_range("probabilities", p.data, 0, 1)
    except ValueError as error:
        raise ValueError(f"{error}. For logits, use binary_cross_entropy_with_logits") from None
    t = _from_0_to_1(t)
    with np.errstate(divide="ignore"):
        log_yes, log_no = np.maximum(np.log(p.data), -100), np.maximum(np.log1p(-p.data), -100)

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
        spread = p * (1 - p)
        spread = spread + np.maximum(1e-12 - spread.data, 0)  # finite at p = 0 and p = 1
        return grad * (p - t) / spread, grad * ((1 - p) / p).log() if needs[1] else None

    losses = -(t.data * log_yes + (1 - t.data) * log_no)
    return _mean(record("binary cross entropy", losses, (p, t), backward))


def binary_cross_entropy_with_logits(logits: Operand, targets: Operand) -> Tensor:
    """The same loss for p = sigmoid(logits), exact however large the logits are."""
    x, t = _paired(logits, targets)
    t = _from_0_to_1(t)
    # (1 − t)·softplus(x) + t·softplus(−x), with softplus(x) = max(x, 0) + log(1 + exp(−|x|)).
    size, against = np.abs(x.data), np.where(x.data > 0, 1 - t.data, t.data)
    losses = against * np.where(against > 0, size, 0) + np.log1p(np.exp(-size))  # no 0·∞

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
        """sigmoid(x) − t, in a form that does not round to 0 where both are near 1."""
        d_x = grad * ((1 - t) * sigmoid(x) - t * sigmoid(-x)) if needs[0] else None
        return d_x, -grad * x if needs[1] else None

    return _mean(record("binary cross entropy with logits", losses, (x, t), backward))


def mse_loss(predictions: Operand, targets: Operand) -> Tensor:
    """The mean of the squared errors."""
    y, t = _paired(predictions, targets)
    error = y - t
    return _mean(error * error)


def l1_penalty(weights: Tensor | Iterable[Tensor]) -> Tensor:
    """Σ |w|. Scaled and added to a loss, it drives weights to exactly zero."""
    return _total(abs(w) for w in listed(weights))


def l2_penalty(weights: Tensor | Iterable[Tensor]) -> Tensor:
    """Σ w². Scaled and added to a loss, it shrinks weights in proportion to their size."""
    return _total(w * w for w in listed(weights))


def _paired(predictions: Operand, targets: Operand) -> tuple[Tensor, Tensor]:
    """(N, 1) against (N,) would broadcast to (N, N), and train on nonsense without a word."""
    y, t = operands(predictions, targets)
    if y.shape != t.shape and t.ndim:
        raise ValueError(
            f"predictions have shape {y.shape}, but targets have shape {t.shape}: "
            "reshape one of them to match the other"
        )
    return y, t


def _from_0_to_1(t: Tensor) -> Tensor:
    """Beyond that range a cross-entropy has no minimum: training would drive it to −∞."""
    valid = (t.data >= -ROUNDING) & (t.data <= 1 + ROUNDING)
    if not is_readable(t.data):  # a replayed CUDA graph cannot raise, so it gives NaN
        return t + Tensor.wrap(np.where(valid, np.zeros_like(t.data), np.nan))
    if not valid.all():
        raise ValueError(
            f"targets must be probabilities, between 0 and 1, but include "
            f"{t.data[~valid][:4].tolist()}. Write binary labels as 0 and 1, and pass scores "
            "through sigmoid or softmax"
        )
    return t


def _may_hold(array: Array, value: float) -> bool:
    """A recorded CUDA graph has to be ready for any values."""
    return not is_readable(array) or bool((array == value).any())


def _mean(losses: Tensor) -> Tensor:
    """As in PyTorch, the mean over an empty batch is NaN, and its gradient is empty."""
    return losses.mean() if losses.size else losses.sum() + np.nan


def _total(terms: Iterable[Tensor]) -> Tensor:
    sums = [term.sum() for term in terms]
    if not sums:
        raise ValueError("there are no weights to penalise")
    return sum(sums[1:], start=sums[0])
