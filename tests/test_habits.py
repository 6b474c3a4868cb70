"""What users bring from PyTorch and NumPy either works or is refused. It never does nothing."""

import operator

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn, optim

UPDATES = operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ipow


def leaf(values):
    return tl.Tensor(values, requires_grad=True)


@pytest.mark.parametrize("update", [*UPDATES, operator.imatmul])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_weight_refuses_every_in_place_operator(update, frozen):
    w = nn.Dense(2, 2).freeze(frozen).weight
    for x in w, w.detach(), w[0], w.T.reshape(2, 2):
        with pytest.raises(RuntimeError, match="assign"):
            update(x, np.eye(2))


@pytest.mark.parametrize("update", UPDATES)
def test_gradients_and_buffers_are_updated_for_all_who_hold_them(update):
    a, b, unused = leaf([1.0]), leaf([1.0]), leaf([1.0])
    (3 * (a + b)).sum().backward()
    optim.clip_grad_value(b, 5)
    saved = nn.Module()
    saved.weight = nn.Parameter([3.0])
    held = [
        a.grad,
        b.grad,
        nn.Buffer([3.0]),
        saved.state_dict()["weight"],
        *tl.grad(3 * a, [a, unused]),
    ]
    for x in held:
        update(x, 2)
    assert [x.item() for x in held] == [update(3, 2)] * 5 + [update(0, 2)]


def test_weight_decay_can_be_added_to_a_gradient():
    w = leaf([2.0])
    (3 * w).backward()
    grad = w.grad
    grad += 0.5 * w
    w.grad += 0.5 * w
    assert (grad.item(), w.grad.item()) == (4, 5)
    with pytest.raises(RuntimeError, match="part of a graph"):
        grad /= 4
    w.grad /= 4
    assert w.grad.item() == 1.25


def test_an_update_keeps_its_shape():
    buffer = nn.Buffer(np.ones((2, 2)))
    with pytest.raises(ValueError, match=r"\(2,\) cannot replace"):
        buffer @= np.ones(2)


def test_an_integer_buffer_counts_exactly():
    count = nn.Buffer(2**60)
    count += 1
    count *= tl.Tensor(2)
    assert (count.item(), count.dtype, type(count)) == (2**61 + 2, "int64", nn.Buffer)
    for values in count / 2, 0.5, np.nan, np.uint64(2**63):
        with pytest.raises(ValueError, match="exactly"):
            count.assign(values)
    assert count.item() == 2**61 + 2


def test_a_buffer_takes_no_value_that_needs_a_gradient():
    mean, x = nn.Buffer(1.0), leaf([1.0, 3.0])
    with pytest.raises(RuntimeError, match="detach"):
        mean += x.mean()
    with tl.no_grad():
        mean += x.mean()
    assert mean.item() == 3


def test_other_tensors_are_values():
    x, total = tl.Tensor([1.0]), tl.Tensor(0.0)
    alias = x
    alias += 1
    for row in leaf([[1.0], [2.0]]):
        total += row.sum()
        row = row * 2
        row += 1
    row += 1
    assert (x.item(), alias.item(), total.item(), row.item()) == (1, 2, 3, 6)
    assert total.requires_grad


def test_an_update_that_would_reach_only_a_loop_variable_is_refused():
    velocities = [tl.Tensor([1.0])]
    with pytest.raises(RuntimeError, match=r"v\.assign\(v \* y\)"):
        for v in velocities:
            v *= 0.9
    with pytest.raises(RuntimeError, match=r"v\.assign\(v \+ y\)"):
        for _, (v, step) in enumerate(zip(velocities, [1], strict=True)):
            for _ in range(2):
                v += step
    with pytest.raises(RuntimeError, match="loop"):
        exec("for v in velocities: v /= 2", {"velocities": velocities})
    x = leaf(3.0)
    with pytest.raises(RuntimeError, match="part of a graph"):
        for g in tl.grad(x * x, [x], create_graph=True):
            g /= 4


@pytest.mark.parametrize("value", [tl.Tensor([1.0]), [1.0], 1.0, None])
def test_data_takes_only_an_array(value):
    w = leaf([2.0])
    with pytest.raises(TypeError, match=r"must be an array.*assign"):
        w.data = value
    w.data = w.data * 2
    assert w.item() == 4


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 2), (0, 1)), ((2, 3), (-2, -1)), ((2, 3), (0, -1)), ((2, 3, 4), (1, 2))],
)
def test_pytorchs_transpose_is_refused(shape, axes):
    x = leaf(np.arange(np.prod(shape)).reshape(shape))
    with pytest.raises(ValueError, match=rf"swapaxes\({axes[0]}, {axes[1]}\)"):
        x.transpose(*axes)
    np.testing.assert_array_equal(x.swapaxes(*axes), x.numpy().swapaxes(*axes))


def test_a_transpose_with_one_meaning_works():
    x = leaf(np.ones((2, 3)))
    assert (x.transpose(1, 0).shape, x.transpose((0, 1)).shape) == ((3, 2), (2, 3))
    x.transpose((0, 1)).sum().backward()
    assert x.grad.shape == (2, 3)


@pytest.mark.parametrize("batch", [2, 3])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (nn.LSTM(2, 2), "ops.lstm"),
        (nn.Sequential(nn.GRU(2, 2, bidirectional=True)), "ops.gru"),
        (tl.no_grad()(nn.RNN(2, 2, return_sequences=False).forward), "ops.rnn"),
        (lambda x: x.max(1), "argmax"),
        (lambda x: x.min(axis=-1), "argmin"),
    ],
)
def test_what_is_a_pair_in_pytorch_is_not_unpacked_into_rows(call, message, batch):
    result = call(tl.Tensor(np.ones((batch, 4, 2), "f")))
    with pytest.raises(TypeError, match=message):
        _first, _second = result
    with pytest.raises(TypeError, match=message):
        _first, *_ = result
    assert len([row for row in result]) == len(list(result)) == batch  # noqa: C416


def test_other_tensors_unpack_into_rows():
    x, y = leaf([1.0, 2.0])
    assert (x.item(), y.item()) == (1, 2)
