"""The one inner loop behind dense layers, convolutions and recurrent layers: out = start + A·B.

Two ideas make it fast and general:

- A tile of `out` stays in registers while the whole depth streams past it.
- A is never laid out as a matrix. Its entry (r, k) is data[at + rows[r] + depths[k]], with two
  small tables. The same loop then reads a matrix, its transpose, or every patch of an image.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import copied

from ..runtime.atomics import package
from ..runtime.jit import cpu_features, inline, routine, vector_bytes
from ..runtime.memory import ceil_div, round_up
from ..runtime.threads import THREADS, share, spread, tasks_for
from ..simd.tiles import (
    EIGHT,
    FOUR,
    NINE,
    ONE,
    SIX,
    THREE,
    TWO,
    add_merged,
    add_outer,
    add_pairs,
    load_each,
    load_tile,
    look_up,
    spaced,
    store_tile,
    transpose_square,
    zero_tile,
)
from ..simd.vectors import item, keep_rolled, lanes, load, put, splat, store

# Tile shapes, as tuples whose lengths are the rows and the vectors per row. The sums and
# their operands must fit in the registers: 32 with AVX-512 or NEON, otherwise 16.
MANY_REGISTERS = vector_bytes() == 64 or "neon" in cpu_features()
ROWS_BY_TWO, ROWS_BY_THREE = (EIGHT, SIX) if MANY_REGISTERS else (SIX, FOUR)

DEPTH_BLOCK = 256 if vector_bytes() < 64 else 384  # so that a strip of B stays close at hand
PATCHES = 240  # rows of one product in a convolution: whole tiles of 4, 6 or 8
PACK_COST = 16  # of an element, in multiply-adds


class Matrix(NamedTuple):
    """Entry (r, c) is data[at + r·pitch + c]. A pitch of 0 repeats one row, such as a bias.

    In place of the pitch there can be a table of the rows.
    """

    data: Array
    at: int
    pitch: Any


class Strided(NamedTuple):
    """Entry (r, c) is data[at + r·pitch + c·step], so a transpose is no copy."""

    data: Array
    at: int
    pitch: int
    step: int


@inline
def transposed(matrix: Strided) -> Strided:
    return Strided(matrix.data, matrix.at, matrix.step, matrix.pitch)


@inline
def starting_at(matrix: Strided, row: int, column: int) -> Strided:
    at = matrix.at + row * matrix.pitch + column * matrix.step
    return Strided(matrix.data, at, matrix.pitch, matrix.step)


class Indirect(NamedTuple):
    """Entry (r, k) is data[at + rows[first_row + r] + depths[k]]."""

    data: Array
    at: int
    rows: Array
    first_row: int
    depths: Array


class Panels(NamedTuple):
    """A (depth, width) matrix, in which vector v of row k is at data[at + v·across + k·down].

    In place of `down` there can be a table of the rows.
    """

    data: Array
    at: int
    across: int
    down: Any
    depth: int
    width: int


class Series(NamedTuple):
    """So many products of one shape, and how far each matrix moves from one to the next."""

    length: int
    out: int
    start: int
    a: int
    b: int


SINGLE = Series(1, 0, 0, 0, 0)


@inline
def panels(packed: Array, at: int, depth: int, width: int) -> Panels:
    """B as `pack` leaves it."""
    return Panels(packed, at, depth * lanes(packed), lanes(packed), depth, width)


@lru_cache(maxsize=256)
def offsets(count: int, step: int) -> Array:
    """The table for one axis of an ordinary matrix."""
    return np.arange(count, dtype=np.int64) * step


@inline
def multiply(out: Matrix, start: Matrix, a: Indirect, b: Panels, rows: int) -> None:
    """out = start + A·B, for so many rows of A."""
    multiply_series(out, start, a, b, rows, SINGLE)


@routine
def multiply_series(
    out: Matrix, start: Matrix, a: Indirect, b: Panels, rows: int, series: Series
) -> None:
    """Several such products. Small ones would spend a tenth of their time on separate calls."""
    vectors = (b.width + lanes(b.data) - 1) // lanes(b.data)
    # A tile that hangs over the last row wastes its work, so prefer the height that fits.
    wide = round_up(rows, len(ROWS_BY_THREE)) <= round_up(rows, len(ROWS_BY_TWO))
    for first in range(0, max(b.depth, 1), DEPTH_BLOCK):
        last = min(first + DEPTH_BLOCK, b.depth)
        vector = 0
        while vector < vectors:
            left = vectors - vector
            job = out, start, a, b, rows, series, first, last, vector
            if rows == 1 or (rows == 2 and left > 5):
                vector += _strip(ONE, EIGHT, job)
            elif left == 1 and round_up(rows, 9) < round_up(rows, 8):
                vector += _strip(NINE, ONE, job)
            elif left == 1:
                vector += _strip(EIGHT, ONE, job)
            elif left == 3 or (left > 4 and wide):
                vector += _strip(ROWS_BY_THREE, THREE, job)
            else:
                vector += _strip(ROWS_BY_TWO, TWO, job)
        start, series = out, _continued(series)


@inline
def _strip(tile_rows: Any, tile_vectors: Any, job: Any) -> int:
    """One column of tiles, over one block of the depth. Returns how many vectors wide it was."""
    out, start, a, b, rows, series, first, last, vector = job
    last_vector = (b.width - 1) // lanes(b.data)
    columns = spaced(tile_vectors, vector, last_vector, lanes(b.data))
    b_columns = spaced(tile_vectors, vector, last_vector, b.across)
    for n in range(series.length):
        out_at, start_at, a_at, b_at = _corners(out, start, a, b, series, n)
        numbers = spaced(tile_rows, 0, len(tile_rows), 1)
        for row in range(0, rows, len(tile_rows)):
            if row + len(tile_rows) > rows:
                numbers = spaced(tile_rows, 0, rows - 1 - row, 1)
            a_rows, start_rows = (
                look_up(numbers, a.rows, a.first_row + row),
                look_up(numbers, start.pitch, row),
            )
            tile = load_tile(start.data, start_at, start_rows, columns, b.width)
            for k in range(first, last):
                b_row = load_each(b.data, b_at + look_up(ONE, b.down, k)[0], b_columns)
                tile = add_outer(tile, a.data, a_at + item(a.depths, k), a_rows, b_row)
            store_tile(out.data, out_at, look_up(numbers, out.pitch, row), columns, b.width, tile)
    return len(tile_vectors)


@inline
def _corners(out: Matrix, start: Matrix, a: Indirect, b: Panels, series: Series, n: int) -> Any:
    """Where each matrix of the n-th product begins."""
    out_at, start_at = out.at + n * series.out, start.at + n * series.start
    return out_at, start_at, a.at + n * series.a, b.at + n * series.b


@inline
def _continued(series: Series) -> Series:
    """For the later blocks of the depth, which start from `out`."""
    return Series(series.length, series.out, series.out, series.a, series.b)


@inline
def multiply_runs(
    out: Matrix, start: Matrix, a: Indirect, b: Panels, rows: int, run: int, series: Series
) -> None:
    """As `multiply_series`, for an A whose depths come in runs of so many neighbours."""
    if b.width > lanes(b.data) or run % 2 or b.depth < 16:
        multiply_series(out, start, a, b, rows, series)
    else:
        _multiply_pairs(out, start, a, b, rows, series)


@routine
def _multiply_pairs(
    out: Matrix, start: Matrix, a: Indirect, b: Panels, rows: int, series: Series
) -> None:
    """If B is one vector wide, every multiply-add needs a load of A, and the loads set the pace.
    So each load takes two neighbours, and serves two multiply-adds."""
    for n in range(series.length):
        out_at, start_at, a_at, b_at = _corners(out, start, a, b, series, n)
        opening = Matrix(start.data, start_at, start.pitch)
        for first in range(0, b.depth, DEPTH_BLOCK):
            numbers = spaced(ROWS_BY_TWO, 0, len(ROWS_BY_TWO), 1)
            for row in range(0, rows, len(ROWS_BY_TWO)):
                if row + len(ROWS_BY_TWO) > rows:
                    numbers = spaced(ROWS_BY_TWO, 0, rows - 1 - row, 1)
                a_rows = look_up(numbers, a.rows, a.first_row + row)
                sums = zero_tile(b.data, ROWS_BY_TWO + ROWS_BY_TWO)
                for k in range(first, min(first + DEPTH_BLOCK, b.depth), 2):
                    b_rows = load_each(b.data, b_at, look_up((0, 1), b.down, k))
                    sums = add_pairs(sums, a.data, a_at + item(a.depths, k), a_rows, b_rows)
                start_rows = look_up(numbers, opening.pitch, row)
                tile = add_merged(
                    load_tile(opening.data, opening.at, start_rows, ONE, b.width), sums
                )
                store_tile(out.data, out_at, look_up(numbers, out.pitch, row), ONE, b.width, tile)
            opening = Matrix(out.data, out_at, out.pitch)


@inline
def multiply_shared(board: Array, tasks: int, job: Any, backwards: bool) -> None:
    """In a driver: `multiply(*job)`, with the columns cut into tasks.

    If the same B comes again and again, and is too large for the cache, go through it `backwards`
    every other time. Then each pass starts with what the last one left there.
    """
    if tasks == 1:
        multiply(*job)
    else:
        spread(board, tasks, package(_multiply_columns, (tasks, job, backwards)))


@routine
def _multiply_columns(task: int, _: int, tasks: int, job: Any, backwards: bool) -> None:
    (out, start, a, b, rows), step = job, len(EIGHT) * lanes(job[0].data)
    first, end = share(task, tasks, ceil_div(b.width, step))
    for block in range(first, end):
        left = (first + end - 1 - block if backwards else block) * step
        at, width = b.at + left // lanes(b.data) * b.across, min(step, b.width - left)
        part = Panels(b.data, at, b.across, b.down, b.depth, width)
        opening = Matrix(start.data, start.at + left, start.pitch)
        multiply(Matrix(out.data, out.at + left, out.pitch), opening, a, part, rows)


@inline
def pack(packed: Array, at: int, b: Strided, depth: int, width: int) -> None:
    """Copy B into panels, each one vector wide and contiguous. Spare lanes hold any number."""
    pack_rows(panels(packed, at, depth, width), b)


@routine
def pack_rows(out: Panels, b: Strided) -> None:
    """As `pack`, into panels that may go on with other rows."""
    (packed, at, across, _, depth, width), step = out, lanes(out.data)
    if b.step == 1:
        for first in range(0, depth, 8):  # a few rows at a time, so that both sides stream
            for column in range(0, width, step):
                for k in range(first, min(first + 8, depth)):
                    vector = load(b.data, b.at + k * b.pitch + column, width - column)
                    store(packed, at + column // step * across + k * step, step, vector)
        return
    for column in range(0, width, step):
        panel, source = at + column // step * across, b.at + column * b.step
        count = min(step, width - column)
        if b.pitch == 1 and depth >= step:
            for square in range(0, depth, step):
                k = min(square, depth - step)  # the last square overlaps the one before
                transpose_square(packed, panel + k * step, b.data, source + k, b.step, count)
            continue
        for k in range(depth):
            store(packed, panel + k * step, step, splat(packed, 0))
            for lane in range(count):
                value = item(b.data, source + k * b.pitch + lane * b.step)
                put(packed, panel + k * step + lane, value)
                keep_rolled()


@inline
def pack_shared(board: Array, packed: Array, b: Strided, depth: int, width: int) -> None:
    """In a driver: pack all of B, once for many products."""
    tasks = tasks_for(board[THREADS], ceil_div(width, lanes(packed)), PACK_COST * depth * width)
    spread(board, tasks, package(_pack_columns, (tasks, packed, b, depth, width)))


@routine
def _pack_columns(
    task: int, _: int, tasks: int, packed: Array, b: Strided, depth: int, width: int
) -> None:
    first, end = share(task, tasks, ceil_div(width, lanes(packed)))
    first, end = first * lanes(packed), min(end * lanes(packed), width)
    pack(packed, first * depth, starting_at(b, 0, first), depth, end - first)


def strided(matrix: Array) -> tuple[Array, int, int, int]:
    """The fields of a `Strided`. Numba takes a plain tuple in less time than a named one."""
    rows, columns = matrix.shape
    if matrix.flags.carray:
        return matrix.ravel(), 0, columns, 1
    if matrix.T.flags.carray:
        return matrix.T.ravel(), 0, 1, rows
    return copied(matrix).ravel(), 0, columns, 1
