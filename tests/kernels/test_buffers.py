"""The pool of host memory: it reuses, never lends a block twice, and stays within its cap."""

import platform
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinylip as tl
from tinylip_kernels import buffers

BYTE, MB = np.dtype(np.uint8), 1 << 20


@pytest.fixture
def traced():
    """A function that gives the bytes allocated since the test began, and not freed."""
    tl.release_memory()
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def test_a_block_is_used_again_once_its_last_view_is_gone(traced):
    array = buffers.empty((4, MB // 4), BYTE)
    address, views = array.ctypes.data, [array[1:].T[::2], memoryview(array.view(np.int32))]
    del array
    while views:
        assert buffers.empty((MB,), BYTE).ctypes.data != address
        views.pop()
    assert buffers.empty((MB - 1000,), BYTE).ctypes.data == address
    assert address % 64 == 0 and traced() < 2.1 * MB


def test_the_pool_keeps_no_more_than_its_cap(traced, monkeypatch):
    monkeypatch.setattr(buffers, "CAP", 8 * MB)
    arrays = [buffers.empty((size * MB // 4,), BYTE) for size in range(1, 40)]
    for number, array in enumerate(arrays):
        array[:] = number
    assert all((array == number).all() for number, array in enumerate(arrays))
    del arrays, array
    assert 4 * MB < traced() < 8.1 * MB
    tl.release_memory()
    assert traced() < 0.1 * MB


def test_arrays_that_live_on_do_not_use_up_the_pool(traced, monkeypatch):
    monkeypatch.setattr(buffers, "CAP", 4 * MB)
    kept = [buffers.empty((MB,), BYTE) for _ in range(8)]
    buffers.empty((MB,), BYTE)
    assert traced() > (len(kept) + 1) * MB


def test_threads_never_share_a_block(monkeypatch):
    monkeypatch.setattr(buffers, "CAP", MB)

    def stays_mine(number):
        arrays = [buffers.empty((40_000 << size % 3,), BYTE) for size in range(number % 7 + 1)]
        for array in arrays:
            array[:] = number % 256
        return all((array == number % 256).all() for array in arrays)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(stays_mine, range(2000)))


def test_a_result_keeps_its_values_through_later_steps():
    w = tl.Tensor(np.ones((200, 200), "f"), requires_grad=True)
    kept = []
    for step in range(4):
        w.grad = None
        y = tl.ops.relu(w @ w * step)
        y.sum().backward()
        kept.append((y.data[::7], w.grad.data.T))
    assert [(y.mean(), grad.mean()) for y, grad in kept] == [(200 * k, 400 * k) for k in range(4)]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads glibc's behaviour")
def test_the_users_own_arrays_go_back_to_the_system():
    program = """
import numpy as np, tinylip as tl
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
tl.ops.relu(np.ones(3, "f"))
before, arrays = resident(), [np.ones(5_000_000) for _ in range(5)]
del arrays
print(resident() - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 20 * MB
