"""The padded route: matrix products whose rows are the patches in a slab (see `slabs.py`)."""

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty

from ..dense.blocks import sum_parts
from ..dense.gemm import PATCHES, SINGLE, Indirect, Matrix, Panels, multiply, multiply_runs
from ..dense.packing import Strided, pack, panels
from ..runtime.memory import round_up
from ..runtime.tasks import Job, Task, kernel
from ..simd.vectors import clear, lanes
from .output import Output, store_pooled
from .shape import Conv
from .slabs import Slabs, part_count, plan_slabs, read_slabs
from .taps import Taps, packed


def forward(conv: Conv, output: Output, x: Array, taps: Taps, bias: Array) -> None:
    slabs = plan_slabs(conv)
    band = max(192 // conv.members, 1) * conv.members if conv.pool else PATCHES  # whole windows
    job = Job(slabs.pieces, conv.multiply_adds, (slabs.size, band * len(bias)), conv.dtype)
    _forward(job, output, x, packed(taps), bias, slabs, band)


@kernel
def _forward(
    task: Task, output: Output, x: Array, weights: Array, bias: Array, slabs: Slabs, band: int
) -> None:
    (slab, unpooled), members, has_pool = task.scratch, output.members, len(output.winners) > 0
    width = len(bias) if has_pool else output.filters
    w, start = panels(weights, len(slabs.depths), width), Matrix(bias, 0, 0)
    for first, count in read_slabs(slab, x, slabs, task.items):
        for row in range(0, count, band):
            rows, position = min(band, count - row), (first + row) // members
            patches = Indirect(slab, 0, slabs.rows[row:], slabs.depths)
            if has_pool:
                out = Matrix(unpooled, 0, width)
            else:
                out = Matrix(output.values, position * width, width)
            multiply_runs(out, start, patches, w, rows, SINGLE, slabs.channels)
            for window in range(rows // members if has_pool else 0):
                store_pooled(output, position + window, unpooled, window * members * width, width)


def weight_grad(conv: Conv, x: Array, dy: Array) -> Array:
    slabs = plan_slabs(conv)
    parts = part_count(slabs.pieces, conv.positions)
    sums = empty((parts, *conv.w_shape), conv.dtype)
    scratch = slabs.size, PATCHES * round_up(conv.filters, conv.lanes)
    job = Job(slabs.pieces, conv.multiply_adds, scratch, conv.dtype, tasks=parts)
    _weight_grad(job, sums.ravel(), x, dy, conv.filters, slabs)
    return sum_parts(sums)


@kernel
def _weight_grad(task: Task, sums: Array, x: Array, dy: Array, filters: int, slabs: Slabs) -> None:
    (slab, packed_dy), depth = task.scratch, len(slabs.depths)
    dw = Matrix(sums, task.number * depth * filters, filters)
    clear(sums, dw.at, depth * filters)
    for first, count in read_slabs(slab, x, slabs, task.items):
        for row in range(0, count, PATCHES):
            rows, at = min(PATCHES, count - row), (first + row) * filters
            if filters == lanes(dy):  # dy is a panel already
                gradients = Panels(dy, at, lanes(dy), filters, rows, filters)
            else:
                gradients = panels(packed_dy, rows, filters)
                pack(gradients, Strided(dy, at, filters, 1))
            transposed = Indirect(slab, 0, slabs.depths, slabs.rows[row:])  # tables swapped: Pᵀ
            multiply(dw, dw, transposed, gradients, depth, SINGLE)
