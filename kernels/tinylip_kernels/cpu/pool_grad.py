"""The gradients of pooling. Windows can overlap, so each task takes whole samples."""

from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import Window

from .conv.slabs import add_run
from .pool import COST, POSITION, shares, span
from .runtime.jit import inline
from .runtime.memory import ceil_div, flat, float_type
from .runtime.threads import kernel, share, task_count
from .simd.vectors import clear, item, keep_rolled, lanes, load, put, store

FEW = 3  # channels, up to which vectors are not worth their masks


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


def avg_pool_backward(dy: Array, pool: Window) -> Array:
    dtype, batch, channels = float_type(dy), len(dy), dy.shape[-1]
    gradients = flat("dy", dy, (batch, *pool.out, channels), dtype)
    dx = empty((batch, *pool.size, channels), dtype)
    tasks, line = task_count(batch, COST * dx.size), pool.size[2] * channels
    arrays = dx.ravel(), gradients, shares(pool, dtype)
    _to_members(COST * dx.size, tasks, tasks, batch, *arrays, pool, channels, scratch=(line, dtype))
    return dx


@kernel
def _to_members(
    task: int,
    worker: int,
    tasks: int,
    batch: int,
    dx: Array,
    dy: Array,
    weights: Array,
    pool: Window,
    channels: int,
    scratches: Array,
) -> None:
    """A line of windows is spread along W once, and that is added to each line that it covers."""
    (frames, lines, pixels), spread, length = pool.out, scratches[worker], pool.size[2] * channels
    first, end = share(task, tasks, batch)
    for n in range(first, end):
        cleared = 0
        for frame in range(frames):
            cleared, (t0, t1) = (
                _clear_ahead(dx, n, pool, channels, frame, cleared),
                span(pool, 0, frame),
            )
            for line in range(lines):
                at, (h0, h1) = (frame * lines + line) * pixels, span(pool, 1, line)
                _spread_line(
                    spread, dy[(n * len(weights) + at) * channels :], weights[at:], pool, channels
                )
                for t in range(n * pool.size[0] + t0, n * pool.size[0] + t1):
                    for h in range(h0, h1):
                        add_run(dx, (t * pool.size[1] + h) * length, spread, 0, length)


@inline
def _spread_line(out: Array, dy: Array, weights: Array, pool: Window, channels: int) -> None:
    (pixels, stride), step = (pool.out[2], pool.stride[2]), lanes(out)
    clear(out, 0, pool.size[2] * channels)
    for tap in range(pool.kernel[2]):
        offset = tap - pool.padding[2]
        low, high = (
            max(ceil_div(-offset, stride), 0),
            min(ceil_div(pool.size[2] - offset, stride), pixels),
        )
        for c in range(0, channels, step if channels > FEW else 1):
            for pixel in range(low, high):
                source, at = pixel * channels + c, (pixel * stride + offset) * channels + c
                if channels > FEW:
                    part = load(dy, source, channels - c) * item(weights, pixel)
                    store(out, at, channels - c, load(out, at, channels - c) + part)
                else:
                    put(out, at, item(out, at) + item(dy, source) * item(weights, pixel))
                keep_rolled()


@inline
def _clear_ahead(dx: Array, n: int, pool: Window, channels: int, frame: int, cleared: int) -> Any:
    """Zero a sample's frames just before an output frame adds to them, to keep them in cache."""
    size = pool.size[1] * pool.size[2] * channels
    needed = pool.size[0] if frame == pool.out[0] - 1 else max(span(pool, 0, frame)[1], cleared)
    clear(dx, (n * pool.size[0] + cleared) * size, (needed - cleared) * size)
    return needed
