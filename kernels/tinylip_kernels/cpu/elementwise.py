"""ReLU and dropout. Memory is the limit, so each is one pass, shared among the threads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty

from .runtime.jit import inline
from .runtime.memory import ceil_div, flat, float_type
from .runtime.threads import kernel
from .simd.vectors import item, lanes, load, select, store

CHUNK = 8192  # elements per task


def for_each_chunk(body: Callable[..., None], size: int, *arguments: Any, cost: int = 8) -> None:
    """`cost` is that of an element, in multiply-adds."""
    body(cost * size, ceil_div(size, CHUNK), *arguments)


@inline
def chunk(task: int, array: Array) -> tuple[int, int]:
    return task * CHUNK, min((task + 1) * CHUNK, len(array))


def relu(x: Array) -> Array:
    return relu_backward(x, x)  # x where x > 0: the same mask, on x itself


def relu_backward(dy: Array, y: Array) -> Array:
    dtype = float_type(y)
    dx = empty(y.shape, dtype)
    arrays = flat("dy", dy, y.shape, dtype), flat("y", y, y.shape, dtype)
    for_each_chunk(_where_positive, dx.size, dx.ravel(), *arrays)
    return dx


@kernel
def _where_positive(task: int, _: int, out: Array, values: Array, signs: Array) -> None:
    first, end = chunk(task, out)
    for at in range(first, end, lanes(out)):
        left = end - at
        store(out, at, left, select(load(signs, at, left) <= 0, 0, load(values, at, left)))


def dropout(x: Array, key: Array, p: float) -> Array:
    dtype = float_type(x)
    y = empty(x.shape, dtype)
    arrays = y.ravel(), flat("x", x, x.shape, dtype), flat("the key", key, (2,), np.uint32)
    scale, zero = dtype.type(1 / (1 - p)), dtype.type(0)
    for_each_chunk(_dropout, y.size, *arrays, np.uint32(int(p * 2**32)), scale, zero)
    return y


@kernel
def _dropout(
    task: int, _: int, y: Array, x: Array, key: Array, threshold: Any, scale: float, zero: float
) -> None:
    first, end = chunk(task, y)
    offset, salt = key[0], key[1]
    for at in range(first, end):  # simple enough that LLVM vectorises it
        noise = _scramble(np.uint32(_scramble(np.uint32(np.uint32(at) + offset)) ^ salt))
        kept = item(x, at) * scale
        y[np.uint64(at)] = kept if noise >= threshold else zero


@inline
def _scramble(bits: Any) -> Any:
    """The last step of MurmurHash3. Numba widens every result, so each is cut back to 32 bits."""
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> np.uint32(16)))
