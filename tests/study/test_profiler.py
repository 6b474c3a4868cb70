"""`profile` counts calls and arithmetic, names kernels, and leaves nothing behind."""

import sys
import time

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn, ops, optim
from tinylip.study.cases import CASES
from tinylip_kernels.backends import kernels_for, load


def by_op(profile):
    return {(entry.op, entry.phase): entry for entry in profile.entries}


def test_a_training_step_has_a_row_for_each_op_and_pass(backend):
    model = nn.Sequential(nn.Conv2D(3, 4, 3), nn.Flatten(), nn.Dense(36, 2))
    optimizer = optim.Adam(model.parameters())
    with tl.profile() as profile:
        for _ in range(2):
            ops.cross_entropy(model(np.ones((5, 5, 5, 3))), [0] * 5).backward()
            optimizer.step()
    rows = by_op(profile)
    assert rows["conv", "forward"].calls == 2
    assert rows["conv", "forward"].flops == 2 * (2 * 5 * 9 * 27 * 4)
    assert rows["conv", "backward"].flops == rows["conv", "forward"].flops  # no input gradient
    assert rows["dense", "backward"].flops == 2 * rows["dense", "forward"].flops == 4 * 2 * 360
    assert rows["conv", "forward"].kernels == [f"{backend}.conv_forward"]
    assert rows["conv", "forward"].routes == ["padded"] * (backend == "cpu")
    assert rows["adam", "update"].kernels == [f"{backend}.adam"]
    assert ("matmul", "forward") not in rows  # a rule's own ops belong to the rule
    assert 0 < sum(entry.seconds for entry in profile.entries) < profile.seconds
    assert "GFLOP/s" in str(profile)


def test_the_table_shows_the_route_that_was_forced():
    with tl.use_conv_route("unpadded"), tl.profile() as profile:
        nn.Conv2D(3, 4, 3)(np.ones((5, 5, 5, 3)))
    assert "cpu.conv_forward (unpadded)" in str(profile)


def test_every_op_can_be_profiled():
    with tl.use_backend("reference"), tl.profile() as profile:
        for case in CASES:
            inputs = [tl.Tensor(x, requires_grad=True) for x in case.inputs()]
            case.function(*inputs).sum().backward()
    rows = by_op(profile)
    assert rows["lstm", "backward"].flops == 2 * rows["lstm", "forward"].flops > 0
    assert 0 < rows["conv pool relu", "backward"].flops < rows["conv pool relu", "forward"].flops


def test_time_between_ops_is_charged_to_none_of_them():
    @tl.custom_op
    def slow(x):
        time.sleep(0.05)
        return x, lambda g: g

    with tl.profile() as profile:
        x = slow(tl.Tensor([1.0]))
        time.sleep(0.3)
        x + x
    rows = by_op(profile)
    assert rows["slow", "forward"].seconds >= 0.05
    assert profile.seconds - sum(entry.seconds for entry in profile.entries) >= 0.3


def test_a_backward_pass_names_its_kernels_when_the_forward_pass_came_before():
    with tl.use_backend("reference"):
        loss = nn.LSTM(2, 3)(np.ones((1, 4, 2))).sum()
    with tl.profile() as profile:
        loss.backward()
    assert by_op(profile)["lstm", "backward"].kernels == ["reference.recurrent_backward"]


def test_nothing_is_left_behind_even_after_an_error():
    hook = sys.getprofile()
    with pytest.raises(KeyError), tl.profile(), tl.profile():
        raise KeyError
    assert kernels_for(np.ones(1)) is load("cpu")
    assert sys.getprofile() is hook
