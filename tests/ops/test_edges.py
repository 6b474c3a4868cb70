"""Ops on extreme values, and the errors that stop bad input before any kernel runs."""

import numpy as np
import pytest

import tinylip as tl
from tinylip import ops

pytestmark = pytest.mark.usefixtures("backend")


def leaf(values):
    return tl.Tensor(values, requires_grad=True, dtype=np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("function", "value", "gradient"),
    [
        (ops.sigmoid, [1, 0], [0, 0]),
        (ops.tanh, [1, -1], [0, 0]),
        (ops.softplus, [1e4, 0], [1, 0]),
        (ops.softmax, [1, 0], [0, 0]),
        (lambda x: ops.cross_entropy(x[None], [1]), 2e4, [1, -1]),
        (lambda x: ops.cross_entropy(x[None], [[0.0, 1.0]]), 2e4, [1, -1]),
        (lambda x: ops.binary_cross_entropy_with_logits(x, [0, 0]), 5e3, [0.5, 0]),
        (lambda x: ops.binary_cross_entropy(ops.sigmoid(x), [0, 0]), 50, [0, 0]),
        (lambda x: ops.rnn(x[:, None, None], ones(1, 1), ones(1, 1))[1], [[1], [-1]], [0, 0]),
    ],
)
def test_huge_inputs_give_finite_results_and_no_warning(function, value, gradient):
    x = leaf([1e4, -1e4])
    y = function(x)
    y.sum().backward()
    assert (y.numpy().tolist(), x.grad.numpy().tolist()) == (value, gradient)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("window", "value", "gradient"),
    [([1, 1, 1], 1, [1, 0, 0]), ([1, np.nan, 2], np.nan, [0, 1, 0]), ([-1, -2, 0], 0, [0, 0, 0])],
)
def test_the_first_maximum_wins_and_nan_passes_through_relu(window, value, gradient, fused):
    x = leaf(np.reshape(window, (1, 3, 1)))
    y = ops.conv_pool(x, ones(1, 1, 1), pool=3) if fused else ops.max_pool1d(ops.relu(x), 3)
    y.sum().backward()
    np.testing.assert_equal((y.item(), x.grad.numpy().ravel().tolist()), (value, gradient))


def test_a_window_of_minus_infinity_has_a_winner_inside_the_input():
    x = leaf(np.full((1, 3, 1), -np.inf))
    ops.max_pool1d(x, 2, padding=1).sum().backward()
    assert x.grad.numpy().ravel().tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.conv2d(ones(1, 2, 9, 1), ones(3, 3, 1, 1)), r"\(3, 3\).*\(2, 9\)"),
        (lambda: ops.conv1d(ones(1, 4, 1), ones(3, 1, 1), dilation=2), r"spans \(5,\)"),
        (lambda: ops.conv2d(ones(1, 5, 5, 2), ones(3, 3, 4, 1)), r"take 4 channels.*has 2$"),
        (lambda: ops.conv2d(ones(1, 3, 5, 5), ones(3, 3, 3, 1)), r"transpose\(0, 2, 3, 1\)"),
        (lambda: ops.conv3d(ones(5, 5, 5, 1), ones(3, 3, 3, 1, 1)), r"\(N, T, H, W, C\)"),
        (lambda: ops.conv1d(ones(1, 5, 1), ones(3, 1, 2), ones(3)), r"bias.*\(2,\), not \(3,\)"),
        (lambda: ops.conv1d(ones(1, 5, 1), ones(3, 1, 2), stride=0), "stride must be at least 1"),
        (
            lambda: ops.conv1d(ones(1, 5, 1), ones(3, 1, 2), stride=1.5),
            "stride must be one integer",
        ),
        (lambda: ops.conv1d(ones(1, 5, 1), ones(3, 1, 2), padding=-1), "padding must be at least"),
        (lambda: ops.conv1d(ones(1, 5, 1), ones(3, 1, 2), padding="full"), "'full'"),
        (lambda: ops.conv1d(ones(1, 5, 1), ones(3, 1, 2), None, 2, "same"), "stride of 1"),
        (
            lambda: ops.conv_transpose1d(ones(1, 5, 1), ones(3, 1, 1), None, 2, 0, 2),
            "output_padding",
        ),
        (lambda: ops.max_pool3d(ones(1, 1, 4, 4, 1), 2), r"\(2, 2, 2\).*\(1, 4, 4\)"),
        (lambda: ops.avg_pool1d(ones(1, 4, 1), 2, padding=2), "at most half"),
        (lambda: ops.dense(ones(2, 3), ones(4, 5)), r"\(4, 5\).*\(2, 3\)"),
        (lambda: ops.cross_entropy(ones(2, 3), [0, -1]), r"between 0 and 2.*\[-1\]"),
        (lambda: ops.cross_entropy(ones(2, 3), [3, 0]), r"between 0 and 2.*\[3\]"),
        (lambda: ops.cross_entropy(ones(2, 3), [0]), r"\(2,\), not \(1,\)"),
        (lambda: ops.cross_entropy(ones(2, 3), [0.5, 1]), "must be integers"),
        (lambda: ops.binary_cross_entropy([2.0], [1.0]), "between 0 and 1"),
        (lambda: ops.binary_cross_entropy([0.9], [2.0]), r"targets.*between 0 and 1.*\[2.0\]"),
        (lambda: ops.binary_cross_entropy([0.9], np.nan), r"targets.*\[nan\]"),
        (lambda: ops.binary_cross_entropy_with_logits([3.0, 1], [1, -1]), r"targets.*\[-1.0\]"),
        (lambda: ops.cross_entropy(ones(1, 2), [[1.5, -0.5]]), r"targets.*\[1.5, -0.5\]"),
        (lambda: ops.cross_entropy(ones(2, 1), [[1], [0]]), "use binary_cross_entropy_with"),
        (lambda: ops.binary_cross_entropy_with_logits(ones(3, 1), ones(3)), r"\(3, 1\).*\(3,\)"),
        (lambda: ops.avg_pool3d(ones(1, 4, 4, 4, 1), (2, 2)), "one integer or 3"),
        (lambda: ops.mse_loss(ones(3, 1), ones(3)), r"\(3, 1\).*\(3,\)"),
        (lambda: ops.lstm(ones(2, 3, 4), ones(5, 8), ones(2, 8)), r"\(4, 4·H\).*\(5, 8\)"),
        (lambda: ops.gru(ones(2, 3, 4), ones(4, 6), ones(2, 6), lengths=[1, 4]), r"\[4\]"),
        (lambda: ops.rnn(ones(2, 3, 4), ones(4, 2), ones(2, 2), state=ones(1, 2)), r"\(2, 2\)"),
        (lambda: ops.batch_norm(ones(1, 3), ones(3), ones(3)), "2 or more values"),
        (lambda: ops.batch_norm(ones(4, 3, 2), ones(3), ones(3)), "channels come last"),
        (lambda: ops.dropout(ones(3), 1.5), "1.5"),
        (lambda: ops.pad(ones(3), -1), "not negative"),
        (
            lambda: ops.ctc_loss(ones(2, 2, 3), [[1, 2], [1, 1]], [2, 2], [2, 2]),
            "sample 1.*3 frames",
        ),
        (lambda: ops.ctc_loss(ones(1, 4, 3), [[1, 0]], [4], [2]), "sample 0.*blank"),
        (lambda: ops.ctc_loss(ones(1, 4, 3), [[1, 3]], [4], [2]), r"\[3\]"),
    ],
)
def test_bad_input_is_named_with_its_values(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_an_empty_ctc_target_costs_its_blanks():
    logits = np.random.default_rng(0).normal(size=(1, 5, 3))
    expected = -ops.log_softmax(logits)[0, :4, 0].sum().item()
    for targets in [[-1, 99]], [[]]:
        assert ops.ctc_loss(logits, targets, [4], [0]).item() == pytest.approx(expected)


def test_dropout_keeps_the_mean_and_draws_a_new_mask_each_time():
    first, second = (ops.dropout(ones(200, 200), 0.25).numpy() for _ in range(2))
    assert set(np.unique(first)) == {0, np.float32(1 / 0.75)}
    assert first.mean() == pytest.approx(1, abs=0.01)
    for a, b in (first, second), (first[:, 1:], first[:, :-1]):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.02
    tl.manual_seed(0)
    np.testing.assert_array_equal(ops.dropout(ones(200, 200), 0.25).numpy(), first)


def test_pooling_one_channel_of_a_large_input_finds_every_winner():
    x = leaf(np.random.default_rng(0).permutation(5 * 4098).reshape(5, 4098, 1))
    ops.max_pool1d(x, 2).sum().backward()
    pairs = x.numpy().reshape(-1, 2)
    np.testing.assert_array_equal(x.grad.numpy().reshape(-1, 2), pairs == pairs.max(1)[:, None])


@pytest.mark.parametrize("length", [3001, 3000])
def test_a_widely_dilated_convolution_reads_the_right_places(length):
    x = leaf(np.arange(length * 2).reshape(1, length, 2))
    y = ops.conv1d(x, ones(2, 2, 1), dilation=1024)
    np.testing.assert_array_equal(y, (x[:, :-1024] + x[:, 1024:]).sum(2, keepdims=True))
