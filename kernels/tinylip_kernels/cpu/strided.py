"""The input gradient of a strided convolution, which is also the transposed convolution.

With a stride s, tap k reaches only the input positions i with i + padding − k divisible by s. So
cut the input into cells of s positions. Each place in a cell, or *phase*, is an ordinary
convolution of dy with its own few taps, and no work is spent on the taps that miss.
"""

from functools import lru_cache
from math import prod

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Window

from .gemm import Indirect, Matrix, Panels, multiply
from .memory import ceil_div, empty, round_up
from .slabs import Layout, Places, Slabs, grid, layout, locate, places_of, transfer
from .taps import Taps, backwards, packed
from .threads import kernel, share, task_count
from .vectors import item, lanes, load, store

BAND = 96  # cells per product


@lru_cache(maxsize=128)
def _phases(window: Window, batch: int, filters: int) -> tuple[Layout, Array, Array, Places]:
    """The slabs of dy; the taps in order of phase; where each phase's depths start; its places."""
    stride, taps = np.array(window.stride)[:, None], grid(window.kernel)
    phase = (taps - np.array(window.padding)[:, None]) % stride
    shift = (phase + np.array(window.padding)[:, None] - taps) // stride  # from a cell to its dy
    low, high = shift.min(axis=1), shift.max(axis=1)
    cells, ones = tuple(map(ceil_div, window.size, window.stride)), (1, 1, 1)
    kernel, padding = tuple((high - low + 1).tolist()), tuple((-low).tolist())
    plan = layout(
        Window(window.out, kernel, ones, ones, padding, cells), None, batch, filters, filters
    )

    numbers = np.ravel_multi_index(tuple(phase), window.stride)
    order = np.argsort(numbers, kind="stable")
    seen = np.ravel_multi_index(tuple(shift - low[:, None]), kernel)[order]
    depths = plan.depths.reshape(-1, filters)[seen].ravel()
    starts = np.searchsorted(numbers[order], np.arange(prod(window.stride) + 1)) * filters
    frames = cells[0] // plan.slabs.per_sample
    origins = grid((frames, *cells[1:]), stride)
    places = places_of(origins, grid(window.stride), window.size, frames * window.stride[0])
    return plan._replace(depths=depths), order, starts, places


def input_grad(dy: Array, taps: Taps, bias: Array, window: Window, batch: int) -> Array:
    """dx + bias, for a flat dy and no dilation."""
    channels, filters = taps.inputs, taps.outputs
    plan, order, starts, places = _phases(window, batch, filters)
    dx, slab_size = empty((batch, *window.size, channels), dy.dtype), round_up(plan.size, 16)
    work = dy.size * len(order) * channels
    tasks = task_count(plan.slabs.pieces, work)
    arguments = dx.ravel(), dy, packed(backwards(taps, order)), bias, *plan.tables, starts, places
    scratch = slab_size + BAND * round_up(channels, 16), dy.dtype
    _input_grad(work, tasks, tasks, *arguments, slab_size, scratch=scratch)
    return dx


@kernel
def _input_grad(
    task: int,
    worker: int,
    tasks: int,
    dx: Array,
    dy: Array,
    weights: Array,
    bias: Array,
    slabs: Slabs,
    rows: Array,
    depths: Array,
    starts: Array,
    places: Places,
    results_at: int,
    scratches: Array,
) -> None:
    slab, channels, step, phases = scratches[worker], len(bias), lanes(dx), len(starts) - 1
    results = Matrix(slab, results_at, (channels + 15) // 16 * 16)
    first, end = share(task, tasks, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, dy, slabs, piece, count, True)
        for row in range(0, count * slabs.piece_rows, BAND):
            band = min(BAND, count * slabs.piece_rows - row)
            for phase in range(phases):
                low, depth = item(starts, phase), item(starts, phase + 1) - item(starts, phase)
                w = Panels(weights, low * step, len(depths) * step, step, depth, channels)
                multiply(
                    results, Matrix(bias, 0, 0), Indirect(slab, 0, rows, row, depths[low:]), w, band
                )
                for r in range(band):
                    position, c = locate(places, slabs, piece, (row + r) * phases + phase), 0
                    while position >= 0 and c < channels:
                        result = load(slab, results_at + r * results.pitch + c, step)
                        store(dx, position * channels + c, channels - c, result)
                        c += step
