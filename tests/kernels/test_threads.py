"""Kernels give the same bits on any number of threads, from several threads, and after a fork."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import tinylip as tl
from tinylip import nn, ops
from tinylip_kernels.cpu.runtime import threads


@pytest.fixture(autouse=True)
def three_threads():
    before = tl.get_num_threads()
    tl.set_num_threads(3)
    yield
    tl.set_num_threads(before)


@pytest.fixture(scope="module")
def gradients():
    """A function that runs every kind of sum, large enough to be shared among threads."""
    model = nn.Sequential(
        *(nn.Conv3D(2, 12, 3, padding=1), nn.ReLU(), nn.MaxPool3D(2), nn.BatchNorm(12)),
        *(
            nn.Conv3D(12, 20, 3, padding=1),
            nn.MaxPool3D((1, 2, 2)),
            nn.Conv3D(20, 40, 1, stride=(1, 2, 2)),
        ),
        *(nn.Flatten(2), nn.LSTM(160, 48), nn.GRU(48, 40, return_sequences=False), nn.Dense(40, 3)),
    )
    unpooled = nn.Sequential(
        *(nn.Conv3D(2, 24, 3, padding=1), nn.Conv3D(24, 40, 3, padding=1)),
        *(nn.Conv3D(40, 8, 3, 2, 1), nn.ConvTranspose3D(8, 6, 4, 2, 1)),
        *(nn.Flatten(2), nn.LSTM(1536, 224, return_sequences=False)),  # shares its columns
    )
    x = tl.Tensor(np.random.default_rng(0).standard_normal((13, 12, 16, 16, 2), np.float32), True)
    wanted = [x, *model.parameters(), *unpooled.parameters()]

    def compute():
        loss = ops.cross_entropy(model(x), np.arange(13) % 3) + unpooled(x[:3]).sum()
        return b"".join(g.numpy().tobytes() for g in tl.grad(loss, wanted))

    return compute


def test_results_do_not_depend_on_the_number_of_threads(gradients):
    results = set()
    for count in 3, 1, 2, 7:
        tl.set_num_threads(count)
        results.add(gradients())
    assert len(results) == 1
    assert len(threads._team.helpers) == 6


def test_blocks_of_channels_leave_a_weight_gradient_the_same():
    layer, generator, results = nn.Conv2D(101, 70, 3, padding=1), np.random.default_rng(0), set()
    x = generator.standard_normal((5, 11, 13, 101), np.float32)
    for count in 1, 7:
        tl.set_num_threads(count)
        results.add(tl.grad((layer(x) ** 2).sum(), layer.weight)[0].numpy().tobytes())
    assert len(results) == 1


def test_python_threads_can_run_kernels_at_once():
    a = np.random.default_rng(0).integers(-3, 4, (8, 150, 150)).astype(np.float32)
    with ThreadPoolExecutor(4) as pool:
        products = list(pool.map(lambda i: (tl.Tensor(a[i % 8]) @ a[0]).numpy(), range(400)))
    np.testing.assert_array_equal(products, np.tile(a @ a[0], (50, 1, 1)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_parallel_kernels(gradients):
    expected = gradients()

    def child():
        assert gradients() == expected
        assert all(helper.is_alive() for helper in threads._team.helpers)

    process = multiprocessing.get_context("fork").Process(target=child)
    with threads._team.busy:  # as if another thread were in the middle of a kernel
        process.start()
    process.join(60)
    assert process.exitcode == 0


def test_one_setting_governs_the_kernels_and_blas():
    tl.set_num_threads(1)
    assert tl.get_num_threads() == 1
    assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} <= {1}
    with pytest.raises(ValueError, match="not 0"):
        tl.set_num_threads(0)


INTERRUPTED = """
import random, signal, numpy as np, tinylip as tl
from concurrent.futures import ThreadPoolExecutor
from tinylip_kernels.backends import kernels_for
from tinylip_kernels.cpu.runtime import threads

tl.set_num_threads(2)
w = tl.Tensor(np.ones((80, 80), "f"), requires_grad=True)

def step():
    with tl.no_grad(), tl.use_backend("reference"):
        pass
    return tl.grad((w @ w).sum(), w)[0]

step()
random.seed(0)
signal.signal(signal.SIGALRM, signal.default_int_handler)
tracebacks = []  # a notebook keeps the last one, and with it every frame
for _ in range(3000):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 3e-4))
        while True:
            step()
    except KeyboardInterrupt as error:
        tracebacks = [error]
    assert (step().numpy() == 160).all()
    assert kernels_for(w.data).__name__.endswith("cpu")
ThreadPoolExecutor().submit(threads._team.resize, 2).result(30)  # it needs the team's lock
"""


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_at_any_moment_leaves_the_next_step_working():
    subprocess.run([sys.executable, "-c", INTERRUPTED], check=True, timeout=120)


def test_helpers_sleep_while_their_leader_is_busy_with_something_else(gradients):
    gradients()
    alarms = threads._team.board[threads.ALARMS + 1 :]
    with threads._team.busy:  # as it is while a kernel is compiled
        deadline = time.monotonic() + 30
        while not alarms.all() and time.monotonic() < deadline:
            time.sleep(0.01)
        assert len(alarms) == 2 and alarms.all()
