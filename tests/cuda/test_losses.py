"""The losses' limits on CUDA, and their checks inside a replayed graph."""

import numpy as np
import pytest

import tinylip as tl
from tests.ops.test_limits import (  # noqa: F401 (they run again here, on this file's device)
    test_a_row_with_no_limit_gives_nan,
    test_binary_cross_entropy_with_logits,
    test_cross_entropy,
    test_ctc_with_a_masked_class,
    test_ctc_with_infinite_logits,
)
from tinylip import ops

pytestmark = [pytest.mark.cuda, pytest.mark.parametrize("dtype", [np.float32, np.float64])]


@pytest.fixture
def device():
    return "cuda"


@pytest.mark.parametrize("loss", [ops.cross_entropy, ops.binary_cross_entropy_with_logits])
def test_a_replay_takes_infinities_and_gives_nan_for_a_bad_target(loss, dtype):
    captured = tl.capture(loss)

    def run(*rows):
        return captured(*(tl.Tensor([row], dtype=dtype).to("cuda") for row in rows)).item()

    for _ in range(2):
        assert run([1, 2], [1, 0]) > 0
    assert run([np.inf, -np.inf], [1, 0]) == 0
    assert np.isnan(run([1, 2], [2, -1]))
