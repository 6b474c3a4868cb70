"""Optimizers, with PyTorch's update rules and defaults. g is the gradient and w the weight."""

from collections.abc import Iterable, Mapping
from math import inf
from typing import Any, ClassVar

import numpy as np

from tinylip.gradients import listed
from tinylip.tensor import Operand, Tensor
from tinylip_kernels import Array
from tinylip_kernels.backends import device_of, kernels_for, to_device


class Optimizer:
    """Keeps each parameter's running averages, and updates the parameters in place."""

    slots: ClassVar[tuple[str, ...]]  # the arrays that the rule keeps for each parameter
    settings: ClassVar[tuple[str, ...]] = ("weight_decay",)  # the attributes saved beside lr

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        given = listed(parameters)
        if not given:
            raise ValueError("the optimizer was given no parameters")
        if not all(isinstance(x, Tensor) and x.node is None for x in given):
            raise TypeError(
                "an optimizer takes leaf Tensors, such as model.parameters(); "
                "for groups with settings of their own, make one optimizer for each"
            )
        self.parameters = list(dict.fromkeys(given))  # a shared weight steps only once
        self.weight_decay = _checked("weight_decay", weight_decay)
        self.state: dict[Tensor, list[Array]] = {}
        self._rates: dict[tuple[type, Any], Array] = {}  # lr, for each device and dtype
        self.lr = lr

    @property
    def lr(self) -> float:
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = _checked("lr", value)
        for rate in self._rates.values():
            rate.fill(value)  # in place, so that a recorded CUDA graph sees it

    def zero_grad(self) -> None:
        for x in self.parameters:
            x.grad = None

    def step(self) -> None:
        """Update every parameter that has a gradient and is not frozen."""
        device = dtype = None
        for x in self.parameters:
            if (grad := x.grad) is not None and x.requires_grad:
                weight = x.for_writing()
                if not weight.flags.c_contiguous:
                    weight = x.data = weight.copy()
                if type(weight) is not device or weight.dtype is not dtype:  # mostly just once
                    device, dtype = type(weight), weight.dtype
                    kernels, rate = kernels_for(weight), self._rate(weight)
                self.update(kernels, weight, grad.data, *self._state_of(x), rate)

    def update(self, kernels: Any, *arrays: Array) -> None:
        """Apply the rule to the arrays (weight, gradient, *slots, lr)."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of the learning rate, the other settings, and all that the rule accumulated."""
        names = "lr", *self.settings
        state = {name: Tensor(getattr(self, name), dtype=np.float64) for name in names}
        for number, x in enumerate(self.parameters):
            if x in self.state:
                for slot, array in zip(self.slots, self.state[x], strict=True):
                    state[f"{number}.{slot}"] = Tensor(array)
        return state

    def load_state_dict(self, state: Mapping[str, Operand]) -> None:
        """Go on as the saved optimizer would have. A setting that `state` lacks stays as it is.

        Nothing changes unless the whole state fits.
        """
        if "lr" not in state:
            raise ValueError("this is not an optimizer's state: it has no 'lr'")
        settings = {
            name: self._saved_setting(name, state[name])
            for name in ("lr", *self.settings)
            if name in state
        }
        given = {name: Tensor(x).data for name, x in state.items() if name not in settings}
        places = {
            f"{number}.{slot}": array
            for number, x in enumerate(self.parameters)
            for slot, array in zip(self.slots, self._state_of(x), strict=True)
        }
        misfit = f"this {type(self).__name__}: build the same optimizer on the same parameters"
        for name in given:
            if name not in places or given[name].shape != places[name].shape:
                raise ValueError(f"'{name}' in the state does not fit {misfit}")
            number = name.partition(".")[0]
            if any(f"{number}.{slot}" not in given for slot in self.slots):
                raise ValueError(f"the state of parameter {number} is incomplete for {misfit}")

        self.lr = settings.pop("lr")
        for name, value in settings.items():
            if value != getattr(self, name):
                setattr(self, name, value)
                self._rates.clear()  # a CUDA graph holds the old setting: it is now recorded again
        for name, array in places.items():
            array[...] = to_device(given[name], device_of(array)) if name in given else 0

    def _saved_setting(self, name: str, saved: Operand) -> Any:
        """A setting as the constructor leaves it: a flag, a number or a tuple of numbers."""
        own, values = getattr(self, name), Tensor(saved, dtype=np.float64).numpy()
        if values.shape != np.shape(own):
            raise ValueError(f"'{name}' in the state has shape {values.shape}, not {np.shape(own)}")
        if isinstance(own, bool):
            return bool(values)
        numbers = tuple(_checked(name, number) for number in values.ravel().tolist())
        return numbers if values.ndim else numbers[0]

    def _state_of(self, x: Tensor) -> list[Array]:
        """The slots: zeros at first, and moved along if the parameter changes device or dtype."""
        old, weight = self.state.get(x), x.data
        if old is not None and type(old[0]) is type(weight) and old[0].dtype == weight.dtype:
            return old
        new = self.state[x] = [
            np.zeros_like(weight, np.int64, shape=1) if slot == "step" else np.zeros_like(weight)
            for slot in self.slots
        ]
        for array, values in zip(new, old or (), strict=False):
            array[...] = to_device(values, x.device)
        return new

    def _rate(self, like: Array) -> Array:
        key = type(like), like.dtype
        if key not in self._rates:
            self._rates[key] = np.full_like(like, self.lr, shape=1)
        return self._rates[key]


class SGD(Optimizer):
    """v ← momentum·v + g;  w ← w − lr·v."""

    slots = ("velocity",)
    settings = ("momentum", "nesterov", "weight_decay")

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(parameters, lr, weight_decay)
        self.momentum, self.nesterov = _checked("momentum", momentum), bool(nesterov)

    def update(self, kernels: Any, *arrays: Array) -> None:
        kernels.sgd(*arrays, self.momentum, self.nesterov, self.weight_decay)


class RMSprop(Optimizer):
    """s ← α·s + (1 − α)·g²;  w ← w − lr·g / (√s + ε)."""

    slots = ("square",)
    settings = ("alpha", "eps", "weight_decay")

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, weight_decay)
        self.alpha, self.eps = _checked("alpha", alpha), _checked("eps", eps)

    def update(self, kernels: Any, *arrays: Array) -> None:
        kernels.rmsprop(*arrays, self.alpha, self.eps, self.weight_decay)


class Adam(Optimizer):
    """m ← β₁·m + (1 − β₁)·g;  s ← β₂·s + (1 − β₂)·g²;  w ← w − lr·m̂ / (√ŝ + ε).

    After t steps, m̂ = m / (1 − β₁ᵗ) and ŝ = s / (1 − β₂ᵗ).
    """

    slots = ("mean", "square", "step")
    settings = ("betas", "eps", "weight_decay", "decoupled")
    decoupled = False

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, weight_decay)
        first, second = (_checked("betas", beta) for beta in betas)
        self.betas, self.eps = (first, second), _checked("eps", eps)

    def update(self, kernels: Any, *arrays: Array) -> None:
        kernels.adam(*arrays, self.betas, self.eps, self.weight_decay, self.decoupled)


class AdamW(Adam):
    """Adam, with weight decay applied to the weights directly, so that √ŝ does not rescale it."""

    decoupled = True

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(parameters, lr, betas, eps, weight_decay)


def _checked(name: str, value: float) -> float:
    below = 1 if name in ("alpha", "betas") else inf  # these are the decays of running averages
    if not 0 <= value < below:
        raise ValueError(f"{name} must be at least 0 and below {below}, not {value}")
    return float(value)
