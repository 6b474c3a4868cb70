"""The three passes of a convolution: check the arrays, ask `routes.py` for a route, and run it.

With P the (outputs, K) matrix of patches (im2col), which is never stored, and W as (K, F):

    y = P·W + b        dW = Pᵀ·dy        dP = dy·Wᵀ, added back to where each patch lay (col2im)
"""

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.buffers import empty
from tinylip_kernels.geometry import Window

from ..runtime.memory import flat, float_type, round_up
from . import padded, scatter, unpadded
from .output import BYTE, NO_WINNERS, Output
from .pooled import picking, sparse
from .routes import FORWARD, INPUT_GRAD, WEIGHT_GRAD, choose_route
from .shape import Conv, describe, mirror
from .taps import Taps, taps_of, transposed_taps
from .winograd import forward as winograd_forward
from .winograd import thin
from .winograd import weight_grad as winograd_grad

_FORWARD = {
    "unpadded": unpadded.forward,
    "padded": padded.forward,
    "winograd": winograd_forward.forward,
    "winograd-thin": thin.forward,
}
_INPUT_GRAD = {"unpadded": unpadded.input_grad, "scatter": scatter.input_grad}
_WEIGHT_GRAD = {
    "unpadded": unpadded.weight_grad,
    "padded": padded.weight_grad,
    "winograd": winograd_grad.weight_grad,
}
_POOLED_WEIGHT_GRAD = {"sparse": sparse.weight_grad, "picking": picking.weight_grad}


def conv_forward(x: Array, w: Array, b: Array | None, window: Window) -> Array:
    conv = describe(window, None, (len(x), w.shape[-2], w.shape[-1]), float_type(x))
    route, mirrored = choose_route(FORWARD, conv)
    if mirrored:
        other = mirror(conv)
        return _input_grad(route, other, _flat_x(conv, x), taps_of(_flipped(w), other), b)
    return _forward(route, conv, _flat_x(conv, x), taps_of(w, conv), b)[0]


def conv_input_grad(dy: Array, w: Array, window: Window, b: Array | None = None) -> Array:
    conv = describe(window, None, (len(dy), w.shape[-2], w.shape[-1]), float_type(dy))
    route, mirrored = choose_route(INPUT_GRAD, conv)
    dy, taps = _flat_dy(conv, dy), taps_of(w, conv)
    if mirrored:
        return _forward(route, mirror(conv), dy, transposed_taps(taps, flipped=True), b)[0]
    return _input_grad(route, conv, dy, taps, b)


def conv_weight_grad(x: Array, dy: Array, window: Window) -> Array:
    conv = describe(window, None, (len(x), x.shape[-1], dy.shape[-1]), float_type(x))
    route, mirrored = choose_route(WEIGHT_GRAD, conv)
    x, dy = _flat_x(conv, x), _flat_dy(conv, dy)
    if mirrored:
        return np.ascontiguousarray(_flipped(_WEIGHT_GRAD[route](mirror(conv), dy, x)))
    return _WEIGHT_GRAD[route](conv, x, dy)


def conv_pool_forward(
    x: Array, w: Array, b: Array | None, window: Window, pool: Window, relu: bool
) -> tuple[Array, Array]:
    conv = describe(window, pool, (len(x), w.shape[-2], w.shape[-1]), float_type(x))
    route, _ = choose_route(FORWARD, conv)
    return _forward(route, conv, _flat_x(conv, x), taps_of(w, conv), b, bool(relu))


def conv_pool_input_grad(
    dy: Array, winners: Array, w: Array, window: Window, pool: Window
) -> Array:
    conv = describe(window, pool, (len(dy), w.shape[-2], w.shape[-1]), float_type(dy))
    choose_route(INPUT_GRAD, conv)  # there is only one, but a profile still shows it
    return sparse.input_grad(conv, _pooled_gradient(conv, dy, winners), taps_of(w, conv).data)


def conv_pool_weight_grad(
    x: Array, dy: Array, winners: Array, window: Window, pool: Window
) -> tuple[Array, Array]:
    conv = describe(window, pool, (len(x), x.shape[-1], dy.shape[-1]), float_type(x))
    route, _ = choose_route(WEIGHT_GRAD, conv)
    dw, db = _POOLED_WEIGHT_GRAD[route](conv, _flat_x(conv, x), _pooled_gradient(conv, dy, winners))
    return dw.reshape(conv.w_shape), db


def _forward(
    route: str, conv: Conv, x: Array, taps: Taps, b: Array | None, relu: bool = False
) -> tuple[Array, Array]:
    y = empty(conv.y_shape, conv.dtype)
    winners = empty(y.shape, BYTE) if conv.pool else NO_WINNERS
    output = Output(y.ravel(), winners.ravel(), conv.filters, conv.members, relu)
    _FORWARD[route](conv, output, x, taps, _padded_bias(conv, b, conv.filters))
    return y, winners


def _input_grad(route: str, conv: Conv, dy: Array, taps: Taps, b: Array | None) -> Array:
    dx = empty(conv.x_shape, conv.dtype)
    _INPUT_GRAD[route](conv, dx.ravel(), dy, taps, _padded_bias(conv, b, conv.channels))
    return dx


def _padded_bias(conv: Conv, b: Array | None, size: int) -> Array:
    """The bias, or zeros, filled up with zeros to whole SIMD vectors."""
    bias = np.zeros(round_up(size, conv.lanes), conv.dtype)
    if b is not None:
        bias[:size] = flat("the bias", b, (size,), conv.dtype)
    return bias


def _flat_x(conv: Conv, x: Array) -> Array:
    return flat("x", x, conv.x_shape, conv.dtype)


def _flat_dy(conv: Conv, dy: Array) -> Array:
    return flat("dy", dy, conv.y_shape, conv.dtype)


def _pooled_gradient(conv: Conv, dy: Array, winners: Array) -> Output:
    winners = flat("winners", winners, conv.y_shape, BYTE)
    return Output(_flat_dy(conv, dy), winners, conv.filters, conv.members, False)


def _flipped(w: Array) -> Array:
    """The weights of the mirrored convolution."""
    return w[::-1, ::-1, ::-1].swapaxes(3, 4)
