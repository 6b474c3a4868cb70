"""Ops of your own, written on plain arrays."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from tinylip.autograd import Grads, Needs, needs_gradient
from tinylip.base import tensors_in
from tinylip.ops._support import final_gradient
from tinylip.tensor import Tensor, operands, record
from tinylip_kernels import Array

ArrayRule = Callable[[Array], Sequence[Array | None] | Array]


def custom_op(function: Callable[..., tuple[Array, ArrayRule]]) -> Callable[..., Tensor]:
    """Turn a function on arrays into an op on Tensors.

        @custom_op
        def square(x):
            return x * x, lambda g: (2 * x * g,)

    The function returns its value and its backward rule. The rule takes the upstream gradient
    and returns one gradient, or None, for each positional argument. Broadcasting is undone for
    you. Pass settings that have no gradient by keyword.
    """
    name = getattr(function, "__name__", "custom op")

    @wraps(function)
    def op(*arguments: Any, **settings: Any) -> Tensor:
        others = [x for x in arguments if not isinstance(x, Tensor)], settings
        if any(x.requires_grad for x in tensors_in(others)):
            raise TypeError(f"'{name}': pass tensors that need a gradient by position, one by one")
        inputs = _inputs(arguments)
        arrays = [_private(x) for x in inputs]
        plain = {key: _private(x) for key, x in settings.items()}
        result = function(*arrays, **plain)  # on copies, so it may well work in place
        if not (isinstance(result, tuple) and len(result) == 2 and callable(result[1])):
            raise TypeError(f"'{name}' must return a pair: its value and its backward function")
        value, rule = result
        if needs_gradient(value):
            raise TypeError(
                f"'{name}' used a tensor that requires a gradient but is not one of its arguments, "
                "and so would get none. Pass it by position"
            )
        places = [place for place, x in enumerate(inputs) if isinstance(x, Tensor)]
        tensors = tuple(inputs[place] for place in places)

        def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
            shares: Any = rule(grad.data.copy())
            shares = shares if isinstance(shares, tuple | list) else [shares]
            if len(shares) == len(inputs):
                shares = [shares[place] for place in places]
            if len(shares) != len(tensors):
                raise ValueError(
                    f"the backward of '{name}' gave {len(shares)} gradients for "
                    f"{len(inputs)} inputs"
                )
            return [
                final_gradient(name, _checked(name, place, share, x), (*tensors, grad))
                if need and share is not None
                else None
                for place, x, need, share in zip(places, tensors, needs, shares, strict=True)
            ]

        backward.__wrapped__ = rule  # type: ignore[attr-defined]  # leads tools to the user's line
        floats = [x.dtype for x in tensors if x.dtype.kind == "f"]
        return record(
            name,
            Tensor(value, dtype=floats[0] if floats else None).data,
            tensors,
            backward,
            **plain,
        )

    return op


def _private(value: Any) -> Any:
    """A tensor's or an array's values, safe from later changes on either side."""
    array = value.data if isinstance(value, Tensor) else value
    return array.copy() if isinstance(value, Tensor | np.ndarray | list) else value


def _inputs(arguments: tuple[Any, ...]) -> list[Any]:
    """Float tensors and arrays become operands. Labels, numbers and the like pass as they are."""
    inputs = list(arguments)
    places = [
        place
        for place, x in enumerate(inputs)
        if isinstance(x, Tensor | np.ndarray) and x.dtype.kind == "f"
    ]
    if places:
        for place, x in zip(places, operands(*(inputs[place] for place in places)), strict=True):
            inputs[place] = x
    return inputs


def _checked(name: str, place: int, share: Array, x: Tensor) -> Array:
    """A copy of a rule's result, if its shape is the input's or a broadcast of that."""
    array = Tensor(share, dtype=x.dtype).data
    sizes = zip(reversed(x.shape), reversed(array.shape), strict=False)
    if array.ndim < x.ndim or any(size not in (1, given) for size, given in sizes):
        raise ValueError(
            f"the backward of '{name}' gave a gradient of shape {array.shape} for input {place}, "
            f"which has shape {x.shape}"
        )
    return array
