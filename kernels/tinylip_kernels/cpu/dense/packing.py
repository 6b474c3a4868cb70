"""Packing: copying a matrix into panels, the order in which the microkernel reads its B."""

from typing import NamedTuple

from tinylip_kernels import Array
from tinylip_kernels.buffers import copied

from ..runtime.atomics import package
from ..runtime.jit import inline, routine
from ..runtime.memory import ceil_div
from ..runtime.tasks import share, task_count
from ..runtime.threads import THREADS, spread
from ..simd.tiles import transpose_square
from ..simd.vectors import item, lanes, load, no_unroll, put, splat, store
from .gemm import Panels

PACK_COST = 16  # of an element, in multiply-adds


class Strided(NamedTuple):
    """Entry (r, c) is data[at + r·pitch + c·step], so a transpose needs no copy."""

    data: Array
    at: int
    pitch: int
    step: int


def strided(matrix: Array) -> tuple[Array, int, int, int]:
    """The fields of a `Strided`. Numba accepts a plain tuple in less time than a named one."""
    rows, columns = matrix.shape
    if matrix.flags.carray:
        return matrix.ravel(), 0, columns, 1
    if matrix.T.flags.carray:
        return matrix.T.ravel(), 0, 1, rows
    return copied(matrix).ravel(), 0, columns, 1


@inline
def transposed(matrix: Strided) -> Strided:
    return Strided(matrix.data, matrix.at, matrix.step, matrix.pitch)


@inline
def starting_at(matrix: Strided, row: int, column: int) -> Strided:
    at = matrix.at + row * matrix.pitch + column * matrix.step
    return Strided(matrix.data, at, matrix.pitch, matrix.step)


@inline
def panels(packed: Array, depth: int, width: int) -> Panels:
    """View an array as contiguous panels, one after the other."""
    return Panels(packed, 0, depth * lanes(packed), lanes(packed), depth, width)


@routine
def pack(out: Panels, b: Strided) -> None:
    """Copy B into `out`. Lanes beyond the width get arbitrary numbers."""
    (packed, at, across, _, depth, width), step = out, lanes(out.data)
    if b.step == 1:
        for first in range(0, depth, 8):  # a few rows at a time, to read and write in sequence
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
                no_unroll()


@inline
def pack_shared(board: Array, packed: Array, b: Strided, depth: int, width: int) -> None:
    """In a driver: pack all of B, with the panels shared among the threads."""
    tasks = task_count(board[THREADS], ceil_div(width, lanes(packed)), PACK_COST * depth * width)
    spread(board, tasks, package(_pack_columns, (tasks, packed, b, depth, width)))


@routine
def _pack_columns(
    task: int, _: int, tasks: int, packed: Array, b: Strided, depth: int, width: int
) -> None:
    first, end = share(task, tasks, ceil_div(width, lanes(packed)))
    first, end = first * lanes(packed), min(end * lanes(packed), width)
    pack(panels(packed[first * depth :], depth, end - first), starting_at(b, 0, first))
