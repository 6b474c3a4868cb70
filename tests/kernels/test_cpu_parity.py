"""Every Numba kernel matches the float64 reference on random shapes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.problems import PROBLEMS, assert_matches_reference, scattered
from tinylip_kernels import cpu, reference
from tinylip_kernels.cpu import winograd
from tinylip_kernels.geometry import conv_window, pool_window


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", PROBLEMS)
@given(data=st.data(), layout=st.sampled_from([np.copy, scattered]))
def test_kernel_matches_reference(name, dtype, data, layout):
    assert_matches_reference(data.draw(PROBLEMS[name]), cpu, dtype, layout)


def test_back_ends_have_the_same_kernels():
    assert cpu.__all__ == reference.__all__


@pytest.mark.parametrize(
    ("size", "kernel", "pool"),
    [
        ((9, 7, 11), (3, 3, 3), None),
        ((9, 7, 11), (3, 3, 3), (2, 2, 2)),
        ((5, 6, 9), (3, 3, 3), (1, 2, 2)),
        ((3, 9, 10), (1, 3, 3), (1, 2, 2)),
        ((41, 1, 67), (3, 1, 3), (2, 1, 2)),
        ((41, 1, 67), (3, 1, 3), None),
        ((7, 10, 3), (3, 3, 1), None),
        ((7, 12, 11), (3, 3, 3), "dilated"),
        ((41, 1, 67), (3, 1, 3), "dilated"),
    ],
)
def test_winograd_tiles_match_the_reference_at_every_edge(size, kernel, pool):
    batch, channels, filters = 5, 35, 29
    dilation, pool = ((2, 3, 3), None) if pool == "dilated" else (1, pool)
    shapes = (batch, *size, channels), (*kernel, channels, filters), (filters,)
    window = conv_window(3, *shapes[:2], 1, "same", dilation)
    pool = pool and pool_window(3, (batch, *size, filters), pool, None, 0, False)
    assert winograd.tile(window, pool, batch, channels, filters)

    def run(kernels, *arrays):
        if pool is None:
            return [kernels.conv_forward(*arrays, window)]
        return kernels.conv_pool_forward(*arrays, window, pool, True)

    generator = np.random.default_rng(0)
    x, w, b = (generator.integers(-2, 3, shape).astype(float) for shape in shapes)
    x[1, 2, 0, 1, 7] = np.nan  # it must reach the outputs that see it, and no others in the tile
    assert_matches_reference((run, (x, w, b)), cpu, np.float32)


def test_outputs_that_see_the_same_inputs_tie_exactly():
    window = conv_window(3, (4, 10, 10, 10, 32), (3, 3, 3, 32, 32), 1, 0, 1)
    pool = pool_window(3, (4, 8, 8, 8, 32), 2, None, 0, False)
    assert winograd.tile(window, pool, 4, 32, 32)
    generator = np.random.default_rng(0)
    x = np.broadcast_to(generator.standard_normal(32, np.float32), (4, 10, 10, 10, 32))
    w = generator.standard_normal((3, 3, 3, 32, 32), np.float32)
    assert not cpu.conv_pool_forward(x, w, None, window, pool, False)[1].any()
