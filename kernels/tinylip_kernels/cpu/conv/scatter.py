"""The scatter route, for an input gradient with few channels: dP = dy·Wᵀ, and then col2im.

The lanes hold all the taps of a patch, so even one channel fills them.
"""

from typing import Any

import numpy as np

from tinylip_kernels import Array

from ..dense.gemm import SINGLE, Indirect, Matrix, multiply, offsets
from ..dense.packing import panels
from ..runtime.memory import round_up
from ..runtime.tasks import Job, Task, kernel
from ..simd.vectors import add_onto, clear
from .shape import Conv
from .slabs import Slabs, input_grad_tasks, plan_slabs, write_slabs
from .taps import Taps, packed, transposed_taps


def input_grad(conv: Conv, dx: Array, dy: Array, taps: Taps, bias: Array) -> None:
    slabs = plan_slabs(conv)
    matrix = taps._replace(starts=offsets(1, 0), inputs=len(slabs.depths))  # W as one (K, F) tap
    weights = packed(transposed_taps(matrix, flipped=False))
    pitch = round_up(len(slabs.depths), 16)
    band = 24 * min(max(256 // pitch, 1), 4)  # rows of dP that stay in the L1 cache
    dy_tables = offsets(band, conv.filters), offsets(conv.filters, 1)
    line = np.tile(bias[: conv.channels], conv.window.size[2])
    scratch = slabs.size, band * pitch, pitch
    job = Job(conv.batch, dy.size * pitch, scratch, conv.dtype, input_grad_tasks(slabs))
    _input_grad(job, dx, line, dy, dy_tables, weights, slabs)


@kernel
def _input_grad(
    task: Task, dx: Array, line: Array, dy: Array, dy_tables: Any, weights: Array, slabs: Slabs
) -> None:
    (slab, d_patches, zeros), (dy_rows, dy_depths) = task.scratch, dy_tables
    band, filters, pitch = len(dy_rows), len(dy_depths), len(zeros)
    w = panels(weights, filters, len(slabs.depths))
    clear(zeros, 0, pitch)
    for first, count in write_slabs(slab, dx, slabs, task.items, line):
        for row in range(0, count, band):
            rows = min(band, count - row)
            gradients = Indirect(dy, (first + row) * filters, dy_rows, dy_depths)
            multiply(Matrix(d_patches, 0, pitch), Matrix(zeros, 0, 0), gradients, w, rows, SINGLE)
            for r in range(rows):
                for run in range(len(slabs.runs)):
                    at, source = slabs.rows[row + r] + slabs.runs[run], run * slabs.run_length
                    add_onto(slab, at, d_patches, r * pitch + source, slabs.run_length)
