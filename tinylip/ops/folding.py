"""Kernels know three spatial axes. Fewer are folded into three, and unfolded afterwards."""

from tinylip.tensor import Tensor
from tinylip_kernels.geometry import fold, unfold


def folded_input(x: Tensor) -> Tensor:
    return x if x.ndim == 5 else x.reshape(x.shape[0], *fold(x.shape[1:-1]), x.shape[-1])


def folded_weights(w: Tensor) -> Tensor:
    return w if w.ndim == 5 else w.reshape(*fold(w.shape[:-2]), *w.shape[-2:])


def unfolded(y: Tensor, dims: int) -> Tensor:
    return y if dims == 3 else y.reshape(y.shape[0], *unfold(y.shape[1:-1], dims), y.shape[-1])
