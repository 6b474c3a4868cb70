"""Find the two bugs in this backpropagation through time: h[t] = tanh(x[t] + h[t − 1]·W).

With a single time step it passes. Mend dx first, and then look at dW again.
"""

import numpy as np


def inputs(random):
    return [random.normal(size=(5, 3)), 0.5 * random.normal(size=(3, 3))]


def forward(x, w):
    states = np.zeros((len(x) + 1, len(w)))  # states[0] is the initial h
    for t in range(len(x)):
        states[t + 1] = np.tanh(x[t] + states[t] @ w)
    return states[1:], (states, w)


def backward(g, cache):
    states, w = cache
    dx, dw, dh = np.zeros_like(g), np.zeros_like(w), np.zeros(len(w))
    for t in reversed(range(len(g))):
        dx[t] = (g[t] + dh) * (1 - states[t + 1] ** 2)
        dw = np.outer(states[t], dx[t])
        dh = dx[t] @ w
    return dx, dw
