"""What is raced: a tinylip module, an input and a task. Every engine reads this one declaration."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np

from tinylip import Tensor, nn, ops
from tinylip_kernels import Array
from tinylip_kernels.geometry import Shape

Task = Literal[
    "step",  # forward, backward and Adam; the model's last layer is its loss
    "inference",  # forward in evaluation mode
    "forward",  # forward in training mode, with no graph
    "input gradient",  # these three time the backward pass alone
    "weight gradient",
    "backward",
    "forward and backward",
]
WHOLE_PASSES = "step", "inference", "forward"  # the tasks that a GPU may replay as a CUDA graph

# Adam costs the same at any learning rate. At a usual one, the model would soon memorize its one
# batch. Its gradients would then vanish, and the work timed would not be the work that was checked.
LEARNING_RATE = 1e-7


@dataclass(frozen=True)
class Workload:
    """`own` holds a user's own kernels by name, as functions on NumPy arrays.

    They are called as f(x, *weights) -> y or, if the task has a backward pass, as
    f(dy, x, *weights) -> the task's gradients, with that of x first.
    """

    model: nn.Module
    x: Array
    task: Task = "step"
    own: Mapping[str, Callable[..., Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.task not in get_args(Task):
            raise ValueError(f"the task must be one of {get_args(Task)}, not {self.task!r}")
        if self.own and self.task in ("step", "forward and backward"):
            raise ValueError(f"a kernel of your own does one pass, so it cannot race {self.task!r}")

    @property
    def needs_input_gradient(self) -> bool:
        return self.task in ("input gradient", "backward", "forward and backward")

    @property
    def weights(self) -> dict[str, Tensor]:
        """The parameters whose gradients the task computes."""
        if self.task in ("inference", "forward", "input gradient"):
            return {}
        return {name: w for name, w in self.model.named_parameters().items() if w.requires_grad}

    @property
    def gradient_names(self) -> list[str]:
        names = ["x"] * self.needs_input_gradient + list(self.weights)
        return [f"gradient of {name}" for name in names]

    def has(self, *kinds: type) -> bool:
        return any(isinstance(layer, kinds) for layer in self.model.named_modules().values())

    def without_dropout(self) -> Workload:
        """The workload to check, since no two engines draw the same dropout masks."""
        if self.task == "inference" or not self.has(nn.Dropout):
            return self
        model = deepcopy(self.model)
        for layer in model.named_modules().values():
            if isinstance(layer, nn.Dropout):
                layer.p = 0
        return replace(self, model=model)


def noise(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def perturbed(model: nn.Module) -> nn.Module:
    """Add noise to biases and statistics. At 0 or 1, a kernel that ignores them would pass."""
    state = {name: x.numpy() for name, x in model.state_dict().items()}
    for seed, array in enumerate(state.values()):
        if array.ndim == 1 and array.dtype.kind == "f":
            array += 0.05 * noise(len(array), seed=seed)
    model.load_state_dict(state)
    return model


def upstream(shape: Shape) -> Array:
    """The gradient that a backward pass starts from. All ones would hide misplaced elements."""
    return noise(*shape, seed=1) if shape else np.ones((), np.float32)


def layers_of(model: Any) -> Iterator[Any]:
    """The layers in the order they run, with nested Sequentials opened."""
    if isinstance(model, SpelledOut):
        yield from layers_of(model.layers)
    elif type(model) is nn.Sequential:
        for layer in model:
            yield from layers_of(layer)
    else:
        yield model


class SpelledOut(nn.Module):
    """A module with its own `forward`, together with a list of layers that computes the same.

    tinylip runs the module, and the peers run the list, so the check shows that the two are equal.
    The list may hold plain functions, if they work on every engine's arrays: see `library_of`.
    """

    def __init__(self, module: nn.Module, *layers: Callable[[Any], Any]) -> None:
        self.module, self.layers = module, nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Any:
        return self.module(x)


def library_of(x: Any) -> Any:
    """The module that has `concatenate`, `tanh` and so on for this kind of array."""
    if isinstance(x, Tensor):
        return ops
    return x.__array_namespace__() if hasattr(x, "__array_namespace__") else sys.modules["torch"]


class Loss(nn.Module):
    """A loss with its targets, as the last layer of a model."""

    def __init__(self, targets: Array) -> None:
        self.targets = nn.Buffer(targets)


class CrossEntropy(Loss):
    def forward(self, logits: Tensor) -> Tensor:
        return ops.cross_entropy(logits, self.targets)


class SquaredError(Loss):
    def forward(self, y: Tensor) -> Tensor:
        return ops.mse_loss(y, self.targets)


class CTC(Loss):
    """The batch's mean, with every sample using all `frames` and all its row of `targets`."""

    def __init__(self, targets: Array, frames: int) -> None:
        super().__init__(targets)
        self.frames = nn.Buffer(np.full(len(targets), frames))
        self.letters = nn.Buffer(np.full(len(targets), targets.shape[1]))

    def forward(self, logits: Tensor) -> Tensor:
        return ops.ctc_loss(logits, self.targets, self.frames, self.letters).mean()
