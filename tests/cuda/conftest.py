"""Tests marked `cuda` run on a GPU if there is one, and otherwise on the emulator."""

import shutil
import sys
from contextlib import contextmanager, nullcontext
from functools import cache

import pytest

from tinylip import random, use_backend
from tinylip_kernels.cuda import CudaUnavailableError, device, launch

from . import emulator


@cache
def has_gpu():
    try:
        return bool(device.cupy())
    except CudaUnavailableError:
        return False


@contextmanager
def _on(emulated):
    if emulated and not (sys.platform == "linux" and shutil.which("g++")):
        pytest.skip("the CUDA emulator needs Linux and g++")
    with emulator.installed() if emulated else nullcontext():
        try:
            yield
        finally:  # leave nothing of this device behind for the tests that follow
            random._keys.pop("cuda", None)
            launch.kernel.cache_clear()


@pytest.fixture(autouse=True)
def cuda_device(request):
    """`@pytest.mark.emulated` asks for the emulator even where there is a GPU.

    Host arrays get the reference kernels, which need neither Numba nor time to compile.
    """
    if request.node.get_closest_marker("cuda") is None:
        yield
        return
    emulated = request.node.get_closest_marker("emulated") or not has_gpu()
    with _on(emulated), use_backend("reference"):
        yield
