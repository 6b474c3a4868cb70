"""3×3 and 3×3×3 convolutions with fewer multiplications: Winograd's F(2, 3) along each axis.

Two adjacent outputs of the kernel (g₀, g₁, g₂) on the inputs d₀ … d₃ take four products, not six:

    m₀ = (d₀ − d₂)·g₀                 m₁ = (d₁ + d₂)·(g₀ + g₁ + g₂)/2         y₀ = m₀ + m₁ + m₂
    m₃ = (d₁ − d₃)·g₂                 m₂ = (d₂ − d₁)·(g₀ − g₁ + g₂)/2         y₁ = m₁ − m₂ − m₃

So m = v·u, where v is the *input transform* of d, u = G·g is the *weight transform*, and y is the
*output transform* of m. A 2×2 *tile* of outputs takes a *plane* of 16 products in place of 36, and
a 2×2×2 tile takes four planes in place of 216. With channels, each product is a matrix product,
beside which the additions are cheap.
"""

from functools import cache, reduce
from typing import Any

import numpy as np

from tinylip_kernels import Array

from ...dense.gemm import SINGLE, Indirect, Matrix, Panels, multiply, offsets
from ...runtime.jit import inline, jitable, routine
from ...runtime.memory import cache_aligned, ceil_div, lane_count
from ...runtime.tasks import Job, Task, kernel
from ...simd.tiles import FOUR, load_each, load_strided, spaced, store_each
from ...simd.vectors import Vector, clear, item, lanes
from ..taps import Taps, pack_taps

G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
PLANE = 16
PLANE_INPUTS = ((0, 2, -1), (1, 2, 1), (2, 1, -1), (1, 3, -1))  # (i, j, sign): d[i] + sign·d[j]


@jitable
def plane_pitch(width: int) -> int:
    """Room for 16 rows of this width. One more cache line puts each plane in other cache sets."""
    return PLANE * width + 16


@cache
def weight_matrix(taps: int, dtype: np.dtype) -> tuple[Array, Array, Array]:
    """G along every axis, as a flat (products, taps) matrix, with its row and column tables."""
    matrix = np.asarray(reduce(np.kron, [G] * (2 if taps == 9 else 3)), dtype)
    return matrix.ravel(), offsets(len(matrix), taps), offsets(taps, 1)


def transform_weights(taps: Taps, axes: int) -> Array:
    """u, along the first two or three axes. It has a panel for each vector of filters, which holds
    the weights of one product after the other."""
    dtype, step = taps.data.dtype, lane_count(taps.data.dtype)
    size = len(taps.starts) // 3**axes * taps.inputs * step  # of one product in one panel
    panels = ceil_div(taps.outputs, step)
    u = cache_aligned((panels * 4**axes * size,), dtype)
    job = Job(panels, 32 * len(u), (3**axes * size, size), dtype, tasks=panels)
    _transform_panel(job, u, weight_matrix(3**axes, dtype), tuple(taps))
    return u


@kernel
def _transform_panel(task: Task, u: Array, matrix: Any, fields: Any) -> None:
    (packed, zeros), (entries, by_product, by_tap), taps = task.scratch, matrix, Taps(*fields)
    size, step, column = len(zeros), lanes(u), task.number * lanes(u)
    pack_taps(packed, taps, range(len(taps.starts)), column, min(step, taps.outputs - column))
    clear(zeros, 0, size)
    out = Matrix(u, task.number * len(by_product) * size, size)
    g = Indirect(entries, 0, by_product, by_tap)
    w = Panels(packed, 0, step, size, len(by_tap), size)
    multiply(out, Matrix(zeros, 0, 0), g, w, len(by_product), SINGLE)


@routine
def transform_band(
    v: Array, width: int, slab: Array, corners: Array, steps: Any, plane: int, channels: int
) -> None:
    """One plane of v for the tile at each corner. Each tile gets 16 rows of `width` channels."""
    for i in range(len(corners)):
        corner, out = item(corners, i), i * plane_pitch(width)
        for c in range(0, channels, lanes(v)):
            transform_inputs(v, out + c, width, slab, corner + c, steps, plane)


@inline
def transform_inputs(
    v: Array, out: int, pitch: int, slab: Array, at: int, steps: Any, plane: int
) -> None:
    """One plane of one tile's v, for one vector of channels."""
    outer, down, across = steps
    i, j, sign = PLANE_INPUTS[plane]
    line, column = spaced(FOUR, 0, 3, across), spaced(FOUR, 0, 3, 4 * pitch)
    at, other = at + i * outer, (j - i) * outer
    a, b = _line(slab, at, line, other, sign), _line(slab, at + down, line, other, sign)
    c = _line(slab, at + 2 * down, line, other, sign)
    d = _line(slab, at + 3 * down, line, other, sign)
    for k in range(4):
        store_each(v, out + k * pitch, column, _four_inputs((a[k], b[k], c[k], d[k])))


@inline
def _line(slab: Array, at: int, line: Any, other: int, sign: int) -> tuple[Vector, ...]:
    """The transform along the outer axis, if there is one, and then along four pixels."""
    d = load_each(slab, at, line)
    if other:
        d = add_scaled(d, sign, load_each(slab, at + other, line))
    return _four_inputs(d)


@inline
def _four_inputs(d: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]


@inline
def two_outputs(m: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return m[0] + m[1] + m[2], m[1] - m[2] - m[3]


@inline
def transform_outputs(
    y: Array, out: int, m: Array, at: int, width: int, plane: int, bias: Vector
) -> None:
    """Add one plane of m, and `bias`, into a tile's outputs, for one vector of filters."""
    line, down = spaced(FOUR, 0, 3, width), 4 * width
    a = two_outputs(load_strided(m, at, width, FOUR))
    b = two_outputs(load_strided(m, at + down, width, FOUR))
    c = two_outputs(load_strided(m, at + 2 * down, width, FOUR))
    d = two_outputs(load_strided(m, at + 3 * down, width, FOUR))
    left = two_outputs((a[0], b[0] + bias, c[0], d[0]))  # both outputs add m₁, and so the bias
    right = two_outputs((a[1], b[1] + bias, c[1], d[1]))
    square = left[0], right[0], left[1], right[1]
    if plane <= 1:  # along the outer axis, y₀ starts with m₀, and y₁ with m₁
        store_each(y, out + plane * down, line, square)
    if 1 <= plane <= 2:
        store_each(y, out, line, add_scaled(load_each(y, out, line), 1, square))
    if plane >= 2:
        store_each(y, out + down, line, add_scaled(load_each(y, out + down, line), -1, square))


@inline
def add_scaled(a: tuple[Vector, ...], scale: int, b: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2], a[3] + scale * b[3]
