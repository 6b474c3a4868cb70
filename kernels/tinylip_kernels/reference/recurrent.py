"""An RNN, LSTM or GRU layer, and backpropagation through time.

x is (N, T, F). The weights are w_ih (F, G·H), w_hh (H, G·H), b (G·H,) and, in a GRU, b_hn (H,),
where G is `GATES[cell]`. `initial` (N, S, H) holds the S = `STATES[cell]` starting vectors, or is
None for zeros. The *history* (N, T + S, H) is the T outputs followed by the S final vectors. Past
its length (int64, 0 to T; None for T) a sample keeps its state and outputs zero.

With p = x[:, t]·W_ih + b and q = h·W_hh, each cut into its G blocks:

    rnn    h' = tanh(p + q)
    lstm   i, f, g, o = σ, σ, tanh, σ of (p + q);   c' = f·c + i·g;   h' = o·tanh(c')
    gru    r, z = σ(p + q);   n = tanh(pₙ + r·(qₙ + b_hn));   h' = (1 − z)·n + z·h

The *tape* holds what is saved for the backward pass: x, the weights, and a back end's own values.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import STATES

# Takes the new state's gradient. Returns dp, dq, and the old state's gradient by paths that skip q.
StepBack = Callable[[Array], tuple[Array, Array, Array]]


def recurrent_forward(
    cell: str,
    x: Array,
    weights: Sequence[Array],
    initial: Array | None,
    lengths: Array | None,
    reverse: bool,
    rows: range,
) -> tuple[Array, Any]:
    """Those `rows` of each sample's history, and the tape."""
    (batch, steps, _), (w_ih, w_hh, b, *b_hn), hidden = x.shape, weights, len(weights[1])
    projected, outputs, saved = x @ w_ih + b, np.zeros((batch, steps, hidden), x.dtype), []
    state = np.zeros((batch, STATES[cell], hidden), x.dtype) if initial is None else initial.copy()
    for t in reversed(range(steps)) if reverse else range(steps):
        live = np.arange(batch) if lengths is None else np.flatnonzero(t < lengths)
        old = state[live]
        q = old[:, 0] @ w_hh
        if b_hn:
            q[:, -hidden:] += b_hn[0]
        state[live], step_back = _CELLS[cell](projected[live, t], q, old)
        outputs[live, t] = state[live, 0]
        saved.append((t, live, old[:, 0], step_back))
    history = np.concatenate([outputs, state], axis=1)
    return history[:, rows], (x, weights, (initial, rows, history.shape, saved))


def recurrent_backward(
    d_rows: Array, tape: Any, of_x: bool, of_weights: bool
) -> list[Array | None]:
    """The gradients of x, each weight and `initial`. None stands for one that is not wanted."""
    x, (w_ih, w_hh, *biases), (initial, rows, shape, saved) = tape
    d_history, (batch, steps, _), (hidden, width) = np.zeros(shape, x.dtype), x.shape, w_hh.shape
    d_history[:, rows] = d_rows
    d_state, d_p = d_history[:, steps:], np.zeros((batch, steps, width), x.dtype)
    d_w_hh, d_b_hn = np.zeros_like(w_hh), np.zeros(hidden, x.dtype)
    for t, live, h, step_back in reversed(saved):
        d_state[live, 0] += d_history[live, t]
        d_p[live, t], d_q, d_state[live] = step_back(d_state[live])
        d_state[live, 0] += d_q @ w_hh.T
        d_w_hh += h.T @ d_q
        d_b_hn += d_q[:, -hidden:].sum(axis=0)
    d_w_ih, d_b = np.tensordot(x, d_p, axes=([0, 1], [0, 1])), d_p.sum(axis=(0, 1))
    d_weights = [
        d if of_weights else None for d in (d_w_ih, d_w_hh, d_b, d_b_hn)[: 2 + len(biases)]
    ]
    return [d_p @ w_ih.T if of_x else None, *d_weights, None if initial is None else d_state]


def _rnn(p: Array, q: Array, state: Array) -> tuple[Array, StepBack]:
    h = np.tanh(p + q)

    def step_back(d_state: Array) -> tuple[Array, Array, Array]:
        d_sum = d_state[:, 0] * (1 - h * h)
        return d_sum, d_sum, np.zeros_like(state)

    return h[:, None], step_back


def _lstm(p: Array, q: Array, state: Array) -> tuple[Array, StepBack]:
    i, f, g, o = np.split(p + q, 4, axis=1)
    i, f, g, o = _sigmoid(i), _sigmoid(f), np.tanh(g), _sigmoid(o)
    c = f * state[:, 1] + i * g
    tanh_c = np.tanh(c)

    def step_back(d_state: Array) -> tuple[Array, Array, Array]:
        d_h = d_state[:, 0]
        d_c = d_state[:, 1] + d_h * o * (1 - tanh_c * tanh_c)
        d_i, d_f = d_c * g * i * (1 - i), d_c * state[:, 1] * f * (1 - f)
        d_g, d_o = d_c * i * (1 - g * g), d_h * tanh_c * o * (1 - o)
        d_sum = np.hstack([d_i, d_f, d_g, d_o])
        return d_sum, d_sum, np.stack([np.zeros_like(d_h), d_c * f], axis=1)

    return np.stack([o * tanh_c, c], axis=1), step_back


def _gru(p: Array, q: Array, state: Array) -> tuple[Array, StepBack]:
    (p_r, p_z, p_n), (q_r, q_z, q_n) = np.split(p, 3, axis=1), np.split(q, 3, axis=1)
    h, r, z = state[:, 0], _sigmoid(p_r + q_r), _sigmoid(p_z + q_z)
    n = np.tanh(p_n + r * q_n)

    def step_back(d_state: Array) -> tuple[Array, Array, Array]:
        d_h = d_state[:, 0]
        d_n = d_h * (1 - z) * (1 - n * n)
        d_r, d_z = d_n * q_n * r * (1 - r), d_h * (h - n) * z * (1 - z)
        return np.hstack([d_r, d_z, d_n]), np.hstack([d_r, d_z, d_n * r]), (d_h * z)[:, None]

    return ((1 - z) * n + z * h)[:, None], step_back


def _sigmoid(x: Array) -> Array:
    result: Array = 0.5 + 0.5 * np.tanh(0.5 * x)  # unlike 1 / (1 + e⁻ˣ), this cannot overflow
    return result


_CELLS = {"rnn": _rnn, "lstm": _lstm, "gru": _gru}
