"""Climbing a ladder: check each step against the reference, and only then time it."""

import sys
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.backends import get_num_threads, set_num_threads


class Step(NamedTuple):
    idea: str
    run: Callable[..., Array]
    interpreted: bool = False  # too slow for the full problem, so it is timed on the small one
    threaded: bool = False


class Problem(NamedTuple):
    arguments: tuple[Any, ...]
    expected: Array  # from the reference, in float64
    operations: int  # of the direct method. A multiply-add counts as two.


def check(step: Step, problem: Problem) -> None:
    got, scale = step.run(*problem.arguments), np.abs(problem.expected).max()
    assert got.shape == problem.expected.shape, f"{step.idea}: the shape is {got.shape}"
    # Left to itself, assert_allclose lets NaN equal NaN.
    np.testing.assert_allclose(
        got, problem.expected, atol=1e-4 * scale, equal_nan=False, err_msg=step.idea
    )


def best_time(step: Step, problem: Problem, seconds: float) -> float:
    times: list[float] = []
    while sum(times) < seconds:
        start = perf_counter()
        step.run(*problem.arguments)
        times.append(perf_counter() - start)
    return min(times)


def climb(title: str, steps: Sequence[Step], small: Problem, full: Problem) -> None:
    """Print a line for each step. The first command-line argument is the seconds to give each."""
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 0.3
    threads = get_num_threads()
    print(f"\n{title:<40}{'threads':>8}{'ms':>10}{'GFLOP/s':>10}")
    try:
        for number, step in enumerate(steps, 1):
            set_num_threads(threads if step.threaded else 1)
            problem = small if step.interpreted else full
            check(step, small)
            check(step, problem)
            taken = best_time(step, problem, seconds)
            milliseconds = "" if step.interpreted else f"{taken * 1e3:.2f}"
            rate = problem.operations / taken / 1e9
            print(f"{number} {step.idea:<38}{get_num_threads():>8}{milliseconds:>10}{rate:>10.4g}")
    finally:
        set_num_threads(threads)
