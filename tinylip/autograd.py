"""The graph, and the walk back over it. Nothing here knows any op or any device.

An op that computes y from x₁ … xₙ leaves a Node on y. Given ∂L/∂y, the node's `backward` gives
each ∂L/∂xᵢ: one step of the chain rule. `backpropagate` takes those steps, newest first.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

from tinylip_kernels.scopes import Scope

if TYPE_CHECKING:
    from tinylip.base import Storage
    from tinylip.tensor import Tensor

Needs: TypeAlias = Sequence[bool]  # for each input, whether anyone wants its gradient
Grads: TypeAlias = "Sequence[Tensor | None]"  # for each input, its gradient or None
Settings: TypeAlias = Mapping[str, Any]  # what an op depends on besides its inputs
Steps: TypeAlias = "list[tuple[Tensor, Node]]"  # results with their nodes, oldest first

# backward(∂L/∂y, y, needs). It is handed y because a closure that held its own output would form
# a reference cycle, and the graph's memory would wait for the garbage collector.
Backward: TypeAlias = "Callable[[Tensor, Tensor, Needs], Grads]"

clock = itertools.count(1)  # orders the ops, and the writes that an optimizer makes between them
recording = ContextVar("recording", default=True)  # each thread has its own


class Node:
    """How a tensor was computed: by which op, from what, with which settings, and when."""

    __slots__ = ("backward", "former_sources", "inputs", "name", "settings", "time")

    def __init__(
        self, name: str, inputs: tuple[Tensor, ...], backward: Backward, settings: Settings
    ) -> None:
        self.name = name
        self.inputs = inputs
        self.backward: Backward | None = backward  # None once a backward pass has freed it
        self.settings = settings
        self.time = next(clock)

    def sources(self) -> list[Node | Storage]:
        """Where the inputs' gradients go next: to the nodes that made them, or to leaves, each
        known by its Storage, which holds no values."""
        if self.backward is None:
            return self.former_sources
        return [x.node or x.storage for x in self.inputs if x.requires_grad]

    def free(self) -> None:
        """Let go of every value, but remember the shape of the graph."""
        self.former_sources: list[Node | Storage] = self.sources()
        self.inputs, self.backward, self.settings = (), None, {}


class Observer:
    """Sees every op while it is in `observers`. The study tools are built on this one hook."""

    rules_running = 0  # above 0, the ops that come to `forward` are part of a backward rule

    def forward(
        self, name: str, inputs: tuple[Tensor, ...], output: Tensor, settings: Settings
    ) -> None:
        """An op has computed `output`."""

    def before_backward(self, output: Tensor) -> None:
        """The rule of `output.node` is about to run. The ops that it uses come to `forward`."""

    def backward(self, output: Tensor, grad: Tensor, input_grads: Grads) -> None:
        """`output.node` has turned `grad` into its inputs' gradients."""

    def before_assign(self, leaf: Tensor) -> None:
        """`leaf` is about to be overwritten."""

    def before_call(self, module: object) -> None:
        """A module's forward pass is about to run."""


observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


def set_recording(enabled: bool) -> Scope:
    return Scope(recording, enabled)


def no_grad() -> Scope:
    """Build no graph within the block, or within the function or generator that this decorates."""
    return set_recording(False)


def needs_gradient(x: Any) -> bool:
    """Whether x is a tensor that a backward pass could still reach from an op that runs now."""
    if not (hasattr(x, "node") and x.requires_grad and recording.get()):
        return False
    return x.node is None or x.node.backward is not None


def backpropagate(
    root: Tensor,
    upstream: Tensor,
    targets: Collection[Tensor] | None = None,
    create_graph: bool = False,
    retain_graph: bool = False,
) -> dict[Tensor, Tensor]:
    """Carry `upstream` = ∂L/∂root back to the `targets`, or else to every leaf.

    With `create_graph` the walk is itself recorded, so its results can be differentiated again.
    Each node is freed once it is used, unless a graph is created or retained.
    """
    steps, wanted = (history(root), set()) if targets is None else _leading_to(targets, root)
    for output, node in reversed(steps):
        _check_intact(output, node)
    grads = {root: upstream}
    with set_recording(create_graph):
        while steps:
            output, node = steps.pop()
            # Everything that used `output` is newer than it, so its gradient is complete.
            keep = output.retains_grad if targets is None else output in targets
            grad = grads.get(output) if keep else grads.pop(output, None)
            if grad is not None:
                needs = [x.requires_grad and (not targets or x in wanted) for x in node.inputs]
                input_grads = _step(output, node, grad, needs)
                for position, x in enumerate(node.inputs):
                    share = input_grads[position]
                    if share is not None:  # a tensor that is used twice gets both shares
                        grads[x] = grads[x] + share if x in grads else share
            if not (create_graph or retain_graph):
                node.free()
    return grads


def history(root: Tensor, after: int = 0) -> Steps:
    """The ops that a gradient from `root` passes through, oldest first, as far back as the time
    `after`. The backward pass, the study tools and export all use this one traversal."""
    nodes, stack = {}, [root]
    while stack:  # a loop, because recursion would overflow on a long chain
        x = stack.pop()
        if x.node is not None and x.requires_grad and x.node.time > after and x not in nodes:
            nodes[x] = x.node
            stack += x.node.inputs
    return sorted(nodes.items(), key=lambda step: step[1].time)


def _leading_to(targets: Collection[Tensor], root: Tensor) -> tuple[Steps, set[Tensor]]:
    """Only the steps between the targets and `root`, and the tensors on those paths."""
    wanted, useful, searched = set(targets), [], set[Node]()
    goals = {x.node or x.storage for x in targets}  # as `Node.sources` names them
    # No op that is older than all the targets can depend on one.
    oldest = min([x.node.time if x.node else 0 for x in targets], default=0)
    for output, node in history(root, after=oldest):
        freed = node.backward is None
        if not wanted.isdisjoint(node.inputs) or (freed and _reached(node, goals, searched)):
            wanted.add(output)
            useful.append((output, node))
    return useful, wanted


def _reached(freed: Node, goals: set[Node | Storage], searched: set[Node]) -> bool:
    """Whether a gradient would have gone from a freed node to a goal, through nodes that have
    not been `searched` yet."""
    stack = [freed]
    while stack:
        for source in stack.pop().sources():
            if source in goals:
                return True
            if isinstance(source, Node) and source not in searched:
                searched.add(source)
                stack.append(source)
    return False


def _step(output: Tensor, node: Node, grad: Tensor, needs: Needs) -> Grads:
    """One application of the chain rule."""
    assert node.backward is not None
    watching = observers.get()
    for observer in watching:
        observer.before_backward(output)
        observer.rules_running += 1
    try:
        input_grads = list(node.backward(grad, output, needs))
        del input_grads[len(needs) :]  # the gradient of an optional input that was left out
        for i, share in enumerate(input_grads):
            if share is None or not needs[i]:
                input_grads[i] = None
            elif share.shape != node.inputs[i].shape:
                input_grads[i] = _unbroadcast(share, node.inputs[i].shape)
    finally:  # a rule's error may be caught, and the observers go on watching
        for observer in watching:
            observer.rules_running -= 1
    for observer in watching:
        observer.backward(output, grad, input_grads)
    return input_grads


def _unbroadcast(grad: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Broadcasting copies a value to many places, so its gradient is the sum over those places."""
    aligned = (1,) * (grad.ndim - len(shape)) + shape
    return grad.sum(tuple(axis for axis, size in enumerate(aligned) if size == 1)).reshape(shape)


def _check_intact(output: Tensor, node: Node) -> None:
    if node.backward is None:
        raise RuntimeError(
            f"an earlier backward pass has freed the graph at '{node.name}'. Run the forward "
            "pass again, detach() what you carry over, or pass retain_graph=True the first time"
        )
    for x in (*node.inputs, output):
        if x.storage.last_write > node.time:
            raise RuntimeError(
                f"a tensor of '{node.name}' with shape {x.shape} was changed after the forward "
                "pass, so its gradient would be wrong. Call backward() before step(), or compute "
                "with a copy() of that tensor"
            )
