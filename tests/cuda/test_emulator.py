"""The emulator catches what it claims to, down to the loss of any one barrier from any kernel."""

import re
from pathlib import Path

import numpy as np
import pytest

from tinylip_kernels import cuda
from tinylip_kernels.cuda import launch

from . import emulator, test_kernels, test_ladder
from .emulator import KernelFault

pytestmark = [pytest.mark.cuda, pytest.mark.emulated]

# Each body runs in 2 blocks of 64 threads. `x` holds 128 ones, and `y` is as long but unwritten.
BUGS = {
    "a read out of bounds": "y[i] = x[i + 1];",
    "a write out of bounds": "y[i - 1] = 0;",
    "an index out of bounds": "__shared__ float s[2][32]; s[0][t] = 0; y[i] = s[0][t];",
    "a misaligned access": "struct alignas(8) P { float a, b; }; y[i] = ((P*)(x + 1))->a;",
    "a read of memory that was never written": "x[i] = fmax(y[i], 0.f);",
    "never written.*shared": "__shared__ float s[64]; if (i < 64) s[t] = 1; y[i] = s[t];",
    "race with another thread's write, in block 0": "y[i / 2] = 1;",
    "race with another thread's write, in block 1": "y[t] = 1; __syncthreads();",
    "race with another thread's read": "y[i] = x[127]; __syncthreads(); x[i] = 0;",
    "some threads never reach": "if (t < 32) __syncthreads();",
    "a barrier or shuffle": "if (t % 2) y[i] = __shfl_xor_sync(0xffffffff, x[i], 1);",
}
SOUND = "__shared__ float s[64]; s[t] = i; __syncthreads(); y[i] = s[63 - t];"
SOURCE = '#line 1 "bugs.cu"\n' + "".join(
    f'extern "C" __global__ void k{number}(float* x, float* y) '
    f"{{ int t = threadIdx.x, i = blockIdx.x * 64 + t; {body} }}\n"
    for number, body in enumerate([*BUGS.values(), SOUND])
)


def run(number, *arguments):
    x, y = emulator.full((128,), 1, np.float32), emulator.empty((128,), np.float32)
    emulator.RawModule(code=SOURCE).get_function(f"k{number}")((2,), (64,), arguments or (x, y))
    return y.get()


@pytest.mark.parametrize(("number", "message"), list(enumerate(BUGS)))
def test_a_planted_bug_is_caught_and_the_next_launch_still_works(number, message):
    with pytest.raises(KernelFault, match=message):
        run(number)
    np.testing.assert_array_equal(run(len(BUGS)), np.arange(128).reshape(2, 64)[:, ::-1].ravel())


def test_a_fault_names_its_line():
    with pytest.raises(KernelFault, match=r"block 0, thread 0, at bugs\.cu:2"):
        run(1)


def test_an_argument_of_the_wrong_size_is_caught():
    with pytest.raises(KernelFault, match=r"\[8, 8\] bytes, not \[4, 8\]"):
        run(0, np.int32(0), None)


def test_a_graph_runs_only_when_replayed_and_keeps_no_input_alive():
    inputs = [cuda.upload(np.ones(1))]
    graph = cuda.Graph(lambda: cuda.relu(inputs[0] * 2 + 1))
    assert np.isnan(graph.result.item())
    inputs[0].fill(5)
    graph.replay()
    assert graph.result.item() == 11
    inputs.clear()
    with pytest.raises(RuntimeError, match="freed"):
        graph.replay()


# For each file that has barriers, a test that needs every one of them.
WITNESSES = {
    "columns.cuh": lambda: test_kernels.test_column_sums((700, 33)),
    "conv_pool_backward.cu": lambda: test_kernels.test_fused_convolution(
        (1, 4, 5, 4, 2), (3, 3, 3, 2, 3), 1, 1, 2, 2
    ),
    "losses.cu": test_kernels.test_ctc_over_more_states_than_a_block_has_threads,
    "recurrent.cu": lambda: test_kernels.test_recurrence("lstm", 16, False),
    "tiles.cuh": lambda: test_kernels.test_matmul(257, 17, 16, False),
    "step3_shared.cu": lambda: test_ladder.test_step_matches_reference("3 shared tiles", 1, 1),
    "step4_registers.cu": lambda: test_ladder.test_step_matches_reference("4 register tiles", 1, 1),
}
SOURCES = sorted(launch.SOURCES.parents[1].rglob("*.cu*"))
BARRIERS = [
    pytest.param(path, found.span(), id=f"{path.name}-{number}")
    for path in SOURCES
    for number, found in enumerate(re.finditer(r"__syncthreads\(\)", path.read_text("utf-8")))
]


@pytest.mark.parametrize(("path", "span"), BARRIERS)
def test_removing_any_one_barrier_fails_a_test(path, span, monkeypatch):
    text, read_text = path.read_text("utf-8"), Path.read_text
    damaged = text[: span[0]] + text[span[1] :]
    monkeypatch.setattr(
        Path, "read_text", lambda self, **how: damaged if self == path else read_text(self, **how)
    )
    with pytest.raises(KernelFault, match=r"race|never written"):
        WITNESSES[path.name]()
