"""tinylip: a small, fast deep learning engine that reads lips."""

from tinylip import nn, ops, optim
from tinylip.autograd import no_grad
from tinylip.ops.custom import custom_op
from tinylip.random import manual_seed
from tinylip.study import gradcheck
from tinylip.tensor import Tensor, grad
from tinylip_kernels.backends import use_backend

__all__ = [
    "Tensor",
    "custom_op",
    "grad",
    "gradcheck",
    "manual_seed",
    "nn",
    "no_grad",
    "ops",
    "optim",
    "use_backend",
]
