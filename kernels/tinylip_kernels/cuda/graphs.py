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

# Of the graph that is being recorded: the arrays that were passed to `depend_on`.
_dependencies: ContextVar[list[weakref.ref[Array]] | None] = ContextVar("graph", default=None)


class Graph(Generic[Result]):
    """The launches that `work()` makes. None of them runs until `replay` is called.

    `result` is what `work` returned. Each replay fills its arrays anew.
    """

    def __init__(self, work: Callable[[], Result]) -> None:
        cuda = cupy().cuda
        self._stream = stream = cuda.Stream(non_blocking=True)  # the default one cannot record
        self._dependencies: list[weakref.ref[Array]] = []
        with stream, cuda.using_allocator(allocator_for(self)):
            stream.begin_capture()
            token = _dependencies.set(self._dependencies)
            try:
                self.result = work()
            except BaseException:
                with suppress(RuntimeError):  # ending a failed recording raises a second error
                    stream.end_capture()
                raise
            finally:
                _dependencies.reset(token)
            self._graph = stream.end_capture()

    def is_intact(self) -> bool:
        """False once an array that was passed to `depend_on` has been freed."""
        return all(array() is not None for array in self._dependencies)

    def replay(self) -> None:
        """Queue the work on the current stream, behind whatever filled its inputs."""
        self._graph.launch()


def depend_on(array: Array) -> None:
    """Tell the graph that is being recorded, if any, that it is invalid once `array` is freed."""
    if (dependencies := _dependencies.get()) is not None:
        dependencies.append(weakref.ref(array))


def is_recording() -> bool:
    """Whether launches are being recorded, in which case no value can be read from the GPU."""
    return bool(cupy().cuda.get_current_stream().is_capturing())
