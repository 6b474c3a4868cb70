"""Habits from PyTorch and NumPy that would silently mean something else here.

Each is either made to work, or refused with the spelling that does. No gradient is computed here.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from enum import Enum, auto
from types import FrameType
from typing import TYPE_CHECKING, Any

from tinylip import callsite
from tinylip.autograd import needs_gradient
from tinylip.coercion import FLOATS, copy_in
from tinylip_kernels.backends import to_device

if TYPE_CHECKING:
    from tinylip.tensor import Tensor


class Role(Enum):
    """What a tensor is, where that decides the meaning of `x += y` or of `a, b = x`."""

    PARAMETER = auto()
    BUFFER = auto()
    GRADIENT = auto()
    SAVED = auto()  # a value of a state_dict
    VIEW_OF_STATE = auto()  # shares the memory of one of those above
    EXTREMUM = auto()  # the result of max or min along an axis
    RECURRENT_OUTPUT = auto()


OVERWRITTEN = Role.BUFFER, Role.GRADIENT, Role.SAVED  # by `x += y`
STATE = Role.PARAMETER, *OVERWRITTEN, Role.VIEW_OF_STATE
PAIRS_IN_PYTORCH = {
    Role.EXTREMUM: "max and min return the values alone. Call argmax or argmin for the indices",
    Role.RECURRENT_OUTPUT: "a recurrent layer returns its outputs alone. For the final state as "
    "well, call ops.lstm, ops.gru or ops.rnn",
}


def augmented(symbol: str, operation: Callable[[Any, Any], Any]) -> Callable[[Tensor, Any], Tensor]:
    """The method behind `x += y` or one of its kind.

    Most tensors are values, as Python's numbers are: `x += y` means `x = x + y`, and whatever else
    holds the old x is not affected. That would lose an update to a tensor that is kept elsewhere.
    So a buffer or a gradient is overwritten, and the other such cases are refused.
    """

    def update(x: Tensor, y: Any) -> Tensor:
        if x.role is Role.PARAMETER or (x.requires_grad and x.node is None):
            raise RuntimeError(
                f"a weight has no in-place operators: in place of `w {symbol}= y`, write "
                f"w.assign(w {symbol} y)"
            )
        if x.role is Role.VIEW_OF_STATE:
            raise RuntimeError(
                f"`x {symbol}= y` is ambiguous on a view of a weight, buffer or gradient. Write "
                f"x = x {symbol} y for a new tensor, or x.detach().assign(x {symbol} y) to "
                "overwrite the original"
            )
        if x.role in OVERWRITTEN and x.node is None:
            return _overwrite(x, y, operation)
        if x.role in OVERWRITTEN and callsite.updates_a_name(sys._getframe(1)):
            raise RuntimeError(
                f"this gradient is part of a graph, so `g {symbol}= y` cannot overwrite it. Write "
                f"g = g {symbol} y for a new tensor, or work on gradients under tl.no_grad()"
            )
        if name := callsite.updated_loop_variable(sys._getframe(1)):
            raise RuntimeError(
                f"`{name} {symbol}= y` would change the loop's variable, but not the tensor that "
                f"it came from. Write {name}.assign({name} {symbol} y) to overwrite that tensor, "
                f"or {name} = {name} {symbol} y for a new one"
            )
        return NotImplemented  # type: ignore[no-any-return]  # Python goes on to `x = x + y`

    return update


def _overwrite(x: Tensor, y: Any, operation: Callable[[Any, Any], Any]) -> Tensor:
    if x.role is Role.BUFFER and needs_gradient(y):
        raise RuntimeError(
            "a Buffer cannot carry the gradient that this value requires: detach() the value, "
            "or update the Buffer under tl.no_grad()"
        )
    if x.dtype in FLOATS:
        result = operation(x.copy() if needs_gradient(y) else x, y)
    else:  # on the arrays, because tensor arithmetic would round a large count to float32
        y = y if isinstance(y, int | float) else to_device(copy_in(y, None), x.device)
        result = x.wrap(operation(x.data, y))
    if result.shape != x.shape:
        raise ValueError(f"a result of shape {result.shape} cannot replace one of shape {x.shape}")
    x.assign(result)
    result.role = x.role
    return result if result.requires_grad else x


def check_unpacking(x: Tensor, caller: FrameType) -> None:
    """`out, state = lstm(x)` would take a batch of two apart."""
    if x.role in PAIRS_IN_PYTORCH and callsite.unpacks_a_pair(caller):
        raise TypeError(f"{PAIRS_IN_PYTORCH[x.role]}. To unpack the rows, write a, b = list(x)")


def check_permutation(axes: tuple[Any, ...], ndim: int) -> None:
    """PyTorch's `transpose(a, b)` swaps two axes. NumPy's lists all the axes in their new order."""
    if len(axes) == 2 and (ndim != 2 or axes[0] in (0, -2)):
        raise ValueError(
            f"transpose lists all {ndim} axes in their new order, as in NumPy. To exchange two, "
            f"write swapaxes({axes[0]}, {axes[1]}); if that order is meant, pass it as one tuple"
        )
