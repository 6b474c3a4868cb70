"""There are three paths: directly, through μ, and through σ. The last was missing."""


def backward(g, cache):
    y, sigma = cache
    through_mean = g.mean(axis=-1, keepdims=True)
    through_sigma = y * (g * y).mean(axis=-1, keepdims=True)
    return (g - through_mean - through_sigma) / sigma
