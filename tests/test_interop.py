"""NumPy's functions on tensors: our op, a refusal, or plain values, but never a cut graph."""

import math

import numpy as np
import pytest
from matplotlib.figure import Figure

import tinylip as tl
from tinylip import interop, ops

VALUES = np.array([[0.5, 1.5, 0.25], [2.0, 0.75, 1.25]])
OTHER = np.array([[1.0, 0.5, 2.0], [1.5, 3.0, 0.5]])

DISPATCHED = {
    np.add: lambda x: np.add(OTHER, x),
    np.subtract: lambda x: np.subtract(1, x),
    np.multiply: lambda x: np.multiply(x, x),
    np.divide: lambda x: np.divide(OTHER, x),
    np.matmul: lambda x: np.matmul(OTHER.T, x),
    np.power: lambda x: np.power(x, 3) + np.power(2, x),
    np.less: lambda x: x * np.less(OTHER, x),
    np.less_equal: lambda x: x * np.less_equal(x, OTHER),
    np.greater: lambda x: x * np.greater(OTHER, x),
    np.greater_equal: lambda x: x * np.greater_equal(1, x),
    np.equal: lambda x: x * np.equal(OTHER, x),
    np.not_equal: lambda x: x * np.not_equal(OTHER, x),
    **{f: f for f in (np.negative, np.square, np.reciprocal, np.absolute, np.copy, np.ravel)},
    **{f: f for f in (np.exp, np.log, np.sqrt, np.tanh, np.amax, np.amin, np.transpose)},
    np.where: lambda x: np.where(x > 1, x, OTHER * x),
    np.sum: lambda x: np.sum(x, 0),
    np.mean: lambda x: np.mean(x, axis=-1, keepdims=True),
    np.max: lambda x: np.max(x, axis=1),
    np.min: lambda x: np.min(x, (0, 1), keepdims=True),
    np.dot: lambda x: np.dot(np.dot(2, x), x[0]) + np.dot(OTHER, x.T),
    np.outer: lambda x: np.outer(x, x[0]),
    np.reshape: lambda x: np.reshape(x, (3, -1)),
    np.squeeze: lambda x: np.squeeze(x[None, :1], 1) + np.squeeze(x[:1]),
    np.expand_dims: lambda x: np.expand_dims(x, (0, -1)),
    np.swapaxes: lambda x: np.swapaxes(x[None], 0, -1),
    np.moveaxis: lambda x: np.moveaxis(x[None], 0, -1),
    np.flip: lambda x: np.flip(x, -1) * np.flip(x),
    np.split: lambda x: np.concatenate(np.split(x, [1, 1], axis=-1)[::-1], -1) * np.split(x, 2)[1],
    np.take_along_axis: lambda x: np.take_along_axis(x, np.array([[2, 2], [0, 1]]), 1),
    np.broadcast_to: lambda x: np.broadcast_to(x, (2, 2, 3)),
    np.concatenate: lambda x: np.concatenate([np.concatenate([OTHER, x], -1), x], axis=None),
    np.stack: lambda x: np.stack((x, OTHER), axis=1),
    np.vstack: lambda x: np.vstack([x, x[0]]),
    np.hstack: lambda x: np.hstack([x, OTHER])[0] + np.hstack([x[0], x[1, :2], 1.0]),
    np.pad: lambda x: np.pad(x, ((1, 0), (0, 2)), constant_values=3),
}


@pytest.fixture
def x():
    return tl.Tensor(VALUES, requires_grad=True)


@pytest.mark.parametrize("function", interop.OPS, ids=lambda function: function.__name__)
def test_a_function_that_has_an_op_gives_numpys_value_and_the_right_gradient(function, x):
    use = DISPATCHED[function]
    np.testing.assert_allclose(use(x).numpy(), use(VALUES), strict=True)
    assert use(x).requires_grad and tl.gradcheck(use, x)


def _store_in_an_array(x):
    np.zeros((4, 2, 3))[1] = x


def _store_one_number(x):
    try:
        np.zeros(4)[1] = x[0, 0]
    except ValueError as error:  # NumPy puts its own message after ours
        raise error.__cause__ from None


def _add_to_an_array(x):
    total = np.zeros((2, 3))
    total += x


@pytest.mark.parametrize(
    "use",
    [
        np.std,
        np.var,
        np.sin,
        np.cumsum,
        np.sort,
        np.linalg.norm,
        np.add.reduce,
        np.fft.fft,
        _add_to_an_array,
        lambda x: np.clip(x, 0, 1),
        lambda x: np.maximum(OTHER, x),
        lambda x: np.einsum("ij->j", x),
        lambda x: np.array_split(x, 2),
        _store_in_an_array,
        _store_one_number,
        lambda x: math.exp(x[0, 0]),
        lambda x: np.array([x, x]),
        lambda x: np.exp([x, x]),
        lambda x: np.concatenate([[x], [x]]),
        lambda x: OTHER.T @ [x[0], x[1]],
        lambda x: np.random.default_rng(0).normal(x),
        lambda x: np.average(OTHER, weights=x),
        lambda x: np.sum(x, dtype=np.float32),
        lambda x: np.pad(x, 1, mode="edge"),
        lambda x: np.dot(x, np.ones((2, 3, 4))),
        lambda x: np.add.at(np.zeros((2, 3)), [0, 1], x),
        lambda x: np.full(3, x[0, 0]),
        lambda x: np.full_like(OTHER, x[0, 0]),
        lambda x: np.mean([x.sum(), x.max()]),
        lambda x: np.sum([x, x], axis=0),
        lambda x: np.block([[x, OTHER]]),
        lambda x: OTHER.T.dot(x),
        lambda x: ops.tanh([[x[0, 0], x[1, 1]]]),
    ],
)
def test_any_other_is_refused_while_a_gradient_is_at_stake(use, x):
    with pytest.raises(TypeError, match=r"cuts? the graph.*x\.detach\(\)"):
        use(x * 1)
    use(x.detach())
    with tl.no_grad():
        use(x)


def test_a_refusal_says_what_to_write(x):
    with pytest.raises(TypeError, match=r"np\.std.*Write ops\.sqrt"):
        (x - x.mean()) / np.std(x)


def test_losses_that_have_been_backpropagated_are_just_values(x):
    losses = [x.sum(), x.max()]
    for loss in losses:
        loss.backward()
    assert np.mean(losses) == np.median(losses[0]) - 2.125 == 4.125


def test_values_can_be_read_compared_and_described(x):
    np.testing.assert_array_equal(np.asarray(x), np.array(x), strict=True)
    np.testing.assert_allclose(x, VALUES)
    assert np.allclose(x, VALUES) and np.allclose([x], [VALUES]) and np.isfinite(x).all()
    assert (np.shape(x), np.argmax(x), np.count_nonzero(x)) == ((2, 3), 3, 6)
    assert np.zeros_like(x).tolist() == [[0] * 3] * 2 and np.sign(x).sum() == 6
    assert np.full_like(x, 2).sum() == 12 and not math.isnan(x.sum())
    assert float(x[0, 0]) == 0.5 and "%.1f" % x[0, 0] == "0.5"  # noqa: UP031
    assert np.where(x)[0].tolist() == [0, 0, 0, 1, 1, 1]


def test_an_op_on_a_freed_graph_says_so(x):
    hidden = x * 2
    hidden.sum().backward()
    with pytest.raises(RuntimeError, match="freed"):
        (x * np.mean(hidden)).sum().backward()


def test_a_masked_array_does_not_cut_the_graph(x):
    with pytest.raises(TypeError, match="cuts the graph"):
        np.ma.masked_array(OTHER) * x


def test_a_constant_gives_numpys_own_result(x):
    assert type(np.concatenate([x.detach(), x.detach()])) is np.ndarray
    assert np.std(x.detach()) == VALUES.std()
    assert type(OTHER * x.detach()) is tl.Tensor  # but an operator gives a tensor


@pytest.mark.parametrize("write", [lambda t: np.copyto(t, 0), lambda t: np.exp(OTHER, out=t)])
def test_numpy_cannot_write_into_a_tensor(write):
    with pytest.raises(TypeError, match="assign"):
        write(tl.Tensor(VALUES))


def test_matplotlib_draws_tensors_that_require_a_gradient(x):
    axes = Figure().subplots()
    (line,) = axes.plot(x[0], x[1])
    assert line.get_xydata().tolist() == VALUES.T.tolist()
    axes.plot([x.sum(), x.max()])
    axes.scatter(x[0], x[1], c=x[0])
    axes.hist(x.reshape(-1))
    axes.bar(range(3), x[0])
    axes.contourf(x)
    assert axes.imshow(x).get_array().tolist() == VALUES.tolist()


def test_a_custom_op_cannot_use_a_tensor_that_it_would_give_no_gradient(x):
    summed = tl.custom_op(lambda parts: (sum(parts), lambda g: (g,)))
    with pytest.raises(TypeError, match="by position, one by one"):
        summed([x, x])
    scaled = tl.custom_op(lambda a: (a * x, lambda g: (g * VALUES,)))
    with pytest.raises(TypeError, match="not one of its arguments"):
        scaled(OTHER)
