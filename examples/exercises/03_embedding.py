"""Find the bug in this table look-up.

It has passed every test in which no word occurs twice.
"""

import numpy as np


def inputs(random):
    return [random.normal(size=(5, 3)), np.array([4, 0, 4, 2, 4])]


def forward(table, words):
    return table[words]


def backward(g, table, words):
    d_table = np.zeros_like(table)
    d_table[words] += g
    return d_table
