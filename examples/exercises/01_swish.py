"""Write the backward of y = x·sigmoid(x).

g is ∂L/∂y. Return ∂L/∂x. Use the product rule, and sigmoid′ = sigmoid·(1 − sigmoid).
"""

import numpy as np


def inputs(random):
    return [random.normal(size=(3, 4))]


def forward(x):
    return x / (1 + np.exp(-x))


def backward(g, x):
    raise NotImplementedError
