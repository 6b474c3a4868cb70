"""Every Numba kernel matches the float64 reference on random shapes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.problems import PROBLEMS, assert_matches_reference, scattered
from tinylip_kernels import cpu, reference


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", PROBLEMS)
@given(data=st.data(), layout=st.sampled_from([np.copy, scattered]))
def test_kernel_matches_reference(name, dtype, data, layout):
    assert_matches_reference(data.draw(PROBLEMS[name]), cpu, dtype, layout)


def test_back_ends_have_the_same_kernels():
    assert cpu.__all__ == reference.__all__
