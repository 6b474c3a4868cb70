"""The winograd route, forward: transform a band of tiles, multiply, and transform back."""

from typing import Any

from tinylip_kernels import Array

from ...dense.gemm import MANY_REGISTERS, Indirect, Matrix, Panels, Series, multiply_runs, offsets
from ...runtime.memory import round_up
from ...runtime.tasks import Job, Task, kernel
from ...simd.vectors import clear, lanes, load
from ..output import Output
from ..shape import Conv
from ..slabs import read_slabs
from ..taps import Taps
from .tiling import Tiling, plan_tiles, store_tiles
from .transforms import PLANE, plane_pitch, transform_band, transform_outputs, transform_weights


def forward(conv: Conv, output: Output, x: Array, taps: Taps, bias: Array) -> None:
    tiling, step, width = plan_tiles(conv), conv.lanes, len(bias)
    slabs, u = tiling.slabs, transform_weights(taps, axes=2 if conv.taps == 9 else 3)
    band = 24 if conv.channels * conv.filters < 128 * 128 else 48  # reuse large weights more
    if MANY_REGISTERS and max(conv.channels, width) <= 2 * step:
        band = 8  # one register tile high, so that v and m stay in the L1 cache
    v_pitch = plane_pitch(round_up(conv.channels, step))
    v_tables = offsets(band, v_pitch), offsets(conv.channels, 1)
    scratch = slabs.size + step, band * v_pitch, band * plane_pitch(width), band * 8 * width, width
    job = Job(slabs.pieces, len(u) * slabs.pieces * slabs.piece_rows // 4, scratch, conv.dtype)
    _forward(job, output, x, u, bias, tiling, v_tables)


@kernel
def _forward(
    task: Task, output: Output, x: Array, u: Array, bias: Array, tiling: Tiling, v_tables: Any
) -> None:
    (slab, v, m, y, zeros), (v_rows, v_depths), step = task.scratch, v_tables, lanes(x)
    band, channels, width = len(v_rows), len(v_depths), len(bias)
    v_width, u_plane = round_up(channels, step), PLANE * channels * step
    products, inputs = Matrix(m, 0, plane_pitch(width)), Indirect(v, 0, v_rows, v_depths)
    series, from_zero = Series(PLANE, width, 0, v_width, channels * step), Matrix(zeros, 0, 0)
    bias_plane = 0 if tiling.planes == 1 else 1  # every output adds this plane once
    clear(zeros, 0, width)
    for first, count in read_slabs(slab, x, tiling.slabs, task.items):
        first_tile, tiles = first // tiling.outputs, count // tiling.outputs
        for start in range(0, tiles, band):
            stop = min(start + band, tiles)
            corners = tiling.corners[start:stop]
            for plane in range(tiling.planes):
                transform_band(v, v_width, slab, corners, tiling.steps, plane, channels)
                w = Panels(u, plane * u_plane, tiling.planes * u_plane, step, channels, width)
                multiply_runs(products, from_zero, inputs, w, stop - start, series, channels)
                added = bias if plane == bias_plane else zeros
                for i in range(stop - start):
                    out, at = i * tiling.outputs * width, i * products.pitch
                    for f in range(0, width, step):
                        transform_outputs(y, out + f, m, at + f, width, plane, load(added, f, step))
            store_tiles(output, y, width, tiling, range(first_tile + start, first_tile + stop))
