"""Each kernel against the float64 reference, at the shapes where its CUDA version changes course:
the edges of tiles, sums in several parts, and weights too large for registers."""

import numpy as np
import pytest

from tinylip_kernels import cuda, reference
from tinylip_kernels.geometry import GATES, STATES, conv_window, pool_window, recurrent_weights

pytestmark = pytest.mark.cuda


def normal(*shape):
    """Values that float32 holds exactly, so that both precisions start from the same ones."""
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32).astype(np.float64)


def on_device(value, dtype=np.float32):
    if not isinstance(value, np.ndarray):
        return value
    if value.flags.fnc:
        return on_device(value.T, dtype).T
    return cuda.upload(value.astype(dtype) if value.dtype.kind == "f" else value)


def assert_close(got, expected, dtype=np.float32):
    if expected is None:
        assert got is None
    elif expected.dtype.kind != "f":
        np.testing.assert_array_equal(cuda.download(got), expected, strict=True)
    else:
        assert (got.dtype, got.shape) == (dtype, expected.shape)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        tolerance = 100 * np.finfo(dtype).eps * scale
        np.testing.assert_allclose(cuda.download(got), expected, rtol=0, atol=tolerance)


def compare(name, *arguments, dtype=np.float32):
    """Run a kernel on both back ends, and return the reference's result."""
    expected = getattr(reference, name)(*arguments)
    got = getattr(cuda, name)(*(on_device(x, dtype) for x in arguments))
    pairs = zip(got, expected, strict=True) if isinstance(expected, tuple) else [(got, expected)]
    for pair in pairs:
        assert_close(*pair, dtype)
    return expected


@pytest.mark.parametrize(
    ("rows", "steps", "columns"),
    [(1, 1, 1), (257, 17, 16), (129, 33, 17), (65, 16, 65), (5, 700, 3), (3, 0, 2), (0, 3, 2)],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_matmul(rows, steps, columns, transposed):
    a, b = normal(rows, steps), normal(steps, columns)
    if transposed:
        a, b = np.asfortranarray(a), np.asfortranarray(b)
    compare("matmul", a, b, None if transposed else normal(columns))


def test_a_stack_of_products_that_is_taller_than_one_grid(monkeypatch):
    monkeypatch.setattr(cuda.dense, "GRID_LIMIT", 4)
    a, b = normal(2, 1, 3, 17), normal(5, 17, 2)
    assert_close(cuda.matmul_stacks(on_device(a), on_device(b)), a @ b)


@pytest.mark.parametrize("shape", [(1, 1), (0, 3), (3, 0), (3, 700), (700, 33), (20000, 1)])
def test_column_sums(shape):
    compare("column_sums", normal(*shape))


@pytest.mark.parametrize(
    ("x", "w", "stride", "padding", "dilation"),
    [
        ((2, 5, 6, 7, 1), (3, 3, 3, 1, 16), 1, "same", 1),
        ((1, 4, 5, 9, 17), (2, 3, 2, 17, 24), (1, 2, 3), (1, 0, 2), (2, 1, 1)),
        ((1, 9, 1, 11, 3), (3, 1, 4, 3, 65), (2, 1, 4), (3, 0, 4), (2, 1, 2)),
        ((1, 2, 1, 9, 2), (1, 1, 2, 2, 2), (5, 1, 3), (4, 0, 0), 1),
        ((0, 3, 3, 3, 2), (2, 2, 2, 2, 3), 1, 0, 1),
    ],
)
def test_convolution(x, w, stride, padding, dilation):
    window = conv_window(3, x, w, stride, padding, dilation)
    x, w = normal(*x), normal(*w)
    dy = normal(*compare("conv_forward", x, w, normal(w.shape[-1]), window).shape)
    compare("conv_input_grad", dy, w, window)
    compare("conv_weight_grad", x, dy, window)


@pytest.mark.parametrize(
    ("x", "w", "stride", "dilation", "pool", "pool_stride"),
    [
        ((2, 5, 6, 9, 1), (3, 3, 3, 1, 16), 1, 1, 2, 2),
        ((1, 4, 5, 4, 9), (3, 3, 3, 9, 24), 1, 1, 2, 2),
        ((2, 13, 1, 12, 2), (3, 1, 2, 2, 35), (2, 1, 1), (2, 1, 3), (1, 1, 3), (2, 1, 4)),
        ((1, 6, 3, 7, 8), (4, 3, 3, 8, 3), 1, 1, 3, 3),
        ((1, 2, 2, 3, 1), (1, 1, 1, 1, 1), 1, 1, 1, 1),
    ],
)
def test_fused_convolution(x, w, stride, dilation, pool, pool_stride):
    window = conv_window(3, x, w, stride, 1, dilation)
    pool = pool_window(3, (x[0], *window.out, w[-1]), pool, pool_stride, 0, False)
    x, w = normal(*x), normal(*w)
    y, winners = compare("conv_pool_forward", x, w, normal(w.shape[-1]) - 3, window, pool, True)
    compare("conv_pool_input_grad", normal(*y.shape), winners, w, window, pool)
    compare("conv_pool_weight_grad", x, normal(*y.shape), winners, window, pool)


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize(("hidden", "reverse"), [(16, False), (33, True), (97, True), (97, False)])
def test_recurrence(cell, hidden, reverse):
    lengths = np.array([3, 0, 2]) if reverse else None
    weights = [normal(*shape) / 8 for shape in recurrent_weights(cell, 5, hidden)]
    x, initial, rows = normal(3, 3, 5), normal(3, STATES[cell], hidden), range(3 + STATES[cell])
    history, tape = reference.recurrent_forward(cell, x, weights, initial, lengths, reverse, rows)
    x, initial, lengths, *weights = map(on_device, (x, initial, lengths, *weights))
    got, own_tape = cuda.recurrent_forward(cell, x, weights, initial, lengths, reverse, rows)
    assert_close(got, history)

    upstream = normal(*history.shape)
    expected = reference.recurrent_backward(upstream, tape, True, True)
    grads = cuda.recurrent_backward(on_device(upstream), own_tape, True, True)
    for pair in zip(grads, expected, strict=True):
        assert_close(*pair)


def test_batch_norm_over_more_rows_than_one_block_takes():
    x, gamma = normal(2500, 5) + 10, normal(5)
    _, mean, variance = compare("batch_norm_forward", x, gamma, gamma[::-1], 1e-5)
    compare("batch_norm_backward", normal(5, 2500).T, x, gamma, mean, variance, 1e-5)


def test_cross_entropy_over_more_classes_than_a_warp_has_lanes():
    compare("cross_entropy", 30 * normal(5, 70), np.array([0, 69, 33, 32, 1]), 0.1)


def test_ctc_over_more_states_than_a_block_has_threads():
    targets = np.random.default_rng(0).integers(1, 34, (2, 65))
    compare("ctc", normal(2, 72, 34), targets, np.array([72, 9]), np.array([65, 0]), 0)


def test_labels_and_lengths_that_a_replay_cannot_check_give_nan():
    labels = on_device(np.array([-1, 3, 2**40, 1]))
    results = [cuda.cross_entropy(on_device(normal(4, 3)), labels, 0.0)]
    integers = ([[1], [3], [1], [1]], [4, 3, 3, 3], [1, 1, 2, 1])
    results += [
        cuda.ctc(on_device(normal(4, 3, 3)), *(on_device(np.array(x)) for x in integers), 0)
    ]
    for hidden in (2, 97):
        x, *weights = (
            on_device(normal(*s)) for s in [(4, 3, 2), *recurrent_weights("rnn", 2, hidden)]
        )
        lengths = on_device(np.array([-1, 4, 2**40, 1]))
        results += [cuda.recurrent_forward("rnn", x, weights, None, lengths, False, range(4))[:1]]
    for result in results:
        for array in map(cuda.download, result):
            assert np.isnan(array[:3]).all() and np.isfinite(array[3]).all()
