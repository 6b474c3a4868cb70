"""A convolution's outputs, sorted into *groups* that use the same taps.

Near an edge, some taps fall on the padding. In a transposed convolution of stride s, only every
s-th tap along an axis reaches a given output. Within a group, no tap misses.

A group's rows are a grid of samples × frames × lines × pixels, and its depth is a grid of three
axes of taps × channels. Each of those eight axes is a list of pairs: an offset into the input, and
one into the output or the weights.
"""

from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Window

from ..dense.gemm import PATCHES
from ..runtime.jit import routine
from ..runtime.memory import round_up
from ..simd.vectors import item, put


class Groups(NamedTuple):
    pairs: Array  # all the lists, end to end
    axes: Array  # (groups, 8, 2): where each of a group's lists starts, and its length
    jobs: Array  # (jobs, 3): a group, the first of some of its rows, and their count
    progress: Array  # the share of the cost that is behind, half way through each job
    cost: int  # rows times taps
    depth: int  # the largest
    crumbled: bool  # so many groups have so few rows that a padded copy is faster


@lru_cache(maxsize=128)
def grouped(window: Window, transposed: bool, shape: tuple[int, int, int], pitch: int) -> Groups:
    """`shape` is the batch and the channels in and out. Rows of the weights lie `pitch` apart."""
    batch, inputs, outputs = shape
    source, target = (window.out, window.size) if transposed else (window.size, window.out)
    lists, starts = [], [0]

    def listed(ins: Array, outs: Array) -> tuple[int, int]:
        lists.append(np.stack([ins, outs], axis=1))
        starts.append(starts[-1] + len(ins))
        return starts[-2], len(ins)

    def choices(axis: int) -> list[tuple[Any, Any]]:
        x_step, y_step = prod(source[axis + 1 :]) * inputs, prod(target[axis + 1 :]) * outputs
        w_step = prod(window.kernel[axis + 1 :]) * inputs * pitch
        return [
            (listed(firsts * x_step, places * y_step), listed(shifts * x_step, taps * w_step))
            for places, firsts, taps, shifts in _alike(window, axis, transposed)
        ]

    n, c = np.arange(batch), np.arange(inputs)
    samples = listed(n * prod(source) * inputs, n * prod(target) * outputs)
    channels, groups = listed(c, c * pitch), product(*map(choices, range(3)))
    axes = np.array([(samples, t[0], h[0], w[0], t[1], h[1], w[1], channels) for t, h, w in groups])

    rows, taps = axes[:, :4, 1].prod(axis=1), axes[:, 4:7, 1].prod(axis=1)
    jobs = _jobs(rows)
    worked_rows = np.ceil(jobs[:, 2] / 8) * 8 + 2  # whole tiles, and the tables
    costs = worked_rows * (taps[jobs[:, 0]] + 1 / inputs)
    progress, cost = (costs.cumsum() - costs / 2) / costs.sum(), int(costs.sum())
    crumbled = cost > 1.5 * rows.sum() * (prod(window.kernel) + 1)
    depth = int(taps.max()) * inputs
    return Groups(np.concatenate(lists).ravel(), axes, jobs, progress, cost, depth, bool(crumbled))


def _jobs(rows: Array) -> Array:
    """Cut up groups of so many rows, in an order in which neighbouring jobs share their inputs."""
    band = min(max(round_up(int(rows.sum()) // 16, 24), 48), PATCHES)
    counts = -(-rows // band)
    group = np.repeat(np.arange(len(rows)), counts)
    first = band * (np.arange(len(group)) - (counts.cumsum() - counts)[group])
    count = np.minimum(band, rows[group] - first)
    order = np.argsort((first + count / 2) / rows[group], kind="stable")
    return np.stack([group, first, count], axis=1)[order]


def _alike(window: Window, axis: int, transposed: bool) -> list[tuple[Any, ...]]:
    """Along one axis, each set of outputs that use the same taps: their places, the input of their
    first tap, those taps, and how far each tap's input lies from the first one's."""
    size, kernel, stride, dilation, padding, out = (field[axis] for field in window)

    def source(place: Any, tap: Any) -> tuple[Any, Any]:
        """The input that a tap reads, and whether there is one."""
        if transposed:
            at, remainder = np.divmod(place + padding - tap * dilation, stride)
            return at, (remainder == 0) & (at >= 0) & (at < out)
        at = place * stride + tap * dilation - padding
        return at, (at >= 0) & (at < size)

    places = np.arange(size if transposed else out)
    lowest, highest = np.full_like(places, kernel), np.zeros_like(places)
    for tap in range(kernel):
        used = source(places, tap)[1]
        lowest[used], highest[used] = np.minimum(lowest[used], tap), tap
    keys = lowest * kernel + highest
    sets: list[tuple[Any, ...]] = []
    order = np.argsort(keys, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        ats, used = source(members[0], np.arange(kernel))
        firsts = source(members, lowest[members[0]])[0]
        sets.append((members, firsts, np.flatnonzero(used), ats[used] - firsts[0]))
    return sets


@routine
def tabulate(ins: Array, outs: Array, pairs: Array, axes: Array, first: int, count: int) -> None:
    """The two offsets of some consecutive points of a grid with four axes."""
    done, length = 0, axes[3, 1]
    while done < count:
        line, start = divmod(first + done, length)
        inner, outer = 0, 0
        for axis in range(2, -1, -1):
            line, index = divmod(line, axes[axis, 1])
            at = 2 * (axes[axis, 0] + index)
            inner, outer = inner + item(pairs, at), outer + item(pairs, at + 1)
        run, at = min(length - start, count - done), 2 * (axes[3, 0] + start)
        for i in range(run):
            put(ins, done + i, inner + item(pairs, at + 2 * i))
            put(outs, done + i, outer + item(pairs, at + 2 * i + 1))
        done += run
