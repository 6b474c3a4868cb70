"""Connectionist temporal classification: a loss for labels that are not aligned with frames."""

import numpy as np

from tinylip.autograd import Grads
from tinylip.ops._support import final_gradient, integers
from tinylip.tensor import Operand, Tensor, operands, record
from tinylip_kernels import Array
from tinylip_kernels.backends import kernels_for
from tinylip_kernels.geometry import expect_range


def ctc_loss(
    logits: Operand,
    targets: Operand,
    input_lengths: Operand,
    target_lengths: Operand,
    blank: int = 0,
) -> Tensor:
    """For each sample, −log P(some path through its frames spells its target).

    A path takes one class per frame. It spells what is left after merging repeats and dropping
    blanks. Logits are (N, T, C); targets are (N, S), padded with anything; the result is (N,).
    """
    (logits,) = operands(logits)
    targets = Tensor(targets).to(logits.device)
    if logits.ndim != 3 or targets.ndim != 2:
        raise ValueError(
            f"logits must be (N, T, C) and targets (N, S), not {logits.shape} and {targets.shape}"
        )
    (batch, steps, classes), longest = logits.shape, targets.shape[1]
    if not 0 <= blank < classes:
        raise ValueError(f"the blank must be between 0 and {classes - 1}, not {blank}")
    frames = integers("input lengths", input_lengths, (batch,), 0, steps, like=logits)
    letters = integers("target lengths", target_lengths, (batch,), 0, longest, like=logits)
    used = np.ones_like(letters, shape=(longest,)).cumsum() <= letters[:, None]
    labels = np.where(used, targets.data, blank)
    labels = integers("targets", labels, (batch, longest), 0, classes - 1, like=logits)
    _check_spellable(labels, used, frames, blank)
    losses, errors = kernels_for(logits.data).ctc(logits.data, labels, frames, letters, int(blank))

    def backward(grad: Tensor, *_: object) -> Grads:
        return (final_gradient("ctc_loss", errors * grad.data[:, None, None], (logits, grad)),)

    lengths = {"input_lengths": frames, "target_lengths": letters}
    return record("ctc", losses, (logits,), backward, targets=labels, blank=blank, **lengths)


def _check_spellable(labels: Array, used: Array, frames: Array, blank: int) -> None:
    """Each letter needs a frame, and so does the blank that keeps a double letter apart."""
    blanks = ((labels == blank) & used).sum(axis=1)
    needed = used.sum(axis=1) + ((labels[:, 1:] == labels[:, :-1]) & used[:, 1:]).sum(axis=1)
    faults = (blanks > 0) | (needed > frames)
    try:
        expect_range("faults", faults, 0, 0)
    except ValueError:
        n = int(faults.argmax())
        target = labels[n][used[n]].tolist()
        cause = f"needs {int(needed[n])} frames but has {int(frames[n])}"
        cause = f"contains the blank, {blank}" if blanks[n] else cause
        raise ValueError(f"sample {n}: the target {target} {cause}") from None
