"""Pooling, with a vector of channels at a time. Windows are clipped to the input, not padded."""

from math import prod
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import DEAD, Window, pool_counts

from .gemm import Matrix
from .jit import inline
from .memory import empty, flat, float_type
from .threads import kernel, share, task_count
from .vectors import clear, item, lanes, load, select, splat, store

POSITION = np.dtype(np.int32)
COST = 16  # of touching an element in memory, in multiply-adds


def max_pool_forward(x: Array, pool: Window) -> tuple[Array, Array]:
    dtype, batch, channels = float_type(x), len(x), x.shape[-1]
    x = flat("x", x, (batch, *pool.size, channels), dtype)
    shape = (batch, *pool.out, channels)
    y, winners = empty(shape, dtype), empty(shape, POSITION)
    frames, work = batch * pool.out[0], COST * y.size * prod(pool.kernel)
    tasks = task_count(frames, work)
    _maxima(tasks, work, tasks, frames, y.ravel(), winners.ravel(), x, pool, channels)
    return y, winners


@kernel
def _maxima(
    task: int,
    _: int,
    tasks: int,
    frames: int,
    y: Array,
    winners: Array,
    x: Array,
    pool: Window,
    channels: int,
) -> None:
    _, height, width = pool.size
    first, end = share(task, tasks, frames)
    out = first * pool.out[1] * pool.out[2] * channels
    for frame in range(first, end):
        sample = frame // pool.out[0] * pool.size[0] * height * width
        t0, t1 = _span(pool, 0, frame % pool.out[0])
        for line in range(pool.out[1]):
            h0, h1 = _span(pool, 1, line)
            for pixel in range(pool.out[2]):
                w0, w1 = _span(pool, 2, pixel)
                corner, c = (t0 * height + h0) * width + w0, 0
                while c < channels:
                    best = splat(x, -np.inf)
                    winner = select(best != best, corner, corner)
                    for t in range(t0, t1):
                        for h in range(h0, h1):
                            row = (t * height + h) * width
                            for position in range(row + w0, row + w1):
                                value = load(x, (sample + position) * channels + c, channels - c)
                                wins = (value > best) | (value != value)  # a NaN wins
                                best = select(wins, value, best)
                                winner = select(wins, position, winner)
                    store(y, out + c, channels - c, best)
                    store(winners, out + c, channels - c, winner)
                    c += lanes(x)
                out += channels


@inline
def pool_members(
    y: Array, winners: Array, out: int, filters: int, source: Matrix, members: int, relu: bool
) -> None:
    """For the fused kernels: pool one window, whose members are the rows of `source`."""
    step, f = lanes(y), 0
    while f < filters:
        best = load(source.data, source.at + f, step)
        winner = select(best != best, 0, 0)
        for member in range(1, members):
            value = load(source.data, source.at + member * source.pitch + f, step)
            wins = (value > best) | (value != value)
            best, winner = select(wins, value, best), select(wins, member, winner)
        if relu:
            best, winner = select(best <= 0, 0, best), select(best <= 0, DEAD, winner)
        store(y, out + f, filters - f, best)
        if len(winners):
            store(winners, out + f, filters - f, winner)
        f += step


def max_pool_backward(dy: Array, winners: Array, pool: Window) -> Array:
    dtype, batch, channels = float_type(dy), len(dy), dy.shape[-1]
    shape = (batch, *pool.out, channels)
    arrays = flat("dy", dy, shape, dtype), flat("winners", winners, shape, POSITION)
    dx = empty((batch, *pool.size, channels), dtype)
    tasks = task_count(batch, COST * dx.size)
    _to_winners(tasks, COST * dx.size, tasks, batch, dx.ravel(), *arrays, pool, channels)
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


def avg_pool_forward(x: Array, pool: Window) -> Array:
    dtype, batch, channels = float_type(x), len(x), x.shape[-1]
    x = flat("x", x, (batch, *pool.size, channels), dtype)
    y = empty((batch, *pool.out, channels), dtype)
    _run_averages(x, y.ravel(), pool, batch, channels, backward=False)
    return y


def avg_pool_backward(dy: Array, pool: Window) -> Array:
    dtype, batch, channels = float_type(dy), len(dy), dy.shape[-1]
    dy = flat("dy", dy, (batch, *pool.out, channels), dtype)
    dx = empty((batch, *pool.size, channels), dtype)
    _run_averages(dx.ravel(), dy, pool, batch, channels, backward=True)
    return dx


def _run_averages(
    x: Array, y: Array, pool: Window, batch: int, channels: int, backward: bool
) -> None:
    weights = (1 / pool_counts(pool)).astype(x.dtype).ravel()
    work = COST * y.size * prod(pool.kernel)
    tasks = task_count(batch, work)
    _averages(tasks, work, tasks, batch, x, y, weights, pool, channels, backward)


@kernel
def _averages(
    task: int,
    _: int,
    tasks: int,
    batch: int,
    x: Array,
    y: Array,
    weights: Array,
    pool: Window,
    channels: int,
    backward: bool,
) -> None:
    """Gather each window of x into y or, backward, spread y over each window of x."""
    frames, height, width = pool.size
    first, end = share(task, tasks, batch)
    for n in range(first, end):
        output = cleared = 0
        for frame in range(pool.out[0]):
            t0, t1 = _span(pool, 0, frame)
            if backward:
                cleared = _clear_ahead(x, n, pool, channels, frame, cleared)
            for line in range(pool.out[1]):
                h0, h1 = _span(pool, 1, line)
                for pixel in range(pool.out[2]):
                    w0, w1 = _span(pool, 2, pixel)
                    out, weight, c = (
                        (n * len(weights) + output) * channels,
                        item(weights, output),
                        0,
                    )
                    while c < channels:
                        left = channels - c
                        total = load(y, out + c, left) * weight if backward else splat(x, 0)
                        for t in range(t0, t1):
                            for h in range(h0, h1):
                                row = ((n * frames + t) * height + h) * width
                                for position in range(row + w0, row + w1):
                                    at = position * channels + c
                                    if backward:
                                        store(x, at, left, load(x, at, left) + total)
                                    else:
                                        total += load(x, at, left)
                        if not backward:
                            store(y, out + c, left, total * weight)
                        c += lanes(x)
                    output += 1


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
