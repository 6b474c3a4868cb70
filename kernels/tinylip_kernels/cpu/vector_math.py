"""Sigmoid and tanh of whole vectors, accurate to a few units in the last place."""

from math import factorial, log

import numpy as np

from .jit import inline
from .vectors import Vector, is_single, nearest_integer, power_of_two, select

TAYLOR = np.array([1 / factorial(k) for k in range(14)])
LOG2_HIGH, LOG2_LOW = 0.693359375, -2.1219444005469057e-4  # n·high is exact; high + low = log 2
LOG2_E = 1 / log(2)


@inline
def expm1(x: Vector) -> Vector:
    """eˣ − 1. With x = n·log 2 + r and |r| < 0.35, eˣ = 2ⁿ·eʳ, and a short series gives eʳ."""
    limit, terms = (80.0, 7) if is_single(x) else (700.0, 13)
    x = select(x > limit, limit, x)  # a NaN fails both tests, and is kept
    x = select(x < -limit, -limit, x)
    n = nearest_integer(x * LOG2_E)
    r = x - n * LOG2_HIGH - n * LOG2_LOW
    series = r * TAYLOR[terms] + TAYLOR[terms - 1]
    for k in range(terms - 2, 0, -1):
        series = series * r + TAYLOR[k]
    scale = power_of_two(n)
    return scale * (series * r) + (scale - 1)


@inline
def sigmoid(x: Vector) -> Vector:
    return 1 / (2 + expm1(-1 * x))


@inline
def tanh(x: Vector) -> Vector:
    growth = expm1(2 * x)
    return growth / (growth + 2)
