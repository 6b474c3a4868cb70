"""Modules: parameters, state, freezing, fusion, sequences of unequal length, initialisers."""

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn, ops, optim
from tinylip_kernels import cpu


def noise(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


def small_model():
    return nn.Sequential(
        *(nn.Conv2D(1, 4, 3), nn.ReLU(), nn.MaxPool2D(2), nn.BatchNorm(4)),
        *(nn.Flatten(), nn.Dropout(0.5), nn.Dense(16, 2)),
    )


def arrays(model):
    return {name: x.numpy() for name, x in model.state_dict().items()}


def test_parameters_are_found_in_attributes_lists_and_dicts_once_each():
    class Custom(nn.Module):
        def __init__(self):
            self.scale = tl.Tensor([1.0], requires_grad=True)
            self.constant = tl.Tensor([1.0])
            self.parts = {"a": [nn.Dense(1, 1, bias=False)]}
            self.again, self.itself = self.parts["a"][0], self

    model = Custom()
    assert list(model.named_parameters()) == ["scale", "parts.a.0.weight"]
    assert [x.requires_grad for x in model.freeze().unfreeze().parameters()] == [True, True]


def test_a_state_dict_is_a_snapshot_that_restores_the_model():
    model, x = small_model(), noise(5, 6, 6, 1)
    state, before = model.state_dict(), model.eval()(x).numpy()
    model.train()(x).sum().backward()
    optim.SGD(model.parameters(), 0.1).step()
    assert not np.allclose(model.eval()(x).numpy(), before)
    model.load_state_dict(state)
    np.testing.assert_array_equal(model(x).numpy(), before)


def test_a_state_that_does_not_fit_changes_nothing():
    model = nn.Dense(2, 3)
    before = arrays(model)
    with pytest.raises(ValueError, match=r"'bias' has shape \(2,\).*'extra' is not in"):
        model.load_state_dict({"weight": np.ones((2, 3)), "bias": np.ones(2), "extra": 1.0})
    np.testing.assert_equal(arrays(model), before)


def test_frozen_layers_stay_identical_and_cost_no_backward_work(monkeypatch):
    model = small_model()
    body = model[:4].freeze()
    before, head = arrays(body), arrays(model[-1])
    for name in "conv_pool_weight_grad", "conv_pool_input_grad", "batch_norm_backward":
        monkeypatch.delattr(cpu, name)
    ops.cross_entropy(model.train()(noise(3, 6, 6, 1)), [0, 1, 0]).backward()
    optim.AdamW(model.parameters()).step()
    np.testing.assert_equal(arrays(body), before)
    assert not np.array_equal(arrays(model[-1])["weight"], head["weight"])


@pytest.mark.parametrize(
    ("rest", "last_op"),
    [
        ([nn.ReLU(), nn.MaxPool3D(2)], "conv pool relu"),
        ([nn.MaxPool3D((1, 2, 2)), nn.ReLU()], "conv pool relu"),
        ([nn.MaxPool3D(2)], "conv pool"),
        ([nn.ReLU(), nn.MaxPool3D(3, stride=2)], "relu"),
        ([nn.ReLU(), nn.MaxPool3D(2, ceil_mode=True)], "relu"),
        ([nn.Tanh(), nn.MaxPool3D(2)], "max pool"),
    ],
)
def test_sequential_fuses_what_it_can_with_the_same_result(rest, last_op, backend):
    model = nn.Sequential(nn.Conv3D(3, 5, 3, padding="same"), *rest)
    x = tl.Tensor(noise(2, 5, 6, 7, 3), requires_grad=True)
    together, apart = model(x), x
    for layer in model:
        apart = layer(apart)
    assert together.node.name == last_op
    results = [[y, *tl.grad((y * y).sum(), [x, *model.parameters()])] for y in (together, apart)]
    for a, b in zip(*results, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-4, atol=1e-4)


def test_a_subclass_with_its_own_forward_is_not_fused_away():
    class Negated(nn.ReLU):
        def forward(self, x):
            return -ops.relu(x)

    y = nn.Sequential(nn.Conv1D(1, 4, 1), Negated(), nn.MaxPool1D(1))(noise(1, 8, 1))
    assert y.numpy().min() < 0


@pytest.mark.parametrize("layer", [nn.RNN, nn.LSTM, nn.GRU])
def test_a_short_clip_gives_the_same_logits_alone_and_beside_a_long_one(layer, backend):
    model = nn.Sequential(
        layer(3, 5, bidirectional=True),
        layer(10, 4, return_sequences=False, bidirectional=True),
        nn.Dense(8, 2),
    )
    batch = noise(2, 9, 3)
    batch[0, 4:] = np.nan
    results = [model(batch[:1, :4])[0], model(batch, lengths=[4, 9])[0]]
    results = [[y, *tl.grad(y.sum(), model.parameters())] for y in results]
    for alone, batched in zip(*results, strict=True):
        np.testing.assert_allclose(batched.numpy(), alone.numpy(), atol=1e-6, equal_nan=False)


def test_a_layer_continues_from_a_given_state():
    layer, x = nn.GRU(3, 4), noise(2, 6, 3)
    whole = layer(x)
    np.testing.assert_allclose(layer(x[:, 3:], state=whole[:, 2]), whole[:, 3:], atol=1e-6)


def test_batch_norm_keeps_running_statistics_as_pytorch_does():
    torch = pytest.importorskip("torch")
    ours, theirs = nn.BatchNorm(3), torch.nn.BatchNorm1d(3)
    for training, scale in (True, 1), (True, 5), (False, 2):
        x = noise(4, 6, 3) * scale + 2
        expected = theirs.train(training)(torch.tensor(x).mT).mT.detach()
        np.testing.assert_allclose(ours.train(training)(x), expected, atol=1e-5)


def test_astype_converts_everything_and_keeps_the_optimizer_working():
    model = small_model()
    optimizer = optim.Adam(model.parameters())
    for dtype in np.float32, np.float64:
        model.astype(dtype)(noise(2, 6, 6, 1)).sum().backward()
        optimizer.step()
        assert {x.dtype for x in model.state_dict().values()} == {np.dtype(dtype)}


def test_batch_norm_in_evaluation_keeps_the_statistics_that_it_used():
    layer, x = nn.BatchNorm(2), tl.Tensor([[1.0, 2.0], [5.0, -6.0]], requires_grad=True)
    y = layer.eval()(x)
    layer.train()(10 * x)
    assert (layer.running_var.numpy() > 10).all()
    y.sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), 1, rtol=1e-4)
    np.testing.assert_allclose(layer.weight.grad.numpy(), [6, -4], rtol=1e-4)


def test_initialisers_have_their_stated_spread():
    shape = (3, 3, 40, 60)
    assert nn.init.xavier(shape).var() == pytest.approx(2 / (9 * 100), rel=0.03)
    assert nn.init.he(shape).var() == pytest.approx(2 / (9 * 40), rel=0.03)
    for w in nn.init.orthogonal((5, 20)), nn.init.orthogonal((20, 5)).T:
        np.testing.assert_allclose(w @ w.T, np.eye(5), atol=1e-6)


def test_a_seed_repeats_the_weights():
    first = arrays(nn.LSTM(3, 4))
    tl.manual_seed(0)
    np.testing.assert_equal(arrays(nn.LSTM(3, 4)), first)
    assert not np.array_equal(*(x["directions.0.w_ih"] for x in (first, arrays(nn.LSTM(3, 4)))))


def test_lengths_reach_a_users_module_and_never_count_the_wrong_steps():
    class LastStep(nn.Module):
        def forward(self, x, lengths=None):
            return x[:, -1 if lengths is None else lengths[0] - 1]

    x = tl.Tensor(noise(1, 8, 1))
    assert nn.Sequential(nn.Sequential(LastStep()))(x, [3]).item() == x[0, 2].item()
    with pytest.raises(ValueError, match=r"before layer 1.*\(8,\) to \(4,\)"):
        nn.Sequential(nn.MaxPool1D(2), nn.LSTM(1, 2))(x, [4])


def test_any_initialiser_gives_float32_weights():
    assert nn.Dense(2, 3, init=np.ones)(noise(1, 2)).dtype == "float32"
