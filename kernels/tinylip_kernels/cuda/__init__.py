"""Kernels in CUDA C++. Each .py file checks and launches the .cu file of the same name.

The `reference` back end documents each function. No kernel uses atomic adds, so equal inputs always
give the same bits. CuPy is imported on first use, and compiles each source with NVRTC.
"""

from .conv import conv_forward, conv_input_grad, conv_weight_grad
from .conv_pool import conv_pool_forward, conv_pool_input_grad, conv_pool_weight_grad
from .dense import column_sums, matmul, matmul_stacks
from .device import CudaUnavailableError, add_at, download, full, upload, use_gpu
from .elementwise import dropout, relu, relu_backward
from .graphs import Graph, is_recording
from .losses import cross_entropy, ctc
from .norm import batch_norm_backward, batch_norm_fixed, batch_norm_forward
from .optim import adam, rmsprop, sgd
from .pool import avg_pool_backward, avg_pool_forward, max_pool_backward, max_pool_forward
from .recurrent import recurrent_backward, recurrent_forward

__all__ = [
    "CudaUnavailableError",
    "Graph",
    "adam",
    "add_at",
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
    "download",
    "dropout",
    "full",
    "is_recording",
    "matmul",
    "matmul_stacks",
    "max_pool_backward",
    "max_pool_forward",
    "recurrent_backward",
    "recurrent_forward",
    "relu",
    "relu_backward",
    "rmsprop",
    "sgd",
    "upload",
    "use_gpu",
]
