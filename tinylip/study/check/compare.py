"""Claimed gradients against measured ones, for each input of a subject."""

from dataclasses import dataclass, replace

import numpy as np

from tinylip.study.check.differences import Probe, Verdict, length, scale_of
from tinylip.study.check.report import Element, Row
from tinylip.study.check.subject import Point, Subject
from tinylip_kernels import Array


@dataclass(frozen=True)
class Settings:
    rtol: float
    elements: int  # an input with more than this many is checked along random directions
    directions: int
    generator: np.random.Generator

    def signed(self, shape: tuple[int, ...]) -> Array:
        """Random numbers of either sign. None is near zero, where it would hide an error."""
        signs = self.generator.choice([-1.0, 1.0], shape)
        return np.asarray(signs * self.generator.uniform(0.5, 2, shape))


@dataclass(frozen=True)
class Finding:
    """How one input fared, with what it takes to look into a failure."""

    row: Row
    probe: Probe
    gradient: Array
    step: float = 1e-6  # the step that measured the worst element best


def compare(subject: Subject, upstream: Array, settings: Settings) -> list[Finding]:
    """A finding for each input. One that sits on a kink is checked again just beside it."""
    findings = _compare_at(subject, subject.point, upstream, settings)
    kinked = [which for which, found in enumerate(findings) if found.row.kink]
    if not kinked or not all(found.row.passed for found in findings):
        return findings
    again = _compare_at(subject, _beside(subject, settings), upstream, settings)
    for which in kinked:
        row = again[which].row
        row = replace(row, kink=findings[which].row.kink, passed=row.passed and row.checked > 0)
        findings[which] = replace(again[which], row=row)
    return findings


def _beside(subject: Subject, settings: Settings) -> Point:
    """A point close by. If a random shift leaves the domain, shift towards the middle."""
    shifts = [1e-3 * scale_of(x) * settings.signed(x.shape) for x in subject.point]
    point = [np.asarray(x + shift) for x, shift in zip(subject.point, shifts, strict=True)]
    try:
        if np.isfinite(subject.value(point)).all():
            return point
    except ValueError:
        pass
    pairs = zip(subject.point, shifts, strict=True)
    return [
        np.where(x == 0, np.abs(shift), x * (1 - np.abs(shift / scale_of(x)))) for x, shift in pairs
    ]


def _compare_at(
    subject: Subject, point: Point, upstream: Array, settings: Settings
) -> list[Finding]:
    centre, gradients = subject.value(point), subject.gradients(point, upstream)
    largest = max(np.abs(g[np.isfinite(g)]).max(initial=0) for g in gradients)
    return [
        _compare_input(
            Probe(subject, point, which, upstream, centre),
            gradient,
            settings,
            float(largest),
        )
        for which, gradient in enumerate(gradients)
    ]


def _compare_input(probe: Probe, gradient: Array, settings: Settings, largest: float) -> Finding:
    by_element = gradient.size <= settings.elements
    row = Row(probe.subject.names[probe.which], gradient.shape, by_element)

    def judge(direction: Array) -> Verdict:
        return probe.judge(direction, gradient, settings.rtol, largest)

    def describe(element: int, verdict: Verdict) -> Element:
        unit, found = float(probe.scale.flat[element]), verdict.difference
        index = tuple(int(i) for i in np.unravel_index(element, gradient.shape))
        at, claimed = float(probe.point[probe.which].flat[element]), float(gradient.flat[element])
        return Element(
            index, at, claimed, found.slope / unit, found.left / unit, found.right / unit
        )

    if not np.isfinite(gradient).all():
        element = int(np.argmin(np.isfinite(gradient)))
        first = describe(element, Verdict("wrong", probe.difference(probe.along(element), 1e-6)))
        return Finding(replace(row, passed=False, error=np.inf, worst=first), probe, gradient)

    count = gradient.size if by_element else settings.directions
    kink, worst, step, checked, error, doubt = None, None, 1e-6, 0, 0.0, 0.0
    for number in range(count):
        direction = (
            probe.along(number) if by_element else probe.scale * settings.signed(gradient.shape)
        )
        verdict = judge(direction)
        if verdict.outcome == "kink":
            if kink is None:
                element = number if by_element else _narrow(probe, gradient, direction, verdict)
                kink = describe(element, judge(probe.along(element)))
            continue
        checked += 1
        if verdict.outcome == "wrong":
            step = verdict.difference.step
            element = (
                _worst_element(probe, gradient, step)
                if by_element
                else _narrow(probe, gradient, direction, verdict)
            )
            closer = judge(probe.along(element))
            if by_element and closer.outcome != "wrong":
                element, closer = number, verdict
            worst = describe(element, closer)
            error = worst.error
            break
        # Errors are relative to the largest slope that such a direction could meet.
        size = length(gradient * direction) if not by_element else 0.0
        size = size or float(np.abs(gradient).max() * np.abs(direction).max())
        miss = abs(verdict.difference.slope - float(np.vdot(gradient, direction)))
        if size > 20 * verdict.doubt:  # or else the gradient is zero, to within rounding
            error, doubt = max(error, miss / size), max(doubt, 4 * verdict.doubt / size)
            row = row if row.measurable else replace(row, measurable=True)
    row = replace(
        row, passed=worst is None, checked=checked, error=error, doubt=doubt, worst=worst, kink=kink
    )
    return Finding(row, probe, gradient, step)


def measure(probe: Probe, elements: Array, step: float) -> Array:
    """The slopes of L at some elements."""
    slopes = [probe.difference(probe.along(element), step).slope for element in elements]
    measured: Array = np.array(slopes) / probe.scale.flat[elements]
    return measured


def _worst_element(probe: Probe, gradient: Array, step: float) -> int:
    misses = np.abs(measure(probe, np.arange(gradient.size), step) - gradient.ravel())
    return int(np.argmax(np.nan_to_num(misses)))


def _narrow(probe: Probe, gradient: Array, direction: Array, verdict: Verdict) -> int:
    """Halve a direction that disagrees, again and again, down to one element that does."""

    def badness(start: int, stop: int) -> float:
        part = np.zeros(direction.size)
        part[start:stop] = direction.ravel()[start:stop]
        found = probe.difference(part.reshape(direction.shape), verdict.difference.step)
        claimed = float(np.vdot(part, gradient))
        miss = found.bend if verdict.outcome == "kink" else found.slope - claimed
        return float(np.nan_to_num(abs(miss), nan=np.inf))

    start, stop = 0, direction.size
    while stop - start > 1:
        middle = (start + stop) // 2
        first_half = badness(start, middle) >= badness(middle, stop)
        start, stop = (start, middle) if first_half else (middle, stop)
    return start
