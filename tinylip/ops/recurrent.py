"""RNN, LSTM and GRU over whole sequences. x is (N, T, F), w_ih (F, G·H), w_hh (H, G·H), b (G·H,).

The input's part of every step is one matrix product. The time loop is one node, whose kernels
do backpropagation through time by hand. `cells.py` has the equations.

With `lengths`, each sample stops at its own end (or starts there, in `reverse`), and its outputs
beyond that are zero. So padding changes nothing.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tinylip.autograd import Grads, Needs, recording
from tinylip.ops._support import integers, replay
from tinylip.ops.cells import unrolled
from tinylip.ops.dense import check_bias, dense
from tinylip.ops.elementwise import where
from tinylip.ops.shape import stack
from tinylip.tensor import Operand, Tensor, operands, record
from tinylip_kernels import Array
from tinylip_kernels.backends import kernels_for
from tinylip_kernels.geometry import GATES, STATES


def rnn(
    x: Operand,
    w_ih: Operand,
    w_hh: Operand,
    b: Operand | None = None,
    state: Operand | None = None,
    lengths: Operand | None = None,
    reverse: bool = False,
) -> tuple[Tensor, Tensor]:
    """A tanh RNN. Returns the outputs (N, T, H) and the final h (N, H)."""
    history = recur("rnn", x, w_ih, w_hh, b, None if state is None else [state], lengths, reverse)
    return history[:, :-1], history[:, -1]


def lstm(
    x: Operand,
    w_ih: Operand,
    w_hh: Operand,
    b: Operand | None = None,
    state: tuple[Operand, Operand] | None = None,
    lengths: Operand | None = None,
    reverse: bool = False,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """An LSTM, with gates in the order i, f, g, o. Returns the outputs and the final (h, c)."""
    history = recur("lstm", x, w_ih, w_hh, b, state, lengths, reverse)
    return history[:, :-2], (history[:, -2], history[:, -1])


def gru(
    x: Operand,
    w_ih: Operand,
    w_hh: Operand,
    b: Operand | None = None,
    state: Operand | None = None,
    lengths: Operand | None = None,
    reverse: bool = False,
    b_hn: Operand | None = None,
) -> tuple[Tensor, Tensor]:
    """A GRU, with gates in the order r, z, n. Returns the outputs and the final h.

    `b_hn` (H,) is the one part of PyTorch's second bias that cannot be added into `b`.
    """
    states = None if state is None else [state]
    history = recur("gru", x, w_ih, w_hh, b, states, lengths, reverse, b_hn)
    return history[:, :-1], history[:, -1]


def recur(
    cell: str,
    x: Operand,
    w_ih: Operand,
    w_hh: Operand,
    b: Operand | None,
    state: Sequence[Operand] | None,
    lengths: Operand | None,
    reverse: bool,
    b_hn: Operand | None = None,
) -> Tensor:
    """The T outputs followed by the cell's S final state vectors: (N, T + S, H)."""
    x, w_ih, w_hh, *extra = operands(x, w_ih, w_hh, *([] if b_hn is None else [b_hn]))
    if x.ndim != 3:
        raise ValueError(f"the input must have the axes (N, T, F), but has shape {x.shape}")
    (batch, steps, features), hidden = x.shape, w_hh.shape[0] if w_hh.ndim else 0
    width = GATES[cell] * hidden
    if not hidden or w_ih.shape != (features, width) or w_hh.shape != (hidden, width):
        raise ValueError(
            f"for an input {x.shape}, {cell} weights must be ({features}, {GATES[cell]}·H) and "
            f"(H, {GATES[cell]}·H), not {w_ih.shape} and {w_hh.shape}"
        )
    check_bias(extra, hidden)
    ends = None
    if lengths is not None:
        ends = integers("lengths", lengths, (batch,), 0, steps, like=x)
        # Padding has a zero gradient, but a NaN in it would still reach W_ih, as 0 · NaN.
        times = np.ones_like(ends, shape=(steps,)).cumsum()
        x = where((times <= ends[:, None])[..., None], x, 0)
    initial = _initial_state(state, (batch, STATES[cell], hidden), like=x)
    return _time_loop(cell, ends, bool(reverse), dense(x, w_ih, b), w_hh, initial, *extra)


def _initial_state(state: Sequence[Operand] | None, shape: tuple[int, ...], like: Tensor) -> Tensor:
    if state is None:
        return Tensor.wrap(np.zeros_like(like.data, shape=shape, order="C"))
    (batch, count, hidden), (_, *vectors) = shape, operands(like, *state)
    if [x.shape for x in vectors] != [(batch, hidden)] * count:
        given = [x.shape for x in vectors]
        raise ValueError(f"the state must be {count} of shape {(batch, hidden)}, not {given}")
    return stack(vectors, axis=1)


def _time_loop(cell: str, lengths: Array | None, reverse: bool, *inputs: Tensor) -> Tensor:
    projected, w_hh, initial, *extra = (x.data for x in inputs)
    kernels = kernels_for(projected)
    b_hn = extra[0] if extra else None
    history, tape = kernels.recurrent_forward(
        cell, projected, w_hh, b_hn, initial, lengths, reverse
    )

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
        if recording.get():
            return replay(partial(unrolled, cell, lengths, reverse), inputs, grad, needs)
        d_projected, d_w_hh, d_b_hn, d_initial = kernels.recurrent_backward(
            cell, grad.data, tape, w_hh, lengths, reverse
        )
        return [Tensor.wrap(d) for d in (d_projected, d_w_hh, d_initial, d_b_hn)[: len(inputs)]]

    return record(cell, history, inputs, backward)
