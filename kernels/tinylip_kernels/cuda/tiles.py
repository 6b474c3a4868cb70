"""Launching the kernels that are built on tiles.cuh and columns.cuh."""

from typing import NamedTuple

from tinylip_kernels.geometry import Shape

from .launch import THREADS, ceil_div, next_power_of_two

TILE_THREADS = (128,)
_TILE_SIZE = 4096  # 8 × 4 sums for each thread
_PANEL_STEPS = 16  # as in tiles.cuh
# A few blocks for each multiprocessor of a large GPU. It is a constant, not read from the device,
# so that the order of every sum depends only on the shapes.
_TARGET_BLOCKS = 512
_MIN_STEPS_PER_PART = 64
_ROWS_PER_THREAD = 32


class Tiling(NamedTuple):
    """How a (rows, columns) product is cut into tiles, and its sum into parts."""

    columns: int  # of one tile
    tiles: int
    parts: int


def tiling(rows: int, columns: int, steps: int = 0) -> Tiling:
    """Choose the tile. If tiles are few, also split the sum over `steps` into parts (split-K)."""
    tile_columns = min(max(next_power_of_two(columns), 16), 64)
    tiles = ceil_div(rows, _TILE_SIZE // tile_columns) * ceil_div(columns, tile_columns)
    wanted_parts = max(min(_TARGET_BLOCKS // max(tiles, 1), steps // _MIN_STEPS_PER_PART), 1)
    panels = max(ceil_div(steps, _PANEL_STEPS), 1)
    # A part is a whole number of panels. After rounding up, fewer parts may be enough.
    return Tiling(tile_columns, tiles, ceil_div(panels, ceil_div(panels, wanted_parts)))


def column_grid(rows: int, columns: int) -> tuple[Shape, Shape]:
    """For columns.cuh: the grid (column blocks, parts), and the threads (width, height)."""
    width = min(next_power_of_two(columns), 32)
    height = min(THREADS // width, next_power_of_two(rows))
    width = min(next_power_of_two(columns), THREADS // height)
    column_blocks = ceil_div(columns, width)
    parts = min(_TARGET_BLOCKS // max(column_blocks, 1), ceil_div(rows, height * _ROWS_PER_THREAD))
    return (column_blocks, max(parts, 1)), (width, height)
