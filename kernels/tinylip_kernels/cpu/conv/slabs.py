"""How convolutions see their input: a few padded frames at a time, in a thread's own cache.

Each sample's output frames are cut into equal *pieces*. A thread copies the input that some pieces
need into a zero-padded *slab*. In there every patch has the same shape, so entry k of the patch of
output r is simply slab[rows[r] + depths[k]], whatever the stride, dilation or padding.
"""

from functools import lru_cache
from math import isqrt, prod
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Shape, Window

from ..runtime.jit import inline, routine
from ..simd.vectors import clear, copy, item, keep_rolled, lanes, load, splat, store

SLAB_SIZE = 40_000  # elements: with the weights beside it, a slab should stay in the L2 cache
SLAB_ROWS = 4096


class Slabs(NamedTuple):
    size: Shape  # the input's (T, H, W)
    padding: Shape
    extent: Shape  # a padded piece's (T, H, W)
    channels: int
    pitch: int  # from one pixel of the slab to the next: the channels, perhaps rounded up
    advance: int  # input frames from one piece to the next
    per_sample: int  # pieces
    per_slab: int
    pieces: int  # in the whole batch
    piece_size: int  # elements
    piece_rows: int  # convolution outputs, per filter


class Layout(NamedTuple):
    slabs: Slabs
    rows: Array  # where each patch starts; under a pool, a window's members are neighbours
    depths: Array  # where each entry of a patch lies, in the order of the weights
    runs: Array  # where each contiguous part of a patch starts
    run_length: int
    size: int  # a slab's elements

    @property
    def tables(self) -> tuple[Slabs, Array, Array]:
        return self.slabs, self.rows, self.depths


@lru_cache(maxsize=128)
def layout(
    window: Window,
    pool: Window | None,
    batch: int,
    channels: int,
    pitch: int,
    room: int = SLAB_SIZE,
) -> Layout:
    ones = (1, 1, 1)
    members, steps, out = (pool.kernel, pool.stride, pool.out) if pool else (ones, ones, window.out)

    def extent(frames: int) -> Shape:
        """The padded input that so many output frames read."""
        axes = zip((frames, *out[1:]), steps, members, strict=True)
        return window._replace(out=tuple((o - 1) * s + m for o, s, m in axes)).reach

    frame_rows = prod(out[1:]) * prod(members)
    choices = _divisors(out[0])
    # With a large dilation, a short piece would be nearly all halo, which each piece copies anew.
    span = window.kernel[0] * window.stride[0] * steps[0]
    fewest = next((count for count in choices if extent(count)[0] <= 3 * count * span), out[0])
    frames = max(
        count
        for count in choices
        if count <= fewest
        or (
            count * frame_rows <= SLAB_ROWS
            and prod(extent(count)) * pitch <= room
            and (batch * out[0] // count >= 8 or count * frame_rows <= 64)  # enough to share out
        )
    )
    piece_size, piece_rows = prod(extent(frames)) * pitch, frames * frame_rows
    pieces = batch * out[0] // frames
    per_slab = max(1, min(room // piece_size, SLAB_ROWS // piece_rows, pieces))
    _, lines, pixels = extent(frames)
    strides = np.array([lines * pixels * pitch, pixels * pitch, pitch])

    stride = np.array(window.stride)
    corners = strides @ grid((frames, *out[1:]), stride * steps)
    rows = np.add.outer(
        np.add.outer(np.arange(per_slab) * piece_size, corners), strides @ grid(members, stride)
    )
    taps = strides @ grid(window.kernel, window.dilation)
    depths = np.add.outer(taps, np.arange(channels))
    joined = window.kernel[2] if window.dilation[2] == 1 else 1  # neighbouring taps touch
    advance = frames * steps[0] * window.stride[0]
    slabs = Slabs(
        *(window.size, window.padding, extent(frames), channels, pitch, advance),
        *(out[0] // frames, per_slab, pieces, piece_size, piece_rows),
    )
    runs = taps[::joined].copy()
    return Layout(slabs, rows.ravel(), depths.ravel(), runs, joined * pitch, per_slab * piece_size)


def grid(counts: Any, steps: Any = 1) -> Array:
    """The (3, n) coordinates of a regular grid's points, in row-major order."""
    points: Array = np.indices(counts).reshape(3, -1) * np.reshape(steps, (-1, 1))
    return points


def _divisors(number: int) -> list[int]:
    small = [d for d in range(1, isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})


def part_count(pieces: int, rows: int) -> int:
    """How many partial sums a weight gradient has. The shape alone decides, so that the rounding
    is the same with any number of threads."""
    return 1 << max(min(pieces, 16, max(2, rows // 256)).bit_length() - 1, 0)


def sample_groups(slabs: Slabs) -> int:
    """How many tasks an input gradient has. Each takes whole samples, since a sample's pieces
    overlap. Again the shape alone decides."""
    return min(slabs.pieces // slabs.per_sample, max(8, slabs.pieces // (4 * slabs.per_slab)))


@routine
def transfer(slab: Array, x: Array, slabs: Slabs, first: int, count: int, inward: bool) -> None:
    """Inward: fill the slab with `count` padded pieces of x. Outward: add those pieces onto x."""
    (frames, lines, pixels), (t_pad, h_pad, w_pad) = slabs.size, slabs.padding
    slab_frames, slab_lines, slab_pixels = slabs.extent
    filled, limit = 0, count * slabs.piece_size
    left, right = max(w_pad, 0), min(slab_pixels, pixels + w_pad)
    # Unless the slab's pixels are padded, a whole line is one run.
    joined = slabs.pitch == slabs.channels
    run, step = (slabs.channels * (right - left), slab_pixels) if joined else (slabs.channels, 1)
    for piece in range(count):
        sample, place = (first + piece) // slabs.per_sample, (first + piece) % slabs.per_sample
        start = place * slabs.advance - t_pad
        for t in range(max(-start, 0), min(slab_frames, frames - start)):
            for h in range(max(h_pad, 0), min(slab_lines, lines + h_pad)):
                inner = ((piece * slab_frames + t) * slab_lines + h) * slab_pixels
                outer = ((sample * frames + start + t) * lines + h - h_pad) * pixels - w_pad
                w = left
                while w < right:
                    slab_at, x_at = (inner + w) * slabs.pitch, (outer + w) * slabs.channels
                    if inward:
                        _fill(slab, filled, slab_at, limit, x, x_at, run)
                        filled = slab_at + run
                    else:
                        add_run(x, x_at, slab, slab_at, run)
                    w += step
    if inward:
        clear(slab, filled, limit - filled)


@inline
def _fill(slab: Array, gap: int, at: int, limit: int, x: Array, x_at: int, run: int) -> None:
    """Zeros from `gap`, and a run of x from `at`. What spills over is overwritten by the next."""
    step = lanes(slab)
    while gap < at:
        store(slab, gap, limit - gap, splat(slab, 0))
        gap += step
        keep_rolled()
    for done in range(0, run, step):
        store(slab, at + done, limit - at - done, load(x, x_at + done, len(x) - x_at - done))
        keep_rolled()


@inline
def add_run(target: Array, target_at: int, source: Array, source_at: int, count: int) -> None:
    """target[target_at:][:count] += source[source_at:][:count]."""
    step, done = lanes(target), 0
    while done + step <= count:
        total = load(target, target_at + done, step) + load(source, source_at + done, step)
        store(target, target_at + done, step, total)
        done += step
    for i in range(count & (step - 1)):
        target[np.uint64(target_at + done + i)] += item(source, source_at + done + i)


@inline
def open_samples(x: Array, line: Array, slabs: Slabs, first: int, count: int) -> None:
    """Fill each sample that starts among these pieces with copies of one line, to be added to."""
    lines, per_sample = slabs.size[0] * slabs.size[1], slabs.per_sample
    begin = (first + per_sample - 1) // per_sample
    end = (first + count + per_sample - 1) // per_sample
    for at in range(begin * lines, end * lines):
        copy(x, at * len(line), line, 0, len(line))
