"""The gradients of pooling. Windows can overlap, so each task takes whole samples."""

from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import Window

from .pool import COST, POSITION, reciprocal_counts, span
from .runtime.jit import inline
from .runtime.memory import ceil_div, flat, float_type
from .runtime.tasks import Job, Task, kernel
from .simd.vectors import add_onto, clear, item, lanes, load, no_unroll, put, store

FEW = 3  # up to this many channels, scalar code is faster than masked vectors


def max_pool_backward(dy: Array, winners: Array, pool: Window) -> Array:
    dtype, batch, channels = float_type(dy), len(dy), dy.shape[-1]
    shape = (batch, *pool.out, channels)
    dy, winners = flat("dy", dy, shape, dtype), flat("winners", winners, shape, POSITION)
    dx = empty((batch, *pool.size, channels), dtype)
    _to_winners(Job(batch, COST * dx.size), dx.ravel(), dy, winners, pool, channels)
    return dx


@kernel
def _to_winners(
    task: Task, dx: Array, dy: Array, winners: Array, pool: Window, channels: int
) -> None:
    frame_size, outputs = pool.size[1] * pool.size[2], pool.out[1] * pool.out[2]
    for n in task.items:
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


def avg_pool_backward(dy: Array, pool: Window) -> Array:
    dtype, batch, channels = float_type(dy), len(dy), dy.shape[-1]
    gradients = flat("dy", dy, (batch, *pool.out, channels), dtype)
    dx = empty((batch, *pool.size, channels), dtype)
    job = Job(batch, COST * dx.size, (pool.size[2] * channels,), dtype)
    _to_members(job, dx.ravel(), gradients, reciprocal_counts(pool, dtype), pool, channels)
    return dx


@kernel
def _to_members(
    task: Task, dx: Array, dy: Array, weights: Array, pool: Window, channels: int
) -> None:
    """A line of windows is spread along W once, and that is added to each line that it covers."""
    (frames, lines, pixels), (spread,) = pool.out, task.scratch
    for n in task.items:
        cleared, sample = 0, dy[n * len(weights) * channels :]
        for frame in range(frames):
            cleared = _clear_ahead(dx, n, pool, channels, frame, cleared)
            t0, t1 = span(pool, 0, frame)
            for line in range(lines):
                at, (h0, h1) = (frame * lines + line) * pixels, span(pool, 1, line)
                _spread_line(spread, sample[at * channels :], weights[at:], pool, channels)
                for t in range(n * pool.size[0] + t0, n * pool.size[0] + t1):
                    for h in range(h0, h1):
                        add_onto(dx, (t * pool.size[1] + h) * len(spread), spread, 0, len(spread))


@inline
def _spread_line(out: Array, dy: Array, weights: Array, pool: Window, channels: int) -> None:
    (pixels, stride), step = (pool.out[2], pool.stride[2]), lanes(out)
    clear(out, 0, len(out))
    for tap in range(pool.kernel[2]):
        offset = tap - pool.padding[2]
        low = max(ceil_div(-offset, stride), 0)  # the windows in which this tap is not padding
        high = min(ceil_div(pool.size[2] - offset, stride), pixels)
        for c in range(0, channels, step if channels > FEW else 1):
            for pixel in range(low, high):
                source, at = pixel * channels + c, (pixel * stride + offset) * channels + c
                if channels > FEW:
                    part = load(dy, source, channels - c) * item(weights, pixel)
                    store(out, at, channels - c, load(out, at, channels - c) + part)
                else:
                    put(out, at, item(out, at) + item(dy, source) * item(weights, pixel))
                no_unroll()


@inline
def _clear_ahead(dx: Array, n: int, pool: Window, channels: int, frame: int, cleared: int) -> Any:
    """Zero a sample's frames just before an output frame adds to them, to keep them in cache."""
    size = pool.size[1] * pool.size[2] * channels
    needed = pool.size[0] if frame == pool.out[0] - 1 else max(span(pool, 0, frame)[1], cleared)
    clear(dx, (n * pool.size[0] + cleared) * size, (needed - cleared) * size)
    return needed
