"""ReLU and dropout, on arrays of any shape."""

import numpy as np

from tinylip_kernels import Array


def relu(x: Array) -> Array:
    """max(x, 0). A NaN stays a NaN."""
    return np.asarray(np.maximum(x, 0))


def relu_backward(dy: Array, y: Array) -> Array:
    return np.where(y <= 0, 0, dy)


def dropout(x: Array, key: Array, p: float) -> Array:
    """Zero each element with probability p < 1, and scale the rest by 1 / (1 − p).

    The mask is a hash of `key` (two uint32) and the element's row-major position. So it need
    not be stored, threads share no generator, and every back end drops the same elements.
    """
    position = np.arange(x.size, dtype=np.uint32)
    noise = _scramble(_scramble(position + key[0]) ^ key[1]).reshape(x.shape)
    return np.where(noise >= int(p * 2**32), x * (1 / (1 - p)), 0)


def _scramble(bits: Array) -> Array:
    """The last step of MurmurHash3: each input bit flips about half of the output bits."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return np.asarray(bits ^ (bits >> 16))
