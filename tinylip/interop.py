"""NumPy's functions on tensors: nothing leaves the graph unless the user asks.

While a tensor needs its gradient, a NumPy function runs as our op if there is one. Any other is
refused, unless no gradient could pass through its result. Otherwise NumPy just gets the values.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from tinylip import callsite
from tinylip.autograd import needs_gradient, recording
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
    *("savez_compressed", "isnan", "isinf", "isfinite"),
}
# Functions whose whole purpose is to give the values as an array.
CONVERSIONS = {"array", "asarray", "asanyarray", "ascontiguousarray", "float32", "float64"}
# Packages that only show or compare values. They may call any NumPy function to do so.
VIEWERS = "matplotlib", "mpl_toolkits", "seaborn", "pandas", "numpy.testing"
# Modules that convert their arguments in order to compute with them, which nobody asked for.
CALCULATORS = "numpy", "scipy", "tinylip.coercion"
NUMPY_NAMES = {*dir(np), *dir(np.random)}
MATH_NAMES = set(dir(math)) - NO_GRADIENT

INSTEAD = {
    "std": "ops.sqrt(((x - x.mean(axis, keepdims=True)) ** 2).mean(axis))",
    "var": "((x - x.mean(axis, keepdims=True)) ** 2).mean(axis)",
    "norm": "ops.sqrt((x * x).sum(axis))",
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
        raise _cannot_write(name)
    # A ufunc may be an operator, as in `array * tensor`, whose result is always a tensor.
    is_ufunc = isinstance(function, np.ufunc)
    if is_ufunc and (result := _as_our_op(function, arguments, options)) is not NotImplemented:
        return result
    read = arguments[1:] if name == "full_like" else arguments  # that takes only a shape from x
    tensors = [] if name in NO_GRADIENT or _is_for_a_viewer(caller) else tensors_in((read, options))
    in_graph = not is_ufunc and recording.get() and any(x.requires_grad for x in tensors)
    if in_graph and (result := _as_our_op(function, arguments, options)) is not NotImplemented:
        return result
    at_stake = any(map(needs_gradient, tensors))  # not once a backward pass has freed the graph
    if at_stake and ("out" in options or name == "at"):  # before anything is written
        raise _refusal(name)
    result = function(*_values(arguments), **{key: _values(x) for key, x in options.items()})
    if result is None and arguments and isinstance(arguments[0], TensorBase):
        raise _cannot_write(name)  # a function such as copyto has written into a mere copy
    if at_stake and not _is_discrete(result):
        raise _refusal(name)
    return result


def check_conversion(x: Tensor, caller: FrameType, copy: bool | None) -> None:
    """`np.asarray(x)` asks for the values. `np.sum([x, y])`, `array.dot(x)` and `array[i] = x` do
    not, but NumPy converts x for them too, with no chance to run an op."""
    if not needs_gradient(x) or _is_for_a_viewer(caller):
        return
    name = callsite.called_name(caller) or ""
    computes = name in NUMPY_NAMES  # a function written in C has no frame
    if name in CONVERSIONS:
        computes = name == "array" and not copy  # NumPy asks for a copy of x, but not of [x, y]
    frame: FrameType | None = caller
    while frame is not None and _is_in(frame, CALCULATORS):
        name, computes, frame = frame.f_code.co_name, True, frame.f_back
    computes |= callsite.stores_an_item(caller) or callsite.applies_an_operator(caller)
    if computes and name not in NO_GRADIENT:
        raise TypeError(
            "NumPy would turn a tensor that requires a gradient into a plain array here, which "
            "cuts the graph. Collect tensors in a flat list and join that with ops.stack, and "
            "multiply matrices with @. If you want only the values, pass x.detach()"
        )


def check_number(x: Tensor, caller: FrameType) -> None:
    """`float(x)` asks for the value. `math.exp(x)` and `array[i] = x` do not."""
    if needs_gradient(x) and not _is_for_a_viewer(caller):
        name = callsite.called_name(caller) or ""
        if callsite.stores_an_item(caller) or (name in MATH_NAMES):
            raise TypeError(
                "a tensor that requires a gradient would become a plain number here, which cuts "
                "the graph. Use tl.ops on it. If you want only the value, pass x.item() or "
                "x.detach()"
            )


def _as_our_op(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return OPS[function](*arguments, **options) if function in OPS else NotImplemented


def _cannot_write(name: str) -> TypeError:
    return TypeError(f"np.{name} cannot write into a tensor: use x.assign(values)")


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
