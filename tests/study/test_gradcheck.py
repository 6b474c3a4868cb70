"""The checker itself: it fails planted bugs, says why, and raises no false alarm."""

import inspect

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn, ops, random
from tinylip.lipreading import build_model
from tinylip.study.cases import CASES
from tinylip.tensor import record


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def sine(rule):
    """sin, with the backward `rule(g, x)`."""

    @tl.custom_op
    def planted(x):
        return np.sin(x), lambda g: rule(g, x)

    return planted


def spoiled(array, index, factor):
    array.flat[index] *= factor
    return array


def overwritten(g, index, size):
    out = np.zeros(size)
    out[index] = g
    return out


W, REPEATS = normal(4, 4, seed=1), np.array([0, 2, 2, 3, 2])
SQUARE, VECTOR, LARGE = normal(4, 4), normal(4), normal(200, 100)

# name: (forward, backward(g, x), input, words that the report must have)
BUGS = {
    "half a percent in scale": (np.sin, lambda g, x: 1.005 * g * np.cos(x), SQUARE, "1.005 times"),
    "scale, large input": (np.sin, lambda g, x: 1.005 * g * np.cos(x), LARGE, "1.005 times"),
    "sign": (np.cos, lambda g, x: g * np.sin(x), SQUARE, "sign is wrong"),
    "sum for mean": (np.mean, lambda g, x: g * np.ones_like(x), SQUARE, "mean over 16"),
    "one element": (np.sin, lambda g, x: spoiled(g * np.cos(x), 6, 1.01), SQUARE, "x[1, 2]"),
    "one element of 20,000": (
        np.sin,
        lambda g, x: spoiled(g * np.cos(x), 12345, 1.01),
        LARGE,
        "x[123, 45]",
    ),
    "tiny": (lambda x: 1e-12 * x * x, lambda g, x: 1e-12 * g * x, SQUARE, "0.5 times"),
    "tiny on a large value": (lambda x: 1 + 1e-9 * x, lambda g, x: 2e-9 * g, SQUARE, "factor"),
    "tiny beside large": (
        lambda x: x * [1, 1, 1e-9, 1],
        lambda g, x: g * [1, 1, 3e-9, 1],
        VECTOR,
        "[2]",
    ),
    "tiny input": (np.exp, lambda g, x: 1.01 * g * np.exp(x), 1e-12 * VECTOR, "1.01 times"),
    "huge input": (np.sin, lambda g, x: 1.01 * g * np.cos(x), 1e6 + VECTOR, "1.01 times"),
    "NaN": (np.sin, lambda g, x: spoiled(g * np.cos(x), 3, np.nan), SQUARE, "NaN"),
    "infinity": (np.sin, lambda g, x: spoiled(g * np.cos(x), 3, np.inf), LARGE, "infinite"),
    "zeros": (np.sin, lambda g, x: 0 * g, SQUARE, "all zeros"),
    "None": (np.sin, lambda g, x: None, SQUARE, "all zeros"),
    "upstream ignored": (np.sin, lambda g, x: np.cos(x), SQUARE, "upstream gradient is ignored"),
    "upstream ignored, scalar": (np.sum, lambda g, x: np.ones_like(x), SQUARE, "is ignored"),
    "mask on the upstream": (np.abs, lambda g, x: g * np.sign(g), SQUARE, "not proportional"),
    "weights not transposed": (lambda x: x @ W, lambda g, x: g @ W, SQUARE, "missing transpose"),
    "result transposed": (lambda x: W @ x, lambda g, x: g.T @ W, SQUARE, "missing transpose"),
    "transpose that raises": (
        lambda x: x @ W[:, :3],
        lambda g, x: g @ W[:, :3],
        SQUARE,
        "transpose",
    ),
    "wrong shape": (np.transpose, lambda g, x: g, normal(2, 3), "missing transpose"),
    "rolled the wrong way": (lambda x: np.roll(x, 1), lambda g, x: g, VECTOR, "wrong places"),
    "overwriting": (
        lambda x: x[REPEATS],
        lambda g, x: overwritten(g, REPEATS, 4),
        VECTOR,
        "in place of accumulating",
    ),
    "input for output": (np.tanh, lambda g, x: g * (1 - x * x), SQUARE, "no common pattern"),
    "leak through a dead unit": (lambda x: np.maximum(x, 0), lambda g, x: g, SQUARE, "FAILED"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_fails_with_its_cause(bug):
    forward, backward, x, words = BUGS[bug]
    for seed in range(3):
        report = tl.gradcheck(lambda x: forward(x), x, backward=backward, seed=seed)
        assert not report
        assert words in " ".join(str(report).split())


@pytest.mark.parametrize("position", range(5))
def test_the_faulty_op_is_named_within_five_layers(position):
    def wrong(g, x):
        return 1.005 * g * np.cos(x)

    @tl.custom_op
    def sound(x):
        return np.tanh(x), lambda g: g / np.cosh(x) ** 2

    layers = [nn.Dense(6, 6), sound, nn.BatchNorm(6), nn.Dense(6, 6)]
    layers.insert(position, sine(wrong))
    report = tl.gradcheck(nn.Sequential(*layers), normal(5, 6))
    assert not report
    assert report.fault.op == "planted"
    assert "lambda g: rule(g, x)" in report.fault.rule.code
    assert "1.005 times" in report.cause


def test_the_report_leads_to_the_rule_and_to_the_call():
    @tl.custom_op
    def product(a, b):
        def backward(g):
            return g * b, g * b

        return a * b, backward

    def model(x, w):
        hidden = ops.tanh(x @ w)
        return (product(hidden, hidden + 1) + hidden).sum()

    report = tl.gradcheck(model, normal(3, 4), W)
    assert (report.fault.op, report.fault.input) == ("product", "input 1")
    assert report.fault.rule.line == inspect.getsourcelines(product)[1] + 2
    assert report.fault.called_at.line == inspect.getsourcelines(model)[1] + 2
    assert "return g * b, g * b" in str(report)


def test_a_wrong_kernel_is_traced_to_its_built_in_op(monkeypatch):
    from tinylip_kernels import reference

    right = reference.conv_input_grad
    monkeypatch.setattr(reference, "conv_input_grad", lambda *xs: -right(*xs))
    model = nn.Sequential(nn.Conv2D(1, 2, 2), nn.Tanh(), nn.Flatten(), nn.Dense(18, 2))
    with tl.use_backend("reference"):
        report = tl.gradcheck(model, normal(2, 4, 4, 1))
    assert report.fault.op == "conv"
    assert "sign" in report.cause


@pytest.mark.parametrize(
    "function", [lambda x: x * x.detach(), lambda x: x + tl.Tensor(x.numpy()), tl.Tensor.detach]
)
def test_a_cut_graph_is_reported_as_one(function):
    assert "graph is cut" in tl.gradcheck(function, VECTOR).cause


def test_a_wrong_second_derivative_fails_only_at_second_order():
    def cube(x):
        return record("cube", x.data**3, (x,), lambda g, *_: (3 * g * x * x.detach(),))

    assert tl.gradcheck(cube, VECTOR)
    report = tl.gradcheck(lambda x: ops.tanh(cube(x * 0.5)), VECTOR, order=2)
    assert "second derivative is wrong" in report.problem
    assert report.fault.op == "cube"


def test_a_rule_that_differs_when_recorded_fails_at_second_order():
    def double(x):
        def backward(g, *_):
            return (g * (3 if tl.autograd.recording.get() else 2),)

        return record("double", 2 * x.data, (x,), backward)

    assert "create_graph" in tl.gradcheck(double, VECTOR, order=2).problem


def test_numpy_pairs_may_pass_a_cache():
    def affine(x, w):
        return x @ w, (x, w)

    def backward(g, cache):
        x, w = cache
        return g @ w.T, x.T @ g

    assert tl.gradcheck(affine, normal(3, 4), W, backward=backward)
    report = tl.gradcheck(affine, SQUARE, W, backward=lambda g, c: (g @ c[1].T, c[0] @ g))
    assert [(row.name, row.passed) for row in report.rows] == [("x", True), ("w", False)]


def cell(x, c):
    gate = np.tanh(x)
    return (gate * c).sum(1), c + gate, (gate, c)


def cell_backward(dh, dc, cache):
    gate, c = cache
    return (dh[:, None] * c + dc) * (1 - gate**2), dh[:, None] * gate + dc


CONVENTIONS = {
    "outputs and a cache": (cell, cell_backward),
    "a cache that is one array": (
        lambda x, c: (*cell(x, c)[:2], np.array(cell(x, c)[2])),
        lambda gh, gc, saved: cell_backward(gh, gc, saved),
    ),
    "outputs in a tuple": (lambda x, c: (cell(x, c)[:2], cell(x, c)[2]), cell_backward),
    "gradients in a tuple": (
        lambda x, c: (cell(x, c)[:2], cell(x, c)[2]),
        lambda upstream, cache: cell_backward(*upstream, cache),
    ),
    "no cache": (
        lambda x, c: cell(x, c)[:2],
        lambda dh, dc, x, c: cell_backward(dh, dc, (np.tanh(x), c)),
    ),
    "a cache that is spread out": (
        lambda x, c: (cell(x, c)[0], *cell(x, c)[2]),
        lambda dh, gate, c: cell_backward(dh, 0, (gate, c)),
    ),
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_a_numpy_step_may_have_several_results(name):
    forward, backward = CONVENTIONS[name]
    report = tl.gradcheck(forward, normal(3, 4), normal(3, 4, seed=1), backward=backward)
    assert report and [row.name for row in report.rows] == ["x", "c"], report


def test_a_step_that_forgets_the_gradient_of_one_output_fails():
    assert not tl.gradcheck(
        cell, SQUARE, W, backward=lambda dh, dc, cache: cell_backward(dh, 0, cache)
    )
    with pytest.raises(TypeError, match=r"3 results.*backward\(dh, dc, cache\)"):
        tl.gradcheck(cell, SQUARE, W, backward=lambda dh, cache: cell_backward(dh, 0, cache))


def test_a_function_may_return_its_loss_and_gradients():
    def ridge(x, w, labels, strength, factor=2):
        error = np.exp(x @ w) - labels
        d_w = 2 * x.T @ (error * np.exp(x @ w)) + factor * strength * w
        return float((error**2).sum() + strength * (w**2).sum()), d_w

    arguments = normal(3, 4) / 4, VECTOR, np.arange(3), 0.5
    report = tl.gradcheck(ridge, *arguments)
    assert report and [row.name for row in report.rows] == ["w"]
    assert "gradient for w" in tl.gradcheck(ridge, *arguments, 1).notes[0]
    assert tl.gradcheck(lambda a, b: ((a * b).sum(), (b, a)), SQUARE, W)
    # This one would also run on Tensors, where autograd would hide the mistake.
    assert "constant factor" in tl.gradcheck(lambda x: ((x * x).sum(), x), VECTOR).cause
    assert "shape (4,), not (4, 4)" in tl.gradcheck(lambda x: (np.exp(x).sum(), x[0]), W).problem
    assert tl.gradcheck(lambda x: (x.sum(), x[0]), tl.Tensor(W))
    assert tl.gradcheck(lambda x: (x.sum(), x.mean()), W)


def test_binary_targets_of_0_and_1_are_checked_from_inside_their_range():
    assert tl.gradcheck(ops.binary_cross_entropy_with_logits, VECTOR, np.arange(4.0) % 2, order=2)
    assert tl.gradcheck(ops.cross_entropy, SQUARE, np.eye(4), order=2)


def test_numpy_pairs_must_undo_their_own_broadcasting():
    assert tl.gradcheck(np.add, SQUARE, VECTOR, backward=lambda g, a, b: (g, g.sum(0)))
    report = tl.gradcheck(np.add, SQUARE, VECTOR, backward=lambda g, a, b: (g, g))
    assert "shape (4, 4), not (4,)" in report.problem
    assert "lambda g, a, b: (g, g)" in report.fault.rule.code


def relu(factor):
    return tl.custom_op(lambda x: (np.maximum(x, 0), lambda g: factor * g * (x > 0)))


@pytest.mark.parametrize("x", [np.array([1.0, 0, -1]), np.zeros(3), np.zeros((30, 30))])
def test_a_kink_is_named_and_hides_no_error(x):
    report = tl.gradcheck(relu(1), x)
    assert report
    assert "kink at x[" in str(report)
    assert not tl.gradcheck(relu(1.01), x)


@pytest.mark.parametrize(
    "function",
    [
        ops.abs,
        lambda x: (x - 1).max(),
        lambda x: ops.max_pool1d(x, 2, stride=1),
        lambda x: x + (x > 0),
    ],
)
def test_ties_and_jumps_count_as_kinks(function):
    report = tl.gradcheck(function, np.zeros((1, 5, 1)), order=2)
    assert report
    assert "kink" in str(report)


def test_float32_is_promoted_and_hides_no_error():
    x = tl.Tensor(SQUARE.astype("f4"), requires_grad=True)
    report = tl.gradcheck(lambda x: ops.tanh(x * tl.Tensor([1.0, 2, 3, 4])), x)
    assert report
    assert "float32" in str(report)
    assert not tl.gradcheck(sine(lambda g, x: 1.01 * g * np.cos(x)), x)


@pytest.mark.parametrize("seed", range(5))
def test_float32_inside_the_function_raises_no_alarm_and_hides_no_error(seed):
    def check(factor):
        return tl.gradcheck(
            lambda x: np.tanh(x.astype("f4")),
            normal(5, 5, seed=seed),
            backward=lambda g, x: factor * g / np.cosh(x) ** 2,
        )

    assert check(1)
    assert not check(1.01)


@pytest.mark.parametrize("seed", range(10))
def test_a_float32_loss_beside_a_float64_penalty_raises_no_alarm(seed):
    def loss(x):
        return ops.tanh(x.astype("f4")).mean() + 1e-3 * (x * x).sum()

    assert tl.gradcheck(loss, normal(20, 20, seed=seed), seed=seed)


def test_dropout_is_held_still_and_hides_no_error():
    report = tl.gradcheck(ops.dropout, SQUARE)
    assert report
    assert "dropout" in str(report)
    wrong = sine(lambda g, x: 1.01 * g * np.cos(x))
    assert tl.gradcheck(lambda x: ops.dropout(wrong(x)), SQUARE).fault.op == "planted"


def test_numpys_global_generator_is_held_still_too():
    def own_dropout(x):
        return x * (np.random.random(x.shape) > 0.5)  # noqa: NPY002

    assert tl.gradcheck(own_dropout, SQUARE)


def test_a_whole_lip_reader_passes():
    report = tl.gradcheck(build_model("cnn3d-small", (15, 15, 15), 2), normal(2, 15, 15, 15, 1))
    assert report, report
    assert len(report.rows) == 9


@pytest.mark.parametrize("seed", range(4))
def test_the_many_kinks_of_a_large_input_hide_no_error(seed):
    report = tl.gradcheck(relu(1.005), normal(300_000, seed=seed), seed=seed, directions=1)
    assert not report


def test_randomness_that_cannot_be_held_still_is_named():
    generator = np.random.default_rng(0)
    assert "different results" in tl.gradcheck(lambda x: x * generator.random(4), VECTOR).problem


@pytest.mark.parametrize("how", ["module", "argument", "parameters", "closure", "input only"])
def test_inputs_and_state_are_left_as_they_were(how):
    model = nn.Sequential(nn.Dense(4, 3), nn.BatchNorm(3), nn.Dropout(0.3), nn.Dense(3, 2))
    x = tl.Tensor(normal(6, 4).astype("f4"))
    pending = model(x).sum()
    state, arrays = model.state_dict(), [p.data for p in (x, *model.parameters())]
    random_state = random.get_state()
    report = tl.gradcheck(
        *{
            "module": (model, x),
            "argument": (lambda net, x: ops.cross_entropy(net(x), [0, 1] * 3), model, x),
            "parameters": (lambda *_: model(x), *model.parameters()),
            "closure": (lambda: model(x),),
            "input only": (lambda x: model(x), x),
        }[how]
    )
    assert report
    assert len(report.rows) == {"module": 7, "argument": 7, "input only": 1}.get(how, 6)
    assert random.get_state() == random_state
    assert not x.requires_grad
    for p, array in zip((x, *model.parameters()), arrays, strict=True):
        assert p.data is array and p.grad is None
    for name, now in model.state_dict().items():
        np.testing.assert_array_equal(now.numpy(), state[name].numpy(), strict=True)
    pending.backward()


def test_an_exception_in_the_function_passes_through_and_restores_the_input():
    x = tl.Tensor([1.0, 2.0])
    with pytest.raises(ValueError, match="cannot multiply"):
        tl.gradcheck(lambda x: x @ W, x)
    assert x.dtype == np.float32 and not x.requires_grad


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (ops.log, np.array([1e-8, 1.0, 1e6])),
        (ops.exp, np.array([-30.0, 0, 30])),
        (ops.tanh, 20 * SQUARE),
        (ops.sigmoid, np.array([-1e4, 1e4, 0])),
        (lambda x: x**2, np.array([0.0, 1e-9, -2])),
        (lambda x: (x + 1e6) - 1e6, SQUARE),
        (lambda x: (x - x.mean()).sum(), SQUARE),
        (lambda x: ops.softmax(x).sum(), SQUARE),
        (lambda x: ops.softmax(1e3 + x), SQUARE),
        (ops.relu, np.array([1e-7, -1e-7, 3e-9, 1])),
        (lambda x: ops.max_pool2d(ops.relu(x), 2), normal(2, 60, 60, 4)),
        (lambda x: ops.cross_entropy(x, [0]), np.array([[1.0, -np.inf, 2]])),
        (lambda x: x * 1e150, VECTOR * 1e100),
        (ops.concatenate, [VECTOR, np.zeros(0)]),
        (ops.tanh, np.array(0.5)),
        (ops.tanh, 0.5),
        (ops.tanh, [0.5, 1]),
        (sine(lambda g, x: g * np.cos(x)), 1e6 + SQUARE),
        (lambda x: x / ops.sqrt((x * x).sum()), 1e-12 * VECTOR),
        (ops.sqrt, np.array([1e-14, 1])),
    ],
)
def test_awkward_but_right_gradients_pass(function, x):
    for seed in range(3):
        report = tl.gradcheck(function, x, seed=seed)
        assert report, report


def test_a_gradient_that_cancels_to_zero_passes():
    """On identical rows, batch norm gives zeros whatever came before, but magnifies rounding."""
    model = nn.Sequential(nn.Dense(3, 3), nn.Softmax(), nn.BatchNorm(3))
    for seed in range(6):
        report = tl.gradcheck(model, np.tile(normal(3, seed=seed), (2, 1)), seed=seed)
        assert report, report
        assert report.error < 1e-3


def test_only_inputs_that_require_a_gradient_are_checked_if_any_does():
    x = tl.Tensor(VECTOR, requires_grad=True)
    with tl.no_grad():
        report = tl.gradcheck(lambda x, t, same: x * t.detach() * same, x, tl.Tensor(VECTOR), x)
    assert report
    assert [row.name for row in report.rows] == ["x"]


def test_a_pass_that_shows_little_says_so():
    assert "too small to measure" in str(tl.gradcheck(ops.sigmoid, VECTOR + 40).notes)
    assert not tl.gradcheck(ops.sigmoid, VECTOR).notes
    odd = tl.gradcheck(np.abs, np.zeros(1), backward=lambda g, x: g * np.where(x, np.sign(x), 50))
    assert "not even between" in odd.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_half_a_percent_is_caught_behind_every_op(case):
    skewed = tl.custom_op(lambda x: (x, lambda g: 1.005 * g))
    report = tl.gradcheck(lambda x, *rest: case.function(skewed(x), *rest), *case.inputs())
    assert "1.005 times" in report.cause


def test_a_result_that_is_not_finite_names_the_op():
    assert tl.gradcheck(lambda x: ops.log(x).sum(), np.array([-1.0])).fault.op == "log"


def test_misuse_gets_a_clear_error():
    with pytest.raises(ValueError, match="nothing to check"):
        tl.gradcheck(ops.tanh, tl.Tensor([1, 2]))
    with pytest.raises(TypeError, match="backward="):
        tl.gradcheck(np.asarray, VECTOR)
    with pytest.raises(ValueError, match="order"):
        tl.gradcheck(ops.tanh, VECTOR, order=3)


@pytest.mark.slow
def test_no_false_alarm_in_a_thousand_seeded_runs():
    for seed in range(1000):
        case = CASES[seed % len(CASES)]
        order = case.order if seed % 5 == 0 else 1
        report = tl.gradcheck(
            case.function, *case.inputs(seed), seed=seed, order=order, elements=48
        )
        assert report, f"{case.name}, seed {seed}: {report}"


@pytest.mark.parametrize("factor", [2, 5])
@pytest.mark.parametrize(
    "form",
    [lambda loss, dw: (loss, dw), lambda loss, dw: [loss, dw], lambda loss, dw: (loss, {"w": dw})],
)
@pytest.mark.parametrize("value", [1.5, np.arange(1.0, 4)])
def test_a_loss_and_its_gradient_are_checked_in_any_form(value, form, factor):
    def squared_error(x, w):
        return form(np.sum((x * w) ** 2), factor * x * x * w)

    assert bool(tl.gradcheck(squared_error, value * 0.7, value)) == (factor == 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda w: (5 * w, np.sum(w**2)),
        lambda w: (np.sum(w**2), 5 * w, np.argmax(w)),
        lambda w: (np.sum(w**2), {"v": 5 * w}),
    ],
)
def test_gradients_in_an_unknown_form_do_not_pass_unchecked(function):
    with pytest.raises(TypeError, match="look like a loss and its gradients"):
        tl.gradcheck(function, np.arange(3.0))
