"""A convolution's weights, as one (channels, filters) matrix for each *tap*, or kernel position.

The gradients need the taps in another order, and each matrix transposed. Both happen while they
are packed for the microkernel, so the weights are copied only once.
"""

from typing import Any, NamedTuple

from tinylip_kernels import Array

from ..dense.gemm import Panels, offsets
from ..dense.packing import PACK_COST, Strided, pack
from ..runtime.jit import inline
from ..runtime.memory import cache_aligned, flat, lane_count, round_up
from ..runtime.tasks import Job, Task, kernel
from ..simd.vectors import lanes
from .shape import Conv


class Taps(NamedTuple):
    """Entry (i, o) of the t-th matrix is data[starts[t] + i·pitch + o·step]."""

    data: Array
    starts: Array
    pitch: int
    step: int
    inputs: int
    outputs: int


def taps_of(w: Array, conv: Conv) -> Taps:
    data, starts = flat("w", w, conv.w_shape, conv.dtype), offsets(conv.taps, w.size // conv.taps)
    return Taps(data, starts, conv.filters, 1, conv.channels, conv.filters)


def transposed_taps(taps: Taps, flipped: bool) -> Taps:
    """From the outputs to the inputs. To reverse the taps' order flips every axis at once."""
    starts = taps.starts[::-1].copy() if flipped else taps.starts
    return Taps(taps.data, starts, taps.step, taps.pitch, taps.outputs, taps.inputs)


def packed(taps: Taps) -> Array:
    """All the matrices, one below the other, as panels."""
    dtype, count = taps.data.dtype, len(taps.starts)
    out = cache_aligned((count * taps.inputs * round_up(taps.outputs, lane_count(dtype)),), dtype)
    _pack(Job(count, PACK_COST * len(out)), out, tuple(taps))
    return out


@kernel
def _pack(task: Task, out: Array, fields: Any) -> None:
    taps = Taps(*fields)
    pack_taps(out, taps, task.items, 0, taps.outputs)


@inline
def pack_taps(out: Array, taps: Taps, chosen: range, column: int, width: int) -> None:
    """Pack `width` columns of the chosen taps, from `column` on."""
    step, size = lanes(out), taps.inputs * lanes(out)
    for tap in chosen:
        rows = Panels(out, tap * size, len(taps.starts) * size, step, taps.inputs, width)
        pack(rows, Strided(taps.data, taps.starts[tap] + column * taps.step, taps.pitch, taps.step))
