"""The matrix product, cut into blocks that fit the caches and are shared among the threads."""

from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty

from ..runtime.atomics import package
from ..runtime.jit import inline, jitable, routine
from ..runtime.memory import NOTHING, ceil_div, flat, float_type, round_up
from ..runtime.tasks import Job, Task, kernel, regions, room_for, share, task_count
from ..runtime.threads import THREADS, WORTH_SHARING, driver, spread
from ..simd.vectors import WIDE, clear, lane_sum, lanes, load, load_wide, put, splat, store
from .gemm import DEPTH_BLOCK, SINGLE, Indirect, Matrix, Panels, multiply
from .packing import Strided, pack, panels, starting_at, strided, transposed

MOST_ROWS, MOST_COLUMNS = 768, 384  # of a task
FEW_ROWS = 8  # too few to repay the packing of B
TINY = 1 << 16  # multiply-adds. Up to here the call is all the cost, and NumPy's is cheaper.
BAND = 96  # rows of A in one call of the microkernel

# A worker's scratch: A's two tables (an index takes two floats), zeros, and the packed A and B.
REGIONS = 2 * BAND, 2 * DEPTH_BLOCK, MOST_COLUMNS, BAND * DEPTH_BLOCK, DEPTH_BLOCK * MOST_COLUMNS
SCRATCH = room_for(REGIONS)


class Blocks(NamedTuple):
    """A product's size, and the share of it that one task computes."""

    rows: int
    depth: int
    width: int
    task_rows: int
    task_width: int
    parts: int  # of the depth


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
        return _biased(matmul(b.T, a.T).T.copy(), bias)  # transposes the two small matrices
    out, sums = empty((rows, width), dtype), empty((partial_sums_size(rows, depth, width),), dtype)
    start = NOTHING[dtype] if bias is None else flat("the bias", bias, (width,), dtype)
    sizes, work = (rows, depth, width), rows * depth * max(width, 8)
    _matmul(work, out.ravel(), start, strided(a), strided(b), sizes, sums, scratch=(SCRATCH, dtype))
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
def product(workspace: Any, out: Array, bias: Array, a: Strided, b: Strided, sizes: Any) -> None:
    """In a driver: out = A·B + bias, which may be empty. `sizes` is the rows, depth and width.

    `workspace` is the board, an array of `partial_sums_size`, and each worker's `SCRATCH`.
    """
    (board, sums, scratches), (rows, depth, width) = workspace, sizes
    if rows * depth * width == 0:
        for at in range(rows * width):
            put(out, at, bias[at % width] if len(bias) else 0)
        return
    blocks = _cut(board[THREADS], rows, depth, width)
    tasks = ceil_div(rows, blocks.task_rows) * ceil_div(width, blocks.task_width) * blocks.parts
    spread(board, tasks, package(_multiply_block, (blocks, (out, sums, bias), a, b, scratches)))
    if blocks.parts > 1:
        _add_up(board, out[: rows * width], out, sums, blocks.parts - 1)


@jitable
def _part_count(rows: int, depth: int, width: int) -> int:
    """A small result with a long sum is split along the depth, and added up afterwards.

    That changes the order of the sum, so the shape alone decides, and not the number of threads.
    """
    parts, size = 1, rows * width
    shallowest = 224 if size <= 1 << 14 else 448
    while parts < 16 and 2 * parts * shallowest <= depth and 2 * parts * size <= 1 << 19:
        parts *= 2
    return parts


def partial_sums_size(rows: int, depth: int, width: int) -> int:
    """Room for the sums of all parts of the depth but the first, which go straight to `out`."""
    return (_part_count(rows, depth, width) - 1) * rows * width


@inline
def _cut(threads: int, rows: int, depth: int, width: int) -> Blocks:
    """Cut the longer side of the blocks again, until the threads can share them evenly."""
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
def _multiply_block(
    task: int, worker: int, blocks: Blocks, arrays: Any, a: Strided, b: Strided, scratches: Array
) -> None:
    (out, sums, bias), step = arrays, lanes(a.data)
    a_rows, a_depths, zeros, packed_a, packed_b = regions(scratches[worker], REGIONS)
    row_table, depth_table = a_rows.view(np.int64), a_depths.view(np.int64)
    across = ceil_div(blocks.width, blocks.task_width)
    part, block = divmod(task, ceil_div(blocks.rows, blocks.task_rows) * across)
    top, left = block // across * blocks.task_rows, block % across * blocks.task_width
    height = min(blocks.task_rows, blocks.rows - top)
    width = min(blocks.task_width, blocks.width - left)
    first, end = share(part, blocks.parts, blocks.depth)
    target, corner = sums if part else out, (max(part - 1, 0) * blocks.rows + top) * blocks.width
    clear(zeros, 0, width)
    start = Matrix(bias, left, 0) if len(bias) and not part else Matrix(zeros, 0, 0)

    # For few rows, B is read in place. Its rows may be far apart: then read few of them at a time.
    b_in_place = height <= FEW_ROWS and b.step == 1
    depth_step = 16 if b_in_place and b.pitch > 128 else DEPTH_BLOCK
    depth_step = ceil_div(end - first, ceil_div(end - first, depth_step))  # equal steps
    band_rows = min(height, BAND if depth_step > 16 else 24)  # short sums: write few rows at once
    pack_a = a.step > 1  # a transposed A would be read with a jump for each k
    for k in range(depth_step):
        put(depth_table, k, k * step if pack_a else k * a.step)
    for k in range(first, end, depth_step):
        depth, source = min(depth_step, end - k), starting_at(b, k, left)
        if b_in_place and source.at + (depth - 1) * b.pitch + round_up(width, step) <= len(b.data):
            block_of_b = Panels(b.data, source.at, step, b.pitch, depth, width)
        else:
            block_of_b = panels(packed_b, depth, width)
            pack(block_of_b, source)
        for r in range(band_rows):
            put(row_table, r, r // step * step * depth + r % step if pack_a else r * a.pitch)
        for row in range(0, height, band_rows):
            rows, source = min(band_rows, height - row), starting_at(a, top + row, k)
            band = Indirect(a.data, source.at, row_table, depth_table)
            if pack_a:
                pack(panels(packed_a, depth, rows), transposed(source))
                band = Indirect(packed_a, 0, row_table, depth_table)
            result = Matrix(target, corner + row * blocks.width + left, blocks.width)
            multiply(result, start if k == first else result, band, block_of_b, rows, SINGLE)


def sum_parts(parts: Array) -> Array:
    """parts.sum(axis=0), shared among the threads."""
    total = empty(parts.shape[1:], parts.dtype)
    _sum_parts(32 * parts.size, total.ravel(), parts.ravel(), len(parts))
    return total


@driver
def _sum_parts(board: Array, total: Array, parts: Array, count: int) -> None:
    _add_up(board, total, parts, parts[len(total) :], count - 1)


@inline
def _add_up(board: Array, total: Array, start: Array, parts: Array, count: int) -> None:
    """In a driver: total = start + `count` more arrays of that size, which lie end to end."""
    tasks = task_count(board[THREADS], len(total), 32 * (count + 1) * len(total))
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


def _dot_products(a: Array, b_transposed: Array) -> Array:
    """Few rows times a transposed matrix: the depth is contiguous in both, and fills the lanes."""
    out = empty((len(a), len(b_transposed)), a.dtype)
    job = Job(len(b_transposed), work=4 * len(a) * b_transposed.size)
    _dot_columns(job, out, a.flatten(), b_transposed.ravel(), a.shape[1])
    return out


@kernel
def _dot_columns(task: Task, out: Array, a: Array, b: Array, depth: int) -> None:
    for column in task.items:
        for row in range(len(out)):
            even, odd, k = splat(a, 0), splat(a, 0), 0  # two sums, so that neither waits
            while k < depth:
                even += load(a, row * depth + k, depth - k) * load(b, column * depth + k, depth - k)
                even, odd, k = odd, even, k + lanes(a)
            out[row, column] = lane_sum(even + odd)
