"""The matrix product, cut into blocks that fit the caches. `gemm.multiply` does the arithmetic."""

from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty

from ..norm import column_sums
from ..runtime.atomics import package
from ..runtime.jit import either_side, inline, routine
from ..runtime.memory import NOTHING, ceil_div, flat, float_type, round_up
from ..runtime.threads import (
    THREADS,
    WORTH_SHARING,
    driver,
    kernel,
    share,
    spread,
    task_count,
    tasks_for,
)
from ..simd.vectors import WIDE, clear, lane_sum, lanes, load, load_wide, put, splat, store
from .gemm import (
    DEPTH_BLOCK,
    Indirect,
    Matrix,
    Panels,
    Strided,
    multiply,
    pack,
    panels,
    starting_at,
    strided,
    transposed,
)

__all__ = ["column_sums", "matmul"]

MOST_ROWS, MOST_COLUMNS = 768, 384  # of a task
FEW_ROWS = 8
TINY = 1 << 16  # multiply-adds. Up to here the call is all the cost, and NumPy's is cheaper.
BAND = 96  # rows of A that pass over a block of B together

# A worker's scratch holds the tables for a band of A, a row of zeros, that band, and a block of B.
ZEROS_AT = 2 * (BAND + DEPTH_BLOCK)
BAND_AT = ZEROS_AT + MOST_COLUMNS
BLOCK_AT = BAND_AT + BAND * DEPTH_BLOCK
SCRATCH = BLOCK_AT + DEPTH_BLOCK * MOST_COLUMNS


class Blocks(NamedTuple):
    """A product's size, and the share of it that one task computes."""

    rows: int
    depth: int
    width: int
    task_rows: int
    task_width: int
    parts: int


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    dtype = float_type(a)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0] or b.dtype != dtype:
        raise ValueError(f"cannot multiply {a.shape} {a.dtype} by {b.shape} {b.dtype}")
    (rows, depth), width = a.shape, b.shape[1]
    if rows * depth * width <= TINY:
        return _biased(a.dot(b), bias)
    if rows < FEW_ROWS and b.T.flags.carray:
        return _biased(_dot_products(a, b.T), bias)
    if b.size >= 1 << 20 and b.T.flags.carray and rows <= min(64, depth // 2, width // 4):
        return _biased(matmul(b.T, a.T).T.copy(), bias)  # to transpose the small ones instead
    out, sums = empty((rows, width), dtype), empty((spare_size(rows, depth, width),), dtype)
    start = NOTHING[dtype] if bias is None else flat("the bias", bias, (width,), dtype)
    arguments = out.ravel(), start, strided(a), strided(b), (rows, depth, width), sums
    _matmul(rows * depth * max(width, 8), *arguments, scratch=(SCRATCH, dtype))
    return out


def _biased(product: Array, bias: Array | None) -> Array:
    if bias is not None:
        product += flat("the bias", bias, product.shape[1:], product.dtype)
    return product


@driver
def _matmul(
    board: Array, out: Array, bias: Array, a: Any, b: Any, sizes: Any, sums: Array, scratches: Array
) -> None:
    product((board, sums, scratches), out, bias, Strided(*a), Strided(*b), sizes)


@routine
def product(tools: Any, out: Array, bias: Array, a: Strided, b: Strided, sizes: Any) -> None:
    """In a driver: out = A·B + bias, which may be empty. `sizes` is the rows, depth and width.

    `tools` is the board, an array of `spare_size`, and rows of `SCRATCH`.
    """
    (board, sums, scratches), (rows, depth, width) = tools, sizes
    if rows * depth * width == 0:
        for at in range(rows * width):
            put(out, at, bias[at % width] if len(bias) else 0)
        return
    blocks = _cut(board[THREADS], rows, depth, width)
    tasks = ceil_div(rows, blocks.task_rows) * ceil_div(width, blocks.task_width) * blocks.parts
    spread(board, tasks, package(_block, (blocks, out, sums, bias, a, b, scratches)))
    if blocks.parts > 1:
        add_up(board, out[: rows * width], out, sums, blocks.parts - 1)


@either_side
def _part_count(rows: int, depth: int, width: int) -> int:
    """A small result with a long sum is split along the depth, and added up afterwards.

    That changes the order of the sum, so the shape alone decides, and not the number of threads.
    """
    parts, size = 1, rows * width
    shallowest = 224 if size <= 1 << 14 else 448
    while parts < 16 and 2 * parts * shallowest <= depth and 2 * parts * size <= 1 << 19:
        parts *= 2
    return parts


def spare_size(rows: int, depth: int, width: int) -> int:
    """Room for the sums of all parts but the first."""
    return (_part_count(rows, depth, width) - 1) * rows * width


@inline
def _cut(threads: int, rows: int, depth: int, width: int) -> Blocks:
    parts, work = _part_count(rows, depth, width), rows * depth * max(width, 8)
    down, across = ceil_div(rows, MOST_ROWS), ceil_div(width, MOST_COLUMNS)
    wanted = 1 if work < WORTH_SHARING else threads * (4 if work > 100 * WORTH_SHARING else 1)
    while threads > 1 and wanted > 1:
        count = down * across * parts
        if count >= wanted and (count % threads == 0 or count >= 8 * threads):
            break
        if width // across >= max(96, rows // down):
            across += 1
        elif rows // down >= 16:
            down += 1
        else:
            break
    task_rows, task_width = ceil_div(rows, down), ceil_div(width, across)
    return Blocks(rows, depth, width, round_up(task_rows, 8), round_up(task_width, 16), parts)


@routine
def _block(
    task: int,
    worker: int,
    blocks: Blocks,
    out: Array,
    sums: Array,
    bias: Array,
    a: Strided,
    b: Strided,
    scratches: Array,
) -> None:
    scratch, step = scratches[worker], lanes(out)
    down, across = (
        ceil_div(blocks.rows, blocks.task_rows),
        ceil_div(blocks.width, blocks.task_width),
    )
    part, block = task // (down * across), task % (down * across)
    top, left = block // across * blocks.task_rows, block % across * blocks.task_width
    height = min(blocks.task_rows, blocks.rows - top)
    width = min(blocks.task_width, blocks.width - left)
    first, end = share(part, blocks.parts, blocks.depth)
    target, corner = sums if part else out, (max(part - 1, 0) * blocks.rows + top) * blocks.width
    clear(scratch, ZEROS_AT, width)
    opening = Matrix(bias, left, 0) if len(bias) and not part else Matrix(scratch, ZEROS_AT, 0)

    # Few rows would not repay the packing of B. Read in place, it must be few streams at a time.
    in_place = height <= FEW_ROWS and b.step == 1
    deepest = 16 if in_place and b.pitch > 128 else DEPTH_BLOCK
    deepest = ceil_div(end - first, ceil_div(end - first, deepest))
    band_rows = min(height, BAND if deepest > 16 else 24)  # with little to add up, write long runs
    gathered = a.step > 1  # in a transposed A each step of the depth is a jump, so it is packed too
    row_table = scratch[:ZEROS_AT].view(np.int64)
    depth_table = row_table[BAND:]
    for k in range(deepest):
        put(depth_table, k, k * step if gathered else k * a.step)
    for k in range(first, end, deepest):
        depth, source = min(deepest, end - k), starting_at(b, k, left)
        if in_place and source.at + (depth - 1) * b.pitch + round_up(width, step) <= len(b.data):
            block_of_b = Panels(b.data, source.at, step, b.pitch, depth, width)
        else:
            pack(scratch, BLOCK_AT, source, depth, width)
            block_of_b = panels(scratch, BLOCK_AT, depth, width)
        for r in range(band_rows):
            put(row_table, r, r // step * step * depth + r % step if gathered else r * a.pitch)
        for row in range(0, height, band_rows):
            rows, source = min(band_rows, height - row), starting_at(a, top + row, k)
            band = Indirect(a.data, source.at, row_table, 0, depth_table)
            if gathered:
                pack(scratch, BAND_AT, transposed(source), depth, rows)
                band = Indirect(scratch, BAND_AT, row_table, 0, depth_table)
            result = Matrix(target, corner + row * blocks.width + left, blocks.width)
            multiply(result, opening if k == first else result, band, block_of_b, rows)


def summed(parts: Array) -> Array:
    """The sum over the first axis, as a new array."""
    total = empty(parts.shape[1:], parts.dtype)
    _sum_all(32 * parts.size, total.ravel(), parts.ravel(), len(parts))
    return total


@driver
def _sum_all(board: Array, total: Array, parts: Array, count: int) -> None:
    add_up(board, total, parts, parts[len(total) :], count - 1)


@inline
def add_up(board: Array, total: Array, start: Array, parts: Array, count: int) -> None:
    """In a driver: total = start + so many more arrays of that size, which lie end to end."""
    tasks = tasks_for(board[THREADS], len(total), 32 * (count + 1) * len(total))
    spread(board, tasks, package(_add_parts, (tasks, total, start, parts, count)))


@routine
def _add_parts(
    task: int, _: int, tasks: int, total: Array, start: Array, parts: Array, count: int
) -> None:
    (first, end), step = share(task, tasks, len(total)), WIDE * lanes(total)
    for at in range(first, end, step):
        vector = load_wide(start, at, end - at)
        for part in range(count):
            vector += load_wide(parts, part * len(total) + at, end - at)
        store(total, at, end - at, vector)


def _dot_products(a: Array, rows_of_b: Array) -> Array:
    """Few rows times a transposed matrix: the depth is contiguous in both, and fills the lanes."""
    out = empty((len(a), len(rows_of_b)), a.dtype)
    work = 4 * len(a) * rows_of_b.size
    tasks = task_count(len(rows_of_b), work)
    _dots(work, tasks, tasks, out.ravel(), a.flatten(), rows_of_b.ravel(), *out.shape, a.shape[1])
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
