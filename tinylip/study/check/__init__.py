"""The gradient checker: backpropagation against finite differences, and why they differ.

The *claimed* gradient is the one from backpropagation, and the *measured* one is from finite
differences. Both are of L = Σ upstream·result, for a random upstream gradient. A *kink* is a point
with no derivative, such as 0 for ReLU.
"""

import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tinylip.autograd import Grads, Observer
from tinylip.errors import listing
from tinylip.study.check.arguments import bind
from tinylip.study.check.blame import find_fault, first_non_finite
from tinylip.study.check.causes import likely_cause
from tinylip.study.check.compare import Settings, compare
from tinylip.study.check.differences import norm
from tinylip.study.check.numpy_code import WrappedFunction, from_loss_and_gradients, from_pair
from tinylip.study.check.report import Element, Fault, Report
from tinylip.study.check.subject import Subject, as_subject, sandboxed
from tinylip.study.watching import in_engine, source_at, source_of, watching
from tinylip.tensor import Tensor
from tinylip_kernels import Array

__all__ = ["Report", "gradcheck"]


def gradcheck(
    function: Callable[..., Any],
    *inputs: Any,
    order: int = 1,
    backward: Callable[..., Any] | None = None,
    rtol: float = 1e-5,
    elements: int = 128,
    directions: int = 4,
    seed: int = 0,
) -> Report:
    """Compare the gradients of `function(*inputs)` with finite differences, in float64.

    Inputs, parameters, running averages and the random state are left as they were.

    Args:
        function: A function of Tensors, or a module, whose parameters are then checked too. Or
            a function of NumPy arrays that returns a loss and its gradients: `(loss, dx)`.
        inputs: Its arguments. Those that require a gradient are checked; if none does, all
            float tensors and arrays are. With no arguments, every leaf that it reaches is.
        order: 1, or 2 to check second derivatives as well.
        backward: For a `function` of NumPy arrays: `backward(upstream, *inputs)`, giving one
            gradient per input. If `function` returns `(value, cache)`, it is called as
            `backward(upstream, cache)`; and for `(h, c, cache)`, as `backward(dh, dc, cache)`.
        rtol: The relative error allowed in an element, beyond what rounding explains.
        elements: Inputs up to this size are checked element by element.
        directions: Larger ones are checked along this many random directions.
        seed: Seeds the upstream gradient and the directions.

    Returns:
        A report that is true if the check passed, and that prints as an explanation.
    """
    if order not in (1, 2):
        raise ValueError(f"the order must be 1 or 2, not {order!r}")
    if not 0 < rtol < 1 or directions < 1:
        raise ValueError(f"need 0 < rtol < 1 and directions ≥ 1, not {rtol} and {directions}")
    # `spawn` gives other numbers than default_rng(seed), which may have made the inputs.
    settings = Settings(rtol, elements, directions, np.random.default_rng(seed).spawn(1)[0])
    report = Report()
    with sandboxed() as sandbox:
        if backward is not None:
            wrapped = from_pair(function, backward, inputs)
        else:
            wrapped = from_loss_and_gradients(function, inputs) or WrappedFunction(function, inputs)
        call, leaves = bind(wrapped.op, wrapped.arguments)
        if any(x.dtype == np.float32 for x in leaves.values()):
            report.notes.append(
                "float32 is too coarse for finite differences, so this ran in float64"
            )
        with as_subject(call, leaves, sandbox) as subject:
            _check(subject, order, settings, report)
    if wrapped.note and not report:
        report.notes.append(wrapped.note)
    if sandbox.saw_dropout:
        report.notes.append("dropout drew the same mask at every call")
    if sandbox.saw_state:
        report.notes.append("running averages, as in batch norm, were put back after every call")
    report.notes += _notes_on_rows(report)
    return report


def _check(original: Subject, orders: int, settings: Settings, report: Report) -> None:
    """Fill in the report. A second derivative is the first derivative of the backward pass."""
    value = original.value(original.point)
    if not np.isfinite(value).all():
        report.problem, report.fault = "the result is NaN or infinite", first_non_finite(original)
        return
    if norm(original.value(original.point) - value) > 1e-12 * norm(value):
        report.problem = "two calls with the same inputs gave different results"
        report.cause = "randomness or state of the function's own, as in dropout. Seed it inside"
        return
    subject = original
    for order in range(1, orders + 1):
        upstream = settings.upstream_for(subject)
        if not _backward_runs(subject, upstream, report):
            return
        findings = compare(subject, upstream, settings)
        report.rows += [replace(finding.row, order=order) for finding in findings]
        what = "gradient" if order == 1 else "second derivative"
        if wrong := [finding for finding in findings if finding.row.worst]:
            report.problem = f"the {what} is wrong for {listing([f.row.name for f in wrong], 3)}"
            report.fault, report.cause = find_fault(original, order, settings)
            report.cause = report.cause or likely_cause(wrong[0], settings)
            return
        if unchecked := [finding.row.name for finding in findings if not finding.row.passed]:
            report.problem = f"no slope could be measured for {listing(unchecked)}"
            return
        if order < orders:
            if not _create_graph_agrees(subject, upstream):
                report.problem = "backward gives another gradient with create_graph=True"
                return
            subject = subject.derivative(upstream)


def _create_graph_agrees(subject: Subject, upstream: Array) -> bool:
    """A fused op uses another backward rule under create_graph=True, so compare the two."""
    plain, recorded = (
        np.concatenate(subject.gradients(subject.point, upstream, create_graph), axis=None)
        for create_graph in (False, True)
    )
    return norm(plain - recorded) <= 1e-8 * norm(plain) + 1e-14 * norm(upstream)


class _RunningRules(Observer):
    """Tracks which backward rules are running, to name the one that raises."""

    def __init__(self) -> None:
        self.faults: list[Fault] = []

    def before_backward(self, output: Tensor) -> None:
        assert output.node is not None and output.node.backward is not None
        self.faults.append(Fault(output.node.name, source_of(output.node.backward), None))

    def backward(self, output: Tensor, grad: Tensor, input_grads: Grads) -> None:
        self.faults.pop()


def _backward_runs(subject: Subject, upstream: Array, report: Report) -> bool:
    """An exception in a rule is a failed check, like any other wrong rule."""
    try:
        with watching(running := _RunningRules()):
            subject.gradients(subject.point, upstream)
    except Exception as error:
        if not running.faults:
            raise
        report.problem = f"the backward pass raised {type(error).__name__}: {error}".rstrip(":. ")
        report.fault = running.faults[-1]
        rule, frames = report.fault.rule, traceback.extract_tb(error.__traceback__)
        if in_rule_file := [frame for frame in frames if rule and frame.filename == rule.file]:
            line = source_at(in_rule_file[-1].filename, in_rule_file[-1].lineno or 0)
            report.fault = report.fault._replace(rule=line)
        if isinstance(error, NotImplementedError) and rule and in_engine(rule.file):
            report.fault = None  # the message names the op, and no rule is wrong
        elif isinstance(error, ValueError) and ("shape" in str(error) or "matmul" in str(error)):
            report.cause = "shapes that do not fit: a missing transpose, reshape or sum"
        return False
    return True


def _notes_on_rows(report: Report) -> list[str]:
    notes = []
    for row in report.rows:
        if row.kink and row.order == 1:
            notes.append(_note_on_kink(row.kink, row.name))
        if row.passed and row.error_bar > 1e-4:
            notes.append(
                f"rounding inside the function, as from float32, could hide an error of "
                f"{row.error_bar:.0e} in the gradient for {row.name}"
            )
    if report and not any(row.measurable for row in report.rows):
        notes.append("every slope here is zero, or too small to measure, so this shows little")
    return notes


def _note_on_kink(kink: Element, name: str) -> str:
    moved = "so the check moved to a point close by"
    if not np.isfinite([kink.left, kink.right]).all():
        return f"{kink.named(name)} is at the edge of the function's domain, {moved}"
    off_centre = abs(2 * kink.claimed - kink.left - kink.right)
    outside = ", which is not even between them" * (off_centre > 1.01 * abs(kink.right - kink.left))
    return (
        f"a kink at {kink.named(name)}: the slope is {kink.left:.4g} to the left and "
        f"{kink.right:.4g} to the right, and backward gives {kink.claimed:.4g}{outside}. "
        f"No derivative exists there, {moved}"
    )
