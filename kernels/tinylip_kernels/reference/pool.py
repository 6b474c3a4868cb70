"""Max and average pooling of (N, *pool.size, C) into (N, *pool.out, C)."""

from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Shape, Window, pool_counts

from .taps import pad, padded_zeros, taps, unpad


def window_maxima(x: Array, pool: Window) -> tuple[Array, Array]:
    """Each window's maximum, and the number of the tap that holds it.

    As in PyTorch, the first of equal values wins, a NaN beats all that came before it, and
    padding never wins.
    """
    padded, inside = pad(x, pool), pad(np.ones(x.shape, bool), pool)
    best = np.zeros((len(x), *pool.out, x.shape[-1]), x.dtype)
    best_tap = np.full(best.shape, -1)
    for number, (_, seen) in enumerate(taps(pool)):
        value = padded[seen]
        wins = inside[seen] & ((best_tap < 0) | (value > best) | np.isnan(value))
        best, best_tap = np.where(wins, value, best), np.where(wins, number, best_tap)
    return best, best_tap


def max_pool_forward(x: Array, pool: Window) -> tuple[Array, Array]:
    """The maxima, and as int32 where each came from: (t·H + h)·W + w in its own sample."""
    y, best_tap = window_maxima(x, pool)
    offsets, outputs = _unravel(best_tap, pool.kernel), np.indices(y.shape)[1:4]
    axes = zip(outputs, pool.stride, offsets, pool.padding, strict=True)
    t, h, w = (o * s + k - p for o, s, k, p in axes)
    return y, ((t * pool.size[1] + h) * pool.size[2] + w).astype(np.int32)


def max_pool_backward(dy: Array, winners: Array, pool: Window) -> Array:
    """Each gradient goes to its winner. Overlapping windows may share one, so they add."""
    dx = np.zeros((len(dy), *pool.size, dy.shape[-1]), dy.dtype)
    samples, *_, channels = np.indices(dy.shape)
    places: Any = (samples, *_unravel(winners, pool.size), channels)
    np.add.at(dx, places, dy)
    return dx


def avg_pool_forward(x: Array, pool: Window) -> Array:
    padded = pad(x, pool)
    means: Array = sum(padded[seen] for _, seen in taps(pool)) / _counts(pool, x)
    return means


def avg_pool_backward(dy: Array, pool: Window) -> Array:
    dx = padded_zeros(dy, pool, channels=dy.shape[-1])
    for _, seen in taps(pool):
        dx[seen] += dy / _counts(pool, dy)
    return unpad(dx, pool)


def _unravel(position: Array, size: Shape) -> tuple[Array, Array, Array]:
    """`np.unravel_index` is wrong in NumPy 2.4 for large arrays whose last axis has length 1."""
    return position // (size[1] * size[2]), position // size[2] % size[1], position % size[2]


def _counts(pool: Window, like: Array) -> Array:
    return pool_counts(pool)[..., None].astype(like.dtype)
