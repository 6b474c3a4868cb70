"""Plain NumPy code as an op, in each of the ways in which courses write it.

y = forward(x, w)                 backward(dy, x, w)
y, cache = forward(x, w)          backward(dy, cache)
y, x, w = forward(x, w)           backward(dy, x, w)
h, c, cache = forward(x, w)       backward(dh, dc, cache)
(h, c), cache = forward(x, w)     backward(dh, dc, cache), or backward((dh, dc), cache)
h, c = forward(x, w)              backward(dh, dc, x, w)
loss, dx, dw = forward(x, w)      no backward
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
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
class Reading:
    """The op and its arguments. The note says how a tuple of results was understood."""

    op: Function
    arguments: Sequence[Any]
    note: str | None = None


def from_pair(forward: Function, backward: Function, arguments: Sequence[Any]) -> Reading:
    """One op, whose value is all the outputs of `forward`, end to end if there are several."""

    @wraps(forward)
    def both(*arrays: Any) -> Any:
        inputs = _copies(arrays)  # `forward` may work in place
        result = forward(*arrays)
        outputs, saved, grouped = [result], inputs, False
        if isinstance(result, tuple):
            outputs, saved, grouped = _outputs_and_saved(result, arrays, inputs, backward)
            if len(result) > 2:
                reading.note = (
                    f"of forward's {len(result)} results, {len(outputs)} counted as outputs. "
                    "Return the outputs first, and all that backward needs in one tuple after them"
                )

        @wraps(backward)
        def rule(upstream: Array) -> Any:
            upstreams = _cut(upstream, outputs)
            result = backward(*([tuple(upstreams)] if grouped else upstreams), *saved)
            return _exactly_shaped(result, arrays)

        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs, axis=None), rule

    reading = Reading(custom_op(both), arguments)
    return reading


def from_loss_and_gradients(function: Function, arguments: Sequence[Any]) -> Reading | None:
    """An op from a function of arrays that returns `(loss, dx, ...)`, or None for any other."""
    if not any(_is_floats(x) and np.ndim(x) for x in arguments) or tensors_in(arguments):
        return None
    if any(isinstance(x, Module) for x in (getattr(function, "__self__", function), *arguments)):
        return None
    result = _attempt(function, _copies(arguments))
    if not (isinstance(result, tuple) and (gradients := _gradients_in(result))):
        return None
    places = _matched(gradients, arguments)
    if places is None:
        if not any(map(np.ndim, gradients)):
            return None  # several numbers, such as a sum and a mean
        floats = [place for place, x in enumerate(arguments) if _is_floats(x)]
        places = floats[: len(gradients)]  # the check goes on to report the wrong shape

    @wraps(function)
    def both(*arrays: Any) -> Any:
        result = function(*arrays)
        found = dict(zip(places, _gradients_in(result), strict=False))

        @wraps(function)  # a failure then shows the user's own code
        def rule(upstream: Array) -> Any:
            shares = [upstream * found[at] if at in found else None for at in range(len(arrays))]
            return _exactly_shaped(shares, arrays)

        return result[0], rule

    marked = [
        Tensor(x, requires_grad=True) if at in places else x for at, x in enumerate(arguments)
    ]
    names = argument_names(function, len(arguments))
    checked = listing(names[at] for at in places)
    note = (
        f"the results were read as a loss and its gradient for {checked}. "
        "For a function of Tensors with several results, pass Tensors"
    )
    return Reading(custom_op(both), marked, note)


def _outputs_and_saved(
    result: tuple[Any, ...], arrays: Sequence[Any], inputs: list[Any], backward: Function
) -> tuple[list[Any], list[Any], bool]:
    """The outputs, what `backward` takes after their gradients, and if it takes those as one."""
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
    """All but the last, which is the cache; unless the cache is spread out, as in (y, x, w)."""
    names = argument_names(backward, len(result))
    has_cache = isinstance(result[-1], tuple | list | dict) or "cache" in names[-1]
    for at, x in enumerate(result[1:-1], start=1):
        is_gradient = has_cache or names[at][0] == names[0][0]  # dh and dc, but not dy and mask
        if not (is_gradient and _is_floats(x)) or (not has_cache and any(x is a for a in arrays)):
            return at
    return max(len(result) - 1, 1)


def _cut(upstream: Array, outputs: Sequence[Any]) -> list[Array]:
    """The upstream gradient of each output."""
    ends = np.cumsum([np.size(y) for y in outputs])
    parts = np.split(upstream.ravel(), ends[:-1])
    return [part.reshape(np.shape(y)) for part, y in zip(parts, outputs, strict=True)]


def _gradients_in(result: tuple[Any, ...]) -> list[Any]:
    """Of `(loss, dx, dw)` or `(loss, (dx, dw))`. Anything else has none."""
    if len(result) < 2 or not _is_floats(result[0]) or np.ndim(result[0]):
        return []
    gradients = result[1] if isinstance(result[1], tuple | list) else result[1:]
    return list(gradients) if all(map(_is_floats, gradients)) else []


def _matched(gradients: Sequence[Any], arguments: Sequence[Any]) -> list[int] | None:
    """Each gradient belongs to the next float argument of its shape. Data may come in between."""
    floats = ((at, np.shape(x)) for at, x in enumerate(arguments) if _is_floats(x))
    places = []
    for gradient in gradients:
        place = next((at for at, shape in floats if shape == np.shape(gradient)), None)
        if place is None:
            return None
        places.append(place)
    return places


def _exactly_shaped(result: Any, arguments: Sequence[Any]) -> Any:
    """A custom op's broadcasting is undone for it. Code that runs on its own gets no such help."""
    shares = result if isinstance(result, tuple | list) else [result]
    floats = [
        (place, x)
        for place, x in enumerate(arguments)
        if isinstance(x, np.ndarray) and x.dtype.kind == "f"
    ]
    if len(shares) == len(arguments):
        shares = [shares[place] for place, _ in floats]
    for share, (place, x) in zip(shares, floats, strict=False):
        if share is not None and np.shape(share) != x.shape:
            raise ValueError(
                f"the gradient for input {place} has shape {np.shape(share)}, not {x.shape}"
            )
    return result


def _attempt(function: Function, arguments: Sequence[Any]) -> Any:
    """The function's result, or None if it does not work on arguments of this kind."""
    try:
        return function(*arguments)
    except Exception:
        return None


def _takes(function: Function, count: int) -> bool:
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
