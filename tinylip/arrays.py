"""The array handling behind Tensor: indices, axes and sums. No gradients here."""

from collections.abc import Sequence
from itertools import zip_longest
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinylip.coercion import copy_in
from tinylip_kernels import Array
from tinylip_kernels.backends import is_readable, to_device

Axes: TypeAlias = int | Sequence[int] | None

PLAIN_INDEX = (int, slice, type(None), type(...), np.integer)


def is_view(value: Any, array: Array) -> bool:
    """Whether indexing or reshaping `array` gave a `value` that shares its memory."""
    base = value.base
    return value is array or (base is not None and (base is array or base is array.base))


def index_part(part: Any, device: str) -> Any:
    """Index arrays are copied, because the backward pass will read them again."""
    if isinstance(part, PLAIN_INDEX):
        return part
    empty_list = isinstance(part, list) and not part
    return to_device(copy_in(part, np.int64 if empty_list else None), device)


def check_bounds(array: Array, index: tuple[Any, ...]) -> None:
    """CuPy wraps an index array around. So NumPy tries it first, on elements of zero bytes."""
    if not all(isinstance(part, PLAIN_INDEX) for part in index) and is_readable(array):
        on_host = (x if isinstance(x, PLAIN_INDEX) else to_device(x, "cpu") for x in index)
        np.empty(array.shape, dtype=[])[tuple(on_host)]


def check_assignment(target: Array, values: Array) -> None:
    """Refuse what `target[...] = values` would, before the target is noted as changed."""
    sizes = zip_longest(reversed(target.shape), reversed(values.shape), fillvalue=1)
    if any(given not in (1, size) for size, given in sizes):
        raise ValueError(
            f"values of shape {values.shape} do not fit a tensor of shape {target.shape}"
        )
    strides = zip(target.shape, target.strides, strict=True)
    if target.size and any(size > 1 and not stride for size, stride in strides):
        raise ValueError("a broadcast tensor repeats its memory, so assign to a copy() of it")


def axis_order(axes: tuple[Any, ...], ndim: int) -> list[int]:
    """The arguments of NumPy's `transpose`, in any of their forms, as a list of all the axes."""
    if not axes or axes[0] is None:
        return list(range(ndim - 1, -1, -1))
    given = axes[0] if hasattr(axes[0], "__iter__") else axes
    return [normalize_axis_index(axis, ndim) for axis in given]


def rows_of(array: Array) -> Array:
    """(..., C) as (rows, C)."""
    return array if array.ndim == 2 else array.reshape(prod(array.shape[:-1]), array.shape[-1])


def reduced(shape: tuple[int, ...], axis: Axes) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes of a reduction, and its result's shape with those axes kept as ones."""
    if axis is None:
        return tuple(range(len(shape))), (1,) * len(shape)
    axes = normalize_axis_tuple(axis, len(shape))
    return axes, tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def accurate_sum(array: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    """NumPy sums pairwise only along trailing axes. Along others, a long float32 sum drifts."""
    trailing = array.flags.c_contiguous and min(axes, default=0) == array.ndim - len(axes)
    if trailing or prod(array.shape[axis] for axis in axes) <= 1024:
        total: Array = array.sum(axes, keepdims=keepdims)
    else:
        total = array.sum(axes, np.float64, keepdims=keepdims).astype(array.dtype)
    return total
