"""The arithmetic in a kernel call, from its arguments. A multiply-add counts as two operations.

These count the direct method, and only the work that the result needs. So a kernel that saves
multiplications by algebra can seem to run above the processor's peak.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import DEAD, Window


def _convolution(batch: int, weights: int, window: Window) -> int:
    return 2 * batch * prod(window.out) * weights


def _winners(winners: Array, window: Window, channels: int) -> int:
    return 2 * int(np.count_nonzero(winners != DEAD)) * prod(window.kernel) * channels


FLOPS: dict[str, Callable[..., int]] = {
    "matmul": lambda a, b, *_: 2 * a.size * b.shape[1],
    "conv_forward": lambda x, w, b, window: _convolution(len(x), w.size, window),
    "conv_input_grad": lambda dy, w, window, _=None: _convolution(len(dy), w.size, window),
    "conv_weight_grad": lambda x, dy, window: 2 * dy.size * prod(window.kernel) * x.shape[-1],
    "conv_pool_forward": lambda x, w, b, window, pool, *_: (
        _convolution(len(x), w.size, pool) * prod(pool.kernel)
    ),
    "conv_pool_input_grad": lambda dy, won, w, window, _: _winners(won, window, w.shape[-2]),
    "conv_pool_weight_grad": lambda x, dy, won, window, _: _winners(won, window, x.shape[-1]),
    "recurrent_forward": lambda cell, projected, w_hh, *_: 2 * projected.size * len(w_hh),
}


def count(kernel: str, arguments: tuple[Any, ...], result: Any) -> int:
    """0 for a kernel whose time goes on memory, not on arithmetic."""
    if kernel == "recurrent_backward":  # two products per step: for the state, and the weights
        d_projected, d_w_hh, *_ = result
        return 2 * FLOPS["recurrent_forward"](None, d_projected, d_w_hh)
    return FLOPS[kernel](*arguments) if kernel in FLOPS else 0
