"""Which device holds an array, and which back end computes on it."""

import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.scopes import Scope

DEVICES = ("cpu", "cuda")
HOST_BACKENDS = ("cpu", "reference")

_host_backend = ContextVar("host_backend", default="cpu")
_threads: int | None = None

# A profiler's `watcher(backend, name, kernel, *arguments)`, which runs each kernel that ops call.
kernel_watcher: ContextVar[Callable[..., Any] | None] = ContextVar("kernel_watcher", default=None)


@cache
def load(backend: str) -> Any:
    """Import a back end on first use: Numba and CuPy are slow to import."""
    return import_module(f"tinylip_kernels.{backend}")


def kernels_for(array: Array) -> Any:
    """The back end that serves `array`, as a module of kernels."""
    kernels = load(_host_backend.get() if isinstance(array, np.ndarray) else device_of(array))
    return kernels if kernel_watcher.get() is None else _Watched(kernels)


def watched(kernels: Any) -> Any:
    """An earlier result of `kernels_for`, whose calls go to the watcher that there is now."""
    return (
        kernels if kernel_watcher.get() is None or type(kernels) is _Watched else _Watched(kernels)
    )


class _Watched:
    """A back end whose kernels are called through `kernel_watcher`, for as long as that is set."""

    def __init__(self, kernels: Any) -> None:
        self._kernels = kernels

    def __getattr__(self, name: str) -> Any:
        kernel, watcher = getattr(self._kernels, name), kernel_watcher.get()
        backend = self._kernels.__name__.rpartition(".")[2]
        return kernel if watcher is None else partial(watcher, backend, name, kernel)


def use_backend(name: str) -> Scope:
    """Within the block, compute on host arrays with the "cpu" or the "reference" kernels."""
    if name not in HOST_BACKENDS:
        raise ValueError(
            f"the back end must be 'cpu' or 'reference', not {name!r}; "
            "CUDA kernels serve whatever was moved with .to('cuda')"
        )
    return Scope(_host_backend, name)


def device_of(array: Array) -> str:
    if isinstance(array, np.ndarray):
        return "cpu"
    if hasattr(type(array), "__cuda_array_interface__"):
        return "cuda"
    raise TypeError(
        f"a tensor's .data must be an array, not a {type(array).__name__}: "
        "change a weight with w.assign(values)"
    )


def is_readable(array: Array) -> bool:
    """False while a CUDA graph is being recorded: nothing runs then, so there are no values."""
    return isinstance(array, np.ndarray) or not load("cuda").is_recording()


def full(shape: Sequence[int], value: Any, dtype: Any, like: Array) -> Array:
    """`np.full`, on the device of `like`. CuPy's `full_like` would ignore a shape of ()."""
    if isinstance(like, np.ndarray):
        array = empty(tuple(shape), np.dtype(dtype)) if shape else np.empty((), dtype)
        array.fill(value)  # on small arrays, this takes a third of the time of np.full
    else:
        array = load("cuda").full(shape, value, dtype)
    return array


def add_at(array: Array, index: tuple[Any, ...], values: Array) -> None:
    """`np.add.at`, which NumPy cannot hand over to CuPy when the index is a tuple."""
    if isinstance(array, np.ndarray):
        np.add.at(array, index, values)
    else:
        load("cuda").add_at(array, index, values)


def matmul_stacks(a: Array, b: Array) -> Array:
    """`a @ b`. CuPy would call cuBLAS for it, which cannot be recorded in a graph."""
    product: Array
    if isinstance(a, np.ndarray):
        stack = np.broadcast(a[..., :0, :0], b[..., :0, :0]).shape[:-2]
        product = np.matmul(a, b, out=empty((*stack, a.shape[-2], b.shape[-1]), a.dtype))
    else:
        product = load("cuda").matmul_stacks(a, b)
    return product


def join(arrays: Sequence[Array], axis: int = 0) -> Array:
    """`np.concatenate`. For more than 8 arrays CuPy uploads a table, which cannot be recorded."""
    if isinstance(first := arrays[0], np.ndarray) and len({(x.dtype, x.ndim) for x in arrays}) == 1:
        shape = *first.shape[:axis], sum(x.shape[axis] for x in arrays), *first.shape[axis:][1:]
        return np.concatenate(arrays, axis, out=empty(shape, first.dtype))
    while len(arrays) > 8 and not is_readable(arrays[0]):
        arrays = [np.concatenate(arrays[i : i + 8], axis) for i in range(0, len(arrays), 8)]
    return np.concatenate(arrays, axis)


def to_device(array: Array, device: str) -> Array:
    """`array` itself if it is on `device` already, otherwise a copy there."""
    if device not in DEVICES:
        raise ValueError(f"the device must be 'cpu' or 'cuda', not {device!r}")
    if device == device_of(array):
        return array
    cuda = load("cuda")
    moved: Array = cuda.upload(array) if device == "cuda" else cuda.download(array)
    return moved


def get_num_threads() -> int:
    """How many threads the CPU kernels use."""
    return _threads or _default_threads()


def set_num_threads(count: int) -> None:
    """Set the threads of the CPU kernels and of NumPy's BLAS alike, for the whole process."""
    from threadpoolctl import threadpool_limits

    global _threads
    if not isinstance(count, int | np.integer) or not 1 <= count <= 1024:
        raise ValueError(f"the number of threads must be from 1 to 1024, not {count!r}")
    _threads = int(count)
    threadpool_limits(_threads, user_api="blas")


@cache
def _default_threads() -> int:
    for name in "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
        if (setting := os.environ.get(name, "")).isdecimal() and int(setting) > 0:
            return int(setting)
    from loky import cpu_count  # unlike os.cpu_count, it knows of a container's quota

    return int(cpu_count())
