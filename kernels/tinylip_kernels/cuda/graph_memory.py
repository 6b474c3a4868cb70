"""The memory of the arrays that are made while a graph is recorded.

A graph stores raw addresses, and writes to them at each replay. So its arrays come from a private
memory pool, which keeps every block for as long as the graph lives.

Some of those arrays outlive the graph, such as the gradients that a step leaves. CuPy never frees
a block that is still partly in use when its pool is dropped, so each array keeps the pool alive.
"""

import weakref
from collections.abc import Callable
from typing import Any

from .device import cupy


def allocator_for(graph: object) -> Callable[[int], Any]:
    """A CuPy allocator. Its memory is freed once both `graph` and the array using it are gone."""
    cuda = cupy().cuda
    pool = cuda.MemoryPool()
    finalizer = weakref.finalize(graph, pool.free_all_blocks)
    finalizer.atexit = False

    def allocate(size: int) -> Any:
        owner = _Allocation(pool, pool.malloc(size), finalizer)
        memory = cuda.UnownedMemory(owner.pointer.ptr, size, owner, owner.pointer.device_id)
        return cuda.MemoryPointer(memory, 0)

    return allocate


class _Allocation:
    """One array's part of the pool. The array and its views own this object."""

    def __init__(self, pool: Any, pointer: Any, graph_finalizer: Any) -> None:
        self._pool, self.pointer, self._graph_finalizer = pool, pointer, graph_finalizer

    def __del__(self) -> None:
        del self.pointer  # gives the memory back to the pool
        if not self._graph_finalizer.alive:  # the graph is gone, so nothing will write to it again
            self._pool.free_all_blocks()
