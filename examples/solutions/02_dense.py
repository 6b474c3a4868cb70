"""Whatever is used in many places gets the sum of their gradients."""


def backward(g, x, w, b):
    rows, g_rows = x.reshape(-1, x.shape[-1]), g.reshape(-1, g.shape[-1])
    return g @ w.T, rows.T @ g_rows, g_rows.sum(axis=0)
