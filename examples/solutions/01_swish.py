"""The product rule gives the slope, and the chain rule multiplies it by g."""

import numpy as np


def backward(g, x):
    s = 1 / (1 + np.exp(-x))
    return g * (s + x * s * (1 - s))
