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
    "recurrent_forward": lambda cell, x, w, *_: 2 * prod(x.shape[:2]) * (w[0].size + w[1].size),
}


def count(kernel: str, arguments: tuple[Any, ...]) -> int:
    """0 for a kernel whose time goes on memory, not on arithmetic."""
    if kernel == "recurrent_backward":
        (x, (w_ih, w_hh, *_), _), of_x, of_weights = arguments[1:]
        products = w_hh.size + of_x * w_ih.size + of_weights * (w_ih.size + w_hh.size)
        return int(2 * prod(x.shape[:2]) * products)
    return FLOPS[kernel](*arguments) if kernel in FLOPS else 0
