"""Tensor code as users write it gives on CUDA what it gives on the CPU."""

import copy
import pickle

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


@pytest.mark.parametrize("zero", [-0.0, np.float32(-0.0), np.array(-0.0), [-0.0]], ids=repr)
def test_negative_zero_keeps_its_sign(zero):
    product = tl.Tensor([1.0, -1.0]).to("cuda") * zero
    assert np.signbit(product.numpy()).tolist() == [True, False]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint64])
def test_an_index_of_any_integer_type_reaches_along_a_longer_axis(dtype):
    index = np.array([127, 127, 0], dtype)
    assert_same_on_both_devices(lambda x: x[index] + x[index, 0], np.ones((300, 3)).cumsum(0))


def test_indices_that_were_computed_on_the_device():
    assert_same_on_both_devices(lambda x: x[x[:, 0, 0].argmax(), x[0].argmax(0)][x[0, 0] > 0])


def test_the_gradient_of_a_lookup_is_replayed():
    table = tl.Tensor(np.zeros((3, 2))).to("cuda")
    table.requires_grad = True
    step = tl.capture(lambda rows: tl.grad(table[rows, 0].sum(), table)[0])
    for rows in [0, 0, 1], [2, 2, 2], [1, 0, 1]:
        counts = step(tl.Tensor(rows).to("cuda")).numpy()[:, 0]
        np.testing.assert_array_equal(counts, np.bincount(rows, minlength=3))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_of_a_model_stays_on_the_device_and_has_weights_of_its_own(duplicate):
    model, x = tl.nn.Dense(5, 2).to("cuda"), tl.Tensor(VALUES, dtype="f4").to("cuda")
    expected, twin = model(x).numpy(), duplicate(model)
    model.weight.assign(0)
    np.testing.assert_array_equal(twin(x).numpy(), expected)
