"""Training examples, and how they reach the device in batches without filling memory."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, TypeAlias

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.backends import device_of, to_device

Batch: TypeAlias = tuple[Array, ...]  # each array has one row for each example

KEPT_BYTES = {"cpu": 1 << 30, "cuda": 8 << 30}  # the most that `Examples.kept` caches
PREFETCH = 3  # batches that a thread reads in advance


@dataclass(frozen=True)
class Examples:
    """`count` examples, of which `read(indices)` makes a batch of host arrays.

    `read` must give the same rows every time, and may be called on another thread.
    """

    count: int
    read: Callable[[Array], Batch]
    arrays: Batch = ()  # all the rows, if they are already in memory or in a mapped file

    @staticmethod
    def of(*arrays: Array) -> "Examples":
        """The rows of some arrays, such as inputs and labels."""
        if len(counts := {len(array) for array in arrays}) != 1:
            raise ValueError(f"the arrays must have as many rows each, not {sorted(counts)}")
        return Examples(counts.pop(), lambda rows: tuple(x[rows] for x in arrays), arrays)

    def __len__(self) -> int:
        return self.count

    def batches(self, order: Array, cuts: Iterable[slice], device: str) -> Iterator[Batch]:
        """The examples `order[cut]` for each cut, on `device`."""
        if self.arrays:
            device_order = to_device(order, device_of(self.arrays[0]))
            found: Iterator[Batch] = (self.read(device_order[cut]) for cut in cuts)
        else:
            found = _prefetched(self.read, (order[cut] for cut in cuts))
        for batch in found:
            yield tuple(to_device(array, device) for array in batch)

    def in_order(self, size: int, device: str = "cpu") -> Iterator[Batch]:
        return self.batches(np.arange(self.count), cut_up(self.count, size), device)

    def map(self, function: Callable[..., Batch], device: str) -> "Examples":
        """Apply `function(*batch)` once to each batch, such as a frozen encoder, and cache that."""
        results = (function(*batch) for batch in self.in_order(32, device))
        keep = _in_files if device == "cpu" else _on_device
        return Examples.of(*keep(results, self.count))

    def kept(self, device: str) -> "Examples":
        """These examples, cached in a temporary file or on the GPU if there is room for them."""
        if self.arrays and device in ("cpu", device_of(self.arrays[0])):
            return self
        (first,) = self.batches(np.arange(1), [slice(1)], "cpu")
        if self.count * sum(array.nbytes for array in first) > KEPT_BYTES[device]:
            return self
        try:
            return self.map(lambda *batch: batch, device)
        except (OSError, MemoryError):  # the cache only saves time, so training can go without
            return self


def cut_up(count: int, size: int) -> list[slice]:
    """Batches of `size`. A last batch of one joins the one before, as batch norm needs two."""
    starts = list(range(0, count, size))
    if size > 1 and len(starts) > 1 and starts[-1] == count - 1:
        starts.pop()
    return list(map(slice, starts, [*starts[1:], count]))


def _prefetched(read: Callable[[Array], Batch], wanted: Iterable[Array]) -> Iterator[Batch]:
    """Read on another thread, while the kernels work on the earlier batches."""
    queue: deque[Future[Batch]] = deque()
    with ThreadPoolExecutor(1, "prefetch") as reader:
        for indices in wanted:
            queue.append(reader.submit(read, indices))
            if len(queue) > PREFETCH:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()


def _in_files(batches: Iterable[Batch], count: int) -> list[Array]:
    """Memory-mapped temporary files. The system can page them out, and deletes them at exit."""
    with ExitStack() as stack:
        files: list[IO[bytes]] = []
        for batch in batches:
            files = files or [stack.enter_context(tempfile.TemporaryFile()) for _ in batch]
            for file, array in zip(files, batch, strict=True):
                # Not written through the memory map, where a full disk would crash the process.
                file.write(np.ascontiguousarray(array).data)
                file.flush()
        return [
            np.asarray(np.memmap(file, array.dtype, "r", shape=(count, *array.shape[1:])))
            for file, array in zip(files, batch, strict=True)
        ]


def _on_device(batches: Iterable[Batch], count: int) -> list[Array]:
    arrays: list[Array] = []
    start = 0
    for batch in batches:
        arrays = arrays or [np.zeros_like(x, shape=(count, *x.shape[1:]), order="C") for x in batch]
        for whole, part in zip(arrays, batch, strict=True):
            whole[start : start + len(part)] = part
        start += len(batch[0])
    return arrays
