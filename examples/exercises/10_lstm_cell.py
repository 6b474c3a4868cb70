"""Write the backward of one LSTM step, from the gates' sums (4, H) and the old c (H,).

The result is the new h and the new c, stacked. Return (d_sums, d_old_c). Mind that the new c
reaches the loss twice: by itself, and through h.
"""

import numpy as np


def inputs(random):
    return [random.normal(size=(4, 5)), random.normal(size=5)]


def forward(sums, old_c):
    i, f, o = 1 / (1 + np.exp(-sums[[0, 1, 3]]))
    g = np.tanh(sums[2])
    c = f * old_c + i * g
    return np.stack([o * np.tanh(c), c]), (i, f, g, o, old_c, c)


def backward(upstream, cache):
    raise NotImplementedError
