"""Pooling, with a vector of channels at a time. Windows are clipped to the input, not padded.

With few channels, a vector that starts at one window reaches over the next ones along the line.
Its lanes then hold the results of them all, which only have to be moved together.
"""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import DEAD, Window, pool_counts

from .dense.gemm import Matrix
from .runtime.jit import inline
from .runtime.memory import flat, float_type, lane_count
from .runtime.threads import kernel, share, task_count
from .simd.tiles import FOUR, TWO, read
from .simd.vectors import (
    Vector,
    add_whole,
    item,
    keep_rolled,
    lanes,
    load,
    pick,
    put,
    select,
    store,
)

POSITION = np.dtype(np.int32)
NO_WINNERS = np.empty(0, POSITION)
COST = 16  # of touching an element in memory, in multiply-adds


def max_pool_forward(x: Array, pool: Window) -> tuple[Array, Array]:
    dtype, batch, channels = float_type(x), len(x), x.shape[-1]
    x = flat("x", x, (batch, *pool.size, channels), dtype)
    shape = (batch, *pool.out, channels)
    y, winners = empty(shape, dtype), empty(shape, POSITION)
    _sweep(x, y, winners.ravel(), pool)
    return y, winners


def avg_pool_forward(x: Array, pool: Window) -> Array:
    dtype, batch, channels = float_type(x), len(x), x.shape[-1]
    y = empty((batch, *pool.out, channels), dtype)
    _sweep(flat("x", x, (batch, *pool.size, channels), dtype), y, NO_WINNERS, pool)
    return y


def _sweep(x: Array, y: Array, winners: Array, pool: Window) -> None:
    """Maxima, or averages if `winners` is empty."""
    work, frames, channels = COST * y.size * prod(pool.kernel), len(y) * pool.out[0], y.shape[-1]
    tasks, members = task_count(frames, work), prod(map(min, pool.kernel, pool.size))
    arrays = (
        x,
        y.ravel(),
        winners,
        shares(pool, y.dtype),
        _packing(pool.stride[2], channels, y.dtype),
    )
    _windows(
        work, tasks, tasks, frames, *arrays, pool, channels, scratch=(members, np.dtype(np.int64))
    )


@lru_cache(maxsize=32)
def shares(pool: Window, dtype: np.dtype) -> Array:
    """What each member of a window counts for in its average."""
    return (1 / pool_counts(pool)).astype(dtype).ravel()


@lru_cache(maxsize=32)
def _packing(stride: int, channels: int, dtype: np.dtype) -> Array:
    """For each lane of the results, the lane that computed it; and then how many pixels on."""
    window, channel = np.divmod(np.arange(lane_count(dtype)), channels)
    pixels = np.minimum(window * stride, len(window))
    return np.append(np.minimum(pixels * channels + channel, len(window) - 1), pixels).astype(dtype)


@kernel
def _windows(
    task: int,
    worker: int,
    tasks: int,
    out_frames: int,
    x: Array,
    y: Array,
    winners: Array,
    weights: Array,
    packing: Array,
    pool: Window,
    channels: int,
    scratches: Array,
) -> None:
    (frames, height, width), members, stride = pool.size, scratches[worker], pool.stride[2]
    together = max(lanes(x) // channels - 1, 0) // stride + 1
    whole = (width + pool.padding[2] - pool.kernel[2]) // stride + 1  # windows, up to the last such
    first, end = share(task, tasks, out_frames)
    for out_frame in range(first, end):
        n, frame = divmod(out_frame, pool.out[0])
        (t0, t1), sample = span(pool, 0, frame), n * frames * height * width * channels
        output = out_frame * pool.out[1] * pool.out[2]
        for line in range(pool.out[1]):
            (h0, h1), listed, count, pixel = span(pool, 1, line), -1, 0, 0
            while pixel < pool.out[2]:
                w0, w1 = span(pool, 2, pixel)
                if w1 - w0 != listed:  # only the windows at a line's ends differ in shape
                    listed, count = w1 - w0, _list_members(members, t1 - t0, h1 - h0, w1 - w0, pool)
                corner = (t0 * height + h0) * width + w0
                run = min(together, whole - pixel) if w1 - w0 == pool.kernel[2] else 1
                window = x, sample + corner * channels, members, count, channels, run, packing
                if len(winners):
                    _maximum(window, y, winners, output * channels, corner)
                else:
                    _average(window, y, output * channels, item(weights, output - n * len(weights)))
                output, pixel = output + run, pixel + run


@inline
def _list_members(members: Array, frames: int, lines: int, pixels: int, pool: Window) -> int:
    """List each member's position, counted from the window's corner."""
    count = 0
    for t in range(frames):
        for h in range(lines):
            for w in range(pixels):
                put(members, count, (t * pool.size[1] + h) * pool.size[2] + w)
                count += 1
                keep_rolled()
    return count


@inline
def _maximum(window: Any, y: Array, winners: Array, out: int, corner: int) -> None:
    (x, at, members, count, channels, run, packing), c, step = window, 0, lanes(y)
    while c < channels:
        best = load(x, at + c, len(x) - at - c)  # reading on into the next pixel does no harm
        winner = select(best != best, corner, corner)
        for i in range(1, count):
            member = item(members, i)
            place = at + member * channels + c
            best, winner = _duel(best, winner, load(x, place, len(x) - place), corner + member)
            keep_rolled()
        if run > 1:
            sources, pixels = read(packing, 0, step, TWO)
            best, winner = pick(best, sources), add_whole(pick(winner, sources), pixels)
        store(y, out + c, run * channels - c, best)
        store(winners, out + c, run * channels - c, winner)
        c += step


@inline
def _average(window: Any, y: Array, out: int, weight: float) -> None:
    (x, at, members, count, channels, run, packing), c, step = window, 0, lanes(y)
    while c < channels:
        total = load(x, at + c, len(x) - at - c)
        for i in range(1, count):
            place = at + item(members, i) * channels + c
            total += load(x, place, len(x) - place)
            keep_rolled()
        if run > 1:
            total = pick(total, load(packing, 0, step))
        store(y, out + c, run * channels - c, total * weight)
        c += step


@inline
def pool_members(
    y: Array, winners: Array, out: int, filters: int, source: Matrix, members: int, relu: bool
) -> None:
    """For the fused kernels: pool one window, whose members are the rows of `source`."""
    (data, at, pitch), step, f = source, lanes(y), 0
    while f < filters:
        if members % 4:
            best = load(data, at + f, step)
            winner = select(best != best, 0, 0)
            for member in range(1, members):
                best, winner = _duel(
                    best, winner, load(data, at + f + member * pitch, step), member
                )
                keep_rolled()
        else:
            best, winner = _best_of_four(read(data, at + f, pitch, FOUR), 0)
            for member in range(4, members, 4):
                value, number = _best_of_four(
                    read(data, at + f + member * pitch, pitch, FOUR), member
                )
                best, winner = _duel(best, winner, value, number)
                keep_rolled()
        if relu:
            best, winner = select(best <= 0, 0, best), select(best <= 0, DEAD, winner)
        store(y, out + f, filters - f, best)
        store(winners, out + f, filters - f, winner)
        f += step


@inline
def _duel(best: Vector, winner: Any, value: Vector, member: Any) -> tuple[Vector, Vector]:
    wins = (value > best) | (value != value)  # a NaN wins
    return select(wins, value, best), select(wins, member, winner)


@inline
def _best_of_four(values: tuple[Vector, ...], first: int) -> tuple[Vector, Vector]:
    """As a tournament, in which fewer comparisons wait for each other."""
    left, left_number = _duel(values[0], first, values[1], first + 1)
    right, right_number = _duel(values[2], first + 2, values[3], first + 3)
    return _duel(left, left_number, right, right_number)


@inline
def span(pool: Window, axis: int, output: int) -> tuple[int, int]:
    """The input positions of one window along one axis."""
    start = output * pool.stride[axis] - pool.padding[axis]
    return max(start, 0), min(start + pool.kernel[axis], pool.size[axis])
