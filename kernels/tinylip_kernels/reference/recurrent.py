"""The time loop of an RNN, LSTM or GRU, and backpropagation through it.

`projected` (N, T, G·H) is x·W_ih + b for every step, where G is `GATES[cell]`. `initial`
(N, S, H) holds the S = `STATES[cell]` starting vectors. The result, `history` (N, T + S, H), is
the T outputs followed by the S final vectors. Past its length (int64, 0 to T; None for T) a
sample keeps its state and outputs zero, whatever `projected` holds there.

With p = projected[:, t] and q = h·W_hh, each cut into its G blocks:

    rnn    h' = tanh(p + q)
    lstm   i, f, g, o = σ, σ, tanh, σ of (p + q);   c' = f·c + i·g;   h' = o·tanh(c')
    gru    r, z = σ(p + q);   n = tanh(pₙ + r·(qₙ + b_hn));   h' = (1 − z)·n + z·h

The tape is whatever a back end's forward pass leaves for its own backward pass.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinylip_kernels import Array

# From the gradient of the new state: those of p and q, and of the old state other than through q.
StepBack = Callable[[Array], tuple[Array, Array, Array]]


def recurrent_forward(
    cell: str,
    projected: Array,
    w_hh: Array,
    b_hn: Array | None,
    initial: Array,
    lengths: Array | None,
    reverse: bool,
) -> tuple[Array, Any]:
    """The history and the tape. Only a GRU may have `b_hn`, of shape (H,)."""
    batch, steps, _ = projected.shape
    hidden = len(w_hh)
    outputs, state, tape = np.zeros((batch, steps, hidden), projected.dtype), initial.copy(), []
    for t in reversed(range(steps)) if reverse else range(steps):
        live = np.arange(batch) if lengths is None else np.flatnonzero(t < lengths)
        old = state[live]
        q = old[:, 0] @ w_hh
        if b_hn is not None:
            q[:, -hidden:] += b_hn
        state[live], step_back = _CELLS[cell](projected[live, t], q, old)
        outputs[live, t] = state[live, 0]
        tape.append((t, live, old[:, 0], step_back))
    return np.concatenate([outputs, state], axis=1), tape


def recurrent_backward(
    cell: str, d_history: Array, tape: Any, w_hh: Array, lengths: Array | None, reverse: bool
) -> tuple[Array, Array, Array | None, Array]:
    """The gradients of `projected`, `w_hh`, `b_hn` (None except in a GRU) and `initial`."""
    steps, hidden = len(tape), len(w_hh)
    d_projected = np.zeros((len(d_history), steps, w_hh.shape[1]), w_hh.dtype)
    d_w_hh, d_b_hn = np.zeros_like(w_hh), np.zeros(hidden, w_hh.dtype)
    d_state = d_history[:, steps:].copy()
    for t, live, h, step_back in reversed(tape):
        d_state[live, 0] += d_history[live, t]
        d_projected[live, t], d_q, d_state[live] = step_back(d_state[live])
        d_state[live, 0] += d_q @ w_hh.T
        d_w_hh += h.T @ d_q
        d_b_hn += d_q[:, -hidden:].sum(axis=0)
    return d_projected, d_w_hh, d_b_hn if cell == "gru" else None, d_state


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
    squashed = np.tanh(c)

    def step_back(d_state: Array) -> tuple[Array, Array, Array]:
        d_h = d_state[:, 0]
        d_c = d_state[:, 1] + d_h * o * (1 - squashed * squashed)
        d_i, d_f = d_c * g * i * (1 - i), d_c * state[:, 1] * f * (1 - f)
        d_g, d_o = d_c * i * (1 - g * g), d_h * squashed * o * (1 - o)
        d_sum = np.hstack([d_i, d_f, d_g, d_o])
        return d_sum, d_sum, np.stack([np.zeros_like(d_h), d_c * f], axis=1)

    return np.stack([o * squashed, c], axis=1), step_back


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
