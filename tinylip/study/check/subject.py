"""A `Subject` is a function of float64 arrays that gives the same result at every call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tinylip import ops, random
from tinylip.autograd import Observer, Settings, history, set_recording
from tinylip.base import Storage, tensors_in
from tinylip.coercion import widening
from tinylip.gradients import grad
from tinylip.study.watching import watching
from tinylip.tensor import Tensor
from tinylip_kernels import Array
from tinylip_kernels.backends import to_device
from tinylip_kernels.scopes import Scope

Point = Sequence[Array]  # a value for each input, on the host


@dataclass(frozen=True)
class Subject:
    """`run(point)` builds a graph, and returns its leaves and its result."""

    names: Sequence[str]
    point: Point
    run: Callable[[Point], tuple[Sequence[Tensor], Tensor]]

    def value(self, point: Point) -> Array:
        return self.run(point)[1].numpy().astype(np.float64, copy=False)

    def gradients(self, point: Point, upstream: Array, create_graph: bool = False) -> list[Array]:
        """What backpropagation claims for the gradient of L = Σ upstream·result."""
        leaves, result = self.run(point)
        if not result.requires_grad:
            return [np.zeros_like(x) for x in point]
        return [x.numpy() for x in grad(result, leaves, create_graph, upstream)]

    def derivative(self, upstream: Array) -> "Subject":
        """The backward pass as a subject of its own: inputs and upstream in, gradients out."""

        def run(point: Point) -> tuple[Sequence[Tensor], Tensor]:
            leaves, result = self.run(point[:-1])
            seed = Tensor(to_device(point[-1], result.device), requires_grad=True)
            if not result.requires_grad:
                return [*leaves, seed], result
            return [*leaves, seed], joined(grad(result, leaves, True, seed.astype(result.dtype)))

        return Subject([*self.names, "upstream gradient"], [*self.point, upstream], run)


def joined(result: Any) -> Tensor:
    """A function's float results as one tensor."""
    parts = [x for x in tensors_in(result) if x.dtype.kind == "f"]
    if not parts:
        raise TypeError(
            f"the function must return float Tensors, not {type(result).__name__}. To check "
            "plain NumPy code, pass its backward function as backward=..."
        )
    return parts[0] if len(parts) == 1 else ops.concatenate([x.reshape(-1) for x in parts])


class Sandbox(Observer):
    """Undoes whatever a call changes: the random state, and tensors such as running averages."""

    def __init__(self) -> None:
        self.random_state = random.get_state()
        self.numpy_state = np.random.get_state()  # noqa: NPY002 (people's own dropout uses it)
        self.overwritten: dict[Tensor, tuple[Array, int]] = {}
        self.saw_dropout = self.saw_state = False

    def forward(
        self, name: str, inputs: tuple[Tensor, ...], output: Tensor, settings: Settings
    ) -> None:
        self.saw_dropout |= name == "dropout"

    def before_assign(self, leaf: Tensor) -> None:
        self.saw_state = True
        if leaf not in self.overwritten:
            self.overwritten[leaf] = leaf.data.copy(), leaf.storage.last_write

    @cached_property
    def draws_random_numbers(self) -> bool:
        """Asked after the first call. Restoring generators can take longer than a small op."""
        now = np.random.get_state()  # noqa: NPY002
        moved = not all(map(np.array_equal, now, self.numpy_state))
        return moved or random.get_state() != self.random_state

    def restore_generators(self) -> None:
        random.set_state(self.random_state)
        np.random.set_state(self.numpy_state)  # noqa: NPY002

    def restore_tensors(self) -> None:
        for leaf, (values, time) in self.overwritten.items():
            leaf.data[...], leaf.storage.last_write = values, time
        self.overwritten.clear()


@contextmanager
def sandboxed() -> Iterator[Sandbox]:
    """Within the block graphs are recorded, float32 may meet float64, and NumPy does not warn."""
    sandbox = Sandbox()
    try:
        with (
            watching(sandbox),
            set_recording(True),
            Scope(widening, True),
            np.errstate(all="ignore"),
        ):
            yield sandbox
    finally:
        sandbox.restore_tensors()
        sandbox.restore_generators()


@contextmanager
def as_subject(
    call: Callable[[], Any], leaves: Mapping[str, Tensor], sandbox: Sandbox
) -> Iterator[Subject]:
    """`call` as a function of the `leaves`, which hold float64 values until the block ends.

    The tensors stay the same objects, so `call` may reach them through a closure or a module.
    """
    tensors = list(leaves.values())
    originals = [(x.data, x.requires_grad, x.grad, x.storage) for x in tensors]
    devices = [x.device for x in tensors]

    def run(point: Point) -> tuple[Sequence[Tensor], Tensor]:
        sandbox.restore_tensors()
        for x, values, device in zip(tensors, point, devices, strict=True):
            x.data, x.requires_grad = to_device(values.copy(), device), True
            x.grad, x.storage = None, Storage()
        try:
            return tensors, joined(call())
        finally:
            if sandbox.draws_random_numbers:
                sandbox.restore_generators()

    sandbox.restore_generators()
    try:
        yield Subject(list(leaves), [x.numpy().astype(np.float64) for x in tensors], run)
    finally:
        sandbox.restore_tensors()
        for x, original in zip(tensors, originals, strict=True):
            x.data, x.requires_grad, x.grad, x.storage = original


def leaves_reached(call: Callable[[], Any]) -> list[Tensor]:
    """The leaves that a gradient of `call()` would arrive at."""
    root = joined(call())
    used = [root, *(x for _, node in history(root) for x in node.inputs)]
    return [x for x in dict.fromkeys(used) if x.requires_grad and x.node is None]
