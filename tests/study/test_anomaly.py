"""`detect_anomaly` names the op and the user's line."""

import gc
import weakref

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn, ops
from tinylip.autograd import observers
from tinylip.study import AnomalyError


def message_of(function, **options):
    with pytest.raises(AnomalyError) as caught, tl.detect_anomaly(**options):
        function()
    assert not observers.get()
    return str(caught.value)


def test_a_nan_in_the_forward_pass_names_the_op_and_the_line():
    def forward():
        hidden = ops.log(tl.Tensor([1.0, -1.0]))
        return hidden * 2

    message = message_of(forward)
    assert "'log' made NaN in 1 of 2 elements, first at [1]" in message
    assert f"test_anomaly.py:{forward.__code__.co_firstlineno + 1}  hidden = ops.log" in message


def test_a_nan_in_the_backward_pass_names_the_forward_line_and_the_infinity_behind_it():
    def norm_of_zero():
        x = tl.Tensor([0.0, 0.0], requires_grad=True)
        squares = x * x
        ops.sqrt(squares.sum()).backward()

    message = message_of(norm_of_zero)
    assert "the backward of 'multiply' made NaN" in message
    assert "squares = x * x" in message
    assert "out of the backward of 'sqrt'" in message


def test_a_nan_from_outside_is_not_blamed_on_the_op():
    model = nn.Sequential(nn.Dense(2, 2))
    message = message_of(lambda: model(np.array([[1, np.nan]])))
    assert "input 0 of 'dense' already holds NaN" in message
    assert "test_anomaly.py" in message


def test_an_infinity_stops_only_on_request():
    with tl.detect_anomaly():
        ops.exp(tl.Tensor(1e3))
    assert "'exp' made inf" in message_of(lambda: ops.exp(tl.Tensor(1e3)), infinity=True)


def test_a_sound_step_is_unchanged_and_its_graph_is_freed():
    x = tl.Tensor([[1.0, np.nan]], requires_grad=True)
    with tl.detect_anomaly():
        masked = ops.where([[True, False]], x, 0)
        watch = weakref.ref(masked)
        (masked * masked).sum().backward()
        del masked
        gc.collect()
        assert watch() is None
    assert x.grad.numpy().tolist() == [[2, 0]]


@pytest.mark.parametrize("rule", [lambda g: 1 / 0, lambda g: (g * np.nan,)])
def test_the_tools_keep_watching_after_an_error_in_a_backward_rule_is_caught(rule):
    faulty, x = tl.custom_op(lambda x: (x, rule)), tl.Tensor([-1.0], requires_grad=True)
    with tl.detect_anomaly(), tl.profile() as profile:
        with pytest.raises(ArithmeticError):
            faulty(x).backward()
        tl.ops.tanh(x)
        with pytest.raises(FloatingPointError, match="'log'"):
            tl.ops.log(x)
    assert "tanh" in [entry.op for entry in profile.entries]
