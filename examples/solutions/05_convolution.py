"""The same loop, with the dense layer's two rules in its body."""

import numpy as np


def backward(g, x, w, stride):
    dx, dw = np.zeros_like(x), np.zeros_like(w)
    for o, k in np.ndindex(len(g), len(w)):
        dx[o * stride + k] += g[o] @ w[k].T
        dw[k] += np.outer(x[o * stride + k], g[o])
    return dx, dw
