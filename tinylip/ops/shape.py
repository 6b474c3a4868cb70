"""Joining and padding. Each input's gradient is its own slice of the upstream gradient."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from tinylip.autograd import Grads
from tinylip.tensor import Operand, Tensor, operands, record
from tinylip_kernels.backends import join


def concatenate(tensors: Iterable[Operand], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    parts = _parts(tensors)
    axis = normalize_axis_index(axis, parts[0].ndim)

    def backward(grad: Tensor, *_: object) -> Grads:
        edges = accumulate((part.shape[axis] for part in parts), initial=0)
        return [grad[*[slice(None)] * axis, start:stop] for start, stop in pairwise(edges)]

    return record("concatenate", join([x.data for x in parts], axis), parts, backward)


def stack(tensors: Iterable[Operand], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    parts = _parts(tensors)
    axis = normalize_axis_index(axis, parts[0].ndim + 1)

    def backward(grad: Tensor, *_: object) -> Grads:
        return [grad[*[slice(None)] * axis, position] for position in range(len(parts))]

    value = join([np.expand_dims(x.data, axis) for x in parts], axis)
    return record("stack", value, parts, backward)


def pad(x: Operand, widths: ArrayLike, value: float = 0) -> Tensor:
    """Surround x with `value`. As in NumPy, `widths` is (before, after) per axis, or for all."""
    (x,) = operands(x)
    pairs = np.asarray(widths)
    if pairs.dtype.kind not in "iu" or (pairs < 0).any():
        raise ValueError(f"padding widths must be integers, and not negative: {widths!r}")
    axes = list(zip(np.broadcast_to(pairs, (x.ndim, 2)).tolist(), x.shape, strict=True))
    inside = tuple(slice(before, before + size) for (before, _), size in axes)
    padded = np.full_like(x.data, value, shape=[sum(pair) + size for pair, size in axes], order="C")
    padded[inside] = x.data
    return record("pad", padded, (x,), lambda grad, *_: (grad[inside],))


def _parts(tensors: Iterable[Operand]) -> tuple[Tensor, ...]:
    parts = list(tensors)
    if not parts:
        raise ValueError("there are no tensors to join")
    return operands(*parts)
