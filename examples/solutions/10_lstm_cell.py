"""Gather both shares of dc first. The old c then gets dc·f, with no weight matrix in the way."""

import numpy as np


def backward(upstream, cache):
    i, f, g, o, old_c, c = cache
    dh, squashed = upstream[0], np.tanh(c)
    dc = upstream[1] + dh * o * (1 - squashed**2)
    d_i, d_f = dc * g * i * (1 - i), dc * old_c * f * (1 - f)
    d_g, d_o = dc * i * (1 - g**2), dh * squashed * o * (1 - o)
    return np.stack([d_i, d_f, d_g, d_o]), dc * f
