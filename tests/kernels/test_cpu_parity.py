"""Every Numba kernel matches the float64 reference on random shapes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.problems import PROBLEMS, assert_matches_reference, scattered
from tinylip_kernels import cpu, reference
from tinylip_kernels.geometry import recurrent_weights


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", PROBLEMS)
@given(data=st.data(), layout=st.sampled_from([np.copy, scattered]))
def test_kernel_matches_reference(name, dtype, data, layout):
    assert_matches_reference(data.draw(PROBLEMS[name]), cpu, dtype, layout)


def test_back_ends_have_the_same_kernels():
    assert cpu.__all__ == reference.__all__


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_threads_that_share_a_step_match_the_reference(cell):
    hidden, generator = 233, np.random.default_rng(0)
    weights = [generator.normal(size=s) / 16 for s in recurrent_weights(cell, 5, hidden)]

    def run(kernels, x, d_rows, *weights):
        y, tape = kernels.recurrent_forward(cell, x, weights, None, None, False, range(4))
        return y, *kernels.recurrent_backward(d_rows, tape, True, True)

    x, d_rows = generator.normal(size=(3, 4, 5)), generator.normal(size=(3, 4, hidden))
    assert_matches_reference((run, (x, d_rows, *weights)), cpu, np.float32)
