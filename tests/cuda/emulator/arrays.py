"""A strict stand-in for `cupy.ndarray`, with NumPy doing the arithmetic.

It offers only what is listed here, and each entry was checked against CuPy 14's source. Where
CuPy quietly does something other than NumPy does, this raises an error.
"""

import operator
from functools import partialmethod
from types import SimpleNamespace

import numpy as np

from . import memory
from .memory import Allocation, enqueue

# fmt: off
UFUNCS = {
    "absolute", "add", "bitwise_and", "bitwise_or", "bitwise_xor", "ceil", "cos", "divide", "equal",
    "exp", "floor", "floor_divide", "greater", "greater_equal", "invert", "isfinite", "isinf",
    "isnan", "less", "less_equal", "log", "log1p", "logical_and", "logical_not", "logical_or",
    "matmul", "maximum", "minimum", "multiply", "negative", "not_equal", "power", "remainder",
    "rint", "sign", "sin", "sqrt", "square", "subtract", "tanh",
}
FUNCTIONS = {
    "argmax", "argsort", "broadcast_to", "clip", "concatenate", "cumsum", "empty_like",
    "expand_dims", "flip", "full_like", "mean", "moveaxis", "ones_like", "shape", "stack", "sum",
    "take_along_axis", "where", "zeros_like",
}
METHODS = {
    "all", "any", "argmax", "argmin", "astype", "clip", "copy", "cumsum", "max", "mean", "min",
    "ravel", "reshape", "squeeze", "std", "sum", "swapaxes", "take", "transpose", "var", "view",
}
ATTRIBUTES = {"dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"}
# fmt: on
_NUMPY_ONLY_KEYWORDS = {"initial", "like", "subok", "where"}
_SCALARS = (bool, int, float, np.generic)


class ndarray:
    def __init__(self, values, allocation):
        self.values, self.allocation = values, allocation

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return getattr(self.values, name)
        if name in METHODS:
            return lambda *args, **kwargs: _compute(
                getattr(np.ndarray, name), self, *args, **kwargs
            )
        raise AttributeError(f"ndarray.{name} is not among the CuPy features known to work")

    @property
    def __cuda_array_interface__(self):
        return {**self.values.__array_interface__, "stream": 1}

    @property
    def T(self):
        return self.transpose()

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, out=None, **kwargs):
        if not all(isinstance(x, (ndarray, np.ndarray, *_SCALARS)) for x in inputs):
            return NotImplemented
        if ufunc.__name__ not in UFUNCS or method != "__call__":
            raise TypeError(f"{ufunc.__name__}.{method} is not among the features known to work")
        if ufunc is np.matmul and memory.is_recording():
            raise NotImplementedError("calling cuBLAS API during stream capture is unsupported")
        if out is None:
            return _compute(ufunc, *inputs, **kwargs)
        _update(lambda *arrays: ufunc(*arrays, **kwargs), *inputs, *out)
        return out[0]

    def __array_function__(self, function, types, args, kwargs):
        name = function.__name__
        if name not in FUNCTIONS:
            raise TypeError(f"numpy.{name} is not among the CuPy features known to work")
        if name.endswith("_like") and kwargs.get("shape") in ((), 0):
            raise TypeError(f"CuPy's {name} ignores a shape of () or 0")
        if name == "where" and not (len(args) == 3 and isinstance(args[0], ndarray)):
            raise TypeError("CuPy's where needs a device array as its condition, and two choices")
        if name in ("concatenate", "stack") and len(args[0]) > 8:
            memory.transfer("uploads")  # CuPy sends the GPU a table of pointers
        return self.shape if name == "shape" else _compute(function, *args, **kwargs)

    def __getitem__(self, index):
        return _compute(operator.getitem, self, _index(index))

    def __setitem__(self, index, value):
        _update(operator.setitem, self, _index(index), value)

    def fill(self, value):
        cleared = value == 0 and self.flags.c_contiguous  # CuPy's memset loses the sign of −0.0
        _update(np.ndarray.fill, self, 0 if cleared else value)

    def get(self):
        memory.transfer("downloads")
        return self.values.copy()

    def _on_host(self, function):
        return function(self.get())

    item = partialmethod(_on_host, np.ndarray.item)
    tolist = partialmethod(_on_host, np.ndarray.tolist)
    __bool__ = partialmethod(_on_host, bool)
    __float__ = partialmethod(_on_host, float)
    __int__ = partialmethod(_on_host, int)
    __repr__ = partialmethod(_on_host, repr)


# NumPy's mixin turns each operator into a call of __array_ufunc__.
for _name, _method in vars(np.lib.mixins.NDArrayOperatorsMixin).items():
    if callable(_method):
        setattr(ndarray, _name, _method)
ndarray.__hash__ = None


def empty(shape, dtype):
    allocation = Allocation(tuple(shape), dtype)
    return ndarray(allocation.values, allocation)


def zeros(shape, dtype):
    return full(shape, 0, dtype)


def full(shape, value, dtype):
    array = empty(shape, dtype)
    _update(np.ndarray.fill, array, value)
    return array


add = SimpleNamespace(at=lambda x, index, values: _update(np.add.at, x, _index(index), values))


def asarray(array, order=None):
    if isinstance(array, ndarray):
        return array
    memory.transfer("uploads")
    uploaded = empty(np.shape(array), np.asarray(array).dtype)
    uploaded.values[...] = array
    return uploaded


def asnumpy(array):
    return array.get()


def _compute(function, *args, **kwargs):
    """The result of a NumPy function: a view of an input, or else new device memory."""
    if refused := _NUMPY_ONLY_KEYWORDS & kwargs.keys():
        raise TypeError(f"CuPy does not take {refused}")
    inputs = []
    args, kwargs = _unwrap(args, inputs), {k: _unwrap(v, inputs) for k, v in kwargs.items()}
    with np.errstate(all="ignore"):
        try:
            result = np.asarray(function(*args, **kwargs))
        except IndexError as error:
            if not memory.is_recording():
                raise _wrapping(error, inputs) from None
            # Indices that the graph will compute are not there yet. Only the shape matters now.
            result = np.asarray(function(*_zeroed(args), **kwargs))
    for x in inputs:
        if result.base is not None and result.base is x.values.base:
            return x if result is x.values else ndarray(result, x.allocation)

    # Like CuPy, keep a transposed layout, so that code which assumes C order is caught.
    transposed = result.flags.fnc
    output = empty(result.T.shape if transposed else result.shape, result.dtype)
    values = output.values.T if transposed else output.values
    recording = memory.is_recording()
    enqueue(
        lambda: np.copyto(values, function(*args, **kwargs) if recording else result),
        [x.allocation for x in (*inputs, output)],
    )
    return ndarray(values, output.allocation)


def _update(function, *args):
    """Call a NumPy function that writes to one of its arguments."""
    inputs = []
    args = _unwrap(args, inputs)
    try:
        enqueue(lambda: function(*args), [x.allocation for x in inputs])
    except IndexError as error:
        raise _wrapping(error, inputs) from None


def _wrapping(error, inputs):
    """Where NumPy checks an array of indices, CuPy does not. So no code may count on the check."""
    if "out of bounds" in str(error) and any(x.dtype.kind in "iu" for x in inputs[1:]):
        return AssertionError(f"CuPy would wrap this index around: {error}")
    return error


def _unwrap(value, found):
    """`value` with NumPy's arrays in place of ours, which are added to `found`."""
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>: a host array met a device array")
    if isinstance(value, list | tuple):
        return type(value)(_unwrap(x, found) for x in value)
    if isinstance(value, ndarray):
        found.append(value)
        return value.values
    return value


def _zeroed(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_zeroed, value))
    return np.zeros_like(value) if isinstance(value, np.ndarray) else value


def _index(index):
    """CuPy uploads host indices, and reads back how many elements a mask selects."""
    parts = index if isinstance(index, tuple) else (index,)
    parts = tuple(asarray(x) if isinstance(x, list | np.ndarray) else x for x in parts)
    if any(isinstance(x, ndarray) and x.dtype == bool for x in parts):
        memory.transfer("downloads")
    # With an Ellipsis, NumPy too gives a view where every axis is indexed.
    return parts if any(x is Ellipsis for x in parts) else (*parts, ...)
