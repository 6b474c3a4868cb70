"""Which device holds an array, and which back end computes on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from tinylip_kernels import Array

DEVICES = ("cpu", "cuda")
HOST_BACKENDS = ("cpu", "reference")

_host_backend = ContextVar("host_backend", default="cpu")


@cache
def load(backend: str) -> Any:
    """Import a back end on first use: Numba and CuPy are slow to import."""
    return import_module(f"tinylip_kernels.{backend}")


def kernels_for(array: Array) -> Any:
    """The back end that serves `array`, as a module of kernels."""
    return load(_host_backend.get() if isinstance(array, np.ndarray) else "cuda")


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Within the block, compute on host arrays with the "cpu" or the "reference" kernels."""
    if name not in HOST_BACKENDS:
        raise ValueError(
            f"the back end must be 'cpu' or 'reference', not {name!r}; "
            "CUDA kernels serve whatever was moved with .to('cuda')"
        )
    token = _host_backend.set(name)
    try:
        yield
    finally:
        _host_backend.reset(token)


def device_of(array: Array) -> str:
    return "cpu" if isinstance(array, np.ndarray) else "cuda"


def to_device(array: Array, device: str) -> Array:
    """`array` itself if it is on `device` already, otherwise a copy there."""
    if device not in DEVICES:
        raise ValueError(f"the device must be 'cpu' or 'cuda', not {device!r}")
    if device == device_of(array):
        return array
    cuda = load("cuda")
    moved: Array = cuda.upload(array) if device == "cuda" else cuda.download(array)
    return moved
