"""The sparse route: the gradients of a convolution and max pool, from the winners alone.

Each filter has one winner (the argmax) per pooling window, or none after ReLU. For its patch,

    dW[:, f] += dy · x[patch]        dx[patch] += dy · W[:, f]

A patch is a few contiguous runs, which are cut into *chunks* of one SIMD vector. Both kernels keep
the sums of a *group* of chunks in registers while they loop over a list. For dW that is the list of
one filter's winning patches, and for dx the list of the filters that won at one patch.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty

from ...dense.blocks import sum_parts
from ...dense.gemm import MANY_REGISTERS
from ...runtime.jit import inline
from ...runtime.memory import cache_aligned, round_up
from ...runtime.tasks import Job, Task, kernel
from ...simd import vectors
from ...simd.tiles import NINE, add_each, add_outer, load_narrow, look_up, spaced, store_each
from ...simd.vectors import clear, copy, item, lanes, load, put
from ..output import Output
from ..shape import Conv
from ..slabs import Slabs, input_grad_tasks, part_count, plan_slabs, read_slabs, write_slabs

RESIDENT = 24_000  # bytes that can be counted on to stay in the L1 cache


class Chunks(NamedTuple):
    starts: Array  # of each chunk within a patch, repeated to fill the last group
    lanes: tuple[int, ...]  # as long as a chunk
    group: tuple[int, ...]  # as long as a group. 3×3 and 3×3×3 patches fill whole groups of nine.


@lru_cache(maxsize=128)
def chunked(conv: Conv, pitch: int, width: int) -> tuple[Slabs, Chunks]:
    """Slabs with this pitch, and their patches in chunks of at most `width` elements."""
    slabs = plan_slabs(conv, pitch)
    width = min(width, 4) if slabs.run_length <= 4 else width
    starts = np.add.outer(slabs.runs, np.arange(0, slabs.run_length, width)).ravel()
    return slabs, Chunks(np.resize(starts, round_up(len(starts), 9)), (0,) * width, NINE)


def weight_grad(conv: Conv, x: Array, gradient: Output) -> tuple[Array, Array]:
    """dW as (K, F), and db."""
    (slabs, chunks), filters = chunked(conv, conv.channels, conv.lanes), conv.filters
    parts, width = part_count(slabs.pieces, 4 * conv.positions), len(chunks.lanes)
    # Take so few windows at a time that the pixels which one group reads stay in the cache.
    window_bytes = conv.members * min(conv.channels, 9 * width) * x.itemsize
    block = min(max(RESIDENT // window_bytes, 16), 120) | 1
    dw = cache_aligned((parts, len(chunks.starts) // 9, filters, 9 * width), conv.dtype)
    db = empty((parts, filters), conv.dtype)
    # A run's last chunk may reach past the slab's end. An index takes the room of two floats.
    scratch = slabs.size + width, filters * block, 2 * filters * block, 2 * filters
    work = 2 * gradient.values.size * len(chunks.starts) * width
    job = Job(slabs.pieces, work, scratch, conv.dtype, tasks=parts)
    _weight_grad(job, dw.reshape(parts, -1), db, x, gradient, slabs, chunks)
    # Back from (groups, F, a group's elements), without what lies past the end of each run.
    rows, padded = sum_parts(dw).transpose(0, 2, 1), round_up(slabs.run_length, width)
    runs = rows.reshape(-1, filters)[: len(slabs.runs) * padded].reshape(-1, padded, filters)
    return runs[:, : slabs.run_length].reshape(-1, filters), db.sum(axis=0)


@kernel
def _weight_grad(
    task: Task, dws: Array, dbs: Array, x: Array, gradient: Output, slabs: Slabs, chunks: Chunks
) -> None:
    (dy, winners, filters, members, _), (starts, vector, group) = gradient, chunks
    # Filter f's list is values[i] and corners[i], for i from f·block up to ends[f].
    slab, values = task.scratch[:2]
    corners, ends = task.scratch[2].view(np.int64), task.scratch[3].view(np.int64)
    dw, db, block = dws[task.number], dbs[task.number], len(values) // filters
    in_group = spaced(group, 0, len(group), len(vector))
    for array in dw, db, slab:
        clear(array, 0, len(array))
    for first, count in read_slabs(slab, x, slabs, task.items):
        first_window, windows = first // members, count // members
        for start in range(0, windows, block):
            for f in range(filters):
                # Every window is written to the list, but only one with a winner lengthens it.
                # A branch here would be mispredicted half of the time.
                end = f * block
                for window in range(start, min(start + block, windows)):
                    at = (first_window + window) * filters + f
                    winner = int(item(winners, at))
                    put(values, end, item(dy, at))
                    put(corners, end, item(slabs.rows, window * members + min(winner, members - 1)))
                    end += int(winner < members)
                put(ends, f, end)
                sums = vectors.splat(dy, 0)
                for i in range(f * block, end, lanes(dy)):
                    sums += load(values, i, end - i)
                put(db, f, item(db, f) + vectors.lane_sum(sums))
            at = 0
            for chunk in range(0, len(starts), len(group)):
                in_patch = look_up(spaced(group, chunk, len(starts), 1), starts, 0)
                for f in range(filters):
                    tile = load_narrow(dw, at, in_group, vector)
                    for i in range(f * block, item(ends, f)):
                        patch = load_narrow(slab, item(corners, i), in_patch, vector)
                        tile = add_outer(tile, values, i, (0,), patch)
                    store_each(dw, at, in_group, tile)
                    at += len(group) * len(vector)


def input_grad(conv: Conv, gradient: Output, w: Array) -> Array:
    channels, filters = conv.channels, conv.filters
    # With whole vectors per pixel, patches that overlap load exactly the vectors that were just
    # stored. The processor forwards those at once, but would stall on any other overlap.
    width = min(4, conv.lanes) if channels <= 4 else conv.lanes
    slabs, chunks = chunked(conv, round_up(channels, width), width)
    # Larger groups mean fewer passes over each list, and each ends in a mispredicted branch.
    if MANY_REGISTERS and len(chunks.starts) % 27 == 0:
        chunks = chunks._replace(group=NINE * 3)
    size, group_size = len(chunks.starts) * width, len(chunks.group) * width
    padded = np.zeros((size, filters), conv.dtype)  # W, with the gaps that a patch has in the slab
    taps = padded[: conv.taps * slabs.pitch].reshape(-1, slabs.pitch, filters)
    taps[:, :channels] = w.reshape(-1, channels, filters)
    weights = cache_aligned((size // group_size, filters, group_size), conv.dtype)
    weights[...] = padded.reshape(-1, group_size, filters).transpose(0, 2, 1)
    dx, block = empty(conv.x_shape, conv.dtype), max(256 // conv.members, 1)
    scratch = slabs.size, max(conv.window.size[2] * channels, width), block * filters + 32
    work = 2 * gradient.values.size * size
    job = Job(conv.batch, work, scratch, conv.dtype, input_grad_tasks(slabs))
    _input_grad(job, dx.ravel(), gradient, weights.ravel(), slabs, chunks, block)
    return dx


@kernel
def _input_grad(
    task: Task, dx: Array, gradient: Output, w: Array, slabs: Slabs, chunks: Chunks, block: int
) -> None:
    (dy, winners, filters, members, _), (slab, zeros, memory) = gradient, task.scratch
    won = memory.view(np.uint8)  # a copy of some winners, with 32 bytes to spare after them
    clear(zeros, 0, len(zeros))
    line = zeros[: slabs.input[2] * slabs.channels]
    for first, count in write_slabs(slab, dx, slabs, task.items, line):
        for start in range(0, count // members, block):
            windows, at = min(block, count // members - start), (first // members + start) * filters
            copy(won, 0, winners, at, windows * filters)
            for chunk in range(0, len(chunks.starts), len(chunks.group)):  # its W stays in cache
                weights = w, chunk * filters * len(chunks.lanes)
                for window in range(windows):
                    source = dy, at + window * filters, won, window * filters, filters
                    for member in range(members):
                        corner = item(slabs.rows, (start + window) * members + member)
                        tile, any_won = _patch_gradient(source, member, weights, chunks, zeros)
                        if any_won:
                            add_each(slab, corner, chunks.starts, chunk, tile)


@inline
def _patch_gradient(source: Any, member: int, weights: Any, chunks: Chunks, zeros: Array) -> Any:
    """One group of Σ dy[f]·W[:, f] over the filters that `member` won, and whether it won any."""
    (dy, at, won, won_at, filters), (w, w_at), (_, vector, group) = source, weights, chunks
    in_group, size = spaced(group, 0, len(group), len(vector)), len(group) * len(vector)
    tile, any_won = load_narrow(zeros, 0, spaced(group, 0, 0, 0), vector), 0
    for first in range(0, filters, 32):
        bits = vectors.equal_bytes(won, won_at + first, filters - first, member)
        any_won |= bits
        while bits:
            f, bits = first + vectors.lowest_bit(bits), bits & (bits - 1)
            tile = add_outer(tile, dy, f, (at,), load_narrow(w, w_at + f * size, in_group, vector))
    return tile, any_won
