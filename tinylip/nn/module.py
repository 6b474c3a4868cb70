"""Module: a function with parameters. It finds them by looking through its own attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from reprlib import recursive_repr
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tinylip.autograd import clock, observers
from tinylip.tensor import Operand, Tensor
from tinylip_kernels import Array
from tinylip_kernels.backends import to_device


class Parameter(Tensor):
    """A tensor that training changes. It stays a parameter while it is frozen."""

    __slots__ = ()

    def __init__(self, data: Operand, requires_grad: bool = True) -> None:
        super().__init__(data, requires_grad)


class Buffer(Tensor):
    """A tensor that is saved and moved with a module, but has no gradient."""

    __slots__ = ()


class Module:
    """Subclass this and write `forward`. Keep tensors and modules in attributes, lists or dicts."""

    training = True
    frozen = False

    def forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        for observer in observers.get():
            observer.before_call(self)
        return self.forward(*inputs, **options)

    def named_parameters(self) -> dict[str, Tensor]:
        """Every parameter by its path, such as "layers.0.weight". A shared one appears once."""
        return {name: x for name, x in self._tensors().items() if not isinstance(x, Buffer)}

    def parameters(self) -> list[Tensor]:
        return list(self.named_parameters().values())

    def named_modules(self) -> dict[str, Module]:
        """This module, under the name "", and all those inside it."""
        return {name: x for name, x in _members("", self, set()) if isinstance(x, Module)}

    def train(self, training: bool = True) -> Self:
        """Switch dropout and batch norm to their training behaviour."""
        for module in self.named_modules().values():
            module.training = training
        return self

    def eval(self) -> Self:
        return self.train(False)

    def freeze(self, frozen: bool = True) -> Self:
        """Hold the parameters and batch-norm statistics fixed, and compute no gradient for them."""
        for module in self.named_modules().values():
            module.frozen = frozen
        for x in self.parameters():
            if type(x) is Tensor:
                x.__class__ = Parameter  # or it would pass for a constant from now on
            x.requires_grad, x.grad = not frozen, None
        return self

    def unfreeze(self) -> Self:
        return self.freeze(False)

    def zero_grad(self) -> None:
        for x in self.parameters():
            x.grad = None

    def to(self, device: str) -> Self:
        """Move to "cpu" or "cuda". The tensors stay the same objects, so optimizers follow."""
        return self._convert(lambda array: to_device(array, device))

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert to float32 or float64."""
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise TypeError(f"a module is float32 or float64, not {np.dtype(dtype)}")
        return self._convert(lambda x: x.astype(dtype, copy=False) if x.dtype.kind == "f" else x)

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of every parameter and buffer. Further training does not change it."""
        return {name: Tensor(x) for name, x in self._tensors().items()}

    def load_state_dict(self, state: Mapping[str, Operand]) -> None:
        """Take the values in `state`. Nothing changes unless all the names and shapes match."""
        own, given = self._tensors(), {name: Tensor(x) for name, x in state.items()}
        faults = [f"'{name}' is missing" for name in own if name not in given]
        for name, x in given.items():
            if name not in own:
                faults.append(f"'{name}' is not in the model")
            elif x.shape != own[name].shape:
                faults.append(f"'{name}' has shape {x.shape}, not {own[name].shape}")
        if faults:
            raise ValueError(f"the state does not fit this model: {'; '.join(faults)}")
        for name, x in own.items():
            x.assign(given[name].data)

    def _tensors(self) -> dict[str, Tensor]:
        return {name: x for name, x in _members("", self, set()) if isinstance(x, Tensor)}

    def _convert(self, convert: Callable[[Array], Array]) -> Self:
        for x in self._tensors().values():
            converted = convert(x.data)
            if converted is not x.data:
                x.data, x.last_write[0] = converted, next(clock)
                x.grad = None if x.grad is None else Tensor.wrap(convert(x.grad.data))
        return self

    @recursive_repr()
    def __repr__(self) -> str:
        parts = []
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                parts.append(f"{name}={value.shape}")
            elif isinstance(value, list) and value and isinstance(value[0], Module):
                parts.extend(map(repr, value))
            elif name not in ("training", "frozen") and not name.startswith("_"):
                parts.append(f"{name}={value!r}")
        if len(self.named_modules()) == 1:
            return f"{type(self).__name__}({', '.join(parts)})"
        body = "".join(f"\n{part}," for part in parts).replace("\n", "\n    ")
        return f"{type(self).__name__}({body}\n)"


def _members(path: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Module | Tensor]]:
    """The modules, parameters and buffers within `value`, each once, in the order of creation."""
    if id(value) in seen:
        return
    if isinstance(value, Tensor):
        if isinstance(value, Parameter | Buffer) or (value.requires_grad and value.node is None):
            seen.add(id(value))
            yield path, value
        return
    if isinstance(value, Module):
        seen.add(id(value))
        yield path, value
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _members(f"{path}.{key}" if path else str(key), member, seen)
