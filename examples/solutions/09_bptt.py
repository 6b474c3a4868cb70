"""The gradient goes back through Wᵀ, not W. And every step uses W, so their shares add up."""

import numpy as np


def backward(g, cache):
    states, w = cache
    dx, dw, dh = np.zeros_like(g), np.zeros_like(w), np.zeros(len(w))
    for t in reversed(range(len(g))):
        dx[t] = (g[t] + dh) * (1 - states[t + 1] ** 2)
        dw += np.outer(states[t], dx[t])
        dh = dx[t] @ w.T
    return dx, dw
