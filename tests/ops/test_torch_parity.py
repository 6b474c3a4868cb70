"""Every op gives PyTorch's values, gradients and second derivatives."""

import numpy as np
import pytest

import tinylip as tl
from tinylip import ops
from tinylip.study.cases import CASES, RUNNING_STATISTICS

torch = pytest.importorskip("torch")
F = torch.nn.functional


def channels_first(function, weights=False):
    def adapted(x, *rest, **options):
        if weights:
            w, *bias = rest
            rest = w.permute(-1, -2, *range(w.ndim - 2)), *bias
        return function(x.movedim(-1, 1), *rest, **options).movedim(1, -1)

    return adapted


def conv(name, **options):
    return lambda *xs: channels_first(getattr(F, name), weights=True)(*xs, **options)


def pool(name, *settings, **options):
    return lambda x: channels_first(getattr(F, name))(x, *settings, **options)


def recurrent(layer, x, w_ih, w_hh, b, state, lengths, reverse=False, b_hn=None):
    """PyTorch's own layer, on each sample cut to its length."""
    module = layer(x.shape[2], len(w_hh), batch_first=True, dtype=x.dtype)
    b_hh = torch.zeros_like(b) if b_hn is None else F.pad(b_hn, (2 * len(w_hh), 0))
    weights = {"weight_ih_l0": w_ih.T, "weight_hh_l0": w_hh.T, "bias_ih_l0": b, "bias_hh_l0": b_hh}
    histories = []
    for n, length in enumerate(lengths):
        start = tuple(vector[None, n : n + 1] for vector in state)
        steps = x[n : n + 1, :length].flip([1] if reverse else [])
        arguments = steps, start if len(state) == 2 else start[0]
        outputs, final = torch.func.functional_call(module, weights, arguments)
        outputs = F.pad(outputs[0].flip([0] if reverse else []), (0, 0, 0, x.shape[1] - length))
        histories.append(torch.cat([outputs, *(vector.reshape(1, -1) for vector in final)]))
    return torch.stack(histories)


def ctc(x):
    arguments = torch.tensor([[1, 1, 2], [3, 0, 0]]), [6, 4], [3, 1]
    return F.ctc_loss(x.log_softmax(-1).transpose(0, 1), *arguments, reduction="none")


# Cases that are missing here use only operators, methods and ops that PyTorch spells the same way.
IN_TORCH = {
    "max": lambda x: x.amax(1),
    "copy": lambda x: x.clone() + x,
    "transpose": lambda x: x.permute(2, 0, 1),
    "concatenate": lambda a, b: torch.cat([a, b, a], -1),
    "stack": lambda a, b: torch.stack([a, b], 1),
    "pad": lambda x: F.pad(x, (2, 1, 1, 0), value=0.5),
    "where": lambda a, b: torch.where(a > 0, a, b),
    "softmax": lambda x: x.softmax(0),
    "log_softmax": lambda x: x.log_softmax(-1),
    "dense": lambda x, w, b: F.linear(x, w.T, b),
    "conv1d": conv("conv1d", padding="same"),
    "conv2d": conv("conv2d", stride=(2, 1), padding=1, dilation=(1, 2)),
    "conv3d": conv("conv3d", padding=(1, 0, 1)),
    "conv_transpose1d": conv("conv_transpose1d", dilation=2),
    "conv_transpose2d": conv("conv_transpose2d", stride=2, padding=1, output_padding=(1, 0)),
    "conv_transpose3d": conv("conv_transpose3d", stride=(1, 2, 2)),
    "max_pool1d": pool("max_pool1d", 2, ceil_mode=True),
    "max_pool2d": pool("max_pool2d", 3, stride=2, padding=1),
    "max_pool3d": pool("max_pool3d", 2),
    "avg_pool1d": pool("avg_pool1d", 3, stride=1),
    "avg_pool2d": pool("avg_pool2d", 3, 2, padding=1, ceil_mode=True),
    "avg_pool3d": pool("avg_pool3d", (1, 2, 2)),
    "conv_pool": lambda *xs: pool("max_pool3d", 2)(conv("conv3d", padding="same")(*xs).relu()),
    "conv_pool, no relu": lambda *xs: pool("max_pool2d", 2)(conv("conv2d")(*xs)),
    "batch_norm": lambda x, w, b: channels_first(F.batch_norm)(x, None, None, w, b, True),
    "batch_norm, fixed": lambda x, w, b: channels_first(F.batch_norm)(
        x, *torch.tensor(RUNNING_STATISTICS, dtype=x.dtype), w, b
    ),
    "rnn": lambda *xs: recurrent(torch.nn.RNN, *xs[:4], xs[4:], [4, 4, 4]),
    "lstm": lambda *xs: recurrent(torch.nn.LSTM, *xs[:4], xs[4:], [4, 1, 3]),
    "gru": lambda *xs: recurrent(torch.nn.GRU, *xs[:4], xs[4:5], [4, 1, 3], True, xs[5]),
    "cross_entropy": lambda x: F.cross_entropy(x, torch.tensor([2, 0, 2]), label_smoothing=0.1),
    "cross_entropy, probabilities": lambda x, t: F.cross_entropy(
        x, t.softmax(-1), label_smoothing=0.1
    ),
    "binary_cross_entropy_with_logits": lambda x, t: F.binary_cross_entropy_with_logits(
        x, t.sigmoid()
    ),
    "l1_penalty": lambda *xs: sum(x.abs().sum() for x in xs),
    "l2_penalty": lambda *xs: sum(x.square().sum() for x in xs),
    "ctc_loss": ctc,
}


def in_torch(case):
    if case.name in IN_TORCH:
        return IN_TORCH[case.name]
    if not hasattr(ops, case.name):
        return case.function
    namesake = getattr(F, case.name, None) or getattr(torch, case.name, None)
    is_plain = namesake and case.function is getattr(ops, case.name)  # and so has no settings
    assert is_plain, f"add PyTorch's form of '{case.name}' to IN_TORCH in this file"
    return namesake


def derivatives(function, inputs, grad, order):
    """The value, then the gradients of Σ y³, then the gradients of the sum of their squares."""
    y = function(*inputs)
    found = [y, *grad((y**3).sum(), inputs, create_graph=order > 1)]
    if order > 1:
        found += grad(sum((g * g).sum() for g in found[1:]), inputs)
    return [x.detach().numpy() for x in found]


def assert_parity(ours, theirs, arrays, order=1, tolerance=1e-9):
    got = derivatives(ours, [tl.Tensor(a, requires_grad=True) for a in arrays], tl.grad, order)
    inputs = [torch.tensor(a, requires_grad=True) for a in arrays]
    for a, b in zip(got, derivatives(theirs, inputs, torch.autograd.grad, order), strict=True):
        scale = np.abs(b[np.isfinite(b)]).max(initial=1)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale, strict=True)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("case", [c for c in CASES if c.name != "dropout"], ids=lambda c: c.name)
def test_values_and_derivatives_match(case, backend):
    theirs = in_torch(case)
    for order in range(1, case.order + 1):
        assert_parity(case.function, theirs, case.inputs(), order)
    assert_parity(case.function, theirs, case.inputs(dtype=np.float32), tolerance=2e-5)


@pytest.mark.parametrize("values", [[1, 1, 1, 1], [1, np.nan, 2, np.nan], [-np.inf] * 4])
def test_pooling_breaks_ties_and_nans_the_same_way(values, backend):
    x = np.array(values, np.float32).reshape(1, 2, 2, 1)
    ours, theirs = tl.Tensor(x, requires_grad=True), torch.tensor(x, requires_grad=True)
    ops.max_pool2d(ours, 2).sum().backward()
    pool("max_pool2d", 2)(theirs).sum().backward()
    np.testing.assert_array_equal(ours.grad.numpy(), theirs.grad.numpy())


def test_equal_maxima_share_the_gradient_the_same_way():
    assert_parity(
        lambda x: x.max(axis=1), lambda x: x.amax(1), [np.array([[1.0, 1, 0], [0, 2, 1]])]
    )


@pytest.mark.parametrize("size", range(1, 9))
@pytest.mark.parametrize("name", ["max_pool1d", "avg_pool1d"])
def test_ceil_mode_keeps_the_same_windows(name, size, backend):
    x = np.random.default_rng(size).normal(size=(1, size, 2))
    for kernel, stride, padding in [(2, 2, 0), (3, 2, 1), (2, 3, 1), (1, 3, 0), (4, 3, 2)]:
        settings = kernel, stride, padding
        ours = lambda x, settings=settings: getattr(ops, name)(x, *settings, True)  # noqa: E731
        assert_parity(ours, pool(name, *settings, ceil_mode=True), [x])


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("softmax", [(0, 4)]),
        ("softmax", [()]),
        ("log_softmax", [(3, 0)]),
        ("log_softmax", [()]),
        ("batch_norm", [(0, 2, 4), (4,), (4,)]),
        ("cross_entropy, probabilities", [(0, 4), (0, 4)]),
        ("binary_cross_entropy", [(0, 3), (0, 3)]),
        ("binary_cross_entropy_with_logits", [(2, 0), (2, 0)]),
        ("mse_loss", [(0,), (0,)]),
        ("dense", [(2, 0), (0, 5), (5,)]),
        ("conv_pool", [(0, 4, 4, 4, 2), (3, 3, 3, 2, 3), (3,)]),
    ],
)
def test_empty_axes_and_scalars_give_the_same_results(name, shapes, backend):
    (case,) = (case for case in CASES if case.name == name)
    assert_parity(case.function, in_torch(case), [np.ones(shape) for shape in shapes])


def test_an_empty_batch_of_labels_gives_nan():
    labels = np.zeros(0, np.int64)
    ours, theirs = ops.cross_entropy, lambda x: F.cross_entropy(x, torch.tensor(labels))
    assert_parity(lambda x: ours(x, labels), theirs, [np.ones((0, 3))])


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("avg_pool2d", [(4,), [1], (2,)]),
        ("max_pool2d", [[2], ()]),
        ("conv2d", [None, (2,), (1,), (2,)]),
        ("conv_transpose2d", [None, (2,), (1,), (1,)]),
    ],
)
def test_a_tuple_of_one_size_stands_for_every_axis(name, sizes):
    weights = name.startswith("conv")
    shapes = [(2, 5, 6, 2), (3, 2, 2, 2)][: 1 + weights]
    arrays = [np.random.default_rng(0).normal(size=shape) for shape in shapes]
    ours, theirs = getattr(ops, name), channels_first(getattr(F, name), weights)
    assert_parity(lambda *xs: ours(*xs, *sizes), lambda *xs: theirs(*xs, *sizes), arrays)
