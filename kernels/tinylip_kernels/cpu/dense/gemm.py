"""The microkernel behind dense layers, convolutions and recurrent layers: out = start + A·B.

A is (rows, depth) and B is (depth, width). Two ideas make the product fast and general:

- A tile of `out` stays in registers during the whole sum over the depth.
- A is found through two small tables: its entry (r, k) is data[at + rows[r] + depths[k]]. So the
  same loop reads a matrix, its transpose, or every patch of an image without an im2col copy.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array

from ..runtime.jit import cpu_features, inline, routine, vector_bytes
from ..runtime.memory import round_up
from ..simd import tiles
from ..simd.tiles import EIGHT, FOUR, NINE, ONE, SIX, THREE, TWO, look_up, spaced
from ..simd.vectors import item, lanes

# The rows of a tile that is two or three vectors wide. The sums and their operands must fit in
# the registers: 32 with AVX-512 or NEON, otherwise 16.
MANY_REGISTERS = vector_bytes() == 64 or "neon" in cpu_features()
ROWS_BY_TWO, ROWS_BY_THREE = (EIGHT, SIX) if MANY_REGISTERS else (SIX, FOUR)

DEPTH_BLOCK = 256 if vector_bytes() < 64 else 384  # so that a strip of B stays in the cache
PATCHES = 240  # rows of one product in a convolution: a multiple of the tile heights 4, 6 and 8


class Matrix(NamedTuple):
    """Entry (r, c) is data[at + r·pitch + c]. A pitch of 0 repeats one row, such as a bias.

    `pitch` can also be a table of where each row starts.
    """

    data: Array
    at: int
    pitch: Any


class Indirect(NamedTuple):
    """Entry (r, k) is data[at + rows[r] + depths[k]]."""

    data: Array
    at: int
    rows: Array
    depths: Array


class Panels(NamedTuple):
    """B, in panels one vector wide. Vector v of row k is at data[at + v·across + k·down].

    `down` can also be a table of where each row starts.
    """

    data: Array
    at: int
    across: int
    down: Any
    depth: int
    width: int


class Series(NamedTuple):
    """`length` products of one shape, and how far each matrix moves from one to the next."""

    length: int
    out: int
    start: int
    a: int
    b: int


SINGLE = Series(1, 0, 0, 0, 0)


@lru_cache(maxsize=256)
def offsets(count: int, step: int) -> Array:
    """0, step, 2·step, …: the table for one axis of an ordinary matrix."""
    return np.arange(count, dtype=np.int64) * step


@routine
def multiply(out: Matrix, start: Matrix, a: Indirect, b: Panels, rows: int, series: Series) -> None:
    """out = start + A·B, for each product in the series. Small products come as a series because
    separate calls would take a tenth of their time."""
    vectors = (b.width + lanes(b.data) - 1) // lanes(b.data)
    # A tile that hangs over the last row wastes its work, so prefer the height that fits.
    wide = round_up(rows, len(ROWS_BY_THREE)) <= round_up(rows, len(ROWS_BY_TWO))
    for first in range(0, max(b.depth, 1), DEPTH_BLOCK):
        last = min(first + DEPTH_BLOCK, b.depth)
        vector = 0
        while vector < vectors:
            left = vectors - vector
            strip = out, start, a, b, rows, series, first, last, vector
            if rows == 1 or (rows == 2 and left > 5):
                vector += _multiply_strip(ONE, EIGHT, strip)
            elif left == 1 and round_up(rows, 9) < round_up(rows, 8):
                vector += _multiply_strip(NINE, ONE, strip)
            elif left == 1:
                vector += _multiply_strip(EIGHT, ONE, strip)
            elif left == 3 or (left > 4 and wide):
                vector += _multiply_strip(ROWS_BY_THREE, THREE, strip)
            else:
                vector += _multiply_strip(ROWS_BY_TWO, TWO, strip)
        # Later blocks of the depth add to what is in `out` by now.
        start, series = out, Series(series.length, series.out, series.out, series.a, series.b)


@inline
def _multiply_strip(tile_rows: Any, tile_vectors: Any, strip: Any) -> int:
    """One column of tiles, over one block of the depth. Returns how many vectors wide it was."""
    out, start, a, b, rows, series, first, last, vector = strip
    last_vector = (b.width - 1) // lanes(b.data)
    columns = spaced(tile_vectors, vector, last_vector, lanes(b.data))
    b_columns = spaced(tile_vectors, vector, last_vector, b.across)
    for n in range(series.length):
        out_at, start_at, a_at, b_at = _origins(out, start, a, b, series, n)
        in_tile = spaced(tile_rows, 0, len(tile_rows), 1)  # 0, 1, 2, …
        for row in range(0, rows, len(tile_rows)):
            if row + len(tile_rows) > rows:
                in_tile = spaced(tile_rows, 0, rows - 1 - row, 1)
            a_rows, start_rows = look_up(in_tile, a.rows, row), look_up(in_tile, start.pitch, row)
            tile = tiles.load_tile(start.data, start_at, start_rows, columns, b.width)
            for k in range(first, last):
                b_row = tiles.load_each(b.data, b_at + look_up(ONE, b.down, k)[0], b_columns)
                tile = tiles.add_outer(tile, a.data, a_at + item(a.depths, k), a_rows, b_row)
            out_rows = look_up(in_tile, out.pitch, row)
            tiles.store_tile(out.data, out_at, out_rows, columns, b.width, tile)
    return len(tile_vectors)


@inline
def _origins(out: Matrix, start: Matrix, a: Indirect, b: Panels, series: Series, n: int) -> Any:
    """Where each matrix of the n-th product begins."""
    out_at, start_at = out.at + n * series.out, start.at + n * series.start
    return out_at, start_at, a.at + n * series.a, b.at + n * series.b


@inline
def multiply_runs(
    out: Matrix, start: Matrix, a: Indirect, b: Panels, rows: int, series: Series, run: int
) -> None:
    """`multiply`, for an A whose entries lie side by side in runs of `run`, such as channels."""
    if b.width > lanes(b.data) or run % 2 or b.depth < 16:
        multiply(out, start, a, b, rows, series)
    else:
        _multiply_pairs(out, start, a, b, rows, series)


@routine
def _multiply_pairs(
    out: Matrix, start: Matrix, a: Indirect, b: Panels, rows: int, series: Series
) -> None:
    """If B is one vector wide, every multiply-add needs a load of A, and the loads limit the speed.
    So each load here takes two neighbours, and serves two multiply-adds."""
    for n in range(series.length):
        out_at, start_at, a_at, b_at = _origins(out, start, a, b, series, n)
        so_far = Matrix(start.data, start_at, start.pitch)
        for first in range(0, b.depth, DEPTH_BLOCK):
            in_tile = spaced(ROWS_BY_TWO, 0, len(ROWS_BY_TWO), 1)
            for row in range(0, rows, len(ROWS_BY_TWO)):
                if row + len(ROWS_BY_TWO) > rows:
                    in_tile = spaced(ROWS_BY_TWO, 0, rows - 1 - row, 1)
                a_rows = look_up(in_tile, a.rows, row)
                sums = tiles.zero_tile(b.data, ROWS_BY_TWO + ROWS_BY_TWO)
                for k in range(first, min(first + DEPTH_BLOCK, b.depth), 2):
                    b_rows = tiles.load_each(b.data, b_at, look_up((0, 1), b.down, k))
                    sums = tiles.add_pairs(sums, a.data, a_at + item(a.depths, k), a_rows, b_rows)
                start_rows = look_up(in_tile, so_far.pitch, row)
                tile = tiles.load_tile(so_far.data, so_far.at, start_rows, ONE, b.width)
                tile, out_rows = tiles.add_merged(tile, sums), look_up(in_tile, out.pitch, row)
                tiles.store_tile(out.data, out_at, out_rows, ONE, b.width, tile)
            so_far = Matrix(out.data, out_at, out.pitch)
