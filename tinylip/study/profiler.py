"""Time, arithmetic rate and kernel for each op.

The engine has no timing code, so that it pays nothing for this. An observer learns when each op
ends, and Python's own profiling hook reports when the user's code next calls into the engine.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from types import FrameType
from typing import Any

from tinylip.autograd import Grads, Observer, Settings, observers
from tinylip.study import flops
from tinylip.study.graph import shape_text
from tinylip.study.text import table
from tinylip.study.watching import PACKAGE, watching
from tinylip.tensor import Tensor, operands, record
from tinylip.text import printable
from tinylip_kernels import Array
from tinylip_kernels.backends import device_of, kernel_watcher, to_device
from tinylip_kernels.routes import routes_taken
from tinylip_kernels.scopes import Scope

_OPS = str(PACKAGE / "ops"), str(PACKAGE / "tensor"), str(PACKAGE / "coercion")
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
    routes_by_kernel: dict[str, list[str]] = field(default_factory=dict)

    @property
    def kernels(self) -> list[str]:
        return list(self.routes_by_kernel)

    @property
    def routes(self) -> list[str]:
        """How the CPU's convolution kernels did their work."""
        return [route for routes in self.routes_by_kernel.values() for route in routes]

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
        """The op, phase, shape, calls, seconds, flops, kernels and routes of each row."""
        return sorted(self._entries.values(), key=lambda entry: -entry.seconds)

    def __repr__(self) -> str:
        in_ops = sum(entry.seconds for entry in self.entries)
        total = max(self.seconds, in_ops) or 1
        rows = [("op", "pass", "result", "calls", "ms", "share", "GFLOP/s", "kernel")]
        for entry in self.entries:
            time = f"{entry.seconds * 1e3:.3f}", f"{entry.seconds / total:.0%}"
            rate = f"{entry.gflops:.1f}" if entry.flops else ""
            what = printable(entry.op), entry.phase, entry.shape, str(entry.calls)
            kernels = [
                f"{kernel} ({', '.join(routes)})" if routes else kernel
                for kernel, routes in entry.routes_by_kernel.items()
            ]
            rows.append((*what, *time, rate, ", ".join(kernels) or "array code"))
        footer = f"{in_ops * 1e3:.3f} ms in ops, of {self.seconds * 1e3:.3f} ms in all"
        return "\n".join([*table(rows, right=range(3, 7)), footer])


@contextmanager
def profile() -> Iterator[Profile]:
    """Time each op and optimizer update that this thread runs within the block.

    Run the code once beforehand, or the first call's time will include loading the kernels.
    """
    timer, earlier_hook = _Timer(Profile()), sys.getprofile()
    timer.may_hook = earlier_hook is None  # leave the hook to cProfile, if that is running
    with Scope(kernel_watcher, _run_kernel), watching(timer):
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
        self.kernels: dict[str, list[str]] = {}  # that the running op has called, with routes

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

    def forward(
        self, name: str, inputs: tuple[Tensor, ...], output: Tensor, settings: Settings
    ) -> None:
        if not self.rules_running:
            count = partial(flops.forward, name, inputs, output, settings)
            self.finish(name, "forward", shape_text(output), output.data, count)

    def before_backward(self, output: Tensor) -> None:
        if not self.rules_running:
            self.begin()

    def backward(self, output: Tensor, grad: Tensor, input_grads: Grads) -> None:
        if not self.rules_running and output.node is not None:
            needs = [share is not None for share in input_grads]
            count = partial(flops.backward, output.node, output, needs)
            self.finish(output.node.name, "backward", shape_text(output), grad.data, count)

    def begin(self) -> None:
        if self.may_hook:
            sys.setprofile(None)
        self.kernels.clear()
        self.start = perf_counter()

    def finish(
        self, op: str, phase: str, shape: str, result: Array, count: Callable[[], int]
    ) -> None:
        """Stop the clock once `result` is ready, and only then `count` the operations."""
        _wait_for(result)
        seconds = perf_counter() - self.start
        entry = self.profile._entries.setdefault((op, phase, shape), Entry(op, phase, shape))
        entry.calls += 1
        entry.seconds += seconds
        entry.flops += count()
        for kernel, routes in self.kernels.items():
            earlier = entry.routes_by_kernel.get(kernel, [])
            entry.routes_by_kernel[kernel] = list(dict.fromkeys(earlier + routes))
        self.kernels.clear()
        self.await_op()


def _run_kernel(
    backend: str, name: str, kernel: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
    """Run a kernel, and note its name and route. An update is no op, so it is timed here."""
    timers = [observer for observer in observers.get() if isinstance(observer, _Timer)]
    for timer in timers if name in _UPDATES else ():
        timer.begin()
    routes: list[str] = []
    with Scope(routes_taken, routes):
        result = kernel(*arguments, **options)
    for timer in timers:
        timer.kernels[f"{backend}.{name}"] = routes
        if name in _UPDATES:
            timer.finish(name, "update", "", arguments[0], lambda: 0)
    return result


def _wait_for(array: Array) -> None:
    """A GPU runs behind the program. Fetching one element waits for all its earlier work."""
    if device_of(array) != "cpu":
        to_device(array[(slice(1),) * array.ndim].copy(), "cpu")
