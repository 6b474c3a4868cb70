"""Tensor: an array that remembers how it was computed.

Every op has the same three parts: compute the value, define `backward` beside it, and `record`
both. `backward` is written in Tensor ops, so it can be differentiated in its turn.

The `np` functions here also serve CUDA arrays, because NumPy hands those over to CuPy.
`apply(np.add, a, b)` is `np.add(a, b)`, in memory that the next training step can use again.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, TypeAlias, Union

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, DTypeLike

from tinylip import habits, interop
from tinylip.arrays import (
    PLAIN_INDEX,
    Axes,
    accurate_sum,
    axis_order,
    check_assignment,
    check_bounds,
    index_part,
    is_view,
    reduced,
)
from tinylip.autograd import Backward, Grads, Needs, Node, clock, observers, recording
from tinylip.base import Storage, TensorBase
from tinylip.coercion import FLOATS, common_dtype, copy_in, whole_numbers
from tinylip.gradients import grad as grad  # its public home is here, beside Tensor
from tinylip.gradients import gradients
from tinylip.habits import Role
from tinylip_kernels import Array
from tinylip_kernels.backends import (
    add_at,
    device_of,
    full,
    kernels_for,
    matmul_stacks,
    to_device,
)
from tinylip_kernels.buffers import apply, copied

Operand: TypeAlias = Union["Tensor", ArrayLike]


class Tensor(TensorBase):
    """An array, its gradient, and the node that computed it (None for a leaf).

    The data is copied, so later changes to the caller's array cannot corrupt a gradient. Float
    arrays keep their dtype and Python floats become float32. Integers stay integers, to serve as
    labels and indices, until they meet arithmetic or require a gradient.
    """

    __slots__ = ("_grad", "node", "requires_grad", "retains_grad", "role")

    def __init__(self, data: Operand, requires_grad: bool = False, dtype: DTypeLike | None = None):
        array = copy_in(data, dtype)
        self._hold(array if array.dtype in FLOATS or not requires_grad else array.astype("f4"))
        self.requires_grad = requires_grad

    @staticmethod
    def wrap(array: Array | np.generic) -> Tensor:
        """A constant around `array` itself, with no copy: nothing may change it afterwards."""
        return object.__new__(Tensor)._hold(array)

    def _hold(self, array: Any) -> Tensor:
        if type(array) is not np.ndarray and isinstance(array, np.generic):
            array = np.asarray(array)  # NumPy gives a scalar where an array has no axes
        self._array, self.storage = array, Storage()
        self._grad: Tensor | None = None
        self.node: Node | None = None
        self.role: Role | None = None
        self.requires_grad = self.retains_grad = False
        return self

    @property
    def grad(self) -> Tensor | None:
        """What backward passes have added up for this tensor."""
        return self._grad

    @grad.setter
    def grad(self, grad: Operand | None) -> None:
        if grad is not None:
            grad = grad if isinstance(grad, Tensor) else self.operand(grad)
            grad.role = grad.role or Role.GRADIENT
        self._grad = grad

    # ---- Gradients

    def backward(
        self,
        upstream: Operand | None = None,
        create_graph: bool = False,
        retain_graph: bool = False,
    ) -> None:
        """Add ∂L/∂x to `x.grad` for each leaf x. `upstream` is ∂L/∂self, or 1 for a scalar."""
        for x, share in gradients(self, upstream, None, create_graph, retain_graph).items():
            if x.grad is None:
                x.grad = share
            elif create_graph:
                x.grad = x.grad + share
            else:
                x.grad = Tensor.wrap(apply(np.add, x.grad.data, share.data))

    def retain_grad(self) -> Tensor:
        """Have `backward` fill in `.grad` here too, although this is no leaf."""
        self.retains_grad = True
        return self

    def detach(self) -> Tensor:
        """The same values, as a constant."""
        return self._viewed_by(Tensor.wrap(self.data))

    def assign(self, values: Operand) -> None:
        """Overwrite a leaf's values. Graphs that used the old ones refuse to run backward."""
        if self.dtype in FLOATS:
            array = self.operand(values).data
        else:
            array = to_device(whole_numbers(values, self.dtype), self.device)
        check_assignment(self.data, array)
        self.for_writing()[...] = array

    def for_writing(self) -> Array:
        """A leaf's array, noted as changed, for a caller who is about to write into it."""
        if self.node is not None:
            raise RuntimeError(f"only a leaf can be assigned to, but '{self.node.name}' made this")
        for observer in observers.get():
            observer.before_assign(self)
        self.storage.last_write = next(clock)
        return self._array

    def operand(self, values: Operand) -> Tensor:
        """`values` as an op would take them beside this tensor: in its dtype, on its device."""
        return operands(self, values)[1]

    # ---- Arithmetic. The walk undoes broadcasting, so no rule here has to.

    def __add__(self, other: Operand) -> Tensor:
        a, b = operands(self, other)
        return record("add", apply(np.add, a.data, b.data), (a, b), lambda grad, *_: (grad, grad))

    def __sub__(self, other: Operand) -> Tensor:
        a, b = operands(self, other)

        def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
            return grad, -grad if needs[1] else None

        return record("subtract", apply(np.subtract, a.data, b.data), (a, b), backward)

    def __neg__(self) -> Tensor:
        (x,) = operands(self)
        return record("negate", apply(np.negative, x.data), (x,), lambda grad, *_: (-grad,))

    def __mul__(self, other: Operand) -> Tensor:
        """y = a·b, so ∂y/∂a = b and ∂y/∂b = a."""
        a, b = operands(self, other)

        def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
            return grad * b if needs[0] else None, grad * a if needs[1] else None

        return record("multiply", apply(np.multiply, a.data, b.data), (a, b), backward)

    def __truediv__(self, other: Operand) -> Tensor:
        """y = a / b, so ∂y/∂a = 1 / b and ∂y/∂b = −y / b."""
        a, b = operands(self, other)

        def backward(grad: Tensor, y: Tensor, needs: Needs) -> Grads:
            share = grad / b
            return share, -share * y if needs[1] else None

        return record("divide", apply(np.divide, a.data, b.data), (a, b), backward)

    def __pow__(self, other: Operand) -> Tensor:
        """y = aᵇ, so ∂y/∂a = b·aᵇ⁻¹ and ∂y/∂b = y·log a."""
        a, b = operands(self, other)
        n = float(other) if isinstance(other, int | float) else None  # has a simpler rule

        def backward(grad: Tensor, y: Tensor, needs: Needs) -> Grads:
            if n is not None:
                return grad * n * a ** (n - 1 if n else 0), None
            # At a = 0, the factors 0⁻¹ and log 0 are replaced, since they only multiply a zero.
            d_a = grad * b * a ** (b - 1 + ((a.data == 0) & (b.data == 0))) if needs[0] else None
            return d_a, grad * y * (a + (a.data == 0)).log() if needs[1] else None

        # NumPy's square root is four times as fast as its power.
        value = apply(np.sqrt, a.data) if n == 0.5 else apply(np.power, a.data, b.data)
        return record("power", value, (a, b), backward)

    def __abs__(self) -> Tensor:
        """y = |x|, so dy/dx = sign x, which is 0 at the kink."""
        (x,) = operands(self)
        value = apply(np.abs, x.data)
        return record("abs", value, (x,), lambda grad, *_: (grad * apply(np.sign, x.data),))

    def log(self) -> Tensor:
        """y = log x, so dy/dx = 1 / x."""
        (x,) = operands(self)
        return record("log", apply(np.log, x.data), (x,), lambda grad, *_: (grad / x,))

    def __matmul__(self, other: Operand) -> Tensor:
        """Y = A·B, so ∂L/∂A = G·Bᵀ and ∂L/∂B = Aᵀ·G."""
        a, b = operands(self, other)
        if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
            raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        if b.ndim == 1:  # a vector is one column on the right, and one row on the left
            return (a @ b[:, None])[..., 0]
        if a.ndim == 1:
            return (a[None] @ b)[..., 0, :]
        if a.ndim > 2 == b.ndim:  # one tall product is faster than a stack of them
            return (a.as_matrix() @ b).reshape(*a.shape[:-1], b.shape[1])

        def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
            return grad @ b.mT if needs[0] else None, a.mT @ grad if needs[1] else None

        matmul = kernels_for(a.data).matmul if b.ndim == 2 else matmul_stacks
        return record("matmul", matmul(a.data, b.data), (a, b), backward)

    def __radd__(self, other: Operand) -> Tensor:
        return self + other

    def __rsub__(self, other: Operand) -> Tensor:
        return self.operand(other) - self

    def __rmul__(self, other: Operand) -> Tensor:
        return self * other

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.operand(other) / self

    def __rpow__(self, other: Operand) -> Tensor:
        return self.operand(other) ** self

    def __rmatmul__(self, other: Operand) -> Tensor:
        return self.operand(other) @ self

    __iadd__ = habits.augmented("+", operator.add)
    __isub__ = habits.augmented("-", operator.sub)
    __imul__ = habits.augmented("*", operator.mul)
    __itruediv__ = habits.augmented("/", operator.truediv)
    __ipow__ = habits.augmented("**", operator.pow)
    __imatmul__ = habits.augmented("@", operator.matmul)
    __iand__ = habits.augmented("&", operator.and_)
    __ior__ = habits.augmented("|", operator.or_)

    # ---- Reductions

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Every term has the gradient of the sum."""
        (x,) = operands(self)
        axes, kept = reduced(x.shape, axis)

        def backward(grad: Tensor, *_: object) -> Grads:
            return (grad.reshape(kept).broadcast_to(x.shape),)

        return record("sum", accurate_sum(x.data, axes, keepdims), (x,), backward, axes=axes)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        axes, _ = reduced(self.shape, axis)
        return self.sum(axes, keepdims) / prod(self.shape[axis] for axis in axes)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The gradient goes to the maximum. Equal maxima share it evenly."""
        x, (axes, kept) = self, reduced(self.shape, axis)

        def backward(grad: Tensor, y: Tensor, _: Needs) -> Grads:
            winners = ((x.data == y.data.reshape(kept)) | np.isnan(x.data)).astype(x.dtype)
            return (grad.reshape(kept) * (winners / winners.sum(axes, keepdims=True)),)

        y = record("max", x.data.max(axes, keepdims=keepdims), (x,), backward, axes=axes)
        y.role = Role.EXTREMUM
        return y

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        if self.dtype in FLOATS:
            y = -(-self).max(axis, keepdims)
        else:
            y = Tensor.wrap(self.data.min(reduced(self.shape, axis)[0], keepdims=keepdims))
        y.role = Role.EXTREMUM
        return y

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return Tensor.wrap(self.data.argmax(axis, keepdims=keepdims))  # type: ignore[arg-type]

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return Tensor.wrap(self.data.argmin(axis, keepdims=keepdims))  # type: ignore[arg-type]

    # ---- Rearranging. The gradient moves back to where each value came from.

    def reshape(self, *shape: Any) -> Tensor:
        def backward(grad: Tensor, *_: object) -> Grads:
            return (grad.reshape(self.shape),)

        array = self.data
        y = record("reshape", array.reshape(*shape), (self,), backward)
        return self._viewed_by(y) if is_view(y.data, array) else y

    def as_matrix(self) -> Tensor:
        """(..., C) as (rows, C)."""
        return self if self.ndim == 2 else self.reshape(prod(self.shape[:-1]), self.shape[-1])

    def transpose(self, *axes: Any) -> Tensor:
        """The axes in a new order, as in NumPy. With no arguments, in reverse."""
        habits.check_permutation(axes, self.ndim)
        order = axis_order(axes, self.ndim)

        def backward(grad: Tensor, *_: object) -> Grads:
            return (grad.transpose([order.index(axis) for axis in range(self.ndim)]),)

        y = record("transpose", self.data.transpose(order), (self,), backward, axes=order)
        return self._viewed_by(y)

    def swapaxes(self, first: int, second: int) -> Tensor:
        """Exchange two axes, as PyTorch's `transpose` does."""
        order = list(range(self.ndim))
        first, second = (normalize_axis_index(axis, self.ndim) for axis in (first, second))
        order[first], order[second] = second, first
        return self.transpose(order)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """Each matrix in a stack, transposed."""
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        if min(shape, default=0) < 0:
            raise ValueError(f"write out every size of {shape}: here -1 does not keep an axis")
        value = np.broadcast_to(self.data, tuple(shape))
        return self._viewed_by(record("broadcast", value, (self,), lambda grad, *_: (grad,)))

    def __getitem__(self, index: Any) -> Tensor:
        parts = index if isinstance(index, tuple) else (index,)
        index = tuple(index_part(part, self.device) for part in parts)
        if self.device == "cuda":
            check_bounds(self.data, index)

        def backward(grad: Tensor, *_: object) -> Grads:
            return (scatter(grad, index, self.shape),)

        y = record("index", self.data[index], (self,), backward, index=index)
        return self._viewed_by(y) if is_view(y.data, self.data) else y

    def _viewed_by(self, view: Tensor) -> Tensor:
        view.storage = self.storage
        if self.role in habits.STATE:
            view.role = Role.VIEW_OF_STATE
        return view

    # ---- Copies, and what NumPy and pickle call

    def copy(self) -> Tensor:
        return record("copy", copied(self.data), (self,), lambda grad, *_: (grad,))

    def astype(self, dtype: DTypeLike) -> Tensor:
        value = copy_in(self, dtype)
        if value.dtype not in FLOATS:
            return Tensor.wrap(value)
        return record("astype", value, (self,), lambda grad, *_: (grad.astype(self.dtype),))

    def to(self, device: str) -> Tensor:
        """This tensor on "cpu" or "cuda". Gradients flow back to where it came from."""
        if device == self.device:
            return self
        value = to_device(self.data, device)
        return record("to", value, (self,), lambda grad, *_: (grad.to(self.device),))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        interop.check_conversion(self, sys._getframe(1), copy)
        return np.asarray(self.data if copy is False else self.numpy(), dtype)

    def __float__(self) -> float:
        interop.check_number(self, sys._getframe(1))
        return float(self.item())

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        return interop.call(function, arguments, options, sys._getframe(1))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return interop.call(function, arguments, options, sys._getframe(1))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a deep copy is a new leaf: graphs and clock times mean nothing elsewhere."""
        return type(self), (self.data, self.requires_grad), (None, {"grad": self.grad})

    # ---- Comparisons give boolean constants, which combine with ~, & and |.

    def __lt__(self, other: Operand) -> Tensor:
        return _compare(np.less, self, other)

    def __le__(self, other: Operand) -> Tensor:
        return _compare(np.less_equal, self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return _compare(np.greater, self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return _compare(np.greater_equal, self, other)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return _compare(np.equal, self, other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return _compare(np.not_equal, self, other)

    def __invert__(self) -> Tensor:
        return Tensor.wrap(~self.data)

    def __and__(self, other: Operand) -> Tensor:
        return Tensor.wrap(self.data & Tensor(other).to(self.device).data)

    def __or__(self, other: Operand) -> Tensor:
        return Tensor.wrap(self.data | Tensor(other).to(self.device).data)

    __hash__ = object.__hash__  # in sets and as keys, tensors are told apart by identity

    # ---- Looping and printing

    def __iter__(self) -> Iterator[Tensor]:
        habits.check_unpacking(self, sys._getframe(1))
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        opening = f"{type(self).__name__}("
        notes = [np.array2string(self.numpy(), separator=", ", prefix=opening), str(self.dtype)]
        if self.device != "cpu":
            notes.append(self.device)
        if self.requires_grad:
            notes.append(f"from {self.node.name}" if self.node else "requires_grad")
        return f"{opening}{', '.join(notes)})"


def record(
    name: str, value: Array, inputs: tuple[Tensor, ...], backward: Backward, /, **settings: Any
) -> Tensor:
    """Make an op's result, and put it in the graph if any input requires a gradient.

    The `settings` are all else that the op depends on, such as an axis. With the name and the
    inputs, they describe the op to `explain`, `profile` and export.
    """
    output = Tensor.wrap(value)
    if recording.get():
        for x in inputs:
            if x.requires_grad:
                output.node, output.requires_grad = Node(name, inputs, backward, settings), True
                break
    for observer in observers.get():
        observer.forward(name, inputs, output, settings)
    return output


def scatter(values: Tensor, index: tuple[Any, ...], shape: tuple[int, ...]) -> Tensor:
    """Zeros, with `values` added at `index`. This and indexing are each other's derivative."""
    out = full(shape, 0, values.dtype, like=values.data)
    if all(isinstance(part, PLAIN_INDEX) for part in index):
        out[index] = values.data
    else:
        add_at(out, index, values.data)  # an index array may name one place twice
    return record("scatter", out, (values,), lambda grad, *_: (grad[index],), index=index)


def operands(*values: Operand) -> tuple[Tensor, ...]:
    """An op's inputs as float Tensors of one dtype on one device.

    Numbers, arrays and integer Tensors follow the float Tensors. Those must already agree.
    """
    first: Any = values[0]
    if isinstance(first, Tensor) and (array := first._array).dtype.kind == "f":
        # The usual case, made quick: the rest are tensors like the first, or Python numbers.
        kind, dtype, found = type(array), array.dtype, [first]
        for x in values[1:]:
            if isinstance(x, Tensor) and type(x._array) is kind and x._array.dtype == dtype:
                found.append(x)
            elif type(x) is float or type(x) is int:
                found.append(Tensor.wrap(full((), x, dtype, like=array)))
            else:
                break
        else:
            return tuple(found)
    like = next((x for x in values if isinstance(x, Tensor)), None)
    dtype, array = common_dtype(values), np.empty(0) if like is None else like.data
    return tuple(_conformed(x, array, dtype) for x in values)


def _conformed(value: Operand, like: Array, dtype: np.dtype[Any]) -> Tensor:
    if isinstance(value, Tensor):
        return value if value._array.dtype == dtype else value.astype(dtype)
    if isinstance(value, int | float | np.floating | np.integer):
        return Tensor.wrap(full((), value, dtype, like=like))
    return Tensor.wrap(to_device(copy_in(value, dtype), device_of(like)))


def _compare(comparison: np.ufunc, a: Tensor, b: Any) -> Tensor:
    if not hasattr(b, "dtype") and not isinstance(b, int | float | list | tuple):
        return NotImplemented  # type: ignore[no-any-return]
    if a.dtype not in FLOATS:  # large integers would not survive float32
        a = a.astype(b.dtype if isinstance(b, Tensor) and b.dtype in FLOATS else np.float64)
    a, b = operands(a, b)
    return Tensor.wrap(comparison(a._array, b._array))
