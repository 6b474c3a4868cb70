"""The study tools on tensors that are on the device."""

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn, ops

pytestmark = pytest.mark.cuda


def test_the_tools_see_what_they_see_on_the_host():
    model = nn.Sequential(nn.Flatten(), nn.Dense(8, 2))
    clip = np.random.default_rng(0).standard_normal((2, 2, 2), "f4")
    found = []
    for device in "cpu", "cuda":
        with tl.detect_anomaly():
            loss = ops.cross_entropy(model.to(device)(tl.Tensor(clip[None]).to(device)), [1])
            sizes = tl.flow_by_layer(loss, model).sizes
        explained = tl.explain(loss).steps[-1].shares[1].gradient.rms
        found.append([*sizes, explained, *tl.saliency(model, clip).frames])
    np.testing.assert_allclose(*found, rtol=1e-4)
    with pytest.raises(FloatingPointError, match="'log' made NaN"), tl.detect_anomaly():
        ops.log(tl.Tensor([-1.0]).to("cuda"))


def test_a_profile_names_the_kernels_of_the_device():
    pytest.importorskip("tinylip_kernels.cpu", exc_type=ImportError)  # which it times as well
    x = tl.Tensor(np.eye(2)).to("cuda")
    with tl.profile() as profile:
        x @ x
    assert "cuda.matmul" in str(profile)
