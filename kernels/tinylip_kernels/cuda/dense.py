"""The matrix product and column sums. cuBLAS is not used: CuPy cannot record it in a graph."""

from math import prod
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import expect

from .device import empty
from .launch import GRID_LIMIT, Kernel, kernel
from .tiles import TILE_THREADS, column_grid, tiling


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    (rows, steps), columns = a.shape, b.shape[-1]
    expect("the right matrix", b, (steps, columns), a.dtype)
    if bias is not None:
        expect("the bias", bias, (columns,), a.dtype)
    tile = tiling(rows, columns, steps)
    parts = empty((tile.parts, rows, columns), a.dtype)
    launch = kernel("dense.cu", "matmul", a.dtype, TILE_COLUMNS=tile.columns)
    operands = (*_as_stored(a), *_as_stored(b), bias)
    launch((tile.tiles, tile.parts), TILE_THREADS, *operands, parts, rows, columns, steps)
    return add_parts(parts)


def matmul_stacks(a: Array, b: Array) -> Array:
    """(..., M, K) @ (..., K, N), with the leading axes broadcast as in NumPy."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    count, (rows, steps), columns = prod(stack), a.shape[-2:], b.shape[-1]
    expect("the right matrices", b, (*b.shape[:-2], steps, columns), a.dtype)
    a, b = (np.broadcast_to(x, stack + x.shape[-2:]).reshape(count, *x.shape[-2:]) for x in (a, b))
    products, tile = empty((count, rows, columns), a.dtype), tiling(rows, columns)
    launch = kernel("dense.cu", "matmul", a.dtype, TILE_COLUMNS=tile.columns)
    for first in range(0, count, GRID_LIMIT):
        some_a, some_b, out = (x[first : first + GRID_LIMIT] for x in (a, b, products))
        operands = (some_a, False, some_b, False, None)
        launch((tile.tiles, 1, len(out)), TILE_THREADS, *operands, out, rows, columns, steps)
    return products.reshape(*stack, rows, columns)


def column_sums(x: Array) -> Array:
    return sum_columns(kernel("sums.cu", "column_sums", x.dtype), x)


def sum_columns(launch: Kernel, x: Array, *others: Any) -> Array:
    """Run a kernel built on columns.cuh, which takes (x, *others, parts, rows, columns)."""
    rows, columns = x.shape
    blocks, threads = column_grid(rows, columns)
    parts = empty((blocks[1], columns), x.dtype)
    launch(blocks, threads, x, *others, parts, rows, columns)
    return add_parts(parts)


def add_parts(parts: Array) -> Array:
    """Add up partial sums: (parts, *shape) -> shape."""
    count, *shape = parts.shape
    total = parts if count == 1 else column_sums(parts.reshape(count, prod(shape)))
    return total.reshape(shape)


def _as_stored(matrix: Array) -> tuple[Array, bool]:
    """The matrix as it is stored, and whether that is its transpose. This avoids a copy."""
    return (matrix.T, True) if matrix.flags.f_contiguous else (matrix, False)
