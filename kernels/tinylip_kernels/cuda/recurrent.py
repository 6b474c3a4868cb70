"""The time loop of an RNN, LSTM or GRU: one launch where W_hh fits in registers."""

from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import GATES, STATES, expect

from .dense import column_sums, matmul
from .device import contiguous, empty, zeros
from .launch import Kernel, kernel

# The widths for which the whole-sequence kernels are compiled, by the size of a float. A thread
# holds that many weights, and a block of 4 × 128 such threads would need more registers than a
# multiprocessor has.
WIDTHS = {4: (16, 32, 64, 96), 8: (16, 32)}
_MEMO_SIZE = {"rnn": 1, "gru": 5, "lstm": 6}  # the fields of Memo in cells.cuh


class Tape(NamedTuple):
    h_before: Array  # (N, T, H): the h that each step started from
    memos: Array  # (N, T, H, memo size)


def recurrent_forward(
    cell: str,
    projected: Array,
    w_hh: Array,
    b_hn: Array | None,
    initial: Array,
    lengths: Array | None,
    reverse: bool,
) -> tuple[Array, Any]:
    (batch, steps, _), hidden, dtype = projected.shape, len(w_hh), projected.dtype
    _check(cell, w_hh, lengths, batch, dtype)
    expect("the projected input", projected, (batch, steps, GATES[cell] * hidden), dtype)
    expect("the initial state", initial, (batch, STATES[cell], hidden), dtype)
    if b_hn is not None:
        expect("b_hn", b_hn, (hidden,), dtype)

    allocate = empty if lengths is None else zeros  # no kernel writes past a sample's length
    history = allocate((batch, steps + STATES[cell], hidden), dtype)
    h_before = allocate((batch, steps, hidden), dtype)
    tape = Tape(h_before, empty((*h_before.shape, _MEMO_SIZE[cell]), dtype))

    if width := _width(w_hh):
        arrays = (projected, w_hh, b_hn, initial, lengths, history, *tape)
        launch = _kernel("forward_sequence", cell, w_hh)
        launch((batch,), (width, GATES[cell]), *arrays, reverse, steps, hidden)
        return history, tape

    projected, state = contiguous(projected), initial.transpose(1, 0, 2).copy()
    launch = _kernel("forward_step", cell, w_hh)
    for t in _times(steps, reverse):
        arrays = (projected, matmul(state[0], w_hh), b_hn, state, lengths, history, *tape)
        launch.for_each(batch * hidden, *arrays, t, steps, hidden)
    history[:, steps:] = state.transpose(1, 0, 2)
    return history, tape


def recurrent_backward(
    cell: str, d_history: Array, tape: Any, w_hh: Array, lengths: Array | None, reverse: bool
) -> tuple[Array, Array, Array | None, Array]:
    (batch, steps, hidden), dtype = tape.h_before.shape, tape.h_before.dtype
    columns = GATES[cell] * hidden
    _check(cell, w_hh, lengths, batch, dtype)
    expect("the memos", tape.memos, (batch, steps, len(w_hh), _MEMO_SIZE[cell]), dtype)
    expect("the gradient", d_history, (batch, steps + STATES[cell], hidden), dtype)

    allocate = empty if lengths is None else zeros
    d_projected = allocate((batch, steps, columns), dtype)
    own_d_q = allocate(d_projected.shape, dtype) if cell == "gru" else None

    if width := _width(w_hh):
        d_initial = empty((batch, STATES[cell], hidden), dtype)
        arrays = (d_history, tape.memos, w_hh, lengths, d_projected, own_d_q, d_initial)
        launch = _kernel("backward_sequence", cell, w_hh)
        launch((batch,), (width, GATES[cell]), *arrays, reverse, steps, hidden)
    else:
        d_history, d_state = contiguous(d_history), d_history[:, steps:].transpose(1, 0, 2).copy()
        dq_now, through_q = empty((batch, columns), dtype), None
        launch = _kernel("backward_step", cell, w_hh)
        for t in _times(steps, not reverse):
            given = (d_history, tape.memos, through_q, d_state, lengths)
            launch.for_each(batch * hidden, *given, d_projected, own_d_q, dq_now, t, steps, hidden)
            through_q = matmul(dq_now, w_hh.T)
        if through_q is not None:
            d_state[0] += through_q
        d_initial = d_state.transpose(1, 0, 2)

    # The weights' gradient has no part in the recurrence, so it is one product over all steps.
    d_q = (d_projected if own_d_q is None else own_d_q).reshape(batch * steps, columns)
    d_w_hh = matmul(tape.h_before.reshape(batch * steps, hidden).T, d_q)
    d_b_hn = column_sums(d_q)[-hidden:] if cell == "gru" else None
    return d_projected, d_w_hh, d_b_hn, d_initial


def _width(w_hh: Array) -> int | None:
    """The narrowest whole-sequence kernel that holds these weights, if any does."""
    return next((width for width in WIDTHS.get(w_hh.itemsize, ()) if width >= len(w_hh)), None)


def _kernel(name: str, cell: str, w_hh: Array) -> Kernel:
    width = _width(w_hh) or 16  # the step kernels make no use of it
    return kernel("recurrent.cu", name, w_hh.dtype, GATES=GATES[cell], WIDTH=width)


def _times(steps: int, backwards: bool) -> range:
    return range(steps)[:: -1 if backwards else 1]


def _check(cell: str, w_hh: Array, lengths: Array | None, batch: int, dtype: Any) -> None:
    expect("w_hh", w_hh, (len(w_hh), GATES[cell] * len(w_hh)), dtype)
    if lengths is not None:
        expect("the lengths", lengths, (batch,), np.int64)
