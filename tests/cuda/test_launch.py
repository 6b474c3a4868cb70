"""The launcher refuses what CuPy would pass on unchecked, and says what is missing for CUDA."""

import inspect

import numpy as np
import pytest

import tinylip as tl
from tinylip_kernels import cuda, reference
from tinylip_kernels.cuda import device, launch
from tinylip_kernels.geometry import conv_window

from . import emulator


def test_back_end_has_the_kernels_of_the_reference_with_their_signatures():
    for name in reference.__all__:
        assert inspect.signature(getattr(cuda, name)) == inspect.signature(getattr(reference, name))


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda x: (x.astype("f8"), x), TypeError, "x of relu must be float32, not float64"),
        (lambda x: (np.zeros(4, "f4"), x), TypeError, "on the cpu"),
        (lambda x: (None, x), TypeError, "x of relu must be an array"),
        (lambda x: (x, x[::2]), ValueError, "y of relu is written in place"),
        (lambda x: (x,), TypeError, "takes 3 arguments, not 2"),
    ],
)
def test_a_wrong_argument_is_refused(arguments, error, message):
    x = device.zeros((4,), np.float32)
    with pytest.raises(error, match=message):
        launch.kernel("elementwise.cu", "relu", x.dtype).for_each(2, *arguments(x))


@pytest.mark.cuda
def test_sizes_past_32_bit_indices_are_refused():
    one = device.zeros((1, 1, 1, 1, 1), np.float32)
    window = conv_window(3, one.shape, one.shape, 2**30, 2**30, 1)
    with pytest.raises(ValueError, match="the limit is 2,000,000,000"):
        cuda.conv_forward(one, one, None, window)
    with pytest.raises(ValueError, match="the limit is 2,000,000,000"):
        launch.kernel("elementwise.cu", "relu", one.dtype).for_each(2**31, one, one)


@pytest.mark.cuda
def test_arrays_that_disagree_are_refused_before_a_launch():
    a = device.zeros((2, 3), np.float32)
    with pytest.raises(ValueError, match=r"must have shape \(3, 3\), not \(2, 3\)"):
        cuda.matmul(a, a)
    with pytest.raises(TypeError, match="float32 or float64, not int32"):
        cuda.relu(a.astype(np.int32))


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ModuleNotFoundError(name="cupy"), r"CuPy, which is not installed.*tinylip\[cuda13\]"),
        (
            ImportError("libnvrtc.so is missing"),
            "CuPy, which does not load .libnvrtc.so is missing",
        ),
    ],
)
def test_missing_cupy_is_named(monkeypatch, error, message):
    def fail(name):
        raise error

    device.cupy.cache_clear()
    monkeypatch.setattr(device, "import_module", fail)
    with pytest.raises(cuda.CudaUnavailableError, match=message):
        tl.Tensor([1.0]).to("cuda")


@pytest.mark.parametrize(
    ("status", "driver", "message"),
    [
        (35, 0, "needs an NVIDIA driver, and none was found"),
        (35, 12040, r"supports CUDA 12, which is too old for this CuPy.*tinylip\[cuda12\]"),
        (100, 13000, "needs an NVIDIA GPU, and the driver found none"),
        (803, 13000, "could not start CUDA .CUDA error 803"),
    ],
)
def test_missing_driver_or_gpu_is_named(monkeypatch, status, driver, message):
    def fail():
        raise emulator.CUDARuntimeError(status)

    monkeypatch.setattr(emulator.cuda.runtime, "getDeviceCount", fail)
    monkeypatch.setattr(emulator.cuda.runtime, "driverGetVersion", lambda: driver)
    with emulator.installed(), pytest.raises(cuda.CudaUnavailableError, match=message):
        tl.nn.Dense(1, 1).to("cuda")
