"""A strict stand-in for `cupy.ndarray`, with NumPy doing the arithmetic.

It offers only what `features.py` lists. Where CuPy quietly does something other than NumPy does,
this does the same or raises an error. `test_stand_in.py` holds both to one table of such cases.
"""

import operator
from functools import partial, partialmethod
from types import SimpleNamespace

import numpy as np

from . import memory
from .features import ATTRIBUTES, FLAGS, FUNCTIONS, METHODS, UFUNC_KEYWORDS, UFUNCS
from .memory import Allocation, enqueue

_SCALARS = (bool, int, float, np.generic)
# These may give a transposed result for a transposed input. All others give C order.
_KEEP_LAYOUT = {"astype", "copy", "empty_like", "full_like", "ones_like", "zeros_like"}
_KEEP_LAYOUT |= {"max", "mean", "min", "sum"}


class ndarray:
    def __init__(self, values, allocation, base=None):
        self.values, self.allocation = values, allocation
        self.base = base  # for a view, the array that owns the memory

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return getattr(self.values, name)
        if name in METHODS:
            return partial(self._method, name)
        raise AttributeError(f"ndarray.{name} is not among the CuPy features known to work")

    def _method(self, name, *args, **kwargs):
        _check_call(name, METHODS[name], self, *args, **kwargs)
        if name in ("reshape", "transpose"):  # a host array may give the sizes or the axes
            args = [x.tolist() if isinstance(x, np.ndarray) else x for x in args]
        if name == "take":
            args = [_uploaded(x) for x in args]
        return _compute(getattr(np.ndarray, name), self, *args, **kwargs)

    @property
    def flags(self):
        return SimpleNamespace(**{name: getattr(self.values.flags, name) for name in FLAGS})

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
        if (ufunc, method) == (np.add, "at"):
            return add.at(*inputs)
        if ufunc.__name__ not in UFUNCS or method != "__call__":
            raise TypeError(
                f"{ufunc.__name__}.{method} is not among the features known to work. If CuPy has "
                "it, add it to tests/cuda/emulator/features.py"
            )
        if refused := kwargs.keys() - UFUNC_KEYWORDS:
            raise TypeError(f"CuPy's ufuncs do not take {refused}")
        if ufunc is np.matmul and memory.is_recording():
            raise NotImplementedError("calling cuBLAS API during stream capture is unsupported")
        if (
            ufunc in (np.floor_divide, np.remainder)
            and np.result_type(*_unwrap(inputs, [])).kind == "f"
        ):
            raise TypeError(f"on floats, CuPy's {ufunc.__name__} rounds in another way")
        if out is None:
            return _compute(ufunc, *inputs, **kwargs)
        _update(lambda *arrays: ufunc(*arrays, **kwargs), *inputs, *out)
        return out[0]

    def __array_function__(self, function, types, args, kwargs):
        name = function.__name__
        if name not in FUNCTIONS:
            raise TypeError(f"numpy.{name} is not among the CuPy features known to work")
        _check_call(name, FUNCTIONS[name], *args, **kwargs)
        if name.endswith("_like") and kwargs.get("shape") in ((), [], 0) and args[0].ndim:
            raise TypeError(f"CuPy's {name} ignores a shape of () or 0")
        if name in ("clip", "full_like", "where") and any(
            isinstance(x, list | tuple) for x in args
        ):
            raise TypeError(f"CuPy's {name} takes device arrays and numbers, but no lists")
        if name == "where" and not isinstance(args[0], ndarray):
            raise TypeError("CuPy's where needs a device array as its condition")
        if name in ("concatenate", "stack"):
            if not all(isinstance(x, ndarray) for x in args[0]):
                raise TypeError(f"CuPy's {name} joins device arrays alone")
            if len(args[0]) > 8:
                memory.transfer("uploads")  # CuPy sends the GPU a table of pointers
        if name == "broadcast_to" and np.min(kwargs.get("shape", args[-1]), initial=0) < 0:
            raise AssertionError("CuPy would make an array of negative size, and not check it")
        if name == "argsort":
            memory.refuse_while_recording("sorts, which wait for the GPU,")
        return self.shape if name == "shape" else _compute(function, *args, **kwargs)

    def __getitem__(self, index):
        return _compute(operator.getitem, self, _index(index))

    def __setitem__(self, index, value):
        index = _index(index)
        if any(isinstance(part, ndarray) for part in index):
            if not isinstance(value, ndarray):
                value = asarray(np.asarray(value, self.dtype))
        elif not isinstance(value, ndarray):
            return self[index].fill(value)
        return _update(operator.setitem, self, index, value)

    def fill(self, value):
        if np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        cleared = value == 0 and self.flags.c_contiguous  # CuPy's memset loses the sign of −0.0
        _update(np.ndarray.fill, self, 0 if cleared else value)

    def get(self):
        memory.transfer("downloads")
        return self.values.copy()

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()

    def __reduce__(self):
        return asarray, (self.get(),)

    def _on_host(self, function, *args):
        return function(self.get(), *args)

    item = partialmethod(_on_host, lambda values: values.item())
    tolist = partialmethod(_on_host, np.ndarray.tolist)
    __bool__ = partialmethod(_on_host, bool)
    __float__ = partialmethod(_on_host, float)
    __format__ = partialmethod(_on_host, format)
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
    array = np.asarray(array)
    if array.dtype.char not in "?bhilqBHILQefdFD":
        raise ValueError(f"Unsupported dtype {array.dtype}")
    uploaded = empty(array.shape, array.dtype.newbyteorder("="))
    if array.ndim == 0:
        uploaded.fill(array[()])
    else:
        memory.transfer("uploads")
        uploaded.values[...] = array
    return uploaded


def asnumpy(array):
    return array.get()


def _check_call(name, signature, /, *args, **kwargs):
    try:
        signature(*args, **kwargs)
    except TypeError as error:
        problem = str(error).partition("() ")[2]
        raise TypeError(f"as far as it is known to work in CuPy, {name}() {problem}") from None


def _compute(function, *args, **kwargs):
    """The result of a NumPy function: a view of an input, or else new device memory."""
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
            owner = x if x.base is None else x.base
            return x if result is x.values else ndarray(result, x.allocation, owner)

    axes = list(range(result.ndim))  # in the order in which they lie in memory
    if function.__name__ in _KEEP_LAYOUT:
        axes.sort(key=lambda axis: -result.strides[axis])
    output = empty([result.shape[axis] for axis in axes], result.dtype)
    values = output.values.transpose([axes.index(axis) for axis in range(result.ndim)])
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


def _uploaded(indices):
    on_host = isinstance(indices, bool | list | tuple | np.bool_ | np.ndarray)
    return asarray(indices) if on_host else indices


def _index(index):
    """CuPy uploads host indices, and reads back how many elements a mask selects."""
    parts = index if isinstance(index, tuple) else (index,)
    parts = tuple(map(_uploaded, parts))
    if any(isinstance(x, ndarray) and x.dtype == bool for x in parts):
        memory.transfer("downloads")
    # With an Ellipsis, NumPy too gives a view where every axis is indexed.
    return parts if any(x is Ellipsis for x in parts) else (*parts, ...)
