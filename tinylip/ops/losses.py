"""Losses, each a mean over the batch, and penalties on weights."""

from collections.abc import Iterable

import numpy as np

from tinylip.autograd import Grads, Needs, recording
from tinylip.ops._support import integers
from tinylip.ops.elementwise import abs, softplus
from tinylip.ops.softmax import log_softmax, softmax
from tinylip.tensor import Operand, Tensor, listed, operands, record
from tinylip_kernels.backends import kernels_for
from tinylip_kernels.geometry import expect_range


def cross_entropy(logits: Operand, targets: Operand, label_smoothing: float = 0.0) -> Tensor:
    """−Σ target·log softmax(logits), for logits (..., C).

    Targets are integer labels (...) or probabilities (..., C). Smoothing spreads that share of
    each target evenly over all the classes.
    """
    (logits,) = operands(logits)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1, not {label_smoothing}")
    shape = logits.data.shape
    if not shape or 0 in shape:
        raise ValueError(f"logits need a sample and a class, but have shape {shape}")
    classes: int = shape[-1]
    if (targets.data.shape if isinstance(targets, Tensor) else np.shape(targets)) == shape:
        _, probabilities = operands(logits, targets)
        smoothed = (1 - label_smoothing) * probabilities + label_smoothing / classes
        return -(smoothed * log_softmax(logits)).sum(axis=-1).mean()

    labels = integers("labels", targets, shape[:-1], 0, classes - 1, like=logits)
    rows = logits.as_matrix()
    kernel, count = kernels_for(rows.data).cross_entropy, labels.size
    losses, errors = kernel(rows.data, labels.reshape(-1), float(label_smoothing))

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
        """softmax − target. The target is constant, so only softmax has a further derivative."""
        if not recording.get():
            return (Tensor.wrap(errors * (grad.data[()] / count)),)
        probabilities = softmax(rows)
        return ((probabilities - probabilities.detach() + errors) * (grad / count),)

    return record("cross entropy", losses.sum() / count, (rows,), backward)


def binary_cross_entropy(probabilities: Operand, targets: Operand) -> Tensor:
    """−t·log p − (1 − t)·log(1 − p). As in PyTorch, no logarithm goes below −100."""
    p, t = _paired(probabilities, targets)
    expect_range("probabilities", p.data, 0, 1)
    with np.errstate(divide="ignore"):
        log_yes, log_no = np.maximum(np.log(p.data), -100), np.maximum(np.log1p(-p.data), -100)

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
        spread = p * (1 - p)
        spread = spread + np.maximum(1e-12 - spread.data, 0)  # finite at p = 0 and p = 1
        return grad * (p - t) / spread, grad * ((1 - p) / p).log() if needs[1] else None

    losses = -(t.data * log_yes + (1 - t.data) * log_no)
    return record("binary cross entropy", losses, (p, t), backward).mean()


def binary_cross_entropy_with_logits(logits: Operand, targets: Operand) -> Tensor:
    """The same loss for p = sigmoid(logits), exact however large the logits are."""
    x, t = _paired(logits, targets)
    return ((1 - t) * softplus(x) + t * softplus(-x)).mean()


def mse_loss(predictions: Operand, targets: Operand) -> Tensor:
    """The mean of the squared errors."""
    y, t = _paired(predictions, targets)
    error = y - t
    return (error * error).mean()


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
        raise ValueError(f"predictions have shape {y.shape}, but targets have shape {t.shape}")
    return y, t


def _total(terms: Iterable[Tensor]) -> Tensor:
    sums = [term.sum() for term in terms]
    if not sums:
        raise ValueError("there are no weights to penalise")
    return sum(sums[1:], start=sums[0])
