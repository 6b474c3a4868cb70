"""β is ∂P/∂α, so the backward recursion of CTC is plain backpropagation through the forward one."""

import numpy as np


def backward(g, cache):
    p, states, moves, alpha = cache
    beta = np.zeros_like(alpha)
    beta[-1, -2:] = 1
    for t in reversed(range(1, len(p))):
        beta[t - 1] = (beta[t] * p[t, states]) @ moves.T
    occupancy = alpha * beta / alpha[-1, -2:].sum()
    emitted = np.zeros_like(p)
    np.add.at(emitted.T, states, occupancy.T)  # several states share a class
    return g * (p - emitted)
