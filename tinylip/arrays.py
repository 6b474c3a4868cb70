"""The array handling behind Tensor: taking data in, indices, and sums. No gradients here."""

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from tinylip_kernels import Array
from tinylip_kernels.backends import is_readable, to_device
from tinylip_kernels.buffers import copied

Axes: TypeAlias = int | Sequence[int] | None

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
PLAIN_INDEX = (int, slice, type(None), type(...), np.integer)


def copy_in(data: Any, dtype: DTypeLike | None) -> Array:
    """A contiguous copy of `data`, on the device where it is."""
    array = data.data if is_tensor(data) else data
    if not hasattr(array, "__cuda_array_interface__"):
        if isinstance(data, list | tuple) and any(map(is_tensor, data)):
            raise TypeError("join tensors with ops.stack, which keeps them in the graph")
        array = np.asarray(array)
    if array.dtype.kind not in "fiub":
        raise TypeError(
            f"a Tensor holds real numbers, but {type(data).__name__} gave {array.dtype}"
        )
    if dtype is None:
        from_python = array.dtype.kind == "f" and not hasattr(data, "dtype")
        dtype = np.float32 if from_python else array.dtype.newbyteorder("=")
    if np.dtype(dtype) not in FLOATS and np.dtype(dtype).kind not in "iub":
        raise TypeError(f"floats must be float32 or float64, not {np.dtype(dtype)}")
    return copied(array, dtype)


def whole_numbers(values: Any, dtype: np.dtype[Any]) -> Array:
    """`values` as integers or booleans of `dtype`, which must hold them exactly."""
    given = copy_in(values, np.float64 if isinstance(values, float) else None)
    with np.errstate(invalid="ignore"):
        converted = given.astype(dtype)
    if given.dtype != dtype and is_readable(given):
        exact = converted == given
        if given.dtype in FLOATS:  # from here on, a float may be an integer that was rounded
            exact &= np.abs(given) < 2 ** (np.finfo(given.dtype).nmant + 1)
        if not exact.all():
            raise ValueError(
                f"a tensor of {dtype} cannot take these {given.dtype} values exactly: give it "
                "integers in its range, or make it a float tensor"
            )
    return converted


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


def is_tensor(value: Any) -> bool:
    return hasattr(value, "last_write")


def tensors_in(value: Any) -> list[Any]:
    """The tensors in nested lists, tuples and dicts."""
    if isinstance(value, list | tuple | dict):
        members = value.values() if isinstance(value, dict) else value
        return [x for member in members for x in tensors_in(member)]
    return [value] if is_tensor(value) else []
