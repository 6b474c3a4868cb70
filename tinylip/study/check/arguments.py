"""Turning the arguments of `gradcheck` into a call, and the leaves whose gradients to check."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinylip.base import tensors_in
from tinylip.nn.module import Module
from tinylip.study.check.subject import leaves_reached
from tinylip.tensor import Tensor


def bind(
    function: Callable[..., Any], arguments: Sequence[Any]
) -> tuple[Callable[[], Any], dict[str, Tensor]]:
    given = [_as_leaves(argument) for argument in arguments]
    if not any(isinstance(x, Module) for x in (function, *given)) and not list(tensors_in(given)):
        given = [Tensor(x, dtype=np.float64) if _plain_floats(x) else x for x in given]
    inputs: dict[str, Tensor] = {}
    parameters: dict[str, Tensor] = {}
    if isinstance(owner := getattr(function, "__self__", function), Module):
        parameters |= owner.named_parameters()
    for name, argument in zip(argument_names(function, len(given)), given, strict=True):
        if isinstance(argument, Module):
            parameters |= {f"{name}.{key}": x for key, x in argument.named_parameters().items()}
        elif isinstance(argument, Tensor):
            inputs[name] = argument
        else:
            inputs |= {f"{name}.{i}": x for i, x in enumerate(tensors_in(argument))}

    def call() -> Any:
        return function(*given)

    marked = any(x.requires_grad for x in inputs.values())  # if none is, all are checked
    leaves = {
        name: x for name, x in inputs.items() if x.dtype.kind == "f" and x.requires_grad == marked
    }
    for name, x in parameters.items():
        if x.requires_grad:
            leaves[f"self.{name}" if name in leaves else name] = x
    leaves = leaves or {f"leaf {place}": x for place, x in enumerate(leaves_reached(call))}
    if not any(x.size for x in leaves.values()):
        raise ValueError("there is nothing to check: pass float Tensors or arrays, or a module")
    first_names = {x: name for name, x in reversed(leaves.items())}  # a tensor may have several
    return call, {name: x for name, x in leaves.items() if first_names[x] == name}


def _as_leaves(argument: Any) -> Any:
    """Float arrays become tensors, and tensors from an earlier graph become leaves."""
    if isinstance(argument, Tensor):
        return argument if argument.node is None else Tensor(argument, requires_grad=True)
    if isinstance(argument, np.ndarray) and argument.dtype.kind == "f":
        return Tensor(argument, dtype=np.float32 if argument.itemsize < 8 else np.float64)
    if type(argument) in (list, tuple):
        return type(argument)(map(_as_leaves, argument))
    return argument


def _plain_floats(argument: Any) -> bool:
    """Whether this is a float, or a list that has one. With no tensors, floats are checked."""
    if isinstance(argument, list):
        return any(map(_plain_floats, argument))
    return isinstance(argument, float | np.floating)


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    """The function's own names for its arguments, where it has them."""
    function = function.forward if isinstance(function, Module) else function
    try:
        parameters = inspect.signature(function).parameters.values()
        named = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        named = []
    return [named[i] if i < len(named) else f"input {i}" for i in range(count)]
