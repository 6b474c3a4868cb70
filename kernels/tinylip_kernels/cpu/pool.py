"""Pooling, with a vector of channels at a time. Windows are clipped to the input, not padded.

With few channels, a vector that is loaded at one window also covers the next windows on its line.
It then computes them all at once, and one permute gathers their results. The *members* of a window
are its inputs, and its *winner* is the position of its maximum.
"""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import Window, pool_counts

from .runtime.jit import inline
from .runtime.memory import flat, float_type, lane_count
from .runtime.tasks import Job, Task, kernel
from .simd.tiles import TWO, load_strided
from .simd.vectors import add_as_integers, item, lanes, load, no_unroll, pick, put, select, store

POSITION = np.dtype(np.int32)
NO_WINNERS = np.empty(0, POSITION)
COST = 16  # of touching an element in memory, in multiply-adds


def max_pool_forward(x: Array, pool: Window) -> tuple[Array, Array]:
    dtype, batch, channels = float_type(x), len(x), x.shape[-1]
    x = flat("x", x, (batch, *pool.size, channels), dtype)
    shape = (batch, *pool.out, channels)
    y, winners = empty(shape, dtype), empty(shape, POSITION)
    _pool(x, y, winners.ravel(), pool)
    return y, winners


def avg_pool_forward(x: Array, pool: Window) -> Array:
    dtype, batch, channels = float_type(x), len(x), x.shape[-1]
    y = empty((batch, *pool.out, channels), dtype)
    _pool(flat("x", x, (batch, *pool.size, channels), dtype), y, NO_WINNERS, pool)
    return y


def _pool(x: Array, y: Array, winners: Array, pool: Window) -> None:
    """Maxima, or averages if `winners` is empty."""
    channels, members = y.shape[-1], prod(map(min, pool.kernel, pool.size))
    work = COST * y.size * prod(pool.kernel)
    job = Job(len(y) * pool.out[0], work, (members,), np.dtype(np.int64))
    tables = reciprocal_counts(pool, y.dtype), _gather_table(pool.stride[2], channels, y.dtype)
    _pool_frames(job, y.ravel(), winners, x, tables, pool, channels)


@lru_cache(maxsize=32)
def reciprocal_counts(pool: Window, dtype: np.dtype) -> Array:
    """For each window, the factor that turns its sum into its average."""
    return (1 / pool_counts(pool)).astype(dtype).ravel()


@lru_cache(maxsize=32)
def _gather_table(stride: int, channels: int, dtype: np.dtype) -> Array:
    """Two vectors: the lane that computed each result, and how many pixels along its window is."""
    window, channel = np.divmod(np.arange(lane_count(dtype)), channels)
    pixels = np.minimum(window * stride, len(window))
    return np.append(np.minimum(pixels * channels + channel, len(window) - 1), pixels).astype(dtype)


@kernel
def _pool_frames(
    task: Task, y: Array, winners: Array, x: Array, tables: Any, pool: Window, channels: int
) -> None:
    (frames, height, width), stride = pool.size, pool.stride[2]
    (members,), (weights, gather) = task.scratch, tables
    per_vector = max(lanes(x) // channels - 1, 0) // stride + 1  # windows
    whole = (width + pool.padding[2] - pool.kernel[2]) // stride + 1  # windows that end in the line
    for out_frame in task.items:
        n, frame = divmod(out_frame, pool.out[0])
        (t0, t1), sample = span(pool, 0, frame), n * frames * height * width * channels
        output = out_frame * pool.out[1] * pool.out[2]
        for line in range(pool.out[1]):
            (h0, h1), last_width, count, pixel = span(pool, 1, line), -1, 0, 0
            while pixel < pool.out[2]:
                w0, w1 = span(pool, 2, pixel)
                if w1 - w0 != last_width:  # only the windows at a line's ends differ in shape
                    last_width = w1 - w0
                    count = _list_members(members, t1 - t0, h1 - h0, w1 - w0, pool)
                corner = (t0 * height + h0) * width + w0
                run = min(per_vector, whole - pixel) if w1 - w0 == pool.kernel[2] else 1
                # `run` windows from `corner` on, each with `count` members.
                window = x, sample + corner * channels, members, count, channels, run, gather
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
                no_unroll()
    return count


@inline
def _maximum(window: Any, y: Array, winners: Array, out: int, corner: int) -> None:
    (x, at, members, count, channels, run, gather), c, step = window, 0, lanes(y)
    while c < channels:
        best = load(x, at + c, len(x) - at - c)  # reading on into the next pixel does no harm
        winner = select(best != best, corner, corner)  # a vector of int32
        for i in range(1, count):
            member = item(members, i)
            place = at + member * channels + c
            value = load(x, place, len(x) - place)
            best, winner = keep_larger(best, winner, value, corner + member)
            no_unroll()
        if run > 1:
            sources, pixels = load_strided(gather, 0, step, TWO)
            best, winner = pick(best, sources), add_as_integers(pick(winner, sources), pixels)
        store(y, out + c, run * channels - c, best)
        store(winners, out + c, run * channels - c, winner)
        c += step


@inline
def _average(window: Any, y: Array, out: int, weight: float) -> None:
    (x, at, members, count, channels, run, gather), c, step = window, 0, lanes(y)
    while c < channels:
        total = load(x, at + c, len(x) - at - c)
        for i in range(1, count):
            place = at + item(members, i) * channels + c
            total += load(x, place, len(x) - place)
            no_unroll()
        if run > 1:
            total = pick(total, load(gather, 0, step))
        store(y, out + c, run * channels - c, total * weight)
        c += step


@inline
def keep_larger(best: Any, winner: Any, value: Any, member: Any) -> tuple[Any, Any]:
    """One step of max and argmax, in each lane."""
    wins = (value > best) | (value != value)  # a NaN wins
    return select(wins, value, best), select(wins, member, winner)


@inline
def span(pool: Window, axis: int, output: int) -> tuple[int, int]:
    """The input positions of one window along one axis."""
    start = output * pool.stride[axis] - pool.padding[axis]
    return max(start, 0), min(start + pool.kernel[axis], pool.size[axis])
