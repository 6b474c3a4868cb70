"""With a masked or infinite logit, a loss gives the limit that large logits approach."""

import numpy as np
import pytest

import tinylip as tl
from tinylip import ops

INF = np.inf
LARGE = 2000.0  # exp(-LARGE) is 0, and yet float64 holds LARGE + 0.1

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture
def device(backend):
    return "cpu"


def derivatives(loss, logits, dtype, device, order=2):
    """The loss, its gradient, and its Hessian times a vector."""
    x = tl.Tensor(logits, dtype=dtype).to(device)
    x.requires_grad = True
    y = loss(x).sum()
    found = [y, *tl.grad(y, x, retain_graph=True)]
    if order == 2:
        (slope,) = tl.grad(y, x, create_graph=True)
        found += [slope, *tl.grad(slope, x, upstream=np.arange(x.size).reshape(x.shape))]
    return [each.numpy() for each in found]


def assert_is_limit(loss, logits, dtype, device, order=2):
    """Returns the loss, which the caller checks where it grows without bound."""
    value, *slopes = derivatives(loss, logits, dtype, device, order)
    with tl.use_backend("reference"):
        near, *expected = derivatives(loss, np.clip(logits, -LARGE, LARGE), "f8", "cpu", order)
    np.testing.assert_allclose(slopes, expected, atol=1e-5, equal_nan=False)
    assert value > LARGE if near > LARGE / 100 else value == pytest.approx(near, abs=1e-5)
    return value


@pytest.mark.parametrize("smoothing", [0, 0.1, 1])
@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("row", [[0.5, -INF, 2], [-INF, 1, 2], [INF, 1, -INF], [1, INF, 2]])
def test_cross_entropy(row, one_hot, smoothing, dtype, device):
    targets = np.eye(3)[[0, 2]] if one_hot else [0, 2]
    logits = np.array([row, [0.3, -1, 2]])
    assert_is_limit(lambda x: ops.cross_entropy(x, targets, smoothing), logits, dtype, device)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("targets", [[0], [[1.0, 0, 0]]])
@pytest.mark.parametrize("row", [[INF, INF, 0], [-INF] * 3, [INF, 0, np.nan]])
def test_a_row_with_no_limit_gives_nan(row, targets, dtype, device):
    assert np.isnan(ops.cross_entropy(tl.Tensor([row], dtype=dtype).to(device), targets).item())


@pytest.mark.parametrize("target", [0, 0.25, 1])
@pytest.mark.parametrize("logit", [-INF, INF])
def test_binary_cross_entropy_with_logits(logit, target, dtype, device):
    logits, targets = np.array([logit, 0.5]), [target, 1]
    loss = ops.binary_cross_entropy_with_logits
    assert_is_limit(lambda x: loss(x, targets), logits, dtype, device)


def ctc(logits):
    return ops.ctc_loss(logits, [[1, 2, 1, 1, 3, 1, 2, 1]], [13], [8])


@pytest.mark.parametrize("mask", [-1e9, -1e17, -1e30])
@pytest.mark.parametrize(("masked", "uses"), [(0, 1), (1, 5), (3, 1), ([1, 2], 7), (4, 0)])
def test_ctc_with_a_masked_class(masked, uses, mask, dtype, device):
    logits = np.random.default_rng(0).normal(size=(1, 13, 5))
    logits[..., masked] = mask
    value = assert_is_limit(ctc, logits, dtype, device, order=1)
    assert not uses or value == pytest.approx(-uses * mask, rel=1e-6)


def test_ctc_with_infinite_logits(dtype, device):
    logits = np.random.default_rng(0).normal(size=(1, 13, 5))
    logits[..., 4], logits[0, 0, 1] = -INF, INF
    assert_is_limit(ctc, logits, dtype, device, order=1)
    logits[..., 3] = -INF  # now no path can spell the target
    value, gradient = derivatives(ctc, logits, dtype, device, order=1)
    assert value == INF and np.abs(gradient).max() <= 1 + 1e-6
