"""Finding CuPy and a GPU, and getting arrays on to it and off it."""

from functools import cache
from importlib import import_module
from typing import Any, cast

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Shape

_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100  # values of cudaError
_INSTALL = (
    "pip install 'tinylip[cuda13]', or 'tinylip[cuda12]' if nvidia-smi reports CUDA version 12"
)


class CudaUnavailableError(RuntimeError):
    """CUDA was asked for, but CuPy, the driver or the GPU is missing."""


@cache
def cupy() -> Any:
    """The CuPy module, once it is known to have a GPU to run on."""
    try:
        module = import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"does not load ({error})"
        raise CudaUnavailableError(f"CUDA needs CuPy, which {problem}. Run {_INSTALL}.") from None
    if problem := _why_no_gpu(module.cuda.runtime):
        raise CudaUnavailableError(problem)
    return module


def _why_no_gpu(runtime: Any) -> str:
    try:
        if runtime.getDeviceCount():
            return ""
    except runtime.CUDARuntimeError as error:
        driver = runtime.driverGetVersion() // 1000  # 1000·major + 10·minor, or 0 for no driver
        if driver == 0:
            return (
                "CUDA needs an NVIDIA driver, and none was found. Install the one for your GPU; "
                "in a container, start it with --gpus all."
            )
        if error.status == _INSUFFICIENT_DRIVER:
            return (
                f"The NVIDIA driver supports CUDA {driver}, which is too old for this CuPy. "
                f"Update the driver, or uninstall CuPy and run {_INSTALL}."
            )
        if error.status != _NO_DEVICE:
            return f"The NVIDIA driver could not start CUDA ({error}). See if nvidia-smi runs."
    return (
        "CUDA needs an NVIDIA GPU, and the driver found none. "
        "See that nvidia-smi lists one and that CUDA_VISIBLE_DEVICES does not hide it."
    )


def use_gpu(number: int) -> None:
    """Make one of the machine's GPUs the current one. Numbers past the last wrap around."""
    cuda = cupy().cuda
    cuda.Device(number % cuda.runtime.getDeviceCount()).use()


def upload(array: Array) -> Array:
    if array.ndim == 0:  # CuPy would use `fill`, and lose the sign of −0.0
        return full((), array[()], array.dtype.newbyteorder("="))
    return cast(Array, cupy().asarray(array, order="C"))


def download(array: Array) -> Array:
    return cast(Array, cupy().asnumpy(array))


def empty(shape: Shape, dtype: Any) -> Array:
    return cast(Array, cupy().empty(shape, dtype))


def zeros(shape: Shape, dtype: Any) -> Array:
    return cast(Array, cupy().zeros(shape, dtype))


def full(shape: Shape, value: Any, dtype: Any) -> Array:
    """CuPy's `fill` is avoided: it writes +0.0 for any value that equals 0, even −0.0."""
    return cast(Array, cupy().full(shape, np.dtype(dtype).type(value), dtype))


def add_at(array: Array, index: tuple[Any, ...], values: Array) -> None:
    cupy().add.at(array, index, values)


def contiguous(array: Array) -> Array:
    if isinstance(array, np.ndarray):
        raise TypeError("a CUDA kernel was given an array that is on the cpu; move it to cuda")
    return array if array.flags.c_contiguous else array.copy()
