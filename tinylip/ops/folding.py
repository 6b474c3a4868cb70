"""Kernels are 3D, so (N, H, W, C) is viewed as (N, H, 1, W, C), and (N, L, C) as (N, L, 1, 1, C).

`first` is where the spatial axes start: at 1 in a batch, and at 0 in weights.
"""

from tinylip_kernels import Array


def folded(array: Array, first: int = 1) -> Array:
    if array.ndim == 5:
        return array
    shape = array.shape
    return array.reshape(shape[: first + 1] + (1,) * (5 - len(shape)) + shape[first + 1 :])


def unfolded(array: Array, like: Array, first: int = 1) -> Array:
    """Back to as many axes as `like` has."""
    if like.ndim == 5:
        return array
    return array.reshape(array.shape[: first + 1] + array.shape[first + 6 - like.ndim :])
