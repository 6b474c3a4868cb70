"""Where a convolution's results go. A fused max pool and ReLU are applied on the way there.

A few windows' worth of the convolution is pooled while it is still in the L1 cache, so the full
result is never written to memory.
"""

from typing import NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import DEAD

from ..pool import keep_larger
from ..runtime.jit import inline
from ..simd.tiles import FOUR, load_strided
from ..simd.vectors import Vector, lanes, load, no_unroll, select, store

BYTE = np.dtype(np.uint8)
NO_WINNERS = np.empty(0, BYTE)


class Output(NamedTuple):
    values: Array  # y, or dy in a backward pass: flat (positions, filters)
    winners: Array  # each value's argmax within its pooling window. Empty if there is no pool.
    filters: int
    members: int  # of a pooling window
    relu: bool


@inline
def store_pooled(output: Output, position: int, source: Array, at: int, pitch: int) -> None:
    """Pool one window, whose members are rows of `source`: `pitch` apart, from `at` on."""
    (y, winners, filters, members, relu), step, f = output, lanes(source), 0
    while f < filters:
        if members % 4:
            best = load(source, at + f, step)
            winner = select(best != best, 0, 0)  # a vector of int32 zeros
            for member in range(1, members):
                value = load(source, at + f + member * pitch, step)
                best, winner = keep_larger(best, winner, value, member)
                no_unroll()
        else:
            best, winner = _best_of_four(source, at + f, pitch, 0)
            for member in range(4, members, 4):
                value, number = _best_of_four(source, at + f, pitch, member)
                best, winner = keep_larger(best, winner, value, number)
                no_unroll()
        if relu:
            best, winner = select(best <= 0, 0, best), select(best <= 0, DEAD, winner)
        store(y, position * filters + f, filters - f, best)
        store(winners, position * filters + f, filters - f, winner)
        f += step


@inline
def _best_of_four(source: Array, at: int, pitch: int, first: int) -> tuple[Vector, Vector]:
    """Compared in pairs, so that fewer comparisons wait for each other."""
    a, b, c, d = load_strided(source, at + first * pitch, pitch, FOUR)
    left, left_number = keep_larger(a, first, b, first + 1)
    right, right_number = keep_larger(c, first + 2, d, first + 3)
    return keep_larger(left, left_number, right, right_number)
