"""Pooling, with a vector of channels at a time. Windows are clipped to the input, not padded."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import DEAD, Window, pool_counts

from .gemm import Matrix
from .jit import inline
from .memory import empty, flat, float_type
from .threads import kernel, share, task_count
from .tiles import FOUR, read
from .vectors import Vector, clear, item, keep_rolled, lanes, load, put, select, store

POSITION = np.dtype(np.int32)
NO_WINNERS = np.empty(0, POSITION)
MAXIMUM, AVERAGE, SPREAD = range(3)
COST = 16  # of touching an element in memory, in multiply-adds


def max_pool_forward(x: Array, pool: Window) -> tuple[Array, Array]:
    dtype, batch, channels = float_type(x), len(x), x.shape[-1]
    x = flat("x", x, (batch, *pool.size, channels), dtype)
    shape = (batch, *pool.out, channels)
    y, winners = empty(shape, dtype), empty(shape, POSITION)
    _sweep(MAXIMUM, x, y, winners.ravel(), pool)
    return y, winners


def avg_pool_forward(x: Array, pool: Window) -> Array:
    dtype, batch, channels = float_type(x), len(x), x.shape[-1]
    y = empty((batch, *pool.out, channels), dtype)
    _sweep(AVERAGE, flat("x", x, (batch, *pool.size, channels), dtype), y, NO_WINNERS, pool)
    return y


def avg_pool_backward(dy: Array, pool: Window) -> Array:
    dtype, batch, channels = float_type(dy), len(dy), dy.shape[-1]
    shape, dx = (batch, *pool.out, channels), empty((batch, *pool.size, channels), dtype)
    _sweep(SPREAD, dx.ravel(), flat("dy", dy, shape, dtype).reshape(shape), NO_WINNERS, pool)
    return dx


def _sweep(job: int, x: Array, y: Array, winners: Array, pool: Window) -> None:
    # Spreading adds to frames that neighbouring windows share, so its tasks take whole samples.
    unit, work = pool.out[0] if job == SPREAD else 1, COST * y.size * prod(pool.kernel)
    units = len(y) * pool.out[0] // unit
    tasks = task_count(units, work)
    arguments = (
        job,
        tasks,
        units,
        unit,
        x,
        y.ravel(),
        winners,
        _weights(pool, y.dtype),
        pool,
        y.shape[-1],
    )
    members = prod(map(min, pool.kernel, pool.size))
    _windows(work, tasks, *arguments, scratch=(members, np.dtype(np.int64)))


@lru_cache(maxsize=32)
def _weights(pool: Window, dtype: np.dtype) -> Array:
    return (1 / pool_counts(pool)).astype(dtype).ravel()


@kernel
def _windows(
    task: int,
    worker: int,
    job: int,
    tasks: int,
    units: int,
    unit: int,
    x: Array,
    y: Array,
    winners: Array,
    weights: Array,
    pool: Window,
    channels: int,
    scratches: Array,
) -> None:
    (frames, height, width), members = pool.size, scratches[worker]
    first, end = share(task, tasks, units)
    n, frame = divmod(first * unit, pool.out[0])
    output, cleared = first * unit * pool.out[1] * pool.out[2], 0
    for _ in range((end - first) * unit):
        (t0, t1), sample = _span(pool, 0, frame), n * frames * height * width * channels
        if job == SPREAD:
            cleared = _clear_ahead(x, n, pool, channels, frame, cleared)
        for line in range(pool.out[1]):
            (h0, h1), listed, count = _span(pool, 1, line), -1, 0
            for pixel in range(pool.out[2]):
                w0, w1 = _span(pool, 2, pixel)
                if w1 - w0 != listed:  # only the windows at a line's ends differ in shape
                    listed, count = w1 - w0, _list_members(members, t1 - t0, h1 - h0, w1 - w0, pool)
                corner = (t0 * height + h0) * width + w0
                window = x, sample + corner * channels, members, count, channels
                if job == MAXIMUM:
                    _maximum(window, y, winners, output * channels, corner)
                elif job == AVERAGE:
                    _average(window, y, output * channels, item(weights, output - n * len(weights)))
                else:
                    _spread(window, y, output * channels, item(weights, output - n * len(weights)))
                output += 1
        frame += 1
        if frame == pool.out[0]:
            n, frame, cleared = n + 1, 0, 0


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
    (x, at, members, count, channels), c = window, 0
    while c < channels:
        best = load(x, at + c, len(x) - at - c)  # reading on into the next pixel does no harm
        winner = select(best != best, corner, corner)
        for i in range(1, count):
            member = item(members, i)
            place = at + member * channels + c
            best, winner = _duel(best, winner, load(x, place, len(x) - place), corner + member)
            keep_rolled()
        store(y, out + c, channels - c, best)
        store(winners, out + c, channels - c, winner)
        c += lanes(x)


@inline
def _average(window: Any, y: Array, out: int, weight: float) -> None:
    (x, at, members, count, channels), c = window, 0
    while c < channels:
        total = load(x, at + c, channels - c)
        for i in range(1, count):
            total += load(x, at + item(members, i) * channels + c, channels - c)
            keep_rolled()
        store(y, out + c, channels - c, total * weight)
        c += lanes(x)


@inline
def _spread(window: Any, y: Array, out: int, weight: float) -> None:
    x, at, members, count, channels = window
    for i in range(count):
        place, c, step = at + item(members, i) * channels, 0, lanes(x)
        while c + step <= channels:
            store(x, place + c, step, load(x, place + c, step) + load(y, out + c, step) * weight)
            c += step
            keep_rolled()
        for rest in range(c, channels):  # a masked store is slow to read back
            put(x, place + rest, item(x, place + rest) + item(y, out + rest) * weight)
            keep_rolled()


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
        if len(winners):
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


def max_pool_backward(dy: Array, winners: Array, pool: Window) -> Array:
    dtype, batch, channels = float_type(dy), len(dy), dy.shape[-1]
    shape = (batch, *pool.out, channels)
    arrays = flat("dy", dy, shape, dtype), flat("winners", winners, shape, POSITION)
    dx = empty((batch, *pool.size, channels), dtype)
    tasks = task_count(batch, COST * dx.size)
    _to_winners(COST * dx.size, tasks, tasks, batch, dx.ravel(), *arrays, pool, channels)
    return dx


@kernel
def _to_winners(
    task: int,
    _: int,
    tasks: int,
    batch: int,
    dx: Array,
    dy: Array,
    winners: Array,
    pool: Window,
    channels: int,
) -> None:
    frame_size, outputs = pool.size[1] * pool.size[2], pool.out[1] * pool.out[2]
    first, end = share(task, tasks, batch)
    for n in range(first, end):
        sample, cleared = n * pool.size[0] * frame_size, 0
        for frame in range(pool.out[0]):
            cleared = _clear_ahead(dx, n, pool, channels, frame, cleared)
            start = (n * pool.out[0] + frame) * outputs
            for output in range(start, start + outputs):
                for c in range(channels):
                    winner = item(winners, output * channels + c)
                    if 0 <= winner < cleared * frame_size:
                        at = np.uint64((sample + winner) * channels + c)
                        dx[at] += item(dy, output * channels + c)


@inline
def _span(pool: Window, axis: int, output: int) -> tuple[int, int]:
    """The input positions of one window along one axis."""
    start = output * pool.stride[axis] - pool.padding[axis]
    return max(start, 0), min(start + pool.kernel[axis], pool.size[axis])


@inline
def _clear_ahead(dx: Array, n: int, pool: Window, channels: int, frame: int, cleared: int) -> Any:
    """Zero a sample's frames just before an output frame adds to them, to keep them in cache."""
    size = pool.size[1] * pool.size[2] * channels
    needed = pool.size[0] if frame == pool.out[0] - 1 else max(_span(pool, 0, frame)[1], cleared)
    clear(dx, (n * pool.size[0] + cleared) * size, (needed - cleared) * size)
    return needed
