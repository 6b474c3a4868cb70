"""Exp, sigmoid and tanh of whole vectors, accurate to a few units in the last place."""

from math import factorial, log

import numpy as np

from ..runtime.jit import inline
from .vectors import Vector, absolute, is_float32, nearest_integer, power_of_two, select

TAYLOR = np.array([1 / factorial(k) for k in range(14)])
LOG2_HIGH, LOG2_LOW = 0.693359375, -2.1219444005469057e-4  # n·high is exact; high + low = log 2
LOG2_E = 1 / log(2)
TINY_32, TINY_64 = float(np.finfo(np.float32).tiny), float(np.finfo(np.float64).tiny)


@inline
def flush_subnormal(x: Vector) -> Vector:
    """Zero in place of a subnormal number, which is slow to use. For values that decay to 0."""
    return select(absolute(x) < (TINY_32 if is_float32(x) else TINY_64), 0, x)


@inline
def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """With x = n·log 2 + r and |r| < 0.35, eˣ = 2ⁿ·eʳ. Returns 2ⁿ, and eʳ − 1 by a short series."""
    limit, terms = (87.0, 7) if is_float32(x) else (708.0, 13)
    x = select(x > limit, limit, x)  # a NaN fails both tests, and is kept
    x = select(x < -limit, -limit, x)
    n = nearest_integer(x * LOG2_E)
    r = x - n * LOG2_HIGH - n * LOG2_LOW
    # Horner's rule in r², two terms a step: half as many operations must wait for each other.
    square, series = r * r, r * TAYLOR[terms] + TAYLOR[terms - 1]
    for k in range(terms - 2, 1, -2):
        series = series * square + (r * TAYLOR[k] + TAYLOR[k - 1])
    return power_of_two(n), series * square + r


@inline
def exp(x: Vector) -> Vector:
    """eˣ for x ≤ 0. What would be subnormal is zero."""
    scale, rest = _split_exp(x)
    return select(x < (-87.0 if is_float32(x) else -708.0), 0, scale * rest + scale)


@inline
def sigmoid(x: Vector) -> Vector:
    scale, rest = _split_exp(0 - x)
    return 1 / (scale * rest + (scale + 1))


@inline
def tanh(x: Vector) -> Vector:
    scale, rest = _split_exp(x + x)
    growth = scale * rest + (scale - 1)  # e²ˣ − 1, accurate even where it is tiny
    return growth / (growth + 2)
