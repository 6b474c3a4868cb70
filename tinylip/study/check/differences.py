"""Slopes from finite differences, each with an error bar.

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
    def slope_gap(self) -> float:
        """On a smooth curve this shrinks with the step. At a kink it stays the same."""
        return self.right - self.left


class Verdict(NamedTuple):
    outcome: Literal["right", "wrong", "kink"]
    difference: Difference
    error_bar: float = 0  # how far the measured slope may be from the true one


class Probe:
    """Measures the slopes of L with respect to one input. `result` is the value at `point`."""

    def __init__(self, subject: Subject, point: Point, index: int, upstream: Array, result: Array):
        self.subject, self.point, self.input_index = subject, point, index
        self.upstream, self.result = upstream, result
        self.x = point[index]
        self.input_sizes = np.abs(np.nan_to_num(self.x, posinf=0, neginf=0))
        self.loss_size = norm(upstream * result)  # of the terms that L sums
        self.scale = scale_of(self.x)

    def gradient_for(self, upstream: Array) -> Array:
        """The claimed gradient of this input, for another upstream gradient."""
        return self.subject.gradients(self.point, upstream)[self.input_index]

    def direction_of(self, element: int) -> Array:
        """The direction in which one element moves."""
        direction = np.zeros(self.scale.shape)
        direction.flat[element] = self.scale.flat[element]
        return direction

    def result_change(self, shift: Array) -> Array:
        """How each result changes. Subtracting before summing keeps small changes visible."""
        moved = list(self.point)
        moved[self.input_index] = np.asarray(self.x + shift)
        try:
            change: Array = self.subject.value(moved) - self.result
        except ValueError:  # the step left the function's domain
            return np.full_like(self.result, nan)
        return change

    def difference(self, direction: Array, step: float) -> Difference:
        before = float(np.vdot(self.upstream, self.result_change(-step * direction)))
        after = float(np.vdot(self.upstream, self.result_change(step * direction)))
        return Difference(step, 0 - before / step, after / step)  # 0 − x never gives −0

    def judge(self, direction: Array, gradient: Array, rtol: float, largest: float) -> Verdict:
        """Check `gradient` along `direction`. `largest` is max |gradient| over all inputs."""
        terms, direction_norm = gradient * direction, norm(direction)
        if np.count_nonzero(direction) > 1:
            rtol /= 10  # a random direction dilutes the error of a single element
        rounding = 16 * EPSILON * largest * direction_norm  # the backward pass rounds too
        claimed, tolerance = float(terms.sum()), rtol * norm(terms) + rounding
        # Rounding, in the results and in the shifted input, makes L this uncertain.
        noise = EPSILON * (self.loss_size + norm(gradient * self.input_sizes))

        tried: list[Difference] = []
        for step in STEPS:
            tried.append(found := self.difference(direction, step))
            if abs(found.slope - claimed) <= tolerance and abs(found.slope_gap) <= 100 * tolerance:
                return Verdict("right", found, rounding)
            if len(tried) == 2 and _is_kink(tried[0], found, noise):
                return Verdict("kink", found)

        best, error_bar = self._estimate(direction, tried, noise, tolerance)
        if not isfinite(error_bar):
            return Verdict("kink", tried[0])  # on the edge of the domain
        if abs(best.slope) <= error_bar:  # terms that cancel to zero leave more rounding behind
            error_bar += 1e-11 * (largest * direction_norm + self.loss_size)
        closest = min(abs(d.slope - claimed) for d in tried if isfinite(d.slope))
        agrees = abs(best.slope - claimed) <= tolerance + 4 * error_bar or closest < tolerance
        return Verdict("right" if agrees else "wrong", best, error_bar)

    def _estimate(
        self, direction: Array, tried: list[Difference], noise: float, tolerance: float
    ) -> tuple[Difference, float]:
        """The most accurate slope, and its error bar."""
        best, error_bar = _most_trusted(tried, noise, tolerance)
        # Steps are relative to the input. If that is tiny, rounding may swamp even the largest.
        while error_bar > tolerance and best is max(tried) and best.step * norm(direction) < 1e-3:
            tried.append(self.difference(direction, 10 * best.step))
            best, error_bar = _most_trusted(tried, noise, tolerance)
        # Moving every element of a large network crosses kinks, which look like rounding.
        if np.count_nonzero(direction) > 1 and error_bar > 100 * tolerance:
            fine, fine_error = _most_trusted(tried, noise, tolerance, small_step=1e-8)
            if fine_error < error_bar and abs(fine.slope - best.slope) < 4 * error_bar:
                return fine, fine_error
        return best, error_bar


def scale_of(x: Array) -> Array:
    """The unit of each element's steps: |x| + mean |x|, so that an element at zero moves too."""
    sizes = np.abs(np.nan_to_num(x, posinf=0, neginf=0))
    return np.asarray(sizes + (float(sizes.mean()) if sizes.any() else 1.0))


def norm(x: Array) -> float:
    """The Euclidean norm, safe from overflow and underflow."""
    largest = float(np.abs(x).max(initial=0))
    return largest * float(np.linalg.norm(x / largest)) if largest else 0.0


def _is_kink(coarse: Difference, fine: Difference, noise: float) -> bool:
    """A corner gives the same slope gap at every step size, and a jump the same change in L."""
    if not abs(fine.slope_gap) > 1000 * noise / fine.step:
        return False
    corner = abs(coarse.slope_gap / fine.slope_gap - 1) < 0.01
    jump = abs(coarse.slope_gap * coarse.step / (fine.slope_gap * fine.step) - 1) < 0.01
    return corner or (jump and abs(fine.slope_gap * fine.step) > 1e-5 * noise / EPSILON)


def _most_trusted(
    tried: list[Difference], noise: float, tolerance: float, small_step: float = 1e-5
) -> tuple[Difference, float]:
    """The difference that best agrees with the next smaller step, and its error bar."""
    by_step = _without_large_steps(sorted((d for d in tried if isfinite(d.slope)), reverse=True))
    # Small steps differ only by rounding. That reveals cancellation or float32 in the function.
    for coarse, fine in pairwise(by_step):
        if coarse.step <= small_step:
            noise = max(noise, abs(coarse.slope - fine.slope) * fine.step)
        if coarse.left and coarse.right and not (fine.left and fine.right):  # rounded away
            noise = max(noise, max(abs(coarse.left), abs(coarse.right)) * fine.step)
    best, best_error = tried[0], inf
    for fine, coarse in pairwise(reversed(by_step)):
        unexplained = abs(fine.slope_gap - coarse.slope_gap * fine.step / coarse.step)
        error_bar = abs(coarse.slope - fine.slope) + unexplained + 2 * noise / coarse.step
        # A larger step may refine what the smaller ones found, but not contradict it.
        if error_bar < best_error and not abs(coarse.slope - best.slope) > 10 * best_error:
            best, best_error = coarse, error_bar
        if best_error <= tolerance / 30:
            break
    return best, best_error


def _without_large_steps(by_step: list[Difference]) -> list[Difference]:
    """Drop the large steps whose error is from curvature: it falls 100× for a 10× smaller step."""
    for i in reversed(range(len(by_step) - 3)):
        coarse, middle, fine = (d.slope for d in by_step[i : i + 3])
        gap = abs(coarse - middle)
        if 1e-5 * abs(fine) < gap < abs(fine) and 80 < gap / (abs(middle - fine) or inf) < 120:
            return by_step[i + 2 :]
    return by_step
