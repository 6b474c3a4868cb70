"""tinylip: a small, fast deep learning engine that reads lips."""

from tinylip import nn, ops, optim
from tinylip.autograd import no_grad
from tinylip.ops.custom import custom_op
from tinylip.random import manual_seed
from tinylip.study import (
    detect_anomaly,
    draw,
    explain,
    flow_by_layer,
    flow_by_time,
    gradcheck,
    profile,
    saliency,
)
from tinylip.tensor import Tensor, grad
from tinylip.training.capture import capture
from tinylip_kernels.backends import get_num_threads, set_num_threads, use_backend
from tinylip_kernels.buffers import release_memory
from tinylip_kernels.routes import use_conv_route

__all__ = [
    "Tensor",
    "capture",
    "custom_op",
    "detect_anomaly",
    "draw",
    "explain",
    "flow_by_layer",
    "flow_by_time",
    "get_num_threads",
    "grad",
    "gradcheck",
    "manual_seed",
    "nn",
    "no_grad",
    "ops",
    "optim",
    "profile",
    "release_memory",
    "saliency",
    "set_num_threads",
    "use_backend",
    "use_conv_route",
]
