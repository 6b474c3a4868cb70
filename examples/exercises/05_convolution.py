"""Write the backward of a strided 1D convolution: x (L, C), w (K, C, F), y (O, F).

Return (dx, dw). Each turn of the loop is a small dense layer, and the patches overlap.
"""

import numpy as np


def inputs(random):
    return [random.normal(size=(10, 2)), random.normal(size=(3, 2, 4)), 2]


def forward(x, w, stride):
    y = np.zeros(((len(x) - len(w)) // stride + 1, w.shape[-1]))
    for o, k in np.ndindex(len(y), len(w)):
        y[o] += x[o * stride + k] @ w[k]
    return y


def backward(g, x, w, stride):
    raise NotImplementedError
