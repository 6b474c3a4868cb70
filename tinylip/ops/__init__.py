"""Differentiable functions of Tensors. Each has its derivative beside it."""

from tinylip.ops import numpy_functions  # noqa: F401  (it registers our ops with NumPy's dispatch)
from tinylip.ops.conv import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from tinylip.ops.conv_pool import conv_pool
from tinylip.ops.ctc import ctc_loss
from tinylip.ops.dense import dense
from tinylip.ops.elementwise import (
    abs,
    dropout,
    exp,
    log,
    relu,
    sigmoid,
    softplus,
    sqrt,
    tanh,
    where,
)
from tinylip.ops.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    l1_penalty,
    l2_penalty,
    mse_loss,
)
from tinylip.ops.norm import batch_norm
from tinylip.ops.pool import avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d, max_pool2d, max_pool3d
from tinylip.ops.recurrent import gru, lstm, rnn
from tinylip.ops.shape import concatenate, pad, stack
from tinylip.ops.softmax import log_softmax, softmax

__all__ = [
    "abs",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "concatenate",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_pool",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cross_entropy",
    "ctc_loss",
    "dense",
    "dropout",
    "exp",
    "gru",
    "l1_penalty",
    "l2_penalty",
    "log",
    "log_softmax",
    "lstm",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mse_loss",
    "pad",
    "relu",
    "rnn",
    "sigmoid",
    "softmax",
    "softplus",
    "sqrt",
    "stack",
    "tanh",
    "where",
]
