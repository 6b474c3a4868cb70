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


class Allocation:
    """Device memory, which counts as freed once this object is gone."""

    def __init__(self, shape, dtype):
        size = prod(shape) * np.dtype(dtype).itemsize
        # The margins keep a small overrun from landing in some other array.
        words = np.empty(size // 4 + 3 * ALIGNMENT // 4, np.uint32)
        words[:] = UNWRITTEN
        start = ALIGNMENT + -words.ctypes.data % ALIGNMENT
        self.values = words.view(np.uint8)[start : start + size].view(dtype).reshape(shape)
        if allocators:
            allocators[-1](self)


class MemoryPool:
    """Keeps all that it hands out, as a real pool keeps freed blocks for its own later use."""

    def __init__(self):
        self._blocks = []

    def malloc(self, allocation):
        self._blocks.append(allocation)

    def free_all_blocks(self):
        self._blocks.clear()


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
        self.actions, self.allocations = [], []

    def launch(self):
        if any(allocation() is None for allocation in self.allocations):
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
        graph.allocations.extend(map(weakref.ref, allocations))
    else:
        with np.errstate(all="ignore"):  # a GPU warns of nothing
            action()


def refuse_while_recording(what):
    if is_recording():
        raise RuntimeError(f"the current stream is capturing, so {what} are disallowed")


def transfer(direction):
    refuse_while_recording({"uploads": "H2D transfers", "downloads": "D2H transfers"}[direction])
    counts[direction] += 1
