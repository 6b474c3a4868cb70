"""`a[i] += g` reads a[i] once and writes it once, so a repeated index keeps only its last share."""

import numpy as np


def backward(g, table, words):
    d_table = np.zeros_like(table)
    np.add.at(d_table, words, g)
    return d_table
