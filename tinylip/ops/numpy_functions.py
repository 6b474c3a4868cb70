"""The NumPy functions that have an op here. `interop.py` decides when these run."""

import operator
from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import numpy as np

from tinylip.arrays import Axes, reduced
from tinylip.interop import OPS
from tinylip.ops import elementwise, shape
from tinylip.tensor import Operand, Tensor, operands


def _serve(function: Any, op: Callable[..., Any]) -> None:
    """The op's parameters are the arguments of NumPy's function that it can honour."""
    parameters = signature(op)

    def checked(*arguments: Any, **options: Any) -> Any:
        try:
            parameters.bind(*arguments, **options)
        except TypeError:
            return NotImplemented
        return op(*arguments, **options)

    OPS[function] = checked


def _operator(function: Callable[[Tensor, Tensor], Any]) -> Callable[..., Any]:
    return lambda a, b: function(*operands(a, b))


def _comparison(function: Callable[[Any, Any], Any], mirrored: Callable[[Any, Any], Any]) -> Any:
    return lambda a, b: function(a, b) if isinstance(a, Tensor) else mirrored(b, a)


def _reduction(method: Callable[[Tensor, Axes, bool], Tensor]) -> Callable[..., Tensor]:
    return lambda a, axis=None, *, keepdims=False: method(a, axis, keepdims)


def _reshaping(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """For a function that only adds or drops axes of size 1. NumPy works out the new shape."""
    return lambda a, axis=None: a.reshape(function(np.broadcast_to(0, a.shape), axis).shape)


def _moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    numbered = np.empty(range(a.ndim))  # axis k has size k, so a shape spells out an order
    return a.transpose(np.moveaxis(numbered, source, destination).shape)


def _flip(m: Tensor, axis: Axes = None) -> Tensor:
    axes, _ = reduced(m.shape, axis)
    return m[*(slice(None, None, -1 if each in axes else 1) for each in range(m.ndim))]


def _split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    parts = np.split(np.arange(ary.shape[axis]), indices_or_sections)
    before = [slice(None)] * (axis % ary.ndim)
    return [ary[*before, slice(part[0], part[-1] + 1) if part.size else slice(0)] for part in parts]


def _take_along_axis(arr: Tensor, indices: Any, axis: int | None = -1) -> Tensor:
    positions = np.arange(arr.size).reshape(arr.shape)
    return arr.reshape(-1)[np.take_along_axis(positions, Tensor(indices).numpy(), axis)]


def _dot(a: Operand, b: Operand) -> Any:
    a, b = operands(a, b)
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else NotImplemented  # on stacks, dot and matmul differ


def _outer(a: Operand, b: Operand) -> Tensor:
    a, b = operands(a, b)
    return a.reshape(-1, 1) * b.reshape(1, -1)


def _concatenate(arrays: Sequence[Operand], axis: int | None = 0) -> Tensor:
    if axis is None:
        return shape.concatenate([x.reshape(-1) for x in operands(*arrays)])
    return shape.concatenate(arrays, axis)


def _vstack(tup: Sequence[Operand]) -> Tensor:
    return shape.concatenate([x.reshape(1, -1) if x.ndim < 2 else x for x in operands(*tup)])


def _hstack(tup: Sequence[Operand]) -> Tensor:
    parts = [x if x.ndim else x[None] for x in operands(*tup)]
    return shape.concatenate(parts, axis=min(1, parts[0].ndim - 1))


def _pad(array: Tensor, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    if mode != "constant" or not isinstance(constant_values, int | float | np.number):
        return NotImplemented
    return shape.pad(array, pad_width, float(constant_values))


_TABLE: dict[Any, Callable[..., Any]] = {
    np.add: _operator(operator.add),
    np.subtract: _operator(operator.sub),
    np.multiply: _operator(operator.mul),
    np.divide: _operator(operator.truediv),
    np.matmul: _operator(operator.matmul),
    np.power: lambda a, b: a**b if isinstance(a, Tensor) else b.__rpow__(a),
    np.less: _comparison(operator.lt, operator.gt),
    np.less_equal: _comparison(operator.le, operator.ge),
    np.greater: _comparison(operator.gt, operator.lt),
    np.greater_equal: _comparison(operator.ge, operator.le),
    np.equal: _comparison(operator.eq, operator.eq),
    np.not_equal: _comparison(operator.ne, operator.ne),
    np.negative: lambda x: -x,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.absolute: elementwise.abs,
    np.exp: elementwise.exp,
    np.log: elementwise.log,
    np.sqrt: elementwise.sqrt,
    np.tanh: elementwise.tanh,
    np.where: elementwise.where,
    np.sum: _reduction(Tensor.sum),
    np.mean: _reduction(Tensor.mean),
    np.max: _reduction(Tensor.max),
    np.amax: _reduction(Tensor.max),
    np.min: _reduction(Tensor.min),
    np.amin: _reduction(Tensor.min),
    np.dot: _dot,
    np.outer: _outer,
    np.copy: lambda a: a.copy(),
    np.reshape: lambda a, shape: a.reshape(shape),
    np.ravel: lambda a: a.reshape(-1),
    np.squeeze: _reshaping(np.squeeze),
    np.expand_dims: _reshaping(np.expand_dims),
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.swapaxes: lambda a, axis1, axis2: a.swapaxes(axis1, axis2),
    np.moveaxis: _moveaxis,
    np.flip: _flip,
    np.split: _split,
    np.take_along_axis: _take_along_axis,
    np.broadcast_to: lambda array, shape: array.broadcast_to(np.broadcast_shapes(shape)),
    np.concatenate: _concatenate,
    np.stack: lambda arrays, axis=0: shape.stack(arrays, axis),
    np.vstack: _vstack,
    np.hstack: _hstack,
    np.pad: _pad,
}
for _function, _op in _TABLE.items():
    _serve(_function, _op)
