"""Write the backward of the CTC loss for one sample: logits (T, C), and class 0 as the blank.

Either run `forward`'s loop in reverse, as for any other program, or compute β as the book's
chapter on CTC does. You will find that they are the same thing. Return ∂L/∂logits.
"""

import numpy as np


def inputs(random):
    return [random.normal(size=(7, 4)), np.array([2, 2, 1])]


def forward(logits, target):
    p = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    states = np.zeros(2 * len(target) + 1, int)  # a blank before, between and after the letters
    states[1::2] = target
    # moves[r, s] is 1 if a path may go from state r to s: stay, advance, or skip a blank.
    skips = np.diag(states[2:] != states[:-2], k=2)
    moves = np.eye(len(states)) + np.eye(len(states), k=1) + skips
    alpha = np.zeros((len(p), len(states)))
    alpha[0, :2] = p[0, states[:2]]
    for t in range(1, len(p)):
        alpha[t] = (alpha[t - 1] @ moves) * p[t, states]
    return -np.log(alpha[-1, -2:].sum()), (p, states, moves, alpha)


def backward(g, cache):
    raise NotImplementedError
