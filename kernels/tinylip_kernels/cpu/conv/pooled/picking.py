"""The picking route: the weight gradient of a convolution and max pool, for few channels.

    dW[k, f] += dy[f] · x[patch of f's winner][k]

`sparse.py` puts a patch's entries in the SIMD lanes, which wastes most lanes on 1 to 4 channels.
Here each lane is a filter. Filters have different winners, so the slab is first interleaved:
slab[i] becomes the values at i for all the members of a pooling window. One permute instruction
then lets every lane pick the value of its own winner.
"""

from typing import Any

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty

from ...dense.blocks import sum_parts
from ...runtime.jit import inline
from ...runtime.memory import round_up
from ...runtime.tasks import Job, Task, kernel
from ...simd import tiles, vectors
from ...simd.tiles import NINE, TWO, load_strided, look_up, spaced, store_strided
from ...simd.vectors import clear, item, lanes, load, no_unroll, select, store
from ..output import Output
from ..shape import Conv
from ..slabs import SLAB_SIZE, Slabs, part_count, plan_slabs, read_slabs

BLOCK = 64  # windows for which nine rows of dW stay in registers
LARGEST = 1 << 20  # elements of an interleaved slab


def fits(conv: Conv) -> bool:
    small = conv.pool is not None and max(conv.pool.kernel) <= 2 and conv.members <= conv.lanes
    return small and conv.members * _slabs(conv).size <= LARGEST


def _slabs(conv: Conv) -> Slabs:
    return plan_slabs(conv, room=SLAB_SIZE // conv.members)


def weight_grad(conv: Conv, x: Array, gradient: Output) -> tuple[Array, Array]:
    """dW as (K, F), and db."""
    slabs, depth = _slabs(conv), conv.taps * conv.channels
    parts, width = part_count(slabs.pieces, conv.positions), round_up(conv.filters, conv.lanes)
    sums = empty((parts, round_up(depth, 9) + 1, width), conv.dtype)  # dW, and then db
    scratch = 2 * conv.members * (round_up(slabs.size, 16) + 16), 2 * BLOCK * conv.lanes
    job = Job(slabs.pieces, 2 * gradient.values.size * depth, scratch, conv.dtype, tasks=parts)
    choices = (0,) * min(conv.lanes, 8)  # as long as the largest pooling window
    _weight_grad(job, sums.reshape(parts, -1), x, gradient, slabs, choices)
    total = sum_parts(sums)
    return total[:depth, : conv.filters], total[-1, : conv.filters]


@kernel
def _weight_grad(
    task: Task, sums: Array, x: Array, gradient: Output, slabs: Slabs, choices: Any
) -> None:
    (dy, winners, filters, members, _), (slab, listed), step = gradient, task.scratch, lanes(x)
    dw, width, depth = sums[task.number], round_up(filters, step), len(slabs.depths)
    db = dw[len(dw) - width :]
    clear(dw, 0, len(dw))
    for first, count in read_slabs(slab, x, slabs, task.items):
        length = count // slabs.piece_rows * slabs.piece_size
        interleaved = slab[_interleave_members(slab, length, slabs.rows, members) :]
        for start in range(0, count // members, BLOCK):
            windows, position = min(BLOCK, count // members - start), first // members + start
            for f in range(0, filters, step):
                # List each window's dy and winners. A filter without a winner gets a dy of zero.
                total = load(db, f, step)
                for i in range(windows):
                    at = (position + i) * filters + f
                    vectors.prefetch(dy, at + BLOCK * filters)
                    winner = vectors.load_bytes(winners, at, len(winners) - at, dy)
                    value = select(winner < members, load(dy, at, filters - f), 0)
                    winner = select(winner < members, winner, 0)
                    store_strided(listed, 2 * i * step, step, (value, winner))
                    total += value
                    no_unroll()
                store(db, f, step, total)
                for k in range(0, depth, len(NINE)):
                    entries = look_up(spaced(NINE, k, depth - 1, 1), slabs.depths, 0)
                    entries = look_up(entries, members, 0)  # each times `members`
                    tile = load_strided(dw, k * width + f, width, NINE)
                    for i in range(windows):
                        value, winner = load_strided(listed, 2 * i * step, step, TWO)
                        corner = item(slabs.rows, (start + i) * members) * members
                        candidates = tiles.load_narrow(interleaved, corner, entries, choices)
                        tile = tiles.add_picked(tile, candidates, winner, value)
                    store_strided(dw, k * width + f, width, tile)


@inline
def _interleave_members(slab: Array, length: int, rows: Array, members: int) -> int:
    """Each pooled axis doubles the slab: every value is paired with its neighbour on that axis.

    Each version is written after the one before. Returns where the last one starts.
    """
    step, size, at, copies = lanes(slab), len(slab) // (2 * members), 0, 1
    while copies < members:
        gap, out = item(rows, members // (2 * copies)), at + copies * size
        length -= gap
        for i in range(0, copies * length, step):
            near, far = load(slab, at + i, step), load(slab, at + copies * gap + i, step)
            store_strided(slab, out + 2 * i, step, vectors.interleave(near, far))
            no_unroll()
        at, copies = out, 2 * copies
    return at
