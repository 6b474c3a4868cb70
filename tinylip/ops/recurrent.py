"""RNN, LSTM and GRU over whole sequences. x is (N, T, F), w_ih (F, G·H), w_hh (H, G·H), b (G·H,).

A whole sequence is one node, whose kernels do backpropagation through time by hand. `cells.py`
has the equations.

With `lengths`, each sample stops at its own end (or starts there, in `reverse`), and its outputs
beyond that are zero. So padding changes nothing.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from tinylip.autograd import Grads, Needs, recording
from tinylip.ops._support import integers, replay
from tinylip.ops.cells import unrolled
from tinylip.ops.dense import check_bias
from tinylip.ops.shape import stack
from tinylip.tensor import Operand, Tensor, operands, record
from tinylip_kernels import Array
from tinylip_kernels.backends import kernels_for, watched
from tinylip_kernels.geometry import GATES, STATES

# A layer's history (N, T + S, H) is its T outputs, followed by its S final state vectors.
Part: TypeAlias = Literal["history", "outputs", "last h"]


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
    part: Part = "history",
) -> Tensor:
    """One part of the history. What is not asked for is never stored, nor given a gradient."""
    biases = (b, b_hn) if cell == "gru" else (b,)
    x, w_ih, w_hh, *given = operands(x, w_ih, w_hh, *[v for v in biases if v is not None])
    shape, shapes = x.shape, (w_ih.shape, w_hh.shape)
    if len(shape) != 3:
        raise ValueError(f"the input must have the axes (N, T, F), but has shape {shape}")
    (batch, steps, features), hidden = shape, shapes[1][0] if shapes[1] else 0
    width = GATES[cell] * hidden
    if not hidden or shapes != ((features, width), (hidden, width)):
        raise ValueError(
            f"for an input {shape}, {cell} weights must be ({features}, {GATES[cell]}·H) and "
            f"(H, {GATES[cell]}·H), not {w_ih.shape} and {w_hh.shape}"
        )
    weights = [w_ih, w_hh]
    for position, bias in enumerate(biases):
        size = hidden if position else width
        absent = bias is None
        weights.append(Tensor.wrap(np.zeros_like(x.data, shape=size)) if absent else given.pop(0))
        check_bias(weights[-1:], size)
    ends = None
    if lengths is not None:
        ends = integers("lengths", lengths, (batch,), 0, steps, like=x)
        x = _zero_padding(x, ends)
    initial = [] if state is None else [_stacked(state, (batch, STATES[cell], hidden), like=x)]
    return _layer(cell, ends, bool(reverse), part, x, weights, initial)


def _zero_padding(x: Tensor, lengths: Array) -> Tensor:
    """Padding has a zero gradient, but a NaN in it would still reach W_ih, as 0 · NaN."""

    def backward(grad: Tensor, *_: object) -> Grads:
        return (_zero_padding(grad, lengths),)

    is_real = np.ones_like(lengths, shape=(x.shape[1],)).cumsum() <= lengths[:, None]  # (N, T)
    value = np.where(is_real[..., None], x.data, 0)
    return record("zero padding", value, (x,), backward, lengths=lengths)


def _stacked(state: Sequence[Operand], shape: tuple[int, ...], like: Tensor) -> Tensor:
    (batch, count, hidden), (_, *vectors) = shape, operands(like, *state)
    if [x.shape for x in vectors] != [(batch, hidden)] * count:
        given = [x.shape for x in vectors]
        raise ValueError(f"the state must be {count} of shape {(batch, hidden)}, not {given}")
    return stack(vectors, axis=1)


def _layer(
    cell: str,
    lengths: Array | None,
    reverse: bool,
    part: Part,
    x: Tensor,
    weights: list[Tensor],
    initial: list[Tensor],
) -> Tensor:
    kernels, inputs, steps = kernels_for(x.data), (x, *weights, *initial), x.data.shape[1]
    end = steps + (STATES[cell] if part == "history" else part == "last h")
    rows = range(steps if part == "last h" else 0, end)
    arrays, start = [w.data for w in weights], initial[0].data if initial else None
    y, tape = kernels.recurrent_forward(cell, x.data, arrays, start, lengths, reverse, rows)

    def backward(grad: Tensor, _: Tensor, needs: Needs) -> Grads:
        if recording.get():
            plain = partial(_plain, cell, lengths, reverse, part, len(weights))
            return replay(plain, inputs, grad, needs)
        d_rows = grad.data[:, None] if part == "last h" else grad.data
        of_x, of_weights = needs[0], any(needs[1 : 1 + len(weights)])
        # The tape's layout is that of the back end which wrote it.
        grads = watched(kernels).recurrent_backward(d_rows, tape, of_x, of_weights)
        return [None if d is None else Tensor.wrap(d) for d in grads]

    value = y[:, 0] if part == "last h" else y
    return record(cell, value, inputs, backward, lengths=lengths, reverse=reverse, part=part)


def _plain(
    cell: str, lengths: Array | None, reverse: bool, part: Part, weights: int, *inputs: Tensor
) -> Tensor:
    x, *rest = inputs
    history, steps = (
        unrolled(cell, lengths, reverse, x, rest[:weights], *rest[weights:]),
        x.shape[1],
    )
    if part == "last h":
        return history[:, steps]
    return history[:, :steps] if part == "outputs" else history
