"""The random problems that test the CPU kernels drive the CUDA kernels too."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.problems import PROBLEMS, assert_matches_reference
from tinylip_kernels import cuda

pytestmark = pytest.mark.cuda


def upload_scattered(array):
    """The same values on the device, with gaps between them in memory."""
    return cuda.upload(np.stack([array, np.full_like(array, 77)], axis=-1))[..., 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", PROBLEMS)
@settings(max_examples=settings().max_examples // 4)  # emulation is slow
@given(data=st.data(), move=st.sampled_from([cuda.upload, upload_scattered]))
def test_kernel_matches_reference(name, dtype, data, move):
    assert_matches_reference(data.draw(PROBLEMS[name]), cuda, dtype, move, cuda.download)
