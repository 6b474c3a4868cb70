"""3×3 and 3×3×3 convolutions with fewer multiplications: Winograd's F(2, 3) along each axis.

Two adjacent outputs of the kernel (g₀, g₁, g₂) on the inputs d₀ … d₃ take four products, not six:

    m₀ = (d₀ − d₂)·g₀                 m₁ = (d₁ + d₂)·(g₀ + g₁ + g₂)/2         y₀ = m₀ + m₁ + m₂
    m₃ = (d₁ − d₃)·g₂                 m₂ = (d₂ − d₁)·(g₀ − g₁ + g₂)/2         y₁ = m₁ − m₂ − m₃

A 2×2 tile of outputs so takes 16 products for 36, and a 2×2×2 tile 64 for 216. With channels, each
product is a matrix product, beside which the additions are cheap. And a tile is a pooling window.
"""

from functools import cache, reduce
from typing import Any

import numpy as np

from tinylip_kernels import Array

from ...dense.gemm import Matrix, offsets
from ...runtime.jit import either_side, inline, routine
from ...simd.tiles import FOUR, load_each, read, spaced, store_each
from ...simd.vectors import Vector, item, lanes

WEIGHT_RULE = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
OUTER_RULE = ((0, 2, -1), (1, 2, 1), (2, 1, -1), (1, 3, -1))  # d[first] + sign·d[second]
PLANE = 16  # products of a 2×2 tile. A third axis makes four such planes.


@cache
def weight_rule(taps: int, dtype: np.dtype) -> tuple[Array, Array, Array]:
    """The (products, taps) matrix that applies the rule along every axis, and its two tables."""
    rule = np.asarray(reduce(np.kron, [WEIGHT_RULE] * (2 if taps == 9 else 3)), dtype)
    return rule.ravel(), offsets(len(rule), taps), offsets(taps, 1)


@routine
def transform_band(v: Matrix, corners: Array, steps: Any, plane: int, first: int, end: int) -> None:
    """A row of v for each tile at these corners: one plane, of the channels first to end."""
    for i in range(len(corners)):
        corner, out = item(corners, i) + first, v.at + i * v.pitch
        for c in range(0, end - first, lanes(v.data)):
            transform(v.data, corner + c, steps, plane, out + c, block_of(v))


@either_side
def pitch_for(block: int) -> int:
    """Of rows that hold one plane. The odd cache line keeps them from sharing their cache sets."""
    return PLANE * block + 16


@inline
def block_of(planes: Matrix) -> int:
    return int(planes.pitch - 16) // PLANE


@inline
def transform(slab: Array, at: int, steps: Any, plane: int, out: int, pitch: int) -> None:
    """One plane of a tile's inputs, for one vector of channels."""
    outer, down, across = steps
    first, second, sign = OUTER_RULE[plane]
    line, column = spaced(FOUR, 0, 3, across), spaced(FOUR, 0, 3, 4 * pitch)
    at, second = at + first * outer, (second - first) * outer
    a, b = _line(slab, at, line, second, sign), _line(slab, at + down, line, second, sign)
    c = _line(slab, at + 2 * down, line, second, sign)
    d = _line(slab, at + 3 * down, line, second, sign)
    for j in range(4):
        store_each(slab, out + j * pitch, column, _differences((a[j], b[j], c[j], d[j])))


@inline
def _line(slab: Array, at: int, line: Any, second: int, sign: int) -> tuple[Vector, ...]:
    """The rule along four neighbouring pixels, after the rule along the outer axis, if any."""
    d = load_each(slab, at, line)
    if second:
        d = add_scaled(d, sign, load_each(slab, at + second, line))
    return _differences(d)


@inline
def _differences(d: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]


@inline
def two_outputs(m: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return m[0] + m[1] + m[2], m[1] - m[2] - m[3]


@inline
def restore(slab: Array, at: int, plane: int, out: int, width: int, bias: Vector) -> None:
    """Add one plane of products, and `bias`, into a tile's outputs, for one vector of filters."""
    line, down = spaced(FOUR, 0, 3, width), 4 * width
    a, b = two_outputs(read(slab, at, width, FOUR)), two_outputs(read(slab, at + down, width, FOUR))
    c = two_outputs(read(slab, at + 2 * down, width, FOUR))
    d = two_outputs(read(slab, at + 3 * down, width, FOUR))
    left = two_outputs((a[0], b[0] + bias, c[0], d[0]))  # m₁ is a part of both
    right = two_outputs((a[1], b[1] + bias, c[1], d[1]))
    m = left[0], right[0], left[1], right[1]
    if plane <= 1:  # along the outer axis, y₀ starts with m₀, and y₁ with m₁
        store_each(slab, out + plane * down, line, m)
    if 1 <= plane <= 2:
        store_each(slab, out, line, add_scaled(load_each(slab, out, line), 1, m))
    if plane >= 2:
        store_each(slab, out + down, line, add_scaled(load_each(slab, out + down, line), -1, m))


@inline
def add_scaled(a: tuple[Vector, ...], scale: int, b: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2], a[3] + scale * b[3]
