"""Tensor code as users write it gives on CUDA what it gives on the CPU."""

import numpy as np
import pytest

import tinylip as tl

pytestmark = pytest.mark.cuda

VALUES = np.random.default_rng(0).normal(size=(3, 4, 5))
INDICES = {
    "repeated": np.s_[[0, 2, 0, 0]],
    "negative": np.s_[[-1, 2, -3]],
    "table": np.s_[np.array([[0, 1], [1, 1]], np.int32)],
    "slice then array": np.s_[1:, [3, 3, 0]],
    "backward slice then array": np.s_[::-1, :, [4, -1]],
    "pairs": np.s_[[0, 0, 2], [1, 1, -1]],
    "arrays apart": np.s_[[0, 0], :, [1, 1]],
    "number and array apart": np.s_[1, :, [1, 1, 2]],
    "broadcast arrays": np.s_[[[0], [0], [1]], [1, 2]],
    "new axis and ellipsis": np.s_[None, ..., [0, 0]],
    "no rows": np.s_[[]],
    "mask": VALUES > 0,
    "mask of rows": np.s_[[True, False, True]],
    "mask of nothing": VALUES > 9,
    "slice then mask": np.s_[:, VALUES[0] > 0],
    "mask and array": np.s_[[True, False, True], [1, 1]],
}


def value_and_gradients(function, values, device):
    """f(x), the gradient of Σ f(x)³, and the gradient of the sum of that gradient."""
    x = tl.Tensor(values).to(device)
    x.requires_grad = True
    y = function(x)
    (first,) = tl.grad((y * y * y).sum(), x, create_graph=True)
    return [result.numpy() for result in (y, first, *tl.grad(first.sum(), x))]


def assert_same_on_both_devices(function, values=VALUES):
    on_each = (value_and_gradients(function, values, device) for device in ("cuda", "cpu"))
    for got, expected in zip(*on_each, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", INDICES)
def test_indexing_has_the_same_gradients(name, dtype):
    assert_same_on_both_devices(lambda x: x[INDICES[name]], VALUES.astype(dtype))


def test_a_scalar_can_be_given_a_new_axis():
    assert_same_on_both_devices(lambda x: x[None], np.float64(2))


def test_negative_zero_keeps_its_sign():
    product = tl.Tensor([1.0, -1.0]).to("cuda") * -0.0
    assert np.signbit(product.numpy()).tolist() == [True, False]
