"""The half of a tensor that has nothing to do with gradients: its array, and reading that."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.backends import device_of, to_device


class Storage:
    """Stands for one block of memory. A tensor and all its views share the same Storage."""

    last_write = 0  # the time on autograd's clock at which the values were last overwritten


class TensorBase:
    """`Tensor` adds the graph and the ops to this. Nothing else derives from it."""

    __slots__ = ("__weakref__", "_array", "storage")
    _array: Array
    storage: Storage

    @property
    def data(self) -> Array:
        """The array itself."""
        return self._array

    @data.setter
    def data(self, array: Array | np.generic) -> None:
        array = np.asarray(array) if isinstance(array, np.generic) else array
        device_of(array)  # which refuses anything but an array
        self._array = array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.dtype

    @property
    def device(self) -> str:
        return device_of(self._array)

    def numpy(self) -> Array:
        """A copy of the values, on the host."""
        return to_device(self._array, "cpu").copy()

    def item(self) -> Any:
        """The only value, as a Python number."""
        return self._array.item()

    def __len__(self) -> int:
        return len(self._array)

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} is neither true nor false")
        return bool(self._array)

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self.item())

    def __format__(self, style: str) -> str:
        return format(self.item(), style) if style else repr(self)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


def tensors_in(value: Any) -> list[Any]:
    """The tensors in nested lists, tuples and dicts."""
    if isinstance(value, list | tuple | Mapping):
        members = value.values() if isinstance(value, Mapping) else value
        return [x for member in members for x in tensors_in(member)]
    return [value] if isinstance(value, TensorBase) else []
