"""Each convolution takes the route that is meant for it, and every route matches the reference."""

import numpy as np
import pytest
from hypothesis import given, settings

from tests.kernels.problems import PROBLEMS, assert_matches_reference
from tinylip_kernels import cpu
from tinylip_kernels.cpu.conv.routes import PASSES, choose_route
from tinylip_kernels.cpu.conv.shape import Conv
from tinylip_kernels.geometry import conv_window, pool_window
from tinylip_kernels.routes import CONV_ROUTES, routes_taken, use_conv_route
from tinylip_kernels.scopes import Scope


def describe(x, kernel, filters, stride=1, dilation=1, pool=None):
    padding = tuple(int(d) * (k // 2) for k, d in np.broadcast(kernel, dilation))
    window = conv_window(3, x, (*kernel, x[-1], filters), stride, padding, dilation)
    pool = pool and pool_window(3, (x[0], *window.out, filters), pool, None, 0, False)
    return Conv(window, pool, (x[0], x[-1], filters), np.dtype(np.float32))


def all_passes(conv):
    """A problem of small whole numbers, whose sums and ties are exact by any route."""
    window, pool, generator = conv.window, conv.pool, np.random.default_rng(0)
    shapes = conv.x_shape, conv.w_shape, conv.filters, conv.channels, conv.y_shape
    x, *others = (generator.integers(-2, 3, shape).astype(float) for shape in shapes)
    poisoned = x.copy()
    poisoned[-1, 2, 0, 1, -1] = np.nan  # it must reach the outputs that see it, and no others

    def run(kernels, poisoned, x, w, b, back_b, dy):
        if pool is None:
            y = kernels.conv_forward(poisoned, w, b, window)
            dx = kernels.conv_input_grad(dy, w, window, back_b)
            return y, dx, kernels.conv_weight_grad(x, dy, window)
        y, winners = kernels.conv_pool_forward(poisoned, w, b, window, pool, True)
        dx = kernels.conv_pool_input_grad(dy, winners, w, window, pool)
        return y, winners, dx, *kernels.conv_pool_weight_grad(x, dy, winners, window, pool)

    return run, (poisoned, x, *others)


def routes_when_forced(route, problem):
    with use_conv_route(route), Scope(routes_taken, taken := []):
        assert_matches_reference(problem, cpu, np.float32)
    return taken


CUBE, SQUARE = (3, 3, 3), (3, 1, 3)
ALL, NO_DW, FORWARD, GRADS, DW = (1, 1, 1), (1, 1, 0), (1, 0, 0), (0, 1, 1), (0, 0, 1)
FORCED = [
    ("unpadded", ALL, describe((7, 9, 14, 15, 6), CUBE, 10, stride=2)),
    ("unpadded", ALL, describe((3, 6, 5, 40, 16), (4, 1, 5), 10, (3, 2, 1), (1, 1, 4))),
    ("unpadded", ALL, describe((1, 5, 5, 5, 7), (5, 5, 5), 1)),
    ("padded", ALL, describe((1, 5, 5, 5, 7), (5, 5, 5), 10)),
    ("padded", (1, 0, 1), describe((3, 9, 14, 15, 6), CUBE, 10, stride=2)),
    ("padded", FORWARD, describe((3, 9, 7, 11, 18), CUBE, 29, pool=2)),
    ("scatter", NO_DW, describe((3, 9, 7, 11, 18), CUBE, 21)),
    ("scatter", (0, 1, 0), describe((3, 9, 7, 11, 18), CUBE, 21, stride=2)),
    ("winograd", ALL, describe((3, 9, 7, 11, 35), CUBE, 29)),
    ("winograd", ALL, describe((2, 7, 12, 11, 19), CUBE, 21, dilation=(2, 3, 3))),
    ("winograd", ALL, describe((2, 41, 1, 67, 35), SQUARE, 29)),
    ("winograd", ALL, describe((2, 41, 1, 67, 3), SQUARE, 2, dilation=(2, 3, 3))),
    ("winograd", ALL, describe((5, 7, 10, 3, 48), (3, 3, 1), 64)),
    ("winograd", ALL, describe((5, 11, 1, 13, 101), SQUARE, 70)),
    ("winograd", FORWARD, describe((3, 9, 7, 11, 35), CUBE, 29, pool=2)),
    ("winograd", FORWARD, describe((3, 5, 6, 9, 35), CUBE, 29, pool=(1, 2, 2))),
    ("winograd", FORWARD, describe((3, 3, 9, 10, 35), (1, 3, 3), 29, pool=(1, 2, 2))),
    ("winograd", FORWARD, describe((2, 41, 1, 67, 35), SQUARE, 29, pool=(2, 1, 2))),
    ("winograd-thin", NO_DW, describe((5, 9, 7, 11, 8), CUBE, 3)),
    ("winograd-thin", FORWARD, describe((5, 9, 7, 41, 1), CUBE, 29, pool=2)),
    ("winograd-thin", FORWARD, describe((5, 9, 7, 11, 3), CUBE, 29, pool=(1, 2, 2))),
    ("winograd-thin", FORWARD, describe((5, 9, 7, 11, 3), CUBE, 29, pool=(1, 1, 2))),
    ("sparse", GRADS, describe((3, 13, 9, 25, 1), (3, 2, 5), 21, pool=2)),
    *(
        ("picking", DW, describe((3, 13, 19, 45, channels), (3, 2, 5), 21, stride, pool=pool))
        for pool in [(2, 2, 2), (1, 2, 2), (2, 1, 1), (1, 1, 1)]
        for stride, channels in [(1, 1), (2, 3)]
    ),
]


@pytest.mark.parametrize(("route", "covered", "conv"), FORCED)
def test_a_forced_route_does_its_passes_and_matches_the_reference(route, covered, conv):
    if route == "picking" and conv.members > conv.lanes:
        pytest.skip("this processor's vectors are too short for the window")
    usual = [choose_route(each, conv)[0] for each in PASSES]
    expected = [route if forced else other for forced, other in zip(covered, usual, strict=True)]
    assert routes_when_forced(route, all_passes(conv)) == expected


def test_every_route_is_forced_above():
    assert {route for route, _, _ in FORCED} == set(CONV_ROUTES)


@settings(max_examples=settings().max_examples // 4)
@given(problem=PROBLEMS["conv"] | PROBLEMS["conv_pool"])
def test_any_route_that_accepts_a_convolution_computes_it(problem):
    for route in CONV_ROUTES.keys() - {"winograd-thin"}:  # that compiles anew for most problems
        try:
            taken = routes_when_forced(route, problem)
        except ValueError as error:
            assert f"the route {route!r} needs" in str(error)
        else:
            assert route in taken


@pytest.mark.parametrize(
    ("conv", "routes"),
    [
        (describe((32, 29, 30, 60, 1), CUBE, 16, pool=2), "winograd-thin sparse picking"),
        (describe((32, 14, 15, 30, 16), CUBE, 24, pool=3), "padded sparse sparse"),
        (describe((32, 16, 1, 16, 64), SQUARE, 64), "winograd winograd winograd"),
        (describe((32, 16, 1, 16, 64), SQUARE, 128, stride=2), "unpadded unpadded unpadded"),
        (describe((32, 32, 1, 32, 2), SQUARE, 32), "padded scatter padded"),
        (describe((16, 28, 1, 72, 32), SQUARE, 1), "scatter padded padded"),
        (describe((1, 5, 5, 5, 16), (5, 5, 5), 16), "padded padded padded"),
    ],
)
def test_common_layers_take_the_routes_that_suit_them(conv, routes):
    if conv.lanes < 8:
        pytest.skip("the choices differ with vectors this short")
    assert [choose_route(each, conv)[0] for each in PASSES] == routes.split()


def test_an_unknown_route_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match=r"one of unpadded, .*winograd.*not 'fft'"):
        use_conv_route("fft")


def test_a_route_that_can_do_no_pass_says_what_it_needs():
    problem = all_passes(describe((1, 6, 6, 6, 2), CUBE, 4, stride=2))
    with pytest.raises(ValueError, match=r"'winograd' needs .* at stride 1.*stride \(2, 2, 2\)"):
        routes_when_forced("winograd", problem)


@pytest.mark.parametrize(("route", "channels"), [("winograd-thin", 1), ("winograd", 32)])
def test_outputs_that_see_the_same_inputs_tie_exactly(route, channels):
    window = conv_window(3, (4, 10, 10, 10, channels), (3, 3, 3, channels, 32), 1, 0, 1)
    pool = pool_window(3, (4, 8, 8, 8, 32), 2, None, 0, False)
    normal = np.random.default_rng(0).standard_normal
    x = np.broadcast_to(normal(channels, np.float32), (4, *window.size, channels))
    w = normal((3, 3, 3, channels, 32), np.float32)
    with use_conv_route(route):
        assert not cpu.conv_pool_forward(x, w, None, window, pool, False)[1].any()
