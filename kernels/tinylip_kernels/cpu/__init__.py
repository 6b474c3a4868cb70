"""Numba kernels: the default for host arrays. The reference says what each one computes.

Kernels work on flat arrays. `at` is a position in one, a *pitch* is the distance from one row to
the next, and `step` is usually the number of lanes in a SIMD vector.
"""

from .conv.passes import (
    conv_forward,
    conv_input_grad,
    conv_pool_forward,
    conv_pool_input_grad,
    conv_pool_weight_grad,
    conv_weight_grad,
)
from .dense.blocks import matmul
from .elementwise import dropout, relu, relu_backward
from .losses import cross_entropy, ctc
from .norm import batch_norm_backward, batch_norm_fixed, batch_norm_forward, column_sums
from .optim import adam, rmsprop, sgd
from .pool import avg_pool_forward, max_pool_forward
from .pool_grad import avg_pool_backward, max_pool_backward
from .recurrent.layer import recurrent_backward, recurrent_forward

__all__ = [
    "adam",
    "avg_pool_backward",
    "avg_pool_forward",
    "batch_norm_backward",
    "batch_norm_fixed",
    "batch_norm_forward",
    "column_sums",
    "conv_forward",
    "conv_input_grad",
    "conv_pool_forward",
    "conv_pool_input_grad",
    "conv_pool_weight_grad",
    "conv_weight_grad",
    "cross_entropy",
    "ctc",
    "dropout",
    "matmul",
    "max_pool_backward",
    "max_pool_forward",
    "recurrent_backward",
    "recurrent_forward",
    "relu",
    "relu_backward",
    "rmsprop",
    "sgd",
]
