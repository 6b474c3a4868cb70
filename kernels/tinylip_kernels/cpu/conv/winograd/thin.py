"""3×3×3 convolutions of a few channels, such as the first layer on a video.

Here a product of Winograd's is too short to repay its trip through memory. So the rule is applied
along T and H alone. That leaves 16 small convolutions along W, with 96 products for 216, and a
tile goes from its inputs to its outputs in registers.

The channels come as the length of a tuple. So the compiler knows their number, and turns the loops
over them into straight code.
"""

from typing import Any

from tinylip_kernels import Array

from ...dense.gemm import Matrix
from ...runtime.jit import inline
from ...runtime.memory import round_up
from ...runtime.threads import kernel, share
from ...simd.tiles import write
from ...simd.vectors import Vector, item, lanes, load, splat
from ..slabs import transfer
from .places import store_tiles
from .rules import PLANE, add_scaled, transform, two_outputs
from .tiling import Tiling

SPAN = 32  # elements of a line that are transformed at once
BAND = 8  # tiles that wait to be pooled


def convolve(
    work: int, tasks: int, target: Any, x: Array, weights: Array, bias: Array, tiling: Tiling
) -> None:
    v_at, channels = round_up(tiling.size + SPAN, 16), (0,) * tiling.slabs.channels
    scratch = v_at + PLANE * SPAN + BAND * 8 * round_up(len(bias), 16), x.dtype
    _convolve(work, tasks, tasks, target, x, weights, bias, channels, tiling, v_at, scratch=scratch)


@kernel
def _convolve(
    task: int,
    worker: int,
    tasks: int,
    target: Any,
    x: Array,
    weights: Array,
    bias: Array,
    channels: Any,
    tiling: Tiling,
    v_at: int,
    scratches: Array,
) -> None:
    slab, slabs, (frame, line, _) = scratches[worker], tiling.slabs, tiling.steps
    filters, step, filter_size = len(bias), lanes(x), PLANE * 3 * len(channels)
    y = Matrix(slab, v_at + PLANE * SPAN, round_up(filters, step))
    first, end = share(task, tasks, slabs.pieces)
    for piece in range(first, end, slabs.per_slab):
        count, known = min(slabs.per_slab, end - piece), -SPAN
        transfer(slab, x, slabs, piece, count, True)
        for start in range(0, count * slabs.piece_rows // 8, BAND):
            stop = min(start + BAND, count * slabs.piece_rows // 8)
            for i in range(stop - start):
                corner = item(tiling.corners, start + i)
                if corner + 4 * len(channels) > known + SPAN:  # one transform serves several tiles
                    known = corner
                    for at in range(0, SPAN, step):
                        transform(slab, corner + at, (0, frame, line), 0, v_at + at, SPAN)
                for f in range(0, filters, step):
                    job = slab, v_at + corner - known, weights, f * filter_size, channels
                    outputs = _tile(job, load(bias, f, filters - f))
                    write(slab, y.at + i * 8 * y.pitch + f, y.pitch, outputs)
            store_tiles(target, y, tiling, piece, (start, stop))


@inline
def _tile(job: Any, bias: Vector) -> tuple[Vector, ...]:
    """A tile's 2×2×2 outputs, for one vector of filters."""
    zero = splat(job[0], -0.0)
    m1, m2 = _frame(job, 1, bias), _frame(job, 2, zero)
    total, difference = add_scaled(m1, 1, m2), add_scaled(m1, -1, m2)
    return add_scaled(total, 1, _frame(job, 0, zero)) + add_scaled(
        difference, -1, _frame(job, 3, zero)
    )


@inline
def _frame(job: Any, t: int, bias: Vector) -> tuple[Vector, ...]:
    """The 2×2 outputs of one product along T."""
    zero = splat(job[0], -0.0)  # adding this changes nothing, so the compiler can leave it out
    a, b = _along_w(job, 4 * t, zero), _along_w(job, 4 * t + 1, bias)
    c, d = _along_w(job, 4 * t + 2, zero), _along_w(job, 4 * t + 3, zero)
    left, right = two_outputs((a[0], b[0], c[0], d[0])), two_outputs((a[1], b[1], c[1], d[1]))
    return left[0], right[0], left[1], right[1]


@inline
def _along_w(job: Any, point: int, start: Vector) -> tuple[Vector, Vector]:
    """One of the 16 convolutions, at two neighbouring pixels."""
    slab, v_at, weights, u_at, channels = job
    left, right, depth, step = start, start, 3 * len(channels), lanes(slab)
    for k in range(depth):
        u, at = load(weights, u_at + (point * depth + k) * step, step), v_at + point * SPAN + k
        left, right = left + item(slab, at) * u, right + item(slab, at + len(channels)) * u
    return left, right
