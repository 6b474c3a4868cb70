"""Wrapping plain NumPy code as an op. These are the forms that course exercises use:

y = forward(x, w)                 backward(dy, x, w)
y, cache = forward(x, w)          backward(dy, cache)
y, x, w = forward(x, w)           backward(dy, x, w)
h, c, cache = forward(x, w)       backward(dh, dc, cache)
(h, c), cache = forward(x, w)     backward(dh, dc, cache), or backward((dh, dc), cache)
h, c = forward(x, w)              backward(dh, dc, x, w)
loss, dx, dw = forward(x, w)      no backward; also (loss, (dx, dw)) and (loss, {"w": dw})
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from tinylip.base import tensors_in
from tinylip.errors import listing
from tinylip.nn.module import Module
from tinylip.ops.custom import custom_op
from tinylip.study.check.arguments import argument_names
from tinylip.tensor import Tensor
from tinylip_kernels import Array

Function: TypeAlias = Callable[..., Any]


@dataclass
class WrappedFunction:
    """The op and its arguments. The note says how a tuple of results was understood."""

    op: Function
    arguments: Sequence[Any]
    note: str | None = None


def from_pair(forward: Function, backward: Function, arguments: Sequence[Any]) -> WrappedFunction:
    """One op, whose value is the output of `forward`. Several outputs are concatenated."""

    @wraps(forward)
    def forward_and_rule(*arrays: Any) -> Any:
        inputs = _copies(arrays)  # `forward` may work in place
        result = forward(*arrays)
        outputs, saved, grouped = [result], inputs, False
        if isinstance(result, tuple):
            outputs, saved, grouped = _outputs_and_saved(result, arrays, inputs, backward)
            if len(result) > 2:
                wrapped.note = (
                    f"of forward's {len(result)} results, {len(outputs)} counted as outputs. "
                    "Return the outputs first, and all that backward needs in one tuple after them"
                )

        @wraps(backward)
        def rule(upstream: Array) -> Any:
            upstreams = _split_upstream(upstream, outputs)
            result = backward(*([tuple(upstreams)] if grouped else upstreams), *saved)
            return _check_shapes(result, arrays)

        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs, axis=None), rule

    wrapped = WrappedFunction(custom_op(forward_and_rule), arguments)
    return wrapped


def from_loss_and_gradients(function: Function, arguments: Sequence[Any]) -> WrappedFunction | None:
    """An op from a function of arrays that returns `(loss, dx, ...)`, or None for any other."""
    if not any(map(_is_floats, arguments)) or tensors_in(arguments):
        return None
    if any(isinstance(x, Module) for x in (getattr(function, "__self__", function), *arguments)):
        return None
    try:
        result = function(*_copies(arguments))
    except Exception:  # it may be a function of Tensors
        return None
    if not isinstance(result, tuple | list) or tensors_in(result):
        return None
    names = argument_names(function, len(arguments))
    indices = _match_to_arguments(function, arguments, names, result)
    if indices is None:
        is_number = [_is_floats(x) and not np.ndim(x) for x in result]
        if all(is_number) or not any(is_number):
            return None  # several outputs, such as a sum and a mean
        # Checking autograd through it would pass, whatever the user's own gradients are.
        raise TypeError(
            "these results look like a loss and its gradients, but not in a form that can be "
            "checked. Return (loss, dx, ...) and nothing else, or (loss, {'x': dx}) with the "
            "arguments' names. For a function of Tensors with several results, pass Tensors"
        )

    @wraps(function)
    def forward_and_rule(*arrays: Any) -> Any:
        result = function(*arrays)
        found = dict(zip(indices, _gradients_in(result), strict=False))

        @wraps(function)  # a failure then shows the user's own code
        def rule(upstream: Array) -> Any:
            gradients = [upstream * found[i] if i in found else None for i in range(len(arrays))]
            return _check_shapes(gradients, arrays)

        return result[0], rule

    marked = [Tensor(x, requires_grad=True) if i in indices else x for i, x in enumerate(arguments)]
    checked = listing(names[i] for i in indices)
    note = (
        f"the results were read as a loss and its gradient for {checked}. "
        "For a function of Tensors with several results, pass Tensors"
    )
    return WrappedFunction(custom_op(forward_and_rule), marked, note)


def _outputs_and_saved(
    result: tuple[Any, ...], arrays: Sequence[Any], inputs: list[Any], backward: Function
) -> tuple[list[Any], list[Any], bool]:
    """The outputs, what `backward` takes after their gradients, and whether those are a tuple."""
    first, *rest = result
    if isinstance(first, tuple | list) and all(map(_is_floats, first)):
        return list(first), rest, _takes(backward, len(result))
    if _takes(backward, len(result)):
        count = _count_outputs(result, arrays, backward)
        return list(result[:count]), list(result[count:]), False
    if _takes(backward, len(result) + len(inputs)):
        return list(result), inputs, False
    raise TypeError(
        f"forward returns {len(result)} results, so backward must take {len(result)} arguments: "
        "for (h, c, cache), write backward(dh, dc, cache). With no cache, it takes a gradient for "
        "each result and then the inputs"
    )


def _count_outputs(result: tuple[Any, ...], arrays: Sequence[Any], backward: Function) -> int:
    """How many results are outputs: 2 in (h, c, cache), but 1 in (y, x, w)."""
    names = argument_names(backward, len(result))
    has_cache = isinstance(result[-1], tuple | list | dict) or "cache" in names[-1]
    for i, x in enumerate(result[1:-1], start=1):
        is_gradient = has_cache or names[i][0] == names[0][0]  # dh and dc, but not dy and mask
        if not (is_gradient and _is_floats(x)) or (not has_cache and any(x is a for a in arrays)):
            return i
    return max(len(result) - 1, 1)


def _split_upstream(upstream: Array, outputs: Sequence[Any]) -> list[Array]:
    """The upstream gradient of each output."""
    ends = np.cumsum([np.size(y) for y in outputs])
    parts = np.split(upstream.ravel(), ends[:-1])
    return [part.reshape(np.shape(y)) for part, y in zip(parts, outputs, strict=True)]


def _gradients_in(result: Sequence[Any]) -> list[Any]:
    """[dx, dw] from `(loss, dx, dw)`, `(loss, (dx, dw))` or a dict in their place; else []."""
    if len(result) < 2 or not _is_floats(result[0]) or np.ndim(result[0]):
        return []
    gradients = result[1] if isinstance(result[1], tuple | list | dict) else result[1:]
    gradients = list(gradients.values()) if isinstance(gradients, dict) else gradients
    return list(gradients) if all(map(_is_floats, gradients)) else []


def _match_to_arguments(
    function: Function, arguments: Sequence[Any], names: Sequence[str], result: Sequence[Any]
) -> Sequence[int] | None:
    """Which argument each gradient belongs to. They come in order, but data may come in between."""
    gradients, floats = _gradients_in(result), [i for i, x in enumerate(arguments) if _is_floats(x)]
    if not gradients or len(gradients) > len(floats):
        return None
    if isinstance(result[1], dict):
        by_name = {prefix + names[i]: i for prefix in ("d", "") for i in floats}
        return [by_name[key] for key in result[1]] if result[1].keys() <= by_name.keys() else None
    fitting = [
        choice
        for choice in combinations(floats, len(gradients))
        if [np.shape(arguments[i]) for i in choice] == list(map(np.shape, gradients))
    ]
    if not fitting:  # the check goes on to report the wrong shape
        return floats[: len(gradients)] if any(map(np.ndim, gradients)) else None

    def disagreement(choice: tuple[int, ...]) -> float:
        """A small step along the true gradient g changes the loss by step·|g|²."""
        moved, step = _copies(arguments), 1e-4
        for i, gradient in zip(choice, gradients, strict=True):
            moved[i] = moved[i] + step * gradient
        expected = step * sum(np.sum(np.square(gradient)) for gradient in gradients)
        return float(abs(function(*moved)[0] - result[0] - expected))

    return min(fitting, key=disagreement) if len(fitting) > 1 else fitting[0]


def _check_shapes(result: Any, arguments: Sequence[Any]) -> Any:
    """`custom_op` would unbroadcast a gradient of the wrong shape, and so hide the user's bug."""
    gradients = result if isinstance(result, tuple | list) else [result]
    floats = [i for i, x in enumerate(arguments) if isinstance(x, np.ndarray) and _is_floats(x)]
    if len(gradients) == len(arguments):
        gradients = [gradients[i] for i in floats]
    for gradient, i in zip(gradients, floats, strict=False):
        if gradient is not None and (shape := np.shape(gradient)) != arguments[i].shape:
            raise ValueError(
                f"the gradient for input {i} has shape {shape}, not {arguments[i].shape}"
            )
    return result


def _takes(function: Function, count: int) -> bool:
    """Whether `function` can be called with this many arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a built-in function may have no signature
        pass
    return True


def _is_floats(value: Any) -> bool:
    return isinstance(value, float | np.floating) or (
        isinstance(value, np.ndarray) and value.dtype.kind == "f"
    )


def _copies(arguments: Sequence[Any]) -> list[Any]:
    return [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
