"""Which op is at fault. Each is checked alone, on the values that it saw in the whole function.

A graph keeps no forward functions. So to evaluate one op, the whole function runs again while an
observer swaps in that op's inputs, and stops the run as soon as the op has its result.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinylip.autograd import Observer
from tinylip.study.check.causes import likely_cause
from tinylip.study.check.compare import Settings, compare
from tinylip.study.check.differences import scale_of
from tinylip.study.check.report import Fault
from tinylip.study.check.subject import Point, Subject
from tinylip.study.watching import Source, in_engine, source_of, users_line, watching
from tinylip.tensor import Tensor
from tinylip_kernels.backends import to_device

MAX_CHECKS_OF_A_KIND = 3  # an unrolled loop repeats the same rule on the same shapes


@dataclass(frozen=True)
class Call:
    name: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    rule: Source | None
    called_at: Source | None


class Tape(Observer):
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.check_line = users_line()  # the user's call of `gradcheck`, not worth showing

    def forward(
        self, name: str, inputs: tuple[Tensor, ...], output: Tensor, settings: object
    ) -> None:
        rule = source_of(output.node.backward) if output.node and output.node.backward else None
        line = users_line()
        self.calls.append(
            Call(name, inputs, output, rule, None if line == self.check_line else line)
        )


def trace(subject: Subject, point: Point) -> tuple[Sequence[Tensor], list[Call]]:
    with watching(tape := Tape()):
        leaves, _ = subject.run(point)
    return leaves, tape.calls


def first_non_finite(subject: Subject) -> Fault | None:
    for call in trace(subject, subject.point)[1]:
        if not np.isfinite(call.output.numpy()).all():
            return Fault(call.name, None, call.called_at)
    return None


def find_fault(subject: Subject, order: int, settings: Settings) -> tuple[Fault | None, str | None]:
    """The op whose rule is wrong, and the likely cause."""
    for call, alone in _each_op(subject):
        try:
            for _ in range(order - 1):
                alone = alone.derivative(settings.upstream_for(alone))
            upstream = settings.upstream_for(alone)
            for finding in compare(alone, upstream, replace(settings, elements=16)):
                if finding.row.worst is not None:
                    fault = Fault(call.name, call.rule, call.called_at, finding.row.name)
                    return fault, likely_cause(finding, settings)
        except _CannotIsolate:
            continue
    return _find_cut(subject, settings)


def _each_op(subject: Subject) -> Iterator[tuple[Call, Subject]]:
    """Each op as a subject of its own. Users' ops come first: they are more likely to be wrong."""
    leaves, calls = trace(subject, subject.point)
    made_by = {call.output: number for number, call in enumerate(calls)}
    leaf_at = {x: i for i, x in enumerate(leaves)}
    suspects = [(number, call) for number, call in enumerate(calls) if call.output.requires_grad]
    suspects.sort(key=lambda pair: pair[1].rule is not None and in_engine(pair[1].rule.file))
    seen: Counter[object] = Counter()
    for number, call in suspects:
        kind = call.name, call.rule, *(x.shape for x in call.inputs)
        seen[kind] += 1
        varied = [x for x in call.inputs if x.requires_grad and (x in made_by or x in leaf_at)]
        if varied and seen[kind] <= MAX_CHECKS_OF_A_KIND:
            distinct = list(dict.fromkeys(varied))
            yield call, _isolated(subject, call, number, distinct, made_by, leaf_at)


class _CannotIsolate(Exception):
    """More than the op's own inputs changed: the function took another path, or cut the graph."""


class _Finished(BaseException):
    """Ends a run early. It is not an Exception, so the function's own `except` lets it pass."""


class _Isolator(Observer):
    """Replaces the outputs of the calls in `replacements`, and ends the run at call `number`."""

    def __init__(self, number: int, replacements: dict[int, Tensor]) -> None:
        self.number, self.replacements, self.count = number, replacements, 0

    def forward(
        self, name: str, inputs: tuple[Tensor, ...], output: Tensor, settings: object
    ) -> None:
        if self.count == self.number:
            raise _Finished(name, inputs, output)
        if (new := self.replacements.get(self.count)) is not None:
            if new.shape != output.shape:
                raise _CannotIsolate
            output.data, output.node = new.data.astype(output.dtype), None  # now it is a leaf
        self.count += 1


def _isolated(
    whole: Subject,
    call: Call,
    number: int,
    varied: list[Tensor],
    made_by: dict[Tensor, int],
    leaf_at: dict[Tensor, int],
) -> Subject:
    """Call `number` as a function of its inputs `varied`, each a leaf or an earlier op's output."""
    positions = [[x is given for given in call.inputs].index(True) for x in varied]
    constants = {i: x.numpy() for i, x in enumerate(call.inputs) if not x.requires_grad}

    def run(point: Point) -> tuple[Sequence[Tensor], Tensor]:
        outer, replacements = list(whole.point), {}
        for x, values in zip(varied, point, strict=True):
            if x in leaf_at:
                outer[leaf_at[x]] = values
            else:
                replacements[made_by[x]] = Tensor.wrap(to_device(values, x.device))
        try:
            with watching(_Isolator(number, replacements)):
                whole.run(outer)
        except _Finished as finished:
            name, inputs, output = finished.args
            if (name, len(inputs)) == (call.name, len(call.inputs)) and all(
                np.array_equal(inputs[i].numpy(), values, equal_nan=True)
                for i, values in constants.items()
            ):
                return [inputs[i] for i in positions], output
        raise _CannotIsolate

    start = [whole.point[leaf_at[x]] if x in leaf_at else x.numpy().astype("f8") for x in varied]
    return Subject([f"input {i}" for i in positions], start, run)


def _find_cut(subject: Subject, settings: Settings) -> tuple[Fault | None, str | None]:
    """Find a constant whose value depends on the inputs: the gradient cannot pass through it."""
    advice = "Look for detach(), numpy(), item(), .data, Tensor(x) or no_grad()"
    if not subject.run(subject.point)[1].requires_grad:
        return None, f"the graph is cut: the result is a constant. {advice}"
    nearby = [np.asarray(x + 1e-7 * scale_of(x) * settings.random(x.shape)) for x in subject.point]
    (_, calls), (_, moved_calls) = trace(subject, subject.point), trace(subject, nearby)
    for before, after in zip(calls, moved_calls, strict=False):
        for i, (x, moved) in enumerate(zip(before.inputs, after.inputs, strict=False)):
            if not x.requires_grad and not np.array_equal(x.numpy(), moved.numpy(), equal_nan=True):
                fault = Fault(before.name, None, before.called_at, f"input {i}")
                return fault, f"the graph is cut: this input varies, but is a constant. {advice}"
    return None, None
