"""Emulated device memory, and the order in which work on it is done: now, or at each replay."""

import weakref
from collections import Counter
from contextlib import contextmanager
from math import prod

import numpy as np

UNWRITTEN = 0xFFFDFFFD  # a NaN as float32 and as float64; runtime.cpp refuses to read it
ALIGNMENT = 512  # as in CuPy's pool

counts = Counter()  # of uploads, downloads, launches, replays, and the bytes that kernels read
streams = []  # those entered with `with`; the last is the current one
allocators = []  # likewise
_blocks = weakref.WeakValueDictionary()  # by address


class Block:
    """Device memory, which counts as freed once this object is gone."""

    def __init__(self, size):
        # The margins keep a small overrun from landing in some other array.
        words = np.empty(size // 4 + 3 * ALIGNMENT // 4, np.uint32)
        words[:] = UNWRITTEN
        start = ALIGNMENT + -words.ctypes.data % ALIGNMENT
        self.bytes, self.ptr = words.view(np.uint8)[start : start + size], words.ctypes.data + start
        _blocks[self.ptr] = self


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self._owner = ptr, owner


class MemoryPointer:
    device_id = 0

    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset


class Allocation:
    """The memory of one array and its views, from the current allocator."""

    def __init__(self, shape, dtype):
        size = prod(shape) * np.dtype(dtype).itemsize
        self._pointer = allocators[-1](size) if allocators else MemoryPointer(Block(size), 0)
        block = _blocks[self._pointer.ptr]
        self.block, self.values = weakref.ref(block), block.bytes.view(dtype).reshape(shape)


class MemoryPool:
    """Keeps all that it hands out, as a real pool keeps freed blocks for its own later use."""

    def __init__(self):
        self._users = {}  # each block's pointer, for as long as that is in use

    def malloc(self, size):
        pointer = MemoryPointer(Block(size), 0)
        self._users[pointer.mem] = weakref.ref(pointer)
        return pointer

    def free_all_blocks(self):
        self._users = {block: user for block, user in self._users.items() if user()}

    def total_bytes(self):
        return sum(block.bytes.size for block in self._users)


@contextmanager
def using_allocator(allocator):
    allocators.append(allocator)
    try:
        yield
    finally:
        allocators.pop()


class Graph:
    """Like a real graph, this holds addresses and scalars, and keeps no memory alive."""

    def __init__(self):
        self.actions, self.blocks = [], []

    def launch(self):
        if any(block() is None for block in self.blocks):
            raise RuntimeError("the graph uses memory that has been freed")
        counts["replays"] += 1
        for action in self.actions:
            enqueue(action, [])


class Stream:
    def __init__(self, non_blocking=False):
        self.graph = None

    def __enter__(self):
        streams.append(self)
        return self

    def __exit__(self, *_):
        streams.pop()

    def begin_capture(self):
        if self is _DEFAULT_STREAM or self.is_capturing():
            raise RuntimeError("cannot capture on the default stream, or on one that is capturing")
        self.graph = Graph()

    def end_capture(self):
        graph, self.graph = self.graph, None
        return graph

    def is_capturing(self):
        return self.graph is not None

    def synchronize(self):
        refuse_while_recording("synchronous API calls")


_DEFAULT_STREAM = Stream()


def get_current_stream():
    return streams[-1] if streams else _DEFAULT_STREAM


def is_recording():
    return get_current_stream().is_capturing()


def enqueue(action, allocations):
    """Do `action`, which touches `allocations`. While a graph is recorded, only note it down."""
    if graph := get_current_stream().graph:
        graph.actions.append(action)
        graph.blocks.extend(allocation.block for allocation in allocations)
    else:
        with np.errstate(all="ignore"):  # a GPU warns of nothing
            action()


def refuse_while_recording(what):
    if is_recording():
        raise RuntimeError(f"the current stream is capturing, so {what} are disallowed")


def transfer(direction):
    refuse_while_recording({"uploads": "H2D transfers", "downloads": "D2H transfers"}[direction])
    counts[direction] += 1
