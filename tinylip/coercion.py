"""Which dtype values take when they enter a tensor or an op."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinylip.base import TensorBase
from tinylip_kernels import Array
from tinylip_kernels.backends import is_readable
from tinylip_kernels.buffers import copied

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))

widening = ContextVar("widening", default=False)  # a gradient check lets float32 join float64


def copy_in(data: Any, dtype: DTypeLike | None) -> Array:
    """A contiguous copy of `data`, on the device where it is."""
    array = data.data if isinstance(data, TensorBase) else data
    if not hasattr(array, "__cuda_array_interface__"):
        if isinstance(data, list | tuple) and any(isinstance(x, TensorBase) for x in data):
            raise TypeError("join each flat list of tensors with ops.stack, which keeps the graph")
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
                "integers in its range, as `count += 1` does, or make it a float tensor"
            )
    return converted


def common_dtype(values: Sequence[Any]) -> np.dtype[Any]:
    """The float type of an op's inputs: that of the tensors, else of the arrays, else float32."""
    tensors = [x for x in values if isinstance(x, TensorBase)]
    if len({x.device for x in tensors}) > 1:
        raise ValueError("one input is on 'cpu' and another on 'cuda': move one with .to(device)")
    of_tensors = {x.dtype for x in tensors} & {*FLOATS}
    if len(of_tensors) > 1 and not widening.get():
        raise TypeError("one input is float32 and another float64: convert one with .astype(dtype)")
    of_arrays = {x.dtype for x in values if hasattr(x, "dtype")} & {*FLOATS}
    return max(of_tensors or of_arrays or {FLOATS[0]})
