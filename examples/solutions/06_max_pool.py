"""Every rearrangement has to be undone, in reverse order. The transpose was left out."""

import numpy as np


def backward(g, winners):
    rows, columns = g.shape
    d_windows = g[..., None] * (np.arange(4) == winners[..., None])
    return d_windows.reshape(rows, columns, 2, 2).transpose(0, 2, 1, 3).reshape(2 * rows, -1)
