"""Write the backward of softmax over the last axis.

Every output depends on every input in its row: ∂yⱼ/∂xᵢ = yⱼ·([i = j] − yᵢ). Sum that against g
without building the matrix. The forward pass hands you y.
"""

import numpy as np


def inputs(random):
    return [random.normal(size=(3, 5))]


def forward(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    y = powers / powers.sum(axis=-1, keepdims=True)
    return y, y


def backward(g, y):
    raise NotImplementedError
