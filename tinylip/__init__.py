"""tinylip: a small, fast deep learning engine that reads lips."""

from tinylip import nn, ops, optim
from tinylip.autograd import no_grad
from tinylip.ops.custom import custom_op
from tinylip.random import manual_seed
from tinylip.study import gradcheck
from tinylip.tensor import Tensor, grad
from tinylip.training.capture import capture
from tinylip_kernels.backends import get_num_threads, set_num_threads, use_backend

__all__ = [
    "Tensor",
    "capture",
    "custom_op",
    "get_num_threads",
    "grad",
    "gradcheck",
    "manual_seed",
    "nn",
    "no_grad",
    "ops",
    "optim",
    "set_num_threads",
    "use_backend",
]
