"""The winograd-thin route: 3×3×3 convolutions of few channels, such as the first layer on a video.

With few channels, a product is too short to repay storing m. So only T and H are transformed. That
leaves 16 small convolutions along W, with 96 products in place of 216, and a tile goes from its
inputs to its outputs in registers.

The number of channels is passed as the length of a tuple, so the compiler unrolls their loop.
"""

from typing import Any

from tinylip_kernels import Array

from ...runtime.jit import inline
from ...runtime.tasks import Job, Task, kernel
from ...simd.tiles import store_strided
from ...simd.vectors import Vector, item, lanes, load, splat
from ..output import Output
from ..shape import Conv
from ..slabs import read_slabs
from ..taps import Taps
from .tiling import Tiling, plan_tiles, store_tiles
from .tiling import fits as fits_tiles
from .transforms import PLANE, add_scaled, transform_inputs, transform_weights, two_outputs

SPAN = 32  # elements of a line that are transformed at once. A tile reads 4 pixels of them.
BAND = 8  # tiles that are written out together


def fits(conv: Conv) -> bool:
    plain = conv.taps == 27 and max(conv.window.dilation) == 1
    return plain and 4 * conv.channels <= SPAN and fits_tiles(conv)


def forward(conv: Conv, output: Output, x: Array, taps: Taps, bias: Array) -> None:
    tiling, u = plan_tiles(conv), transform_weights(taps, axes=2)
    slabs = tiling.slabs
    scratch = slabs.size + SPAN, PLANE * SPAN, BAND * 8 * len(bias)
    job = Job(slabs.pieces, len(u) * slabs.pieces * slabs.piece_rows // 4, scratch, conv.dtype)
    _forward(job, output, x, u, bias, tiling, (0,) * conv.channels)


@kernel
def _forward(
    task: Task, output: Output, x: Array, u: Array, bias: Array, tiling: Tiling, channels: Any
) -> None:
    (slab, v, y), (frame, line, _), width, step = task.scratch, tiling.steps, len(bias), lanes(x)
    for first, count in read_slabs(slab, x, tiling.slabs, task.items):
        v_corner = -SPAN  # where in the slab the contents of v came from
        for start in range(0, count // 8, BAND):
            stop = min(start + BAND, count // 8)
            for i in range(stop - start):
                corner = item(tiling.corners, start + i)
                if corner + 4 * len(channels) > v_corner + SPAN:  # one v serves several tiles
                    v_corner = corner
                    for at in range(0, SPAN, step):
                        transform_inputs(v, at, SPAN, slab, corner + at, (0, frame, line), 0)
                for f in range(0, width, step):
                    operands = v, corner - v_corner, u, f * PLANE * 3 * len(channels), channels
                    store_strided(y, i * 8 * width + f, width, _tile(operands, load(bias, f, step)))
            store_tiles(output, y, width, tiling, range(first // 8 + start, first // 8 + stop))


@inline
def _tile(operands: Any, bias: Vector) -> tuple[Vector, ...]:
    """A tile's 2×2×2 outputs, for one vector of filters: m₀ + m₁ + m₂ and m₁ − m₂ − m₃ along T."""
    zero = splat(operands[0], -0.0)
    m1, m2 = _frame(operands, 1, bias), _frame(operands, 2, zero)
    total, difference = add_scaled(m1, 1, m2), add_scaled(m1, -1, m2)
    earlier = add_scaled(total, 1, _frame(operands, 0, zero))
    return earlier + add_scaled(difference, -1, _frame(operands, 3, zero))


@inline
def _frame(operands: Any, t: int, bias: Vector) -> tuple[Vector, ...]:
    """The 2×2 outputs of one product along T."""
    zero = splat(operands[0], -0.0)  # adding −0 changes nothing, so the compiler leaves it out
    a, b = _along_w(operands, 4 * t, zero), _along_w(operands, 4 * t + 1, bias)
    c, d = _along_w(operands, 4 * t + 2, zero), _along_w(operands, 4 * t + 3, zero)
    left, right = two_outputs((a[0], b[0], c[0], d[0])), two_outputs((a[1], b[1], c[1], d[1]))
    return left[0], right[0], left[1], right[1]


@inline
def _along_w(operands: Any, product: int, start: Vector) -> tuple[Vector, Vector]:
    """One of the 16 convolutions, at two neighbouring pixels."""
    v, v_at, u, u_at, channels = operands
    left, right, depth, step = start, start, 3 * len(channels), lanes(v)
    for k in range(depth):
        w, at = load(u, u_at + (product * depth + k) * step, step), v_at + product * SPAN + k
        left, right = left + item(v, at) * w, right + item(v, at + len(channels)) * w
    return left, right
