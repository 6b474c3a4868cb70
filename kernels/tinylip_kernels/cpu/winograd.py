"""The forward pass by Winograd's rules (see `winograd_rules.py`), with a pool if there is one."""

from typing import Any

import numpy as np

from tinylip_kernels import Array

from . import winograd_thin
from .gemm import Indirect, Matrix, Panels, multiply, multiply_runs, offsets
from .memory import aligned, lane_count, round_up
from .pool import pool_members
from .slabs import Places, Slabs, locate, transfer
from .taps import Taps, pack_taps
from .threads import kernel, share, task_count
from .vectors import clear, lanes
from .winograd_plan import Tiled, Tiling
from .winograd_rules import (
    PLANE,
    restore,
    transform_band,
    weight_rule,
)


def convolve(
    y: Array,
    winners: Array,
    x: Array,
    taps: Taps,
    bias: Array,
    relu: bool,
    tiled: Tiled,
) -> None:
    """Fill y, and `winners` unless it is empty. All arrays are flat."""
    (plan, tiling, places), dtype, filters = tiled, x.dtype, len(bias)
    channels, step = plan.slabs.channels, lane_count(dtype)
    width, rule = round_up(filters, step), weight_rule(9 if tiling.planes == 1 else 27, dtype)
    weights = aligned(
        (tiling.planes * PLANE * (3 if tiling.thin else 1) * channels * width,), dtype
    )
    scratch = (len(taps.starts) + 3) * channels * step, dtype
    _transform_weights(
        32 * len(weights), width // step, weights, rule, tuple(taps), scratch=scratch
    )
    if tiling.thin:
        winograd_thin.convolve(y, winners, x, weights, bias, relu, tiled)
        return
    starts = np.zeros(2 * width, dtype)  # zeros, and then the bias
    starts[width : width + filters] = bias

    # After the slab come a band's transformed inputs (v), their products (m), and its outputs (y).
    # The odd cache line between tiles keeps them from competing for the same cache sets.
    v_pitch, m_pitch = PLANE * round_up(channels, step) + 16, PLANE * width + 16
    v_at = round_up(plan.size + step, 16)
    m_at = v_at + tiling.band * v_pitch
    y_at = m_at + tiling.band * m_pitch
    work = len(weights) * plan.slabs.pieces * plan.slabs.piece_rows // 4
    tasks = task_count(plan.slabs.pieces, work)
    arrays = y, winners, x, weights, starts, filters, relu, plan.slabs, plan.rows, tiling, places
    tables = offsets(tiling.band, v_pitch), offsets(channels, 1)
    scratch = y_at + tiling.band * 8 * width, dtype
    regions = v_at, v_pitch, m_at, m_pitch, y_at
    _convolve(work, tasks, tasks, *arrays, *tables, regions, scratch=scratch)


@kernel
def _transform_weights(
    panel: int, worker: int, weights: Array, rule: Any, fields: Any, scratches: Array
) -> None:
    (entries, rows, depths), taps = rule, Taps(*fields)
    scratch, step = scratches[worker], lanes(weights)
    count, size = len(depths), len(taps.starts) // len(depths) * taps.inputs * step
    pack_taps(
        scratch, taps, 0, len(taps.starts), panel * step, min(step, taps.outputs - panel * step)
    )
    clear(scratch, count * size, size)
    out, zeros = Matrix(weights, panel * len(rows) * size, size), Matrix(scratch, count * size, 0)
    by_tap = Panels(scratch, 0, step, size, count, size)
    multiply(out, zeros, Indirect(entries, 0, rows, 0, depths), by_tap, len(rows))


@kernel
def _convolve(
    task: int,
    worker: int,
    tasks: int,
    y: Array,
    winners: Array,
    x: Array,
    weights: Array,
    starts: Array,
    filters: int,
    relu: bool,
    slabs: Slabs,
    corners: Array,
    tiling: Tiling,
    places: Places,
    v_rows: Array,
    v_depths: Array,
    regions: tuple[int, ...],
    scratches: Array,
) -> None:
    slab, (v_at, v_pitch, m_at, m_pitch, y_at) = scratches[worker], regions
    channels, width, padded = slabs.channels, len(starts) // 2, (v_pitch - 16) // PLANE
    outputs, panel = tiling.outputs, channels * lanes(x)
    piece_tiles, tile_results = slabs.piece_rows // outputs, outputs // tiling.members
    centre = 5 if tiling.planes == 1 else PLANE + 5  # m₁ on every axis: a part of each output
    first, end = share(task, tasks, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count = min(slabs.per_slab, end - piece)
        transfer(slab, x, slabs, piece, count, True)
        for start in range(0, count * piece_tiles, tiling.band):
            band = min(tiling.band, count * piece_tiles - start)
            for plane in range(tiling.planes):
                transform_band(
                    slab,
                    corners[start : start + band],
                    tiling.steps,
                    plane,
                    channels,
                    v_at,
                    v_pitch,
                )
                for point in range(plane * PLANE, (plane + 1) * PLANE):
                    products = Matrix(slab, m_at + point % PLANE * width, m_pitch)
                    bias = Matrix(starts, width if point == centre else 0, 0)
                    inputs = Indirect(slab, v_at + point % PLANE * padded, v_rows, 0, v_depths)
                    w = Panels(
                        weights,
                        point * panel,
                        tiling.planes * PLANE * panel,
                        lanes(x),
                        channels,
                        width,
                    )
                    multiply_runs(products, bias, inputs, w, band, channels)
                for i in range(band):
                    m, out = m_at + i * m_pitch, y_at + i * outputs * width
                    for f in range(0, width, lanes(x)):
                        restore(slab, m + f, plane, out + f, width)

            for result in range(band * tile_results):
                position = locate(places, slabs, piece, start * tile_results + result)
                if position >= 0:
                    source = Matrix(slab, y_at + result * tiling.members * width, width)
                    pool_members(
                        y, winners, position * filters, filters, source, tiling.members, relu
                    )
