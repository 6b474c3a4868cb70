"""The matrix product, cut into blocks that fit the caches. `gemm.multiply` does the arithmetic."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.backends import get_num_threads

from .gemm import Indirect, Matrix, Panels, multiply, offsets, pack, panels, strided
from .memory import bias_or_zeros, ceil_div, empty, flat, float_type, round_up
from .norm import column_sums
from .threads import WORTH_SHARING, kernel, share, task_count
from .vectors import copy, lane_sum, lanes, load, put, splat

__all__ = ["column_sums", "matmul"]

MOST_ROWS, MOST_DEPTH, MOST_COLUMNS = 768, 256, 384  # of a task
FEW_ROWS = 8
TINY = 1 << 16  # multiply-adds. Up to here the call is all the cost, and NumPy's is cheaper.
BAND = 192  # rows of A that pass over a block of B together
BAND_PITCH = 208  # a transposed band's pitch: an odd number of cache lines avoids collisions


class Blocks(NamedTuple):
    """A product's size, and the share of it that one task computes."""

    rows: int
    depth: int
    width: int
    task_rows: int
    task_width: int
    parts: int  # a small result with a long sum is split along the depth, and added up afterwards


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    dtype = float_type(a)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0] or b.dtype != dtype:
        raise ValueError(f"cannot multiply {a.shape} {a.dtype} by {b.shape} {b.dtype}")
    (rows, depth), width = a.shape, b.shape[1]
    if rows * depth * width <= TINY:
        return _biased(a @ b, bias)
    if rows < FEW_ROWS and b.T.flags.carray:
        return _biased(_dot_products(a, b.T), bias)
    if not b.flags.c_contiguous and FEW_ROWS <= rows <= min(64, depth // 2, width // 4):
        return _biased(matmul(b.T, a.T).T.copy(), bias)  # to transpose the small ones instead
    a_data, a_pitch, a_step = strided(a)
    blocks, tasks, work, tables, scratch = _plan(
        rows, depth, width, a_pitch, a_step, get_num_threads()
    )
    out, whole = empty((blocks.parts * rows, width), dtype), blocks.parts == 1
    start = bias_or_zeros(bias if whole else None, width, dtype)
    arguments = blocks, out.ravel(), start, a_data, a_pitch, a_step, *tables, *strided(b)
    _matmul(tasks, work, *arguments, scratch=(scratch, dtype))
    return out if whole else _biased(np.add.reduce(out.reshape(-1, rows, width)), bias)


def _biased(product: Array, bias: Array | None) -> Array:
    if bias is not None:
        product += flat("the bias", bias, product.shape[1:], product.dtype)
    return product


@lru_cache(maxsize=1024)
def _plan(
    rows: int, depth: int, width: int, a_pitch: int, a_step: int, threads: int
) -> tuple[Blocks, int, int, tuple[Array, Array], int]:
    """The blocks, their count and cost, the tables for a band of A, and the size of the scratch."""
    # Only `parts` changes the order of a sum, so it alone must not depend on the threads.
    parts = 1 if rows * width > 64 * 64 else 1 << min(4, max(depth // 512, 1).bit_length() - 1)
    down, across = ceil_div(rows, MOST_ROWS), ceil_div(width, MOST_COLUMNS)
    work = rows * depth * max(width, 8)
    wanted = 1 if work < WORTH_SHARING else threads * (4 if work > 100 * WORTH_SHARING else 1)
    while wanted > 1 and (
        (count := down * across * parts) < wanted or (count % threads and count < 8 * threads)
    ):
        if width // across >= max(96, rows // down):
            across += 1
        elif rows // down >= 16:
            down += 1
        else:
            break
    task_rows = round_up(ceil_div(rows, down), 8)
    task_width = round_up(ceil_div(width, across), 16)
    tasks = ceil_div(rows, task_rows) * ceil_div(width, task_width) * parts
    row_step, depth_step = (a_pitch, 1) if a_step == 1 else (1, BAND_PITCH)
    tables = offsets(BAND, row_step), offsets(MOST_DEPTH, depth_step)
    scratch = min(depth, MOST_DEPTH) * (task_width + BAND_PITCH)
    return Blocks(rows, depth, width, task_rows, task_width, parts), tasks, work, tables, scratch


@kernel
def _matmul(
    task: int,
    worker: int,
    blocks: Blocks,
    out: Array,
    bias: Array,
    a: Array,
    a_pitch: int,
    a_step: int,
    row_table: Array,
    depth_table: Array,
    b: Array,
    b_pitch: int,
    b_step: int,
    scratches: Array,
) -> None:
    scratch = scratches[worker]
    across = (blocks.width + blocks.task_width - 1) // blocks.task_width
    block, part = task // blocks.parts, task % blocks.parts
    top, left = block // across * blocks.task_rows, block % across * blocks.task_width
    bottom = min(top + blocks.task_rows, blocks.rows)
    width = min(blocks.task_width, blocks.width - left)
    first, end = share(part, blocks.parts, blocks.depth)
    deepest = MOST_DEPTH if bottom - top > FEW_ROWS else 16  # B in place: few streams at a time
    for k in range(first, end, deepest):
        depth = min(deepest, end - k)
        if bottom - top <= FEW_ROWS and b_step == 1 and width % lanes(b) == 0:
            block_of_b = Panels(b, k * b_pitch + left, lanes(b), b_pitch, depth, width)  # unpacked
        else:
            pack(scratch, 0, Matrix(b, k * b_pitch + left * b_step, b_pitch), b_step, depth, width)
            block_of_b = panels(scratch, 0, depth, width)
        height = BAND if depth > 16 else 8  # with little to add up, write `out` in long runs
        for row in range(top, bottom, height):
            rows = min(height, bottom - row)
            if a_step == 1:
                band = Indirect(a, row * a_pitch + k, row_table, 0, depth_table)
            else:  # in a transposed A each step of the depth is a jump, so gather the band first
                band = Indirect(scratch, depth * blocks.task_width, row_table, 0, depth_table)
                for i in range(depth):
                    copy(scratch, band.at + i * BAND_PITCH, a, (k + i) * a_step + row, rows)
            target = Matrix(out, (part * blocks.rows + row) * blocks.width + left, blocks.width)
            start = Matrix(bias, left, 0) if k == first else target
            multiply(target, start, band, block_of_b, rows)


def _dot_products(a: Array, rows_of_b: Array) -> Array:
    """Few rows times a transposed matrix: the depth is contiguous in both, and fills the lanes."""
    out = np.empty((len(a), len(rows_of_b)), a.dtype)
    work = 4 * len(a) * rows_of_b.size
    tasks = task_count(len(rows_of_b), work)
    _dots(tasks, work, tasks, out.ravel(), a.flatten(), rows_of_b.ravel(), *out.shape, a.shape[1])
    return out


@kernel
def _dots(
    task: int, _: int, tasks: int, out: Array, a: Array, b: Array, rows: int, width: int, depth: int
) -> None:
    (first, end), step = share(task, tasks, width), lanes(a)
    for column in range(first, end):
        for row in range(rows):
            even, odd, k = splat(a, 0), splat(a, 0), 0  # two sums, so that neither waits
            while k < depth:
                even += load(a, row * depth + k, depth - k) * load(b, column * depth + k, depth - k)
                even, odd, k = odd, even, k + step
            put(out, row * width + column, lane_sum(even + odd))
