"""Multiplying by a constant is its own backward: it is not undone, but done again."""


def backward(g, cache):
    kept, p = cache
    return g * kept / (1 - p)
