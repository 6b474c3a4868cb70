"""Host memory that is used again.

A training step frees and allocates the same arrays every time. The C library returns large ones
to the system, and faulting their pages back in can cost more than the arithmetic. So the results
of ops borrow blocks from a pool. A block comes back when its array and all its views are gone.

Nothing here takes a lock. Each list or dict operation is atomic, and a block belongs to whoever
has popped it from `_blocks`, so threads, forks and Ctrl-C can at worst cost the pool a block.
"""

import ctypes
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from math import prod
from typing import Any, TypeAlias

import numpy as np

from tinylip_kernels import Array

CACHE_LINE = 64
SMALLEST = 1 << 17  # bytes. The C library is quicker with a smaller array, and keeps its pages
CAP = 1 << 30  # bytes in all the pool's blocks, lent or idle

# Not an array itself, or NumPy would make views refer to the block, past the array that they view.
Block: TypeAlias = Any  # a ctypes array of bytes
Loan: TypeAlias = "weakref.ref[Array]"  # dies with the array that borrowed a block

_blocks: OrderedDict[int, tuple[Loan, Block]] = OrderedDict()  # by id(loan), oldest first
_ended: defaultdict[int, list[Loan]] = defaultdict(list)  # by the size of their idle blocks
_bytes_held = 0


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """`np.empty`. Unless the array is small, it is borrowed, and starts on a cache line."""
    needed = prod(shape) * dtype.itemsize
    if needed < SMALLEST:
        return np.empty(shape, dtype)
    if needed > CAP:
        return aligned(shape, dtype)
    # Powers of two let a block serve many shapes. Pages that are never touched cost no memory.
    size = 1 << (needed - 1).bit_length()
    block = _take(size)
    # Every view refers to this array, as its `base`. The callback is written in C: a Python
    # function would run wherever the array is freed, and could swallow a Ctrl-C there.
    array = np.ndarray(shape, dtype, block)
    loan = weakref.ref(array, _ended[size].append)
    _blocks[id(loan)] = loan, block
    return array


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array outside the pool that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CACHE_LINE)


def apply(ufunc: Callable[..., Array], a: Array, b: Array | None = None) -> Array:
    """`ufunc(a)` or `ufunc(a, b)` on floats of one dtype, into a borrowed array if that pays."""
    if a.nbytes < SMALLEST and (b is None or b.nbytes < SMALLEST):
        return ufunc(a) if b is None else ufunc(a, b)
    arrays, large = ((a,), a) if b is None else ((a, b), a if a.size >= b.size else b)
    # NumPy gives a transposed argument a transposed result, which is faster than reordering it.
    if type(large) is not np.ndarray or large.strides[-1] > large.itemsize:
        return ufunc(*arrays)
    shape = a.shape if b is None or a.shape == b.shape else np.broadcast(a, b).shape
    return ufunc(*arrays, empty(shape, a.dtype))


def copied(array: Array, dtype: Any = None) -> Array:
    """A contiguous copy of an array on either device, converted to `dtype` if one is given."""
    dtype = array.dtype if dtype is None else np.dtype(dtype)
    if array.nbytes < SMALLEST or type(array) is not np.ndarray:
        return array.astype(dtype, order="C")
    copy = empty(array.shape, dtype)
    copy[...] = array
    return copy


def release_memory() -> None:
    """Free the host memory that is kept for the results of later ops, which is at most 1 GB."""
    global _bytes_held
    _blocks.clear()
    _ended.clear()
    _bytes_held = 0


def _take(size: int) -> Block:
    """The block of this size that came back last, as it may still be in a cache, or a new one."""
    global _bytes_held
    try:
        while True:
            loan = _ended[size].pop()  # held in a name, so that no new loan can take over its id
            if found := _blocks.pop(id(loan), None):  # or else the pool has let that block go
                return found[1]
    except IndexError:
        _bytes_held += size
    # Let go of the blocks lent longest ago. One that is still in use is then freed with its array.
    while _bytes_held > CAP:
        try:
            _bytes_held -= len(_blocks.popitem(last=False)[1][1])
        except KeyError:
            _bytes_held = size
    return (ctypes.c_char * size).from_buffer(aligned((size,), np.dtype(np.uint8)).data)
