"""Claimed gradients against measured ones, for each input of the checked function."""

from dataclasses import dataclass, replace

import numpy as np

from tinylip.study.check.differences import Probe, Verdict, norm, scale_of
from tinylip.study.check.report import Element, Row
from tinylip.study.check.subject import Point, Subject
from tinylip_kernels import Array


@dataclass(frozen=True)
class Settings:
    rtol: float
    elements: int  # an input with more than this many is checked along random directions
    directions: int
    generator: np.random.Generator

    def random(self, shape: tuple[int, ...]) -> Array:
        """Random numbers of either sign. None is near zero, where it would hide an error."""
        signs = self.generator.choice([-1.0, 1.0], shape)
        return np.asarray(signs * self.generator.uniform(0.5, 2, shape))

    def upstream_for(self, subject: Subject) -> Array:
        return self.random(subject.value(subject.point).shape)


@dataclass(frozen=True)
class Finding:
    """The result for one input, with what causes.py needs to explain a failure."""

    row: Row
    probe: Probe
    gradient: Array
    step: float = 1e-6  # the step that measured the worst element best


def compare(subject: Subject, upstream: Array, settings: Settings) -> list[Finding]:
    """A finding for each input. An input that is at a kink is checked again at a nearby point."""
    findings = _compare_at(subject, subject.point, upstream, settings)
    kinked = [i for i, found in enumerate(findings) if found.row.kink]
    if not kinked or not all(found.row.passed for found in findings):
        return findings
    again = _compare_at(subject, _nearby_point(subject, settings), upstream, settings)
    for i in kinked:
        row = again[i].row
        row = replace(row, kink=findings[i].row.kink, passed=row.passed and row.checked > 0)
        findings[i] = replace(again[i], row=row)
    return findings


def _nearby_point(subject: Subject, settings: Settings) -> Point:
    """A random point close by. If it is outside the domain, shrink each value slightly instead."""
    shifts = [1e-3 * scale_of(x) * settings.random(x.shape) for x in subject.point]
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
    result, gradients = subject.value(point), subject.gradients(point, upstream)
    largest = float(max(np.abs(g[np.isfinite(g)]).max(initial=0) for g in gradients))
    return [
        _compare_input(Probe(subject, point, i, upstream, result), gradient, settings, largest)
        for i, gradient in enumerate(gradients)
    ]


def _compare_input(probe: Probe, gradient: Array, settings: Settings, largest: float) -> Finding:
    by_element = gradient.size <= settings.elements
    row = Row(probe.subject.names[probe.input_index], gradient.shape, by_element)

    def judge(direction: Array) -> Verdict:
        return probe.judge(direction, gradient, settings.rtol, largest)

    def describe(element: int, verdict: Verdict) -> Element:
        unit, found = float(probe.scale.flat[element]), verdict.difference
        index = tuple(int(i) for i in np.unravel_index(element, gradient.shape))
        value, claimed = float(probe.x.flat[element]), float(gradient.flat[element])
        slopes = found.slope / unit, found.left / unit, found.right / unit
        return Element(index, value, claimed, *slopes)

    if not np.isfinite(gradient).all():
        element = int(np.argmin(np.isfinite(gradient)))
        found = probe.difference(probe.direction_of(element), 1e-6)
        first = describe(element, Verdict("wrong", found))
        return Finding(replace(row, passed=False, error=np.inf, worst=first), probe, gradient)

    for number in range(gradient.size if by_element else settings.directions):
        if by_element:
            direction = probe.direction_of(number)
        else:
            direction = probe.scale * settings.random(gradient.shape)
        verdict = judge(direction)
        if verdict.outcome == "kink":
            if row.kink is None:
                element = number if by_element else _bisect(probe, gradient, direction, verdict)
                row.kink = describe(element, judge(probe.direction_of(element)))
            continue
        row.checked += 1
        if verdict.outcome == "wrong":
            step = verdict.difference.step
            if by_element:
                element = _worst_element(probe, gradient, step)
            else:
                element = _bisect(probe, gradient, direction, verdict)
            rechecked = judge(probe.direction_of(element))
            if by_element and rechecked.outcome != "wrong":
                element, rechecked = number, verdict
            row.worst = describe(element, rechecked)
            row.passed, row.error = False, row.worst.error
            return Finding(row, probe, gradient, step)
        # Errors are relative to the largest slope that is possible along such a direction.
        size = norm(gradient * direction) if not by_element else 0.0
        size = size or float(np.abs(gradient).max() * np.abs(direction).max())
        gap = abs(verdict.difference.slope - float(np.vdot(gradient, direction)))
        if size > 20 * verdict.error_bar:  # or else the gradient is zero, to within rounding
            row.error, row.measurable = max(row.error, gap / size), True
            row.error_bar = max(row.error_bar, 4 * verdict.error_bar / size)
    return Finding(row, probe, gradient)


def measure(probe: Probe, elements: Array, step: float) -> Array:
    """The slopes of L at some elements."""
    slopes = [probe.difference(probe.direction_of(element), step).slope for element in elements]
    measured: Array = np.array(slopes) / probe.scale.flat[elements]
    return measured


def _worst_element(probe: Probe, gradient: Array, step: float) -> int:
    gaps = np.abs(measure(probe, np.arange(gradient.size), step) - gradient.ravel())
    return int(np.argmax(np.nan_to_num(gaps)))


def _bisect(probe: Probe, gradient: Array, direction: Array, verdict: Verdict) -> int:
    """Halve a direction that failed, keeping the worse half, until one element is left."""

    def disagreement(start: int, stop: int) -> float:
        part = np.zeros(direction.size)
        part[start:stop] = direction.ravel()[start:stop]
        found = probe.difference(part.reshape(direction.shape), verdict.difference.step)
        claimed = float(np.vdot(part, gradient))
        gap = found.slope_gap if verdict.outcome == "kink" else found.slope - claimed
        return float(np.nan_to_num(abs(gap), nan=np.inf))

    start, stop = 0, direction.size
    while stop - start > 1:
        middle = (start + stop) // 2
        first_half = disagreement(start, middle) >= disagreement(middle, stop)
        start, stop = (start, middle) if first_half else (middle, stop)
    return start
