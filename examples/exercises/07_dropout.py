"""Find the bug in this dropout.

A network with it still trains, which is why nobody has noticed.
"""

import numpy as np


def inputs(random):
    return [random.normal(size=(4, 5)), 0.2]


def forward(x, p):
    kept = np.random.default_rng(0).random(x.shape) >= p
    return x * kept / (1 - p), (kept, p)


def backward(g, cache):
    kept, p = cache
    return g * kept * (1 - p)
