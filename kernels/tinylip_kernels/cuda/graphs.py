"""Recording GPU work once, to replay it with a single launch."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Generic, TypeVar

from tinylip_kernels import Array

from .device import cupy
from .graph_memory import allocator_for

Result = TypeVar("Result")

_needed: ContextVar[list[weakref.ref[Array]] | None] = ContextVar("needed", default=None)


class Graph(Generic[Result]):
    """The launches that `work()` makes. None of them runs until `replay` is called.

    `result` is what `work` returned. Each replay fills its arrays anew.
    """

    def __init__(self, work: Callable[[], Result]) -> None:
        cuda = cupy().cuda
        self._stream = stream = cuda.Stream(non_blocking=True)  # the default one cannot record
        self._needed: list[weakref.ref[Array]] = []
        with stream, cuda.using_allocator(allocator_for(self)):
            stream.begin_capture()
            token = _needed.set(self._needed)
            try:
                self.result = work()
            except BaseException:
                with suppress(RuntimeError):  # a broken recording fails again as it is ended
                    stream.end_capture()
                raise
            finally:
                _needed.reset(token)
            self._graph = stream.end_capture()

    def is_intact(self) -> bool:
        """False once an array that was passed to `needs` has been freed."""
        return all(array() is not None for array in self._needed)

    def replay(self) -> None:
        """Queue the work on the current stream, behind whatever filled its inputs."""
        self._graph.launch()


def needs(array: Array) -> None:
    """Tell the graph that is being recorded, if any, that it must not outlive `array`."""
    if (needed := _needed.get()) is not None:
        needed.append(weakref.ref(array))


def is_recording() -> bool:
    """Whether launches are being recorded, in which case no value can be read from the GPU."""
    return bool(cupy().cuda.get_current_stream().is_capturing())
