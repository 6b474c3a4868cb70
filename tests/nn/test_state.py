"""A module's parameters and buffers stay in its state, and come back from it exactly."""

import copy
import pickle

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn


class Holder(nn.Module):
    def __init__(self):
        self.weight, self.mean = nn.Parameter([1.0]), nn.Buffer(0.0)
        self.plain = tl.Tensor([1.0], requires_grad=True)
        self.scales, self.named = [], {"shift": nn.Buffer([0.0])}
        self.scales.append(nn.Parameter([1.0]))

    def forward(self, x):
        self.last_input = x
        self.mean += x.mean().detach()
        return x * self.weight


NAMES = ["weight", "mean", "plain", "scales.0", "named.shift"]


def test_a_buffer_that_is_updated_in_forward_is_saved():
    model = Holder()
    model(tl.Tensor([1.0, 3.0], requires_grad=True))
    model.eval()(tl.Tensor([5.0]))
    assert list(model.state_dict()) == NAMES
    assert model.state_dict()["mean"].item() == 7


@pytest.mark.parametrize(
    "made", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("weight", lambda m: m.weight * 0.5),
        ("weight", lambda m: m.weight.numpy()),
        ("mean", lambda m: 0.9 * m.mean + 1),
        ("mean", lambda m: np.float32(1)),
        ("mean", lambda m: m.mean.item() + 1),
        ("plain", lambda m: m.plain.detach()),
        ("scales", lambda m: [w * 2 for w in m.scales]),
        ("scales", lambda m: tl.ops.stack(m.scales)),
        ("weight", lambda m: [0.0]),
        ("named", lambda m: {"shift": tl.Tensor([1.0])}),
    ],
)
def test_state_cannot_be_replaced_by_what_would_drop_out(made, name, replacement):
    model = made(Holder())
    with pytest.raises(TypeError, match=rf"Holder\.{name}.*assign"):
        setattr(model, name, replacement(model))
    assert list(model.state_dict()) == NAMES


def test_an_item_that_was_replaced_is_noticed_when_the_state_is_read():
    model = nn.Sequential(Holder())
    model[0].scales[0] = model[0].scales[0] * 2
    with pytest.raises(TypeError, match=r"Holder\.scales\.0"):
        model.state_dict()


def test_state_can_be_replaced_by_state_or_given_up():
    model = Holder()
    model.weight, model.mean = nn.Parameter([2.0]), None
    del model.plain
    model.plain = tl.Tensor([1.0])
    assert list(model.state_dict()) == ["weight", "scales.0", "named.shift"]


def test_a_leaf_that_is_frozen_by_hand_stays_in_the_state():
    model = Holder()
    model.plain.requires_grad = False
    assert list(model.state_dict()) == NAMES


@pytest.mark.parametrize(
    "values",
    [
        np.int32(123456789),
        np.array([2**62 + 1, -(2**63)]),
        np.uint64(2**64 - 1),
        np.array([True, False]),
        np.float64(0.1),
    ],
)
def test_every_dtype_is_loaded_exactly(values):
    saved, loaded = nn.Module(), nn.Module()
    saved.buffer, loaded.buffer = nn.Buffer(values), nn.Buffer(np.zeros_like(values))
    for state in saved.state_dict(), {"buffer": values.tolist()}:
        loaded.buffer.assign(0)
        loaded.load_state_dict(state)
        np.testing.assert_array_equal(loaded.buffer.numpy(), values, strict=True)


def test_a_value_that_does_not_fit_an_integer_buffer_changes_nothing():
    model = nn.Module()
    model.weight, model.count = nn.Parameter(1.0), nn.Buffer(np.uint8(1))
    with pytest.raises(ValueError, match=r"'count'.*uint8"):
        model.load_state_dict({"weight": 2.0, "count": 300})
    assert (model.weight.item(), model.count.item()) == (1, 1)


def _doubling(kind):
    return type("Doubling", (kind,), {"__call__": lambda self, x: 2 * kind.forward(self, x)})


@pytest.mark.parametrize("change", ["conv", "relu", "pool", "another's method", "patched class"])
def test_fusion_skips_no_code_of_the_users(change, monkeypatch):
    layers = [
        (_doubling(nn.Conv1D) if change == "conv" else nn.Conv1D)(1, 2, 3),
        (_doubling(nn.ReLU) if change == "relu" else nn.ReLU)(),
        (_doubling(nn.MaxPool1D) if change == "pool" else nn.MaxPool1D)(2),
    ]
    if change == "another's method":
        layers[0].forward = nn.Conv1D(1, 2, 3).forward
    if change == "patched class":
        monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: -x)
    x = np.random.default_rng(0).standard_normal((2, 10, 1), np.float32)
    expected = layers[2](layers[1](layers[0](x)))
    np.testing.assert_allclose(nn.Sequential(*layers)(x), expected, atol=1e-6)
