"""A convolution's weights, as one (channels, filters) matrix for each tap of the kernel.

The gradients need the taps in another order, and each matrix transposed. Both happen on the way
into the panels that `gemm.multiply` reads, so the weights are copied only once.
"""

from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Window

from ..dense.gemm import PACK_COST, Panels, Strided, offsets, pack_rows
from ..runtime.jit import inline
from ..runtime.memory import flat, lane_count, on_line, round_up
from ..runtime.threads import kernel, share, task_count
from ..simd.vectors import lanes


class Taps(NamedTuple):
    """Entry (i, o) of the t-th matrix is data[starts[t] + i·pitch + o·step]."""

    data: Array
    starts: Array
    pitch: int
    step: int
    inputs: int
    outputs: int


def taps_of(w: Array, window: Window, dtype: np.dtype) -> Taps:
    channels, filters = w.shape[-2:]
    data, size = flat("w", w, (*window.kernel, channels, filters), dtype), channels * filters
    return Taps(data, offsets(len(data) // size, size), filters, 1, channels, filters)


def backwards(taps: Taps, mirrored: bool) -> Taps:
    """From the outputs to the inputs. To reverse the taps' order mirrors every axis at once."""
    starts = taps.starts[::-1].copy() if mirrored else taps.starts
    return Taps(taps.data, starts, taps.step, taps.pitch, taps.outputs, taps.inputs)


def packed(taps: Taps) -> Array:
    """All the matrices, one below the other, as panels."""
    dtype, count = taps.data.dtype, len(taps.starts)
    out = on_line((count * taps.inputs * round_up(taps.outputs, lane_count(dtype)),), dtype)
    work = PACK_COST * len(out)
    tasks = task_count(count, work)
    _pack(work, tasks, tasks, out, tuple(taps))
    return out


@kernel
def _pack(task: int, _: int, tasks: int, out: Array, fields: Any) -> None:
    taps = Taps(*fields)
    first, end = share(task, tasks, len(taps.starts))
    pack_taps(out, taps, first, end, 0, taps.outputs)


@inline
def pack_taps(out: Array, taps: Taps, first: int, end: int, column: int, width: int) -> None:
    """Some of the taps, and of those so many columns."""
    step, size = lanes(out), taps.inputs * lanes(out)
    for tap in range(first, end):
        rows = Panels(out, tap * size, len(taps.starts) * size, step, taps.inputs, width)
        at = taps.starts[tap] + column * taps.step
        pack_rows(rows, Strided(taps.data, at, taps.pitch, taps.step))
