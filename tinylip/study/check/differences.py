"""Slopes from finite differences, each with an honest error bar.

For L = Σ upstream·y, the slope along a direction d is (L(x + h·d) − L(x − h·d)) / 2h. A large
step h suffers from curvature and kinks, and a small one from rounding. Nearly always one step
agrees with the claimed slope, and that settles it. Otherwise a range of steps is tried, and how
far they agree with each other says how far they can be trusted.
"""

from itertools import pairwise
from math import inf, isfinite, nan
from typing import Literal, NamedTuple

import numpy as np

from tinylip.study.check.subject import Point, Subject
from tinylip_kernels import Array

EPSILON = float(np.finfo(np.float64).eps)
STEPS = (1e-6, 1e-8, 1e-4, 1e-7, 1e-5, 1e-3, 1e-2, 1e-9, 1e-10)  # the likeliest to agree first


class Difference(NamedTuple):
    """The slopes on either side of a point, over one step."""

    step: float
    left: float
    right: float

    @property
    def slope(self) -> float:
        return (self.left + self.right) / 2

    @property
    def bend(self) -> float:
        """On a smooth curve this shrinks with the step. At a kink it does not."""
        return self.right - self.left


class Verdict(NamedTuple):
    outcome: Literal["right", "wrong", "kink"]
    difference: Difference
    doubt: float = 0  # the error bar, where no step agreed outright


class Probe:
    """Measures the slopes of L with respect to one input."""

    def __init__(self, subject: Subject, point: Point, which: int, upstream: Array, centre: Array):
        self.subject, self.point, self.which = subject, point, which
        self.upstream, self.centre = upstream, centre
        self.sizes = np.abs(np.nan_to_num(point[which], posinf=0, neginf=0))
        self.magnitude = length(upstream * centre)  # of the terms of L
        self.scale = scale_of(point[which])

    def along(self, element: int) -> Array:
        """The direction in which one element moves."""
        direction = np.zeros(self.scale.shape)
        direction.flat[element] = self.scale.flat[element]
        return direction

    def change(self, shift: Array) -> Array:
        """How each result changes. Subtracting before summing keeps small changes visible."""
        moved = list(self.point)
        moved[self.which] = np.asarray(moved[self.which] + shift)
        try:
            change: Array = self.subject.value(moved) - self.centre
        except ValueError:  # the step left the function's domain
            return np.full_like(self.centre, nan)
        return change

    def difference(self, direction: Array, step: float) -> Difference:
        before = float(np.vdot(self.upstream, self.change(-step * direction)))
        after = float(np.vdot(self.upstream, self.change(step * direction)))
        return Difference(step, 0 - before / step, after / step)

    def judge(self, direction: Array, gradient: Array, rtol: float, largest: float) -> Verdict:
        """Is `gradient` right along `direction`? `largest` is the largest of any input's."""
        terms, reach = gradient * direction, length(direction)
        if np.count_nonzero(direction) > 1:
            rtol /= 10  # a random direction dilutes the error of a single element
        floor = 16 * EPSILON * largest * reach  # the backward pass rounds too
        claimed, tolerance = float(terms.sum()), rtol * length(terms) + floor
        # Rounding, in the results and in the shifted input, makes L this uncertain.
        noise = EPSILON * (self.magnitude + length(gradient * self.sizes))

        tried: list[Difference] = []
        for step in STEPS:
            tried.append(found := self.difference(direction, step))
            if abs(found.slope - claimed) <= tolerance and abs(found.bend) <= 100 * tolerance:
                return Verdict("right", found, floor)
            if len(tried) == 2 and _is_kink(tried[0], found, noise):
                return Verdict("kink", found)

        best, doubt = self._estimate(direction, tried, noise, tolerance)
        if not isfinite(doubt):
            return Verdict("kink", tried[0])  # on the edge of the domain
        if abs(best.slope) <= doubt:  # terms that should cancel to zero leave more rounding behind
            doubt += 1e-11 * (largest * reach + self.magnitude)
        closest = min(abs(d.slope - claimed) for d in tried if isfinite(d.slope))
        agrees = abs(best.slope - claimed) <= tolerance + 4 * doubt or closest < tolerance
        return Verdict("right" if agrees else "wrong", best, doubt)

    def _estimate(
        self, direction: Array, tried: list[Difference], noise: float, tolerance: float
    ) -> tuple[Difference, float]:
        """The best slope that can be had, and its error bar."""
        best, doubt = _most_trusted(tried, noise, tolerance)
        # Steps are relative to the input. If that is tiny, rounding may swamp even the largest.
        while doubt > tolerance and best is max(tried) and best.step * length(direction) < 1e-3:
            tried.append(self.difference(direction, 10 * best.step))
            best, doubt = _most_trusted(tried, noise, tolerance)
        # Moving every element of a large network crosses kinks, which pass for rounding.
        if np.count_nonzero(direction) > 1 and doubt > 100 * tolerance:
            fine, less = _most_trusted(tried, noise, tolerance, small=1e-8)
            if less < doubt and abs(fine.slope - best.slope) < 4 * doubt:
                return fine, less
        return best, doubt


def scale_of(x: Array) -> Array:
    """The unit in which each element steps: its own size, or near zero that of its neighbours."""
    sizes = np.abs(np.nan_to_num(x, posinf=0, neginf=0))
    return np.asarray(sizes + (float(sizes.mean()) if sizes.any() else 1.0))


def length(x: Array) -> float:
    """The Euclidean norm, safe from overflow and underflow."""
    largest = float(np.abs(x).max(initial=0))
    return largest * float(np.linalg.norm(x / largest)) if largest else 0.0


def _is_kink(coarse: Difference, fine: Difference, noise: float) -> bool:
    """A corner has the same bend at every step. At a jump, L itself changes by the same amount."""
    if not abs(fine.bend) > 1000 * noise / fine.step:
        return False
    corner = abs(coarse.bend / fine.bend - 1) < 0.01
    jump = abs(coarse.bend * coarse.step / (fine.bend * fine.step) - 1) < 0.01
    return corner or (jump and abs(fine.bend * fine.step) > 1e-5 * noise / EPSILON)


def _most_trusted(
    tried: list[Difference], noise: float, tolerance: float, small: float = 1e-5
) -> tuple[Difference, float]:
    """The difference that best agrees with the next smaller step, and its error bar."""
    ladder = _within_curvature(sorted((d for d in tried if isfinite(d.slope)), reverse=True))
    # Small steps differ by rounding alone. That reveals cancellation, or float32, inside.
    for coarse, fine in pairwise(ladder):
        if coarse.step <= small:
            noise = max(noise, abs(coarse.slope - fine.slope) * fine.step)
        if coarse.left and coarse.right and not (fine.left and fine.right):  # rounded away
            noise = max(noise, max(abs(coarse.left), abs(coarse.right)) * fine.step)
    best, least = tried[0], inf
    for fine, coarse in pairwise(reversed(ladder)):
        unexplained_bend = abs(fine.bend - coarse.bend * fine.step / coarse.step)
        doubt = abs(coarse.slope - fine.slope) + unexplained_bend + 2 * noise / coarse.step
        # A larger step may sharpen what the smaller ones found, but not contradict it.
        if doubt < least and not abs(coarse.slope - best.slope) > 10 * least:
            best, least = coarse, doubt
        if least <= tolerance / 30:
            break
    return best, least


def _within_curvature(ladder: list[Difference]) -> list[Difference]:
    """Where a tenth of the step gives a hundredth of the error, larger steps can only mislead."""
    for at in reversed(range(len(ladder) - 3)):
        coarse, middle, fine = (d.slope for d in ladder[at : at + 3])
        gap = abs(coarse - middle)
        if 1e-5 * abs(fine) < gap < abs(fine) and 80 < gap / (abs(middle - fine) or inf) < 120:
            return ladder[at + 2 :]
    return ladder
