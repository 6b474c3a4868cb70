"""ReLU and dropout. Memory is the limit, so each is one pass, shared among the threads."""

from functools import lru_cache
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty

from .runtime.jit import inline
from .runtime.memory import ceil_div, flat, float_type
from .runtime.tasks import Job, Task, kernel
from .simd.vectors import item, lanes, load, put, select, store

CHUNK = 8192  # elements per task


@lru_cache(maxsize=256)
def in_chunks(size: int, cost: int = 8) -> Job:
    """A job with a task for each chunk of an array. An element costs `cost` multiply-adds."""
    return Job(ceil_div(size, CHUNK), cost * size, tasks=ceil_div(size, CHUNK))


@inline
def chunk(task: Task, array: Array, step: int) -> range:
    """Every `step`-th position in this task's chunk of the array."""
    return range(task.number * CHUNK, min((task.number + 1) * CHUNK, len(array)), step)


def relu(x: Array) -> Array:
    return relu_backward(x, x)  # x where x > 0: the same mask, on x itself


def relu_backward(dy: Array, y: Array) -> Array:
    dtype = float_type(y)
    dx = empty(y.shape, dtype)
    dy, y = flat("dy", dy, y.shape, dtype), flat("y", y, y.shape, dtype)
    _relu_backward(in_chunks(dx.size), dx.ravel(), dy, y)
    return dx


@kernel
def _relu_backward(task: Task, dx: Array, dy: Array, y: Array) -> None:
    for at in chunk(task, dx, lanes(dx)):
        left = len(dx) - at
        store(dx, at, left, select(load(y, at, left) <= 0, 0, load(dy, at, left)))


def dropout(x: Array, key: Array, p: float) -> Array:
    dtype = float_type(x)
    y = empty(x.shape, dtype)
    x, key = flat("x", x, x.shape, dtype), flat("the key", key, (2,), np.uint32)
    threshold, scale = np.uint32(int(p * 2**32)), dtype.type(1 / (1 - p))
    _dropout(in_chunks(y.size), y.ravel(), x, key, threshold, scale)
    return y


@kernel
def _dropout(task: Task, y: Array, x: Array, key: Array, threshold: Any, scale: Any) -> None:
    offset, salt, zero = key[0], key[1], y.dtype.type(0)
    for at in chunk(task, y, 1):  # simple enough that LLVM vectorises it
        noise = _scramble(np.uint32(_scramble(np.uint32(np.uint32(at) + offset)) ^ salt))
        kept = item(x, at) * scale
        put(y, at, kept if noise >= threshold else zero)


@inline
def _scramble(bits: Any) -> Any:
    """The last step of MurmurHash3. Numba widens every result, so each is cut back to 32 bits."""
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> np.uint32(16)))
