"""Launching the kernels that are built on tiles.cuh and columns.cuh."""

from typing import Any, NamedTuple

from .launch import THREADS, ceil_div, power_of_two

TILE_THREADS = (128,)
_TILE_SIZE = 4096  # 8 × 4 sums for each thread
_PANEL_STEPS = 16  # as in tiles.cuh
# A few blocks for each multiprocessor of a large GPU. It is a constant, not read from the device,
# so the order of every sum depends on shapes alone.
_ENOUGH_BLOCKS = 512
_LEAST_STEPS = 64  # a shorter part of a sum is not worth a block
_ROWS_PER_THREAD = 32


class Tiling(NamedTuple):
    """How a (rows, columns) product is cut into tiles, and its sum into parts."""

    columns: int  # of one tile
    tiles: int
    parts: int


def tiling(rows: int, columns: int, steps: int = 0) -> Tiling:
    """Choose the tile. Given the length of the sum, cut that too if the tiles are few."""
    tile_columns = min(max(power_of_two(columns), 16), 64)
    tiles = ceil_div(rows, _TILE_SIZE // tile_columns) * ceil_div(columns, tile_columns)
    wanted = max(min(_ENOUGH_BLOCKS // max(tiles, 1), steps // _LEAST_STEPS), 1)
    panels = max(ceil_div(steps, _PANEL_STEPS), 1)
    # A part takes whole panels, so fewer parts may cover them all.
    return Tiling(tile_columns, tiles, ceil_div(panels, ceil_div(panels, wanted)))


def column_grid(rows: int, columns: int) -> tuple[Any, Any]:
    """The blocks (columns, parts) and threads (columns, lanes) for sums down the columns."""
    width = min(power_of_two(columns), 32)
    lanes = min(THREADS // width, power_of_two(rows))
    width = min(power_of_two(columns), THREADS // lanes)
    across = ceil_div(columns, width)
    parts = min(_ENOUGH_BLOCKS // max(across, 1), ceil_div(rows, lanes * _ROWS_PER_THREAD))
    return (across, max(parts, 1)), (width, lanes)
