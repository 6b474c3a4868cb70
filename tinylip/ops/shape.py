"""Joining and padding. Each input's gradient is its own slice of the upstream gradient."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from tinylip.autograd import Grads, needs_gradient
from tinylip.tensor import Operand, Tensor, operands, record
from tinylip_kernels.backends import full, join


def concatenate(tensors: Iterable[Operand], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    parts = _parts(tensors)
    axis = normalize_axis_index(axis, parts[0].ndim)

    def backward(grad: Tensor, *_: object) -> Grads:
        edges = accumulate((part.shape[axis] for part in parts), initial=0)
        return [grad[*[slice(None)] * axis, start:stop] for start, stop in pairwise(edges)]

    return record("concatenate", join([x.data for x in parts], axis), parts, backward, axis=axis)


def stack(tensors: Iterable[Operand], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    parts = _parts(tensors)
    axis = normalize_axis_index(axis, parts[0].ndim + 1)

    def backward(grad: Tensor, *_: object) -> Grads:
        return unstack(grad, axis)

    value = join([np.expand_dims(x.data, axis) for x in parts], axis)
    return record("stack", value, parts, backward, axis=axis)


def unstack(x: Tensor, axis: int) -> list[Tensor]:
    """The slices of x along an axis.

    The gradient of a slice is as large as what it was cut from. So n slices are cut by halving,
    which costs n·log n in the backward pass, where cutting each from the whole would cost n².
    """
    count, before = x.shape[axis], [slice(None)] * axis
    if count <= 4:
        return [x[*before, position] for position in range(count)]
    return unstack(x[*before, : count // 2], axis) + unstack(x[*before, count // 2 :], axis)


def pad(x: Operand, widths: ArrayLike, value: float = 0) -> Tensor:
    """Surround x with `value`. As in NumPy, `widths` is (before, after) per axis, or for all."""
    (x,) = _parts([x]) if isinstance(value, int) else operands(x)
    pairs = np.asarray(widths)
    if pairs.shape not in {(), (1,), (2,), (1, 2), (x.ndim, 1), (x.ndim, 2)}:
        raise ValueError(f"give (before, after) for each axis of {x.shape}, not {widths!r}")
    if pairs.dtype.kind not in "iu" or (pairs < 0).any():
        raise ValueError(f"padding widths must be integers, and not negative: {widths!r}")
    pairs = np.broadcast_to(pairs, (x.ndim, 2)).copy()
    axes = list(zip(pairs.tolist(), x.shape, strict=True))
    inside = tuple(slice(before, before + size) for (before, _), size in axes)
    if needs_gradient(value):
        raise TypeError("the padding value gets no gradient: join it on with ops.concatenate")
    padded = full([sum(pair) + size for pair, size in axes], value, x.dtype, like=x.data)
    padded[inside] = x.data
    return record("pad", padded, (x,), lambda grad, *_: (grad[inside],), widths=pairs, fill=value)


def _parts(tensors: Iterable[Operand]) -> tuple[Tensor, ...]:
    parts = list(tensors)
    if not parts:
        raise ValueError("there are no tensors to join")
    labels = [x for x in parts if isinstance(x, Tensor) and x.dtype.kind != "f"]
    if len(labels) == len(parts) and len({x.device for x in labels}) == 1:
        return tuple(labels)  # integers stay integers
    return operands(*parts)
