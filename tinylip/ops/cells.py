"""Recurrent cells in basic ops. They define the fast recurrent op, and replay it for higher
derivatives. Here autograd does the backpropagation through time that the kernels do by hand.

In each cell, p = x·W_ih + b is the input's part and q = h·W_hh is the state's.
"""

from collections.abc import Sequence

import numpy as np

from tinylip.ops.elementwise import sigmoid, tanh, where
from tinylip.ops.shape import stack, unstack
from tinylip.tensor import Tensor
from tinylip_kernels import Array
from tinylip_kernels.geometry import STATES


def rnn_cell(p: Tensor, q: Tensor, h: Tensor) -> tuple[Tensor, ...]:
    return (tanh(p + q),)


def lstm_cell(p: Tensor, q: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    i, f, g, o = _blocks(p + q, 4)
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(c), c


def gru_cell(p: Tensor, q: Tensor, h: Tensor, b_hn: Tensor | float = 0) -> tuple[Tensor, ...]:
    (p_r, p_z, p_n), (q_r, q_z, q_n) = _blocks(p, 3), _blocks(q, 3)
    r, z = sigmoid(p_r + q_r), sigmoid(p_z + q_z)
    n = tanh(p_n + r * (q_n + b_hn))
    return ((1 - z) * n + z * h,)


def unrolled(
    cell: str,
    lengths: Array | None,
    reverse: bool,
    x: Tensor,
    weights: Sequence[Tensor],
    initial: Tensor | None = None,
) -> Tensor:
    """The outputs at all T steps and then the S final state vectors: (N, T + S, H)."""
    step = {"rnn": rnn_cell, "lstm": lstm_cell, "gru": gru_cell}[cell]
    w_ih, w_hh, b, *b_hn = weights
    if initial is None:
        initial = Tensor.wrap(np.zeros_like(x.data, shape=(len(x), STATES[cell], len(w_hh))))
    state = tuple(initial.transpose(1, 0, 2))
    inputs, times, outputs = unstack(x @ w_ih + b, axis=1), range(x.shape[1]), {}
    for t in reversed(times) if reverse else times:
        new = step(inputs[t], state[0] @ w_hh, *state, *b_hn)  # type: ignore[operator]
        if lengths is None:
            outputs[t], state = new[0], new
        else:  # past its length, a sample outputs zero and keeps its state
            live = (t < lengths)[:, None]
            outputs[t] = where(live, new[0], 0)
            state = tuple(where(live, now, old) for now, old in zip(new, state, strict=True))
    return stack([*(outputs[t] for t in times), *state], axis=1)


def _blocks(x: Tensor, count: int) -> list[Tensor]:
    hidden = x.shape[1] // count
    return [x[:, block * hidden : (block + 1) * hidden] for block in range(count)]
