"""NumPy's functions on tensors: nothing leaves the graph unless the user asks.

While a tensor needs its gradient, a NumPy function runs as our op if there is one. Any other is
refused, unless no gradient could pass through its result. Otherwise NumPy just gets the values.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from tinylip import callsite
from tinylip.autograd import needs_gradient
from tinylip.base import TensorBase, tensors_in

if TYPE_CHECKING:
    from tinylip.tensor import Tensor

# NumPy's function → ours, which returns NotImplemented for arguments that it does not take.
# ops/numpy_functions.py fills this in.
OPS: dict[Any, Callable[..., Any]] = {}

# Functions whose results have no slope: they describe, compare, count, round or store the values.
NO_GRADIENT = {
    *("shape", "ndim", "size", "empty_like", "zeros_like", "ones_like", "result_type"),
    *("allclose", "isclose", "array_equal", "array_equiv", "argmax", "argmin", "argsort"),
    *("sign", "floor", "ceil", "trunc", "rint", "round", "around"),
    *("histogram", "histogram2d", "histogram_bin_edges", "save", "savez", "savetxt"),
}
# Packages that only show or compare values. They may call any NumPy function to do so.
VIEWERS = "matplotlib", "mpl_toolkits", "seaborn", "pandas", "numpy.testing"
# Modules that convert their arguments in order to compute with them, which nobody asked for.
CALCULATORS = "numpy", "scipy", "tinylip.coercion"

INSTEAD = {
    "std": "ops.sqrt(((x - x.mean()) ** 2).mean())",
    "var": "((x - x.mean()) ** 2).mean()",
    "norm": "ops.sqrt((x * x).sum())",
    "clip": "ops.where(x < low, low, ops.where(x > high, high, x))",
    "maximum": "ops.where(a > b, a, b)",
    "minimum": "ops.where(a < b, a, b)",
    "dot": "a @ b",
    "einsum": "it with @, *, sum and transpose",
}


def call(
    function: Any, arguments: tuple[Any, ...], options: dict[str, Any], caller: FrameType
) -> Any:
    """Run a NumPy function, ufunc or ufunc method that was given a tensor."""
    name = getattr(function, "__name__", "function")
    if name in ("shape", "ndim", "size") and arguments:  # no values have to be fetched for these
        return function(arguments[0].data, *arguments[1:], **options)
    if tensors_in(options.get("out")):
        raise TypeError(f"np.{name} cannot write into a tensor: use x.assign(values)")
    at_stake = name not in NO_GRADIENT and any(
        map(needs_gradient, tensors_in((arguments, *options.values())))
    )
    at_stake = at_stake and not _is_for_a_viewer(caller)
    # A ufunc may be an operator, as in `array * tensor`, whose result is always a tensor.
    if function in OPS and (at_stake or isinstance(function, np.ufunc)):
        result = OPS[function](*arguments, **options)
        if result is not NotImplemented:
            return result
    if at_stake and ("out" in options or name == "at"):  # before anything is written
        raise _refusal(name)
    result = function(*_values(arguments), **{key: _values(x) for key, x in options.items()})
    if (
        result is None and arguments and isinstance(arguments[0], TensorBase)
    ):  # such as copyto, on a copy
        raise TypeError(f"np.{name} cannot write into a tensor: use x.assign(values)")
    if at_stake and not _is_discrete(result):
        raise _refusal(name)
    return result


def check_conversion(x: Tensor, caller: FrameType) -> None:
    """`np.asarray(x)` asks for the values. `np.sum([x, y])` and `array.dot(x)` do not, but NumPy
    converts x for them too, with no chance to run an op."""
    if not needs_gradient(x) or _is_for_a_viewer(caller):
        return
    name = "dot" if callsite.called_name(caller) == "dot" else None
    frame: FrameType | None = caller
    while frame is not None and _is_in(frame, CALCULATORS):
        name, frame = frame.f_code.co_name, frame.f_back
    if name is not None and name not in NO_GRADIENT:
        raise TypeError(
            f"'{name}' would turn a tensor that requires a gradient into a plain array, which cuts "
            "the graph. Join a list of tensors with ops.stack, and multiply matrices with @. If "
            "you want only the values, pass x.detach()"
        )


def _refusal(name: str) -> TypeError:
    instead = INSTEAD.get(name, "it with Tensor methods and tl.ops, or as a tl.custom_op")
    return TypeError(
        f"np.{name}, called like this, would cut the graph at a tensor that requires a gradient. "
        f"Write {instead}. If you want only the values, pass x.detach()"
    )


def _values(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_values, value))
    return value.numpy() if isinstance(value, TensorBase) else value


def _is_discrete(result: Any) -> bool:
    """Whether a result holds only integers, truth values or text."""
    if isinstance(result, list | tuple):
        return all(map(_is_discrete, result))
    return np.asarray(result).dtype.kind in "iubU"


def _is_for_a_viewer(caller: FrameType | None) -> bool:
    """Whether the call comes from a viewer, directly or through NumPy's own functions."""
    while caller is not None and not _is_in(caller, VIEWERS):
        if not _is_in(caller, CALCULATORS):
            return False
        caller = caller.f_back
    return caller is not None


def _is_in(frame: FrameType, packages: tuple[str, ...]) -> bool:
    module = f"{frame.f_globals.get('__name__')}."
    return any(module.startswith(f"{package}.") for package in packages)
