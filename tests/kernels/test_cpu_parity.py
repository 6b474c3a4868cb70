"""Every Numba kernel matches the float64 reference on random shapes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.problems import PROBLEMS, assert_matches_reference, scattered
from tinylip_kernels import cpu, reference
from tinylip_kernels.cpu.conv.groups import grouped
from tinylip_kernels.cpu.conv.pooled import picking
from tinylip_kernels.cpu.conv.winograd import tiling as winograd_plan
from tinylip_kernels.geometry import conv_window, pool_window, recurrent_weights


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", PROBLEMS)
@given(data=st.data(), layout=st.sampled_from([np.copy, scattered]))
def test_kernel_matches_reference(name, dtype, data, layout):
    assert_matches_reference(data.draw(PROBLEMS[name]), cpu, dtype, layout)


def test_back_ends_have_the_same_kernels():
    assert cpu.__all__ == reference.__all__


@pytest.mark.parametrize(
    ("size", "kernel", "pool", "channels"),
    [
        ((9, 7, 11), (3, 3, 3), None, 35),
        ((9, 7, 11), (3, 3, 3), (2, 2, 2), 35),
        ((5, 6, 9), (3, 3, 3), (1, 2, 2), 35),
        ((3, 9, 10), (1, 3, 3), (1, 2, 2), 35),
        ((41, 1, 67), (3, 1, 3), (2, 1, 2), 35),
        ((41, 1, 67), (3, 1, 3), None, 35),
        ((7, 10, 3), (3, 3, 1), None, 35),
        ((7, 12, 11), (3, 3, 3), "dilated", 99),
        ((41, 1, 67), (3, 1, 3), "dilated", 99),
        ((9, 7, 41), (3, 3, 3), (2, 2, 2), 1),
        ((9, 7, 11), (3, 3, 3), (1, 2, 2), 3),
        ((9, 7, 11), (3, 3, 3), (1, 1, 2), 3),
        ((9, 7, 11), (3, 3, 3), None, 8),
    ],
)
def test_winograd_tiles_match_the_reference_at_every_edge(size, kernel, pool, channels):
    batch, filters = 5, 29
    dilation, pool = ((2, 3, 3), None) if pool == "dilated" else (1, pool)
    shapes = (batch, *size, channels), (*kernel, channels, filters), (filters,)
    window = conv_window(3, *shapes[:2], 1, "same", dilation)
    pool = pool and pool_window(3, (batch, *size, filters), pool, None, 0, False)
    assert winograd_plan.tile(window, pool, batch, channels, filters).thin == (channels < 9)

    def run(kernels, *arrays):
        if pool is None:
            return [kernels.conv_forward(*arrays, window)]
        return kernels.conv_pool_forward(*arrays, window, pool, True)

    generator = np.random.default_rng(0)
    x, w, b = (generator.integers(-2, 3, shape).astype(float) for shape in shapes)
    x[1, 2, 0, 1, -1] = np.nan  # it must reach the outputs that see it, and no others in the tile
    assert_matches_reference((run, (x, w, b)), cpu, np.float32)


@pytest.mark.parametrize(
    ("size", "kernel", "dilation", "channels", "filters"),
    [
        ((9, 7, 11), (3, 3, 3), 1, 35, 29),
        ((7, 12, 11), (3, 3, 3), (2, 3, 3), 67, 61),
        ((41, 1, 67), (3, 1, 3), 1, 35, 29),
        ((7, 10, 3), (3, 3, 1), 1, 48, 64),
        ((11, 1, 13), (3, 1, 3), 1, 101, 70),
    ],
)
def test_winograd_gradients_match_the_reference(size, kernel, dilation, channels, filters):
    shapes = (5, *size, channels), (*kernel, channels, filters), (5, *size, filters)
    window = conv_window(3, *shapes[:2], 1, "same", dilation)
    assert winograd_plan.tile(window, None, 5, channels, filters)

    def run(kernels, x, w, dy):
        return kernels.conv_weight_grad(x, dy, window), kernels.conv_input_grad(dy, w, window)

    generator = np.random.default_rng(0)
    assert_matches_reference((run, [generator.normal(size=s) for s in shapes]), cpu, np.float32)


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "dilation", "crumbled"),
    [
        ((7, 9, 14, 15, 6), 3, 2, 1, False),
        ((3, 6, 5, 40, 16), (4, 1, 5), (3, 2, 1), (1, 1, 4), False),
        ((1, 5, 5, 5, 7), 5, 1, 1, True),
    ],
)
def test_groups_of_outputs_match_the_reference(shape, kernel, stride, dilation, crumbled):
    (batch, *_, channels), filters = shape, 10
    w_shape = (*np.broadcast_to(kernel, 3).tolist(), channels, filters)
    window = conv_window(3, shape, w_shape, stride, 2, dilation)
    assert grouped(window, False, (batch, channels, filters), filters).crumbled == crumbled

    def run(kernels, x, w, b, back_b, dy):
        gradients = (
            kernels.conv_input_grad(dy, w, window, back_b),
            kernels.conv_weight_grad(x, dy, window),
        )
        return kernels.conv_forward(x, w, b, window), *gradients

    shapes = shape, w_shape, filters, channels, (batch, *window.out, filters)
    generator = np.random.default_rng(0)
    assert_matches_reference((run, [generator.normal(size=s) for s in shapes]), cpu, np.float32)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_threads_that_share_a_step_match_the_reference(cell):
    hidden, generator = 233, np.random.default_rng(0)
    weights = [generator.normal(size=s) / 16 for s in recurrent_weights(cell, 5, hidden)]

    def run(kernels, x, d_rows, *weights):
        y, tape = kernels.recurrent_forward(cell, x, weights, None, None, False, range(4))
        return y, *kernels.recurrent_backward(d_rows, tape, True, True)

    x, d_rows = generator.normal(size=(3, 4, 5)), generator.normal(size=(3, 4, hidden))
    assert_matches_reference((run, (x, d_rows, *weights)), cpu, np.float32)


@pytest.mark.parametrize("pool", [(2, 2, 2), (1, 2, 2), (2, 1, 1), (1, 1, 1)])
@pytest.mark.parametrize(("stride", "channels"), [(1, 1), (2, 3)])
def test_lanes_pick_their_own_winners(pool, stride, channels):
    shape = batch, _, filters = 3, channels, 21
    x_shape, w_shape = (batch, 13, 19, 45, channels), (3, 2, 5, channels, filters)
    window = conv_window(3, x_shape, w_shape, stride, 1, 1)
    pool = pool_window(3, (batch, *window.out, filters), pool, None, 0, False)
    generator = np.random.default_rng(0)
    x, w = (generator.standard_normal(s, np.float32) for s in (x_shape, w_shape))
    y, winners = reference.conv_pool_forward(x, w, None, window, pool, True)
    dy = generator.standard_normal(y.shape, np.float32)
    if not picking.suits(window, pool, batch, channels, x.dtype):
        pytest.skip("this processor's vectors are too short for the window")
    results = picking.weight_grad(x.ravel(), dy.ravel(), winners.ravel(), window, pool, shape)
    expected = reference.conv_pool_weight_grad(x, dy, winners, window, pool)
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got.reshape(want.shape), want, atol=1e-3)


@pytest.mark.parametrize("channels", [1, 32])
def test_outputs_that_see_the_same_inputs_tie_exactly(channels):
    window = conv_window(3, (4, 10, 10, 10, channels), (3, 3, 3, channels, 32), 1, 0, 1)
    pool = pool_window(3, (4, 8, 8, 8, 32), 2, None, 0, False)
    assert winograd_plan.tile(window, pool, 4, channels, 32)
    generator = np.random.default_rng(0)
    x = np.broadcast_to(
        generator.standard_normal(channels, np.float32), (4, *window.size, channels)
    )
    w = generator.standard_normal((3, 3, 3, channels, 32), np.float32)
    assert not cpu.conv_pool_forward(x, w, None, window, pool, False)[1].any()
