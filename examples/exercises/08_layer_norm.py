"""Find the bug in this layer norm: y = (x − μ) / σ over the last axis.

x reaches y along more than one path. Count them.
"""

import numpy as np


def inputs(random):
    return [random.normal(size=(3, 6))]


def forward(x):
    sigma = np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)
    y = (x - x.mean(axis=-1, keepdims=True)) / sigma
    return y, (y, sigma)


def backward(g, cache):
    _, sigma = cache
    through_mean = g.mean(axis=-1, keepdims=True)
    return (g - through_mean) / sigma
