"""Time, arithmetic rate and kernel for each op.

The engine has no timing code, so that it pays nothing for this. While a profile runs, the back
ends' kernels are swapped for timed ones, and Python's own profiling hook reports when the user's
code next calls into the engine.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from types import FrameType
from typing import Any

from tinylip.autograd import Grads, Observer, observers
from tinylip.study import flops
from tinylip.study.graph import shape_text
from tinylip.study.text import table
from tinylip.study.watching import PACKAGE, watching
from tinylip.tensor import Tensor, operands, record
from tinylip.text import printable
from tinylip_kernels import Array
from tinylip_kernels.backends import HOST_BACKENDS, device_of, load, to_device

_OPS = str(PACKAGE / "ops"), str(PACKAGE / "tensor")
_UPDATES = "sgd", "rmsprop", "adam"


@dataclass
class Entry:
    """All the calls of one op that had the same pass and the same shape of result."""

    op: str
    phase: str  # "forward", "backward" or "update"
    shape: str
    calls: int = 0
    seconds: float = 0.0
    flops: int = 0
    kernels: list[str] = field(default_factory=list)

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0


class Profile:
    """The result of `profile`. It prints as a table, slowest first.

    Attributes:
        seconds: The wall time of the whole block.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._entries: dict[tuple[str, str, str], Entry] = {}

    @property
    def entries(self) -> list[Entry]:
        """The op, phase, shape, calls, seconds, flops and kernels of each row."""
        return sorted(self._entries.values(), key=lambda entry: -entry.seconds)

    def __repr__(self) -> str:
        in_ops = sum(entry.seconds for entry in self.entries)
        total = max(self.seconds, in_ops) or 1
        rows = [("op", "pass", "result", "calls", "ms", "share", "GFLOP/s", "kernel")]
        for entry in self.entries:
            time = f"{entry.seconds * 1e3:.3f}", f"{entry.seconds / total:.0%}"
            rate = f"{entry.gflops:.1f}" if entry.flops else ""
            what = printable(entry.op), entry.phase, entry.shape, str(entry.calls)
            rows.append((*what, *time, rate, ", ".join(entry.kernels) or "array code"))
        footer = f"{in_ops * 1e3:.3f} ms in ops, of {self.seconds * 1e3:.3f} ms in all"
        return "\n".join([*table(rows, right=range(3, 7)), footer])


@contextmanager
def profile() -> Iterator[Profile]:
    """Time each op and optimizer update that this thread runs within the block.

    Run the code once beforehand, or the first call's time will include loading the kernels.
    """
    timer, earlier_hook = _Timer(Profile()), sys.getprofile()
    timer.may_hook = earlier_hook is None  # leave the hook to cProfile, if that is running
    with _timed_kernels(), watching(timer):
        start = perf_counter()
        timer.await_op()
        try:
            yield timer.profile
        finally:
            if timer.may_hook:
                sys.setprofile(None)
            timer.profile.seconds = perf_counter() - start


class _Timer(Observer):
    def __init__(self, profile: Profile) -> None:
        self.profile, self.may_hook = profile, False
        self.start = perf_counter()
        self.kernels: list[tuple[str, int]] = []  # those that the running op has called

    def await_op(self) -> None:
        if self.may_hook:
            sys.setprofile(self.on_call)
        self.start = perf_counter()

    def on_call(self, frame: FrameType, event: str, _: Any) -> None:
        """An op starts when other code calls it. Once it is under way, stop listening."""
        if event == "call" and frame.f_code.co_filename.startswith(_OPS):
            if frame.f_back is None or not frame.f_back.f_code.co_filename.startswith(_OPS):
                self.start = perf_counter()
            if frame.f_code in (operands.__code__, record.__code__):
                sys.setprofile(None)

    def forward(self, name: str, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if not self.rules_running:
            _wait_for(output.data)
            self.finish(name, "forward", shape_text(output))

    def before_backward(self, output: Tensor) -> None:
        if not self.rules_running:
            self.begin()

    def backward(self, output: Tensor, grad: Tensor, input_grads: Grads) -> None:
        if not self.rules_running and output.node is not None:
            _wait_for(grad.data)
            self.finish(output.node.name, "backward", shape_text(output))

    def begin(self) -> None:
        if self.may_hook:
            sys.setprofile(None)
        self.kernels.clear()
        self.start = perf_counter()

    def finish(self, *key: Any) -> None:
        seconds = perf_counter() - self.start
        entry = self.profile._entries.setdefault(key, Entry(*key))
        entry.calls += 1
        entry.seconds += seconds
        entry.flops += sum(count for _, count in self.kernels)
        entry.kernels = list(dict.fromkeys([*entry.kernels, *(name for name, _ in self.kernels)]))
        self.kernels.clear()
        self.await_op()


def _timed(
    backend: str, name: str, kernel: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
    timers = [observer for observer in observers.get() if isinstance(observer, _Timer)]
    for timer in timers if name in _UPDATES else ():
        timer.begin()
    result = kernel(*arguments, **options)
    arguments += tuple(options.values())
    for timer in timers:
        counting = perf_counter()
        timer.kernels.append((f"{backend}.{name}", flops.count(name, arguments)))
        timer.start += perf_counter() - counting
        if name in _UPDATES:
            _wait_for(arguments[0])
            timer.finish(name, "update", "")
    return result


def _wait_for(array: Array) -> None:
    """A GPU runs behind the program. Fetching one element waits for all its earlier work."""
    if device_of(array) != "cpu":
        to_device(array[(slice(1),) * array.ndim].copy(), "cpu")


_lock = threading.Lock()
_originals: dict[tuple[str, str], Callable[..., Any]] = {}
_profiles_running = 0


@contextmanager
def _timed_kernels() -> Iterator[None]:
    """The first profile to begin swaps the kernels, and the last to end puts them back."""
    global _profiles_running
    with _lock:
        if not _profiles_running:
            for backend in *HOST_BACKENDS, *["cuda"] * ("tinylip_kernels.cuda" in sys.modules):
                for name in load("reference").__all__:
                    kernel = _originals[backend, name] = getattr(load(backend), name)
                    setattr(load(backend), name, partial(_timed, backend, name, kernel))
        _profiles_running += 1
    try:
        yield
    finally:
        with _lock:
            _profiles_running -= 1
            while _originals and not _profiles_running:
                (backend, name), kernel = _originals.popitem()
                setattr(load(backend), name, kernel)
