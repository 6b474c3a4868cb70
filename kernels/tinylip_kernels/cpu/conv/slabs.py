"""How most routes see their input: a few zero-padded frames at a time, in a thread's own cache.

Each sample's output frames are cut into equal *pieces*. A thread copies the input that some pieces
need into a zero-padded *slab*. In there every patch has the same shape, so entry k of the patch of
output r is simply slab[rows[r] + depths[k]], whatever the stride, dilation or padding.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import isqrt, prod
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Shape

from ..runtime.jit import inline, routine
from ..simd.vectors import add_onto, clear, copy, lanes, load, no_unroll, splat, store
from .shape import Conv

SLAB_SIZE = 40_000  # elements: with the weights beside it, a slab should stay in the L2 cache
SLAB_ROWS = 4096  # patches


class Slabs(NamedTuple):
    size: int  # a slab's elements
    rows: Array  # where each patch starts; under a pool, a window's members are neighbours
    depths: Array  # where each entry of a patch lies, in the order of the weights
    runs: Array  # where each contiguous part of a patch starts
    run_length: int
    input: Shape  # (T, H, W)
    padding: Shape
    extent: Shape  # a padded piece's (T, H, W)
    channels: int
    pitch: int  # from one pixel of the slab to the next: the channels, perhaps rounded up
    advance: int  # input frames from one piece to the next
    pieces: int  # in the whole batch
    per_sample: int  # pieces
    per_slab: int  # pieces
    piece_size: int  # elements
    piece_rows: int  # patches


@lru_cache(maxsize=128)
def plan_slabs(conv: Conv, pitch: int = 0, room: int = SLAB_SIZE) -> Slabs:
    """Slabs of about `room` elements. By default a pixel's `pitch` is its channels."""
    window, pool, pitch, ones = conv.window, conv.pool, pitch or conv.channels, (1, 1, 1)
    members, steps, out = (pool.kernel, pool.stride, pool.out) if pool else (ones, ones, window.out)

    def extent(frames: int) -> Shape:
        """The padded input that this many output frames read."""
        axes = zip((frames, *out[1:]), steps, members, strict=True)
        return window._replace(out=tuple((o - 1) * s + m for o, s, m in axes)).reach

    def is_small(frames: int) -> bool:
        """Whether a piece fits in a slab, and leaves enough pieces to share among threads."""
        fits = frames * frame_rows <= SLAB_ROWS and prod(extent(frames)) * pitch <= room
        return fits and (conv.batch * out[0] // frames >= 8 or frames * frame_rows <= 64)

    frame_rows, choices = prod(out[1:]) * conv.members, _divisors(out[0])
    # Pieces overlap by the kernel's span. With a large dilation, a short piece is mostly overlap.
    span = window.kernel[0] * window.stride[0] * steps[0]
    fewest = next((count for count in choices if extent(count)[0] <= 3 * count * span), out[0])
    frames = max(count for count in choices if count <= fewest or is_small(count))
    piece_size, piece_rows = prod(extent(frames)) * pitch, frames * frame_rows
    pieces = conv.batch * out[0] // frames
    per_slab = max(1, min(room // piece_size, SLAB_ROWS // piece_rows, pieces))

    _, lines, pixels = extent(frames)
    strides, stride = np.array([lines * pixels, pixels, 1]) * pitch, np.array(window.stride)
    windows = strides @ grid((frames, *out[1:]), stride * steps)
    windows = np.add.outer(np.arange(per_slab) * piece_size, windows)
    taps = strides @ grid(window.kernel, window.dilation)
    run_taps = window.kernel[2] if window.dilation[2] == 1 else 1  # neighbouring taps touch
    return Slabs(
        size=per_slab * piece_size,
        rows=np.add.outer(windows, strides @ grid(members, stride)).ravel(),
        depths=np.add.outer(taps, np.arange(conv.channels)).ravel(),
        runs=taps[::run_taps].copy(),
        run_length=run_taps * pitch,
        input=window.size,
        padding=window.padding,
        extent=extent(frames),
        channels=conv.channels,
        pitch=pitch,
        advance=frames * steps[0] * window.stride[0],
        pieces=pieces,
        per_sample=out[0] // frames,
        per_slab=per_slab,
        piece_size=piece_size,
        piece_rows=piece_rows,
    )


def grid(counts: Any, steps: Any = 1) -> Array:
    """The (3, n) coordinates of a regular grid's points, in row-major order."""
    points: Array = np.indices(counts).reshape(3, -1) * np.reshape(steps, (-1, 1))
    return points


def _divisors(number: int) -> list[int]:
    small = [d for d in range(1, isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})


def part_count(items: int, rows: int) -> int:
    """How many partial sums a weight gradient has: a power of two, with one task for each. The
    shape alone decides, so that the rounding is the same with any number of threads."""
    return 1 << max(min(items, 16, max(2, rows // 256)).bit_length() - 1, 0)


def input_grad_tasks(slabs: Slabs) -> int:
    """A task takes whole samples, since a sample's pieces overlap. Again the shape decides."""
    return min(slabs.pieces // slabs.per_sample, max(8, slabs.pieces // (4 * slabs.per_slab)))


@routine
def read_slabs(slab: Array, x: Array, slabs: Slabs, pieces: range) -> Iterator[tuple[int, int]]:
    """Fill `slab` with these pieces of x, a few at a time. Each time, yield the number of its
    first patch in the whole batch, and how many patches it holds."""
    for piece in range(pieces.start, pieces.stop, slabs.per_slab):
        count = min(slabs.per_slab, pieces.stop - piece)
        _transfer(slab, x, slabs, piece, count, True)
        yield piece * slabs.piece_rows, count * slabs.piece_rows


@routine
def write_slabs(
    slab: Array, dx: Array, slabs: Slabs, samples: range, line: Array
) -> Iterator[tuple[int, int]]:
    """The reverse of `read_slabs`: yield with a slab of zeros, and then add its contents onto dx.
    Each line of dx, of shape (W, C), starts as a copy of `line`."""
    lines, per_sample = slabs.input[0] * slabs.input[1], slabs.per_sample
    started, end = samples.start * lines, samples.stop * per_sample
    for piece in range(samples.start * per_sample, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        clear(slab, 0, count * slabs.piece_size)
        yield piece * slabs.piece_rows, count * slabs.piece_rows
        while started < ((piece + count - 1) // per_sample + 1) * lines:  # late, to stay in cache
            copy(dx, started * len(line), line, 0, len(line))
            started += 1
        _transfer(slab, dx, slabs, piece, count, False)


@routine
def _transfer(slab: Array, x: Array, slabs: Slabs, first: int, count: int, inward: bool) -> None:
    """Inward: fill the slab with `count` padded pieces of x. Outward: add those pieces onto x."""
    (frames, lines, pixels), (t_pad, h_pad, w_pad) = slabs.input, slabs.padding
    slab_frames, slab_lines, slab_pixels = slabs.extent
    filled, limit = 0, count * slabs.piece_size
    left, right = max(w_pad, 0), min(slab_pixels, pixels + w_pad)
    # A whole line is one contiguous run, unless the slab has gaps between its pixels.
    joined = slabs.pitch == slabs.channels
    run, step = (slabs.channels * (right - left), slab_pixels) if joined else (slabs.channels, 1)
    for piece in range(count):
        sample, place = (first + piece) // slabs.per_sample, (first + piece) % slabs.per_sample
        start = place * slabs.advance - t_pad
        for t in range(max(-start, 0), min(slab_frames, frames - start)):
            for h in range(max(h_pad, 0), min(slab_lines, lines + h_pad)):
                slab_line = ((piece * slab_frames + t) * slab_lines + h) * slab_pixels
                x_line = ((sample * frames + start + t) * lines + h - h_pad) * pixels - w_pad
                w = left
                while w < right:
                    slab_at, x_at = (slab_line + w) * slabs.pitch, (x_line + w) * slabs.channels
                    if inward:
                        _fill(slab, filled, slab_at, limit, x, x_at, run)
                        filled = slab_at + run
                    else:
                        add_onto(x, x_at, slab, slab_at, run)
                    w += step
    if inward:
        clear(slab, filled, limit - filled)


@inline
def _fill(slab: Array, gap: int, at: int, limit: int, x: Array, x_at: int, run: int) -> None:
    """Zero slab[gap:at], and copy a run of x to `at`. Whole vectors are written, because the next
    call overwrites the excess."""
    step = lanes(slab)
    while gap < at:
        store(slab, gap, limit - gap, splat(slab, 0))
        gap += step
        no_unroll()
    for done in range(0, run, step):
        store(slab, at + done, limit - at - done, load(x, x_at + done, len(x) - x_at - done))
        no_unroll()
