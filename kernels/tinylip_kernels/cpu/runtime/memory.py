"""Arrays as kernels want them: flat, checked and aligned."""

import threading
from math import prod
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import CACHE_LINE, SMALLEST, aligned, copied, empty
from tinylip_kernels.geometry import Shape, expect

from .jit import inline, jitable, vector_bytes

FLOATS = np.dtype(np.float32), np.dtype(np.float64)
NOTHING = {dtype: np.empty(0, dtype) for dtype in FLOATS}  # stands in for an absent array


class _Kept(threading.local):
    def __init__(self) -> None:
        self.buffer: Array = np.empty(0, np.uint8)
        self.views: dict[tuple[int, int, np.dtype[Any]], Array] = {}


_scratch, _shared = _Kept(), _Kept()


def flat(name: str, array: Array, shape: Shape, dtype: Any) -> Array:
    """A checked input as one run of memory. It is copied only if it has to be."""
    if array.shape != shape or array.dtype is not dtype:  # `is` is quicker, and mostly enough
        expect(name, array, shape, dtype)
    # To Numba, a read-only array is another type, and would cost another compilation.
    return array.ravel() if array.flags.carray else copied(array).ravel()


def in_place(name: str, array: Array, shape: Shape, dtype: Any) -> Array:
    """As `flat`, for an array that is written to."""
    if array.shape != shape or array.dtype is not dtype:
        expect(name, array, shape, dtype)
    if not array.flags.carray:
        raise ValueError(f"{name} is updated in place, so it must be contiguous and writable")
    return array.ravel()


def float_type(array: Array) -> np.dtype[Any]:
    dtype = array.dtype
    if dtype not in FLOATS:
        raise TypeError(f"kernels take float32 or float64, not {dtype}")
    return dtype


def cache_aligned(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """A new array that starts on a cache line however small it is, for a kernel's hottest data."""
    count = prod(shape)
    return empty((max(count, SMALLEST // dtype.itemsize),), dtype)[:count].reshape(shape)


@inline
def line_start(array: Array) -> int:
    """The first index on a cache line. Compiled code finds that far sooner than Python."""
    return -int(np.int64(array.ctypes.data)) % CACHE_LINE // array.itemsize


def scratch_rows(rows: int, size: int, dtype: np.dtype[Any], kept: _Kept = _scratch) -> Array:
    """Aligned rows for one kernel call. Unless they are huge, the next call reuses the memory."""
    view = kept.views.get((rows, size, dtype))
    if view is not None:
        return view
    shape = rows, (size // CACHE_LINE + 1) * CACHE_LINE
    needed = rows * shape[1] * dtype.itemsize
    if needed > 16 << 20:
        return empty(shape, dtype)
    if needed > len(kept.buffer):
        kept.buffer, kept.views = aligned((needed,), np.dtype(np.uint8)), {}
    if len(kept.views) > 1024:
        kept.views.clear()
    view = kept.views[rows, size, dtype] = np.ndarray(shape, dtype, kept.buffer)
    return view


def temporary(size: int, dtype: np.dtype[Any]) -> Array:
    """As one row of `scratch_rows`, but apart from those: for what a call's threads all share."""
    row: Array = scratch_rows(1, size, dtype, _shared)[0]
    return row


def lane_count(dtype: np.dtype[Any]) -> int:
    return vector_bytes() // dtype.itemsize


@jitable
def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@jitable
def round_up(a: int, b: int) -> int:
    return -(-a // b) * b
