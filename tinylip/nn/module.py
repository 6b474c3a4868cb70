"""Module: a function with parameters. It finds them by looking through its own attributes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import wraps
from reprlib import recursive_repr
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tinylip.autograd import clock, observers
from tinylip.coercion import FLOATS, copy_in, whole_numbers
from tinylip.habits import Role
from tinylip.tensor import Operand, Tensor
from tinylip_kernels import Array
from tinylip_kernels.backends import to_device

_STATE_PATHS = "_state_paths"  # in a module: for each attribute, the paths of its state


class Parameter(Tensor):
    """A tensor that training changes. It stays a parameter while it is frozen."""

    __slots__ = ()

    def __init__(self, data: Operand, requires_grad: bool = True) -> None:
        super().__init__(data, requires_grad)
        self.role = Role.PARAMETER


class Buffer(Tensor):
    """A tensor that is saved and moved with a module, but has no gradient."""

    __slots__ = ()

    def __init__(self, data: Operand, requires_grad: bool = False, dtype: DTypeLike | None = None):
        super().__init__(data, requires_grad, dtype)
        self.role = Role.BUFFER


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

    def __init_subclass__(cls, **options: Any) -> None:
        """Have the subclass's `__init__` end by noting the state that it has made."""
        super().__init_subclass__(**options)
        if init := vars(cls).get("__init__"):

            @wraps(init)
            def init_and_note(self: Module, *arguments: Any, **settings: Any) -> None:
                init(self, *arguments, **settings)
                for name, value in list(vars(self).items()):
                    contents = dict(_contents(name, value))
                    for x in contents.values():
                        _adopt(x)
                    self._check_state(name, contents)

            cls.__init__ = init_and_note  # type: ignore[method-assign, assignment]

    def __setattr__(self, name: str, value: Any) -> None:
        self._check_state(name, dict(_contents(name, value)))
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._check_state(name, {})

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
            _adopt(x)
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
        state = {name: Tensor(x) for name, x in self._tensors().items()}
        for x in state.values():
            x.role = Role.SAVED
        return state

    def load_state_dict(self, state: Mapping[str, Operand]) -> None:
        """Take the values in `state`. Nothing changes unless all of it fits."""
        own, given = self._tensors(), {}
        faults = [f"'{name}' is missing" for name in own if name not in state]
        for name, values in state.items():
            if name not in own:
                faults.append(f"'{name}' is not in the model")
                continue
            shape, dtype = own[name].shape, own[name].dtype
            try:
                given[name] = (copy_in if dtype in FLOATS else whole_numbers)(values, dtype)
                if given[name].shape != shape:
                    faults.append(f"'{name}' has shape {given[name].shape}, not {shape}")
            except ValueError as error:
                faults.append(f"at '{name}', {error}")
        if faults:
            raise ValueError(f"the state does not fit this model: {'; '.join(faults)}")
        for name, x in own.items():
            x.assign(given[name])

    def _tensors(self) -> dict[str, Tensor]:
        return {name: x for name, x in _members("", self, set()) if isinstance(x, Tensor)}

    def _check_state(self, name: str, contents: dict[str, Any]) -> None:
        """Note where an attribute holds parameters and buffers. Refuse anything else but None or a
        module in such a place, since it would silently be neither trained nor saved."""
        known = vars(self).get(_STATE_PATHS, {}).get(name, ())
        lost = _lost(known, contents) if known else []
        if lost:
            raise TypeError(
                f"{type(self).__name__}.{lost[0]} is a parameter or buffer, and a plain "
                f"{type(contents[lost[0]]).__name__} in its place would be neither trained nor "
                "saved. Change its values with .assign(values), or wrap the new one in "
                f"nn.Parameter or nn.Buffer. To give it up, `del` the attribute '{name}' first"
            )
        paths = {path for path, x in contents.items() if isinstance(x, Parameter | Buffer)}
        if paths or known:  # a new dict, because a shallow copy of the module shares the old one
            vars(self)[_STATE_PATHS] = vars(self).get(_STATE_PATHS, {}) | {name: paths}

    def _convert(self, convert: Callable[[Array], Array]) -> Self:
        for x in self._tensors().values():
            converted = convert(x.data)
            if converted is not x.data:
                x.data, x.storage.last_write = converted, next(clock)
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


def _adopt(x: Any) -> None:
    """Make a leaf that requires a gradient a Parameter, so that it stays one while it is frozen."""
    if type(x) is Tensor and _is_state(x):
        x.__class__, x.role = Parameter, Role.PARAMETER


def _is_state(x: Any) -> bool:
    if isinstance(x, Parameter | Buffer):
        return True
    return isinstance(x, Tensor) and x.requires_grad and x.node is None


def _lost(known: Collection[str], contents: dict[str, Any]) -> list[str]:
    """The paths at which plain values would replace an attribute's `known` state."""
    plain = [p for p, x in contents.items() if not (_is_state(x) or isinstance(x, Module | None))]
    return plain if len(plain) == len(contents) else [path for path in plain if path in known]


def _members(path: str, module: Module, seen: set[int]) -> Iterator[tuple[str, Module | Tensor]]:
    """The modules, parameters and buffers within `module`, each once, in the order of creation."""
    seen.add(id(module))
    yield path, module
    for name, value in list(vars(module).items()):
        if name == _STATE_PATHS:
            continue
        contents = dict(_contents(name, value))
        module._check_state(name, contents)  # an item of a list is replaced with no __setattr__
        for place, x in contents.items():
            inner = f"{path}.{place}" if path else place
            if isinstance(x, Module) and id(x) not in seen:
                yield from _members(inner, x, seen)
            elif _is_state(x) and id(x) not in seen:
                seen.add(id(x))
                yield inner, x


def _contents(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The items of nested lists, tuples and dicts, with their paths."""
    if isinstance(value, dict | list | tuple):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _contents(f"{path}.{key}", member)
    else:
        yield path, value
