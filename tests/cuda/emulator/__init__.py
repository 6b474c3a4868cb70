"""A stand-in for CuPy that runs the real .cu sources on the CPU, and checks them as they run.

    kernels.py, dialect.h    compile a source with g++, and launch it as CuPy would
    threads.h, runtime.cpp   run each thread as a fiber, and check each access to memory
    arrays.py, memory.py     device arrays, streams and graphs
    features.py              the functions and arguments that device arrays may be used with

Within `installed()`, this package is what the back end takes for CuPy. It says nothing of speed.
"""

import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from tinylip_kernels.cuda import device

from . import memory
from .arrays import add, asarray, asnumpy, empty, full, ndarray, zeros
from .kernels import KernelFault, RawModule

__all__ = [
    "KernelFault",
    "RawModule",
    "add",
    "asarray",
    "asnumpy",
    "empty",
    "full",
    "ndarray",
    "zeros",
]


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class Device:
    def __init__(self, number):
        self.number = number

    def use(self):
        if self.number != 0:
            raise CUDARuntimeError(101)  # cudaErrorInvalidDevice


cuda = SimpleNamespace(
    Device=Device,
    MemoryPointer=memory.MemoryPointer,
    MemoryPool=memory.MemoryPool,
    Stream=memory.Stream,
    UnownedMemory=memory.UnownedMemory,
    get_current_stream=memory.get_current_stream,
    using_allocator=memory.using_allocator,
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        driverGetVersion=lambda: 13000,
        getDeviceCount=lambda: 1,
    ),
)


@contextmanager
def installed():
    """Within the block, "cuda" is the emulator."""
    device.cupy.cache_clear()
    try:
        with patch.object(device, "import_module", lambda name: sys.modules[__name__]):
            yield
    finally:
        device.cupy.cache_clear()
