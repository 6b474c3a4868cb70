"""A convolution's outputs, sorted into *groups* that use the same taps.

Near an edge, some taps fall on the padding. In a transposed convolution of stride s, only every
s-th tap along an axis reaches a given output. Within a group, no tap misses.

Each group is a matrix product. Its rows are a grid over (N, T, H, W), and its depth is a grid over
(kT, kH, kW, C). Each of those eight axes is a list of pairs of offsets: into x and y for the first
four, and into x and w for the others. A point of a grid lies at the sum of its axes' offsets.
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
from .shape import Conv


class Groups(NamedTuple):
    pairs: Array  # all the lists, end to end
    axes: Array  # (groups, 8, 2): where each of a group's lists starts, and its length
    bands: Array  # (bands, 3): a group, the first of some of its rows, and their count
    progress: Array  # for each band, the fraction of the whole cost that lies before its middle
    cost: int  # rows times taps, with the rows rounded up to whole tiles
    depth: int  # the largest
    inputs: int  # channels
    outputs: int


@lru_cache(maxsize=128)
def grouped(conv: Conv, transposed: bool, pitch: int) -> Groups:
    """The groups of y, or of dx if `transposed`. Rows of the weights lie `pitch` apart."""
    window, inputs, outputs = conv.window, conv.channels, conv.filters
    if transposed:
        inputs, outputs = outputs, inputs
    source, target = (window.out, window.size) if transposed else (window.size, window.out)
    lists, starts = [], [0]

    def add_axis(ins: Array, outs: Array) -> tuple[int, int]:
        lists.append(np.stack([ins, outs], axis=1))
        starts.append(starts[-1] + len(ins))
        return starts[-2], len(ins)

    def along(axis: int) -> list[tuple[Any, Any]]:
        """For each set of outputs along a spatial axis: its axis of rows, and its axis of taps."""
        x_step, y_step = prod(source[axis + 1 :]) * inputs, prod(target[axis + 1 :]) * outputs
        w_step = prod(window.kernel[axis + 1 :]) * inputs * pitch
        return [
            (add_axis(firsts * x_step, outs * y_step), add_axis(shifts * x_step, taps * w_step))
            for outs, firsts, taps, shifts in _sets_by_taps(window, axis, transposed)
        ]

    n, c = np.arange(conv.batch), np.arange(inputs)
    samples = add_axis(n * prod(source) * inputs, n * prod(target) * outputs)
    channels, groups = add_axis(c, c * pitch), product(*map(along, range(3)))
    axes = np.array([(samples, t[0], h[0], w[0], t[1], h[1], w[1], channels) for t, h, w in groups])

    rows, taps = axes[:, :4, 1].prod(axis=1), axes[:, 4:7, 1].prod(axis=1)
    bands = _bands(rows)
    worked_rows = np.ceil(bands[:, 2] / 8) * 8 + 2  # whole tiles, and 2 to fill the tables
    costs = worked_rows * (taps[bands[:, 0]] + 1 / inputs)
    progress, cost = (costs.cumsum() - costs / 2) / costs.sum(), int(costs.sum())
    pairs, depth = np.concatenate(lists).ravel(), int(taps.max()) * inputs
    return Groups(pairs, axes, bands, progress, cost, depth, inputs, outputs)


def _bands(rows: Array) -> Array:
    """Cut each group's rows into bands, ordered so that neighbouring bands read the same inputs."""
    band = min(max(round_up(int(rows.sum()) // 16, 24), 48), PATCHES)
    counts = -(-rows // band)
    group = np.repeat(np.arange(len(rows)), counts)
    first = band * (np.arange(len(group)) - (counts.cumsum() - counts)[group])
    count = np.minimum(band, rows[group] - first)
    order = np.argsort((first + count / 2) / rows[group], kind="stable")
    return np.stack([group, first, count], axis=1)[order]


def _sets_by_taps(window: Window, axis: int, transposed: bool) -> list[tuple[Any, ...]]:
    """Along one axis, each set of outputs that use the same taps: their positions, the input of
    their first tap, those taps, and how far each tap's input lies from the first one's."""
    size, kernel, stride, dilation, padding, out = (field[axis] for field in window)

    def source(position: Any, tap: Any) -> tuple[Any, Any]:
        """The input that a tap reads, and whether there is one."""
        if transposed:
            at, remainder = np.divmod(position + padding - tap * dilation, stride)
            return at, (remainder == 0) & (at >= 0) & (at < out)
        at = position * stride + tap * dilation - padding
        return at, (at >= 0) & (at < size)

    positions = np.arange(size if transposed else out)
    lowest, highest = np.full_like(positions, kernel), np.zeros_like(positions)
    for tap in range(kernel):
        used = source(positions, tap)[1]
        lowest[used], highest[used] = np.minimum(lowest[used], tap), tap
    keys = lowest * kernel + highest  # the first and last tap identify the set
    sets: list[tuple[Any, ...]] = []
    order = np.argsort(keys, kind="stable")
    for same in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        ats, used = source(same[0], np.arange(kernel))
        firsts = source(same, lowest[same[0]])[0]
        sets.append((same, firsts, np.flatnonzero(used), ats[used] - firsts[0]))
    return sets


@routine
def fill_tables(tables: Any, groups: Groups, band: int, last_group: int) -> tuple[int, int, int]:
    """Write one band's offsets for the microkernel. The tables of the depth are kept if they are
    those of `last_group`. Returns the band's group, its rows and its depth."""
    x_rows, y_rows, x_depths, w_depths = tables
    group, first, rows = groups.bands[band, 0], groups.bands[band, 1], groups.bands[band, 2]
    row_axes, depth_axes = groups.axes[group][:4], groups.axes[group][4:]
    depth = depth_axes[0, 1] * depth_axes[1, 1] * depth_axes[2, 1] * depth_axes[3, 1]
    _tabulate(x_rows, y_rows, groups.pairs, row_axes, first, rows)
    if group != last_group:
        _tabulate(x_depths, w_depths, groups.pairs, depth_axes, 0, depth)
    return group, rows, depth


@routine
def _tabulate(ins: Array, outs: Array, pairs: Array, axes: Array, first: int, count: int) -> None:
    """The two offsets of `count` consecutive points of a grid with four axes."""
    done, length = 0, axes[3, 1]
    while done < count:
        line, start = divmod(first + done, length)
        in_at, out_at = 0, 0
        for axis in range(2, -1, -1):
            line, index = divmod(line, axes[axis, 1])
            at = 2 * (axes[axis, 0] + index)
            in_at, out_at = in_at + item(pairs, at), out_at + item(pairs, at + 1)
        run, at = min(length - start, count - done), 2 * (axes[3, 0] + start)
        for i in range(run):
            put(ins, done + i, in_at + item(pairs, at + 2 * i))
            put(outs, done + i, out_at + item(pairs, at + 2 * i + 1))
        done += run
