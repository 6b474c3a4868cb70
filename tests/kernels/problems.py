"""Random problems for every kernel, and the comparison with the float64 reference.

A problem is `(run, arrays)`: `run(kernels, *arrays)` calls one family of kernels, forward and
backward, and returns their results. Any back end can be put through `assert_matches_reference`.
"""

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from tinylip_kernels import reference
from tinylip_kernels.geometry import (
    GATES,
    STATES,
    conv_window,
    fold,
    pool_window,
    recurrent_weights,
)

WIDTHS = st.sampled_from([3, 1, 2, 4, 5, 7, 8, 9, 16, 17, 24, 31, 32, 33, 50, 70])
BATCHES = st.sampled_from([2, 1, 3, 5, 0])


@st.composite
def fillers(draw, ties=False, nans=True):
    """A function from shapes to arrays. Small whole numbers give exact sums, and so real ties."""
    generator = np.random.default_rng(draw(st.integers(0, 2**16)))
    poisoned = nans and draw(st.integers(0, 5)) == 5

    def fill(*shape, finite=False):
        values = generator.integers(-3, 4, shape) if ties else generator.normal(size=shape)
        values = np.array(values, np.float32).astype(np.float64)  # the same in either dtype
        if poisoned and values.size and not finite:
            values.flat[generator.integers(values.size, size=2)] = np.nan
        return values

    return fill


def per_axis(draw, dims, low, high):
    return tuple(draw(st.integers(low, high)) for _ in range(dims))


@st.composite
def conv_windows(draw, channels, filters):
    dims = draw(st.integers(1, 3))
    kernel, plain = per_axis(draw, dims, 1, 4 if dims < 3 else 3), draw(st.booleans())
    if plain and draw(st.booleans()):
        kernel = (3,) * dims  # the commonest kernel has routes of its own
    stride = per_axis(draw, dims, 1, 1 if plain else 3)
    dilation = per_axis(draw, dims, 1, 3 if draw(st.booleans()) else 1)
    padding = "same" if plain and draw(st.booleans()) else per_axis(draw, dims, 0, 3)
    spare = per_axis(draw, dims, 0, [40, 11, 5][dims - 1])
    pads = zip(kernel, dilation, (0,) * dims if padding == "same" else padding, spare, strict=True)
    size = tuple(max((k - 1) * d + 1 - 2 * p, 1) + extra for k, d, p, extra in pads)
    shapes = (1, *size, channels), (*kernel, channels, filters)
    return conv_window(dims, *shapes, stride, padding, dilation)


@st.composite
def matmul(draw):
    sizes = st.sampled_from([97, 260, 64, 33, 200]) | st.integers(0, 20)
    rows, depth, width, fill = (
        draw(sizes),
        draw(sizes | st.just(1100)),
        draw(sizes),
        draw(fillers()),
    )
    flip_a, flip_b = draw(st.booleans()), draw(st.booleans())

    def run(kernels, a, b, bias):
        a, b = a.T if flip_a else a, b.T if flip_b else b
        return kernels.matmul(a, b, bias), kernels.column_sums(a)

    a = fill(depth, rows) if flip_a else fill(rows, depth)
    b = fill(width, depth) if flip_b else fill(depth, width)
    return run, (a, b, fill(width) if draw(st.booleans()) else None)


@st.composite
def conv(draw):
    batch, channels, filters, fill = draw(BATCHES), draw(WIDTHS), draw(WIDTHS), draw(fillers())
    window = draw(conv_windows(channels, filters))

    def run(kernels, x, w, b, back_b, dy, clean_x, clean_dy):
        # Whether padding times NaN is NaN is left open, so NaN is kept out of such products.
        y = kernels.conv_forward(x, w, b, window)
        dw = kernels.conv_weight_grad(clean_x, clean_dy, window)
        return y, kernels.conv_input_grad(dy, w, window, back_b), dw

    x, dy = fill(batch, *window.size, channels), fill(batch, *window.out, filters)
    w = fill(*window.kernel, channels, filters, finite=True)
    biases = (fill(filters), fill(channels)) if draw(st.booleans()) else (None, None)
    return run, (x, w, *biases, dy, np.nan_to_num(x), np.nan_to_num(dy))


@st.composite
def conv_pool(draw):
    batch, channels, filters = draw(BATCHES), draw(WIDTHS), draw(WIDTHS)
    window, relu = draw(conv_windows(channels, filters)), draw(st.booleans())
    kernel = tuple(min(size, draw(st.sampled_from([2, 1, 3]))) for size in window.out)
    stride = tuple(size + draw(st.sampled_from([0, 0, 1])) for size in kernel)
    pool = pool_window(3, (batch, *window.out, filters), kernel, stride, 0, False)
    fill = draw(fillers(ties=True))

    def run(kernels, x, w, b, dy, clean_x):  # a loser times NaN is left open, too
        y, winners = kernels.conv_pool_forward(x, w, b, window, pool, relu)
        dx = kernels.conv_pool_input_grad(dy, winners, w, window, pool)
        return y, winners, dx, *kernels.conv_pool_weight_grad(clean_x, dy, winners, window, pool)

    x, w = fill(batch, *window.size, channels), fill(*window.kernel, channels, filters, finite=True)
    b = fill(filters) if draw(st.booleans()) else None
    return run, (x, w, b, fill(batch, *pool.out, filters, finite=True), np.nan_to_num(x))


@st.composite
def pool(draw):
    dims, batch, channels = draw(st.integers(1, 3)), draw(BATCHES), draw(WIDTHS)
    kernel, stride = per_axis(draw, dims, 1, 4), per_axis(draw, dims, 1, 4)
    padding = tuple(draw(st.integers(0, k // 2)) for k in kernel)
    size = tuple(
        draw(st.integers(max(k - 2 * p, 1), [40, 20, 8][dims - 1]))
        for k, p in zip(kernel, padding, strict=True)
    )
    window = pool_window(
        dims, (batch, *size, channels), kernel, stride, padding, draw(st.booleans())
    )
    fill = draw(fillers(ties=True))

    def run(kernels, x, dy):
        y, winners = kernels.max_pool_forward(x, window)
        averages = kernels.avg_pool_forward(x, window), kernels.avg_pool_backward(dy, window)
        return y, winners, kernels.max_pool_backward(dy, winners, window), *averages

    x = fill(batch, *fold(size), channels)
    if draw(st.booleans()):
        x[x < 2] = -np.inf
    return run, (x, fill(batch, *window.out, channels))


@st.composite
def recurrent(draw):
    cell, reverse, hidden = draw(st.sampled_from(list(GATES))), draw(st.booleans()), draw(WIDTHS)
    batch, steps = draw(BATCHES | st.sampled_from([9, 37])), draw(st.sampled_from([3, 1, 7, 0]))
    fill, features, states = draw(fillers()), draw(WIDTHS), STATES[cell]
    rows = draw(st.sampled_from([range(steps + states), range(steps), range(steps, steps + 1)]))
    wanted = draw(st.sampled_from([(True, True), (False, True), (True, False)]))

    def run(kernels, x, initial, lengths, d_rows, *weights):
        y, tape = kernels.recurrent_forward(cell, x, weights, initial, lengths, reverse, rows)
        return y, *kernels.recurrent_backward(d_rows, tape, *wanted)

    x, lengths = fill(batch, steps, features), None
    if draw(st.booleans()):
        lengths = np.array([draw(st.integers(0, steps)) for _ in range(batch)], np.int64)
        x[np.arange(steps) >= lengths[:, None]] = 1e4  # padding must not matter
    shapes = recurrent_weights(cell, features, hidden)
    weights = [fill(*s, finite=True) / 2 ** int(np.log2(s[0]) / 2 + 1) for s in shapes]
    initial = fill(batch, states, hidden) if draw(st.booleans()) else None
    return run, (x, initial, lengths, fill(batch, len(rows), hidden), *weights)


@st.composite
def batch_norm(draw):
    rows, channels = draw(st.sampled_from([9, 6, 64, 301, 1500])), draw(WIDTHS | st.just(259))
    assume(rows * channels < 100_000)
    fill = draw(fillers())

    def run(kernels, x, gamma, beta, dy, old_mean, old_variance):
        fixed = kernels.batch_norm_fixed(x, gamma, beta, old_mean, old_variance, 1e-5)
        running = old_mean.copy(), old_variance.copy()
        y, mean, variance = kernels.batch_norm_forward(x, gamma, beta, 1e-5, (*running, 0.25))
        grads = kernels.batch_norm_backward(dy, x, gamma, mean, variance, 1e-5)
        return fixed, y, mean, variance, *running, *grads

    x = (fill(rows, channels) + draw(st.sampled_from([0, 30]))).astype(np.float32).astype(float)
    averages = fill(channels), np.abs(fill(channels)) + 1
    return run, (x, fill(channels), fill(channels), fill(rows, channels), *averages)


@st.composite
def elementwise(draw):
    shape = draw(st.sampled_from([(5,), (), (0, 3), (3, 7, 2), (131, 257)]))
    fill, p = draw(fillers(ties=True)), draw(st.sampled_from([0.5, 0.1, 0.999]))
    key = np.array([draw(st.integers(0, 2**32 - 1)) for _ in range(2)], np.uint32)

    def run(kernels, x, dy, key):
        y = kernels.relu(x)
        return y, kernels.relu_backward(dy, y), kernels.dropout(x, key, p)

    return run, (fill(*shape), fill(*shape), key)


@st.composite
def cross_entropy(draw):
    batch, classes = draw(st.sampled_from([3, 1, 40])), draw(WIDTHS | st.just(300))
    smoothing, scale = draw(st.sampled_from([0.0, 0.1, 1.0])), draw(st.sampled_from([1, 4096]))
    labels = np.array([draw(st.integers(0, classes - 1)) for _ in range(batch)])

    def run(kernels, logits, labels):
        return kernels.cross_entropy(logits, labels, smoothing)

    return run, (draw(fillers())(batch, classes) * scale, labels)


@st.composite
def ctc(draw):
    batch, classes, longest = (
        draw(st.integers(1, 4)),
        draw(st.integers(2, 6)),
        draw(st.integers(0, 5)),
    )
    blank, steps = draw(st.integers(0, classes - 1)), 2 * longest + draw(st.integers(1, 5))
    letter = st.sampled_from([c for c in range(classes) if c != blank])
    targets = np.array([[draw(letter) for _ in range(longest)] for _ in range(batch)], np.int64)
    letters = np.array([draw(st.integers(0, longest)) for _ in range(batch)])
    frames = np.array([draw(st.integers(max(2 * count - 1, 0), steps)) for count in letters])

    def run(kernels, *arrays):
        return kernels.ctc(*arrays, blank)

    logits = draw(fillers(nans=False))(batch, steps, classes) * 4
    if mask := draw(st.sampled_from([0, 0, -(2.0**100), -np.inf])):
        logits[..., draw(st.integers(0, classes - 1))] = mask
    return run, (logits, targets, frames, letters)


@st.composite
def optimizers(draw):
    shape, fill = draw(st.sampled_from([(5,), (), (3, 11), (131, 129)])), draw(fillers(nans=False))
    decay, flag = draw(st.sampled_from([0.0, 0.125])), draw(st.booleans())

    def run(kernels, weight, grad, mean, square, step, lr):
        weight, mean, square, step = weight.copy(), mean.copy(), square.copy(), step.copy()
        kernels.sgd(weight, grad, mean, lr, 0.9, flag, decay)
        kernels.rmsprop(weight, grad, square, lr, 0.99, 1e-8, decay)
        kernels.adam(weight, grad, mean, square, step, lr, (0.9, 0.999), 1e-8, decay, flag)
        return weight, mean, square, step

    floats = fill(*shape), fill(*shape), fill(*shape), np.asarray(fill(*shape) ** 2 + 0.1)
    return run, (*floats, np.array([draw(st.sampled_from([0, 3, 5000]))]), np.array([0.03125]))


_FAMILIES = matmul, conv, conv_pool, pool, recurrent, batch_norm, elementwise, cross_entropy, ctc
PROBLEMS = {family.__name__: family() for family in (*_FAMILIES, optimizers)}


def scattered(array):
    """The same values, with gaps between them in memory."""
    wide = np.full((*array.shape, 2), 77, array.dtype)
    wide[..., 0] = array
    return wide[..., 0]


def assert_matches_reference(problem, kernels, dtype, move=np.copy, fetch=np.asarray):
    """`move` takes each input to the back end, and `fetch` brings an array back."""
    run, arrays = problem
    with np.errstate(invalid="ignore"):
        expected = run(reference, *arrays)
    given = [x if x is None or x.dtype.kind != "f" else x.astype(dtype) for x in arrays]
    inputs = [None if x is None else move(x) for x in given]
    results = run(kernels, *inputs)
    tolerance = 3e-5 if dtype == np.float32 else 1e-12
    for number, (got, want) in enumerate(zip(results, expected, strict=True)):
        if want is None:
            assert got is None
            continue
        got, is_float = fetch(got), want.dtype.kind == "f"
        assert (got.shape, got.dtype) == (want.shape, dtype if is_float else want.dtype), number
        slack = tolerance * np.abs(want[np.isfinite(want)]).max(initial=1) if is_float else 0
        np.testing.assert_allclose(got, want, rtol=0, atol=slack, err_msg=f"result {number}")
    for after, before in zip(inputs, given, strict=True):
        if before is not None:
            np.testing.assert_array_equal(fetch(after), before, err_msg="an input was changed")
