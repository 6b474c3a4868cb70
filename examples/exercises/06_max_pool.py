"""Find the bug in this 2×2 max pool.

The right amounts come back. Do they come back to the right places?
"""

import numpy as np


def inputs(random):
    return [random.normal(size=(6, 6))]


def forward(x):
    rows, columns = x.shape[0] // 2, x.shape[1] // 2
    windows = x.reshape(rows, 2, columns, 2).transpose(0, 2, 1, 3).reshape(rows, columns, 4)
    return windows.max(axis=-1), windows.argmax(axis=-1)


def backward(g, winners):
    rows, columns = g.shape
    d_windows = g[..., None] * (np.arange(4) == winners[..., None])
    return d_windows.reshape(2 * rows, 2 * columns)
