"""The forward pass by Winograd's rules (see `winograd_rules.py`), with a pool if there is one."""

from typing import Any

import numpy as np

from tinylip_kernels import Array

from ...dense.gemm import (
    MANY_REGISTERS,
    Indirect,
    Matrix,
    Panels,
    Series,
    multiply,
    multiply_runs,
    offsets,
)
from ...runtime.memory import ceil_div, lane_count, on_line, round_up
from ...runtime.threads import kernel, share, task_count
from ...simd.vectors import clear, lanes, load
from ..slabs import transfer
from ..taps import Taps, pack_taps
from . import thin as winograd_thin
from .places import store_tiles
from .rules import PLANE, block_of, pitch_for, restore, transform_band, weight_rule
from .tiling import Tiling


def convolve(
    y: Array, winners: Array, x: Array, taps: Taps, bias: Array, relu: bool, tiling: Tiling
) -> None:
    """Fill y, and `winners` if there is a pool. All arrays are flat."""
    weights, slabs, target = _transformed(taps, tiling), tiling.slabs, (y, winners, len(bias), relu)
    work = len(weights) * slabs.pieces * slabs.piece_rows // 4
    tasks = task_count(slabs.pieces, work)
    if tiling.thin:
        winograd_thin.convolve(work, tasks, target, x, weights, bias, tiling)
        return
    channels, filters, step = taps.inputs, taps.outputs, lane_count(x.dtype)
    width = round_up(filters, step)
    starts = np.zeros(2 * width, x.dtype)  # zeros, and then the bias
    starts[width : width + filters] = bias

    # After the slab come a band's transformed inputs (v), their products (m), and its outputs (y).
    band = 24 if channels * filters < 128 * 128 else 48  # large weights want more use per reading
    if MANY_REGISTERS and max(channels, width) <= 2 * step:
        band = 8  # one tile high, so that v and m stay in the L1 cache
    v_at, v_pitch = round_up(tiling.size + step, 16), pitch_for(round_up(channels, step))
    m_at = v_at + band * v_pitch
    y_at = m_at + band * pitch_for(width)
    tables, scratch = (offsets(band, v_pitch), offsets(channels, 1)), y_at + band * 8 * width
    arguments = target, x, weights, starts, tiling, *tables, (v_at, v_pitch, m_at, y_at)
    _convolve(work, tasks, tasks, *arguments, scratch=(scratch, x.dtype))


@kernel
def _convolve(
    task: int,
    worker: int,
    tasks: int,
    target: Any,
    x: Array,
    weights: Array,
    starts: Array,
    tiling: Tiling,
    v_rows: Array,
    v_depths: Array,
    regions: tuple[int, ...],
    scratches: Array,
) -> None:
    slab, slabs, step = scratches[worker], tiling.slabs, lanes(x)
    (v_at, v_pitch, m_at, y_at), channels, width = regions, slabs.channels, len(starts) // 2
    v, m = Matrix(slab, v_at, v_pitch), Matrix(slab, m_at, pitch_for(width))
    series = Series(PLANE, width, 0, block_of(v), channels * step)  # from point to point
    centre = 0 if tiling.planes == 1 else 1  # the plane that is a part of every output
    first, end = share(task, tasks, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, x, slabs, piece, count, True)
        tiles = count * slabs.piece_rows // tiling.outputs
        for start in range(0, tiles, len(v_rows)):
            stop = min(start + len(v_rows), tiles)
            for plane in range(tiling.planes):
                transform_band(v, tiling.corners[start:stop], tiling.steps, plane, 0, channels)
                u_at, inputs = plane * PLANE * series.b, Indirect(slab, v_at, v_rows, 0, v_depths)
                u = Panels(weights, u_at, tiling.planes * PLANE * series.b, step, channels, width)
                multiply_runs(m, Matrix(starts, 0, 0), inputs, u, stop - start, channels, series)
                bias_at = width if plane == centre else 0
                for i in range(stop - start):
                    out = y_at + i * tiling.outputs * width
                    for f in range(0, width, step):
                        bias = load(starts, bias_at + f, step)
                        restore(slab, m_at + i * m.pitch + f, plane, out + f, width, bias)
            store_tiles(target, Matrix(slab, y_at, width), tiling, piece, (start, stop))


def _transformed(taps: Taps, tiling: Tiling) -> Array:
    """u = rule·W. Each vector of filters has a panel, which holds one point after the other."""
    dtype, step = taps.data.dtype, lane_count(taps.data.dtype)
    points, ruled = tiling.planes * PLANE, 9 if tiling.planes == 1 else 27
    size = len(taps.starts) // ruled * taps.inputs * step  # of one point in one panel
    panels = ceil_div(taps.outputs, step)
    weights, scratch = on_line((panels * points * size,), dtype), ((ruled + 1) * size, dtype)
    arguments = weights, weight_rule(ruled, dtype), tuple(taps), size
    _transform_panel(32 * len(weights), panels, *arguments, scratch=scratch)
    return weights


@kernel
def _transform_panel(
    panel: int, worker: int, weights: Array, rule: Any, fields: Any, size: int, scratches: Array
) -> None:
    (entries, by_point, by_tap), taps = rule, Taps(*fields)
    scratch, step, count = scratches[worker], lanes(weights), len(by_tap)
    width = min(step, taps.outputs - panel * step)
    pack_taps(scratch, taps, 0, len(taps.starts), panel * step, width)
    clear(scratch, count * size, size)
    out, zeros = (
        Matrix(weights, panel * len(by_point) * size, size),
        Matrix(scratch, count * size, 0),
    )
    packed = Panels(scratch, 0, step, size, count, size)
    multiply(out, zeros, Indirect(entries, 0, by_point, 0, by_tap), packed, len(by_point))
