"""Called directly with arrays that do not fit, a kernel refuses or stays inside them."""

import os

import numpy as np
import pytest

from tinylip_kernels import cpu
from tinylip_kernels.cpu.runtime.tasks import Job, kernel
from tinylip_kernels.cpu.simd.vectors import item
from tinylip_kernels.geometry import conv_window, pool_window

WINDOW = conv_window(3, (1, 4, 4, 4, 2), (3, 3, 3, 2, 3), 1, 1, 1)
POOL = pool_window(3, (1, 4, 4, 4, 3), 2, None, 0, False)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


X, W, DY, POOLED = (
    ones(1, 4, 4, 4, 2),
    ones(3, 3, 3, 2, 3),
    ones(1, 4, 4, 4, 3),
    ones(1, 2, 2, 2, 3),
)
STEPS, CELL = ones(1, 2, 3), (ones(3, 8), ones(2, 8), ones(8))


@pytest.mark.parametrize(
    "call",
    [
        lambda: cpu.matmul(ones(2, 3), ones(4, 2)),
        lambda: cpu.matmul(ones(2, 3), ones(3, 2), ones(1)),
        lambda: cpu.matmul(ones(2, 3), ones(3, 2, dtype=float)),
        lambda: cpu.relu(ones(2, dtype=np.int8)),
        lambda: cpu.relu_backward(ones(2), ones(3)),
        lambda: cpu.conv_forward(X[:, 1:], W, None, WINDOW),
        lambda: cpu.conv_forward(X, W[1:], None, WINDOW),
        lambda: cpu.conv_input_grad(DY[..., 1:], W, WINDOW),
        lambda: cpu.conv_weight_grad(X, DY[:0], WINDOW),
        lambda: cpu.conv_pool_forward(X, W, None, WINDOW, POOL._replace(out=(3, 3, 3)), True),
        lambda: cpu.conv_pool_input_grad(POOLED, POOLED, W, WINDOW, POOL),
        lambda: cpu.max_pool_forward(DY[:, 1:], POOL),
        lambda: cpu.avg_pool_backward(DY, POOL),
        lambda: cpu.recurrent_forward("lstm", STEPS, CELL, ones(1, 1, 2), None, False, range(2)),
        lambda: cpu.recurrent_forward("lstm", STEPS[..., 1:], CELL, None, None, False, range(2)),
        lambda: cpu.recurrent_forward("lstm", STEPS, CELL, None, None, False, range(5)),
        lambda: cpu.recurrent_forward("gru", STEPS, CELL, None, None, False, range(2)),
        lambda: cpu.batch_norm_forward(ones(4, 3), ones(2), ones(3), 1e-5),
        lambda: cpu.ctc(ones(1, 2, 3), np.array([[3]]), np.array([2]), np.array([1]), 0),
        lambda: cpu.ctc(ones(1, 2, 3), np.array([[1]]), np.array([3]), np.array([1]), 0),
        lambda: cpu.sgd(ones(3), ones(2), ones(3), ones(1), 0, False, 0),
        lambda: cpu.sgd(ones(6)[::2], ones(3), ones(3), ones(1), 0, False, 0),
    ],
)
def test_arrays_that_do_not_fit_are_refused(call):
    with pytest.raises((ValueError, TypeError)):
        call()


def test_winners_that_point_nowhere_are_ignored():
    for position in -1, 2**30:
        assert not cpu.max_pool_backward(
            POOLED, np.full(POOLED.shape, position, np.int32), POOL
        ).any()
    winners = np.full(POOLED.shape, 200, np.uint8)
    assert not cpu.conv_pool_input_grad(POOLED, winners, W, WINDOW, POOL).any()
    assert not cpu.conv_pool_weight_grad(X, POOLED, winners, WINDOW, POOL)[0].any()


def test_read_only_and_broadcast_inputs_work():
    a = np.broadcast_to(np.float32(2), (5, 7))
    np.testing.assert_array_equal(cpu.matmul(a, a.T), np.full((5, 5), 28))


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="bounds are not checked")
def test_the_bounds_check_catches_a_stray_read():
    @kernel
    def stray(task, array):
        array[0] = item(array, len(array))

    with pytest.raises(IndexError, match="out of bounds"):
        stray(Job(1, work=0), ones(4))
