"""Gradient flow by layer and by time step, and saliency."""

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn, ops


def test_flow_by_layer_is_the_size_of_each_gradient(tmp_path):
    model = nn.Sequential(nn.Dense(3, 3), nn.Sigmoid(), nn.Dense(3, 1))
    setattr(model, r"$\undefined{$", nn.Parameter([1.0]))
    loss = model(np.ones((2, 3))).sum()
    flow = tl.flow_by_layer(loss, model)
    loss.backward()
    sizes = [np.sqrt((x.grad.numpy() ** 2).mean()) for x in model.parameters()[:-1]]
    np.testing.assert_allclose(flow.sizes, [*sizes, 0], rtol=1e-6)
    assert "layers.2.bias" in str(flow)
    flow.plot(tmp_path / "flow.png")  # a name that is not valid mathtext must stay text
    assert (tmp_path / "flow.png").read_bytes().startswith(b"\x89PNG")


def test_flow_by_time_decays_by_the_recurrent_weight():
    x = tl.Tensor(np.zeros((2, 6, 1)), requires_grad=True)
    _, last = ops.rnn(x, [[1.0]], [[0.5]])
    flow = tl.flow_by_time(last.sum(), x)
    np.testing.assert_allclose(flow.sizes, 0.5 ** np.arange(5, -1, -1))
    assert flow.plot().axes[0].get_yscale() == "log"
    with pytest.raises(ValueError, match="requires_grad"):
        tl.flow_by_time(last.sum(), x.detach())


def test_saliency_finds_the_one_pixel_that_a_very_sure_model_reads():
    model = nn.Sequential(nn.Dropout(0.99), nn.Flatten(), nn.Dense(4 * 2 * 3, 2))
    weight = np.zeros((4, 2, 3, 2))
    weight[2, 1, 0, 1] = 1e3
    model[2].weight.assign(weight.reshape(-1, 2))
    found = tl.saliency(model, np.ones((4, 2, 3), np.uint8))
    assert found.label == 1
    assert found.frames.tolist() == [0, 0, 1, 0]
    assert np.argwhere(found.pixels).tolist() == [[2, 1, 0]]
    assert model[0].training and model[2].weight.grad is None
    assert "100.0%" in str(found)
    assert len(found.plot().axes) == 4
    with pytest.raises(ValueError, match="between 0 and 1"):
        tl.saliency(model, np.ones((4, 2, 3)), label=2)
