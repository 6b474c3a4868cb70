"""Loading an optimizer between replays of a captured step."""

import pytest

import tinylip as tl
from tinylip import nn, optim

pytestmark = pytest.mark.cuda


def test_a_replay_follows_the_loaded_settings():
    def train(device):
        w = nn.Parameter(tl.Tensor([1.0, 2.0]).to(device))
        optimizer = optim.SGD([w], lr=0.1)

        @tl.capture
        def step(x):
            optimizer.zero_grad()
            (w * x).sum().backward()
            optimizer.step()

        for number in range(6):
            if number == 3:
                optimizer.load_state_dict(optim.SGD([w], lr=0.1, momentum=0.9).state_dict())
            step(tl.Tensor([1.0, -1.0]).to(device))
        return w.numpy()

    assert train("cuda") == pytest.approx(train("cpu"))
