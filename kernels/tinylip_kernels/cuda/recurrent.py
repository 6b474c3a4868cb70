"""RNN, LSTM and GRU layers. The time loop is one launch where W_hh fits in registers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import GATES, STATES, expect

from .dense import column_sums, matmul
from .device import contiguous, empty, zeros
from .launch import Kernel, kernel

# The numbers of hidden units for which the whole-sequence kernels are compiled, by the bytes in a
# float. Each thread holds that many weights. At 128, the 4 × 128 threads of an LSTM's block would
# need more registers than a multiprocessor has.
WIDTHS = {4: (16, 32, 64, 96), 8: (16, 32)}
_SAVED_SIZE = {"rnn": 1, "gru": 5, "lstm": 6}  # the fields of Saved in cells.cuh


class _Saved(NamedTuple):
    h_before: Array  # (N, T, H): the h that went into each step
    cells: Array  # (N, T, H, fields): a Saved struct for each unit at each step


def recurrent_forward(
    cell: str,
    x: Array,
    weights: Sequence[Array],
    initial: Array | None,
    lengths: Array | None,
    reverse: bool,
    rows: range,
) -> tuple[Array, Any]:
    (batch, steps, features), (w_ih, w_hh, b, *b_hn) = x.shape, weights
    inputs = x.reshape(batch * steps, features)
    projected = matmul(inputs, w_ih, b).reshape(batch, steps, w_ih.shape[1])
    start = zeros((batch, STATES[cell], len(w_hh)), x.dtype) if initial is None else initial
    history, saved = _steps_forward(
        cell, projected, w_hh, b_hn[0] if b_hn else None, start, lengths, reverse
    )
    kept = slice(rows.start, rows.stop)
    return history[:, kept], (x, weights, (cell, inputs, initial, lengths, reverse, kept, saved))


def recurrent_backward(
    d_rows: Array, tape: Any, of_x: bool, of_weights: bool
) -> list[Array | None]:
    _, (w_ih, w_hh, *_), (cell, inputs, initial, lengths, reverse, kept, saved) = tape
    batch, steps, hidden = saved.h_before.shape
    d_history = zeros((batch, steps + STATES[cell], hidden), inputs.dtype)
    expect("the gradient", d_rows, d_history[:, kept].shape, inputs.dtype)
    d_history[:, kept] = d_rows
    *d_gates, d_initial = _steps_backward(cell, d_history, saved, w_hh, lengths, reverse)

    # These gradients have no part in the recurrence, so each is one product over all the steps.
    d_p, d_q = (d.reshape(batch * steps, w_hh.shape[1]) for d in d_gates)
    dx = matmul(d_p, w_ih.T).reshape(batch, steps, len(w_ih)) if of_x else None
    d_weights: list[Array | None] = [None] * (3 + (cell == "gru"))
    if of_weights:
        hs = saved.h_before.reshape(batch * steps, hidden)
        d_weights = [matmul(inputs.T, d_p), matmul(hs.T, d_q), column_sums(d_p)]
        d_weights += [column_sums(d_q)[-hidden:]] if cell == "gru" else []
    return [dx, *d_weights, None if initial is None else d_initial]


def _steps_forward(
    cell: str,
    projected: Array,
    w_hh: Array,
    b_hn: Array | None,
    initial: Array,
    lengths: Array | None,
    reverse: bool,
) -> tuple[Array, _Saved]:
    (batch, steps, _), hidden, dtype = projected.shape, len(w_hh), projected.dtype
    expect("w_hh", w_hh, (hidden, GATES[cell] * hidden), dtype)
    expect("the projected input", projected, (batch, steps, GATES[cell] * hidden), dtype)
    expect("the initial state", initial, (batch, STATES[cell], hidden), dtype)
    if b_hn is not None:
        expect("b_hn", b_hn, (hidden,), dtype)
    if lengths is not None:
        expect("the lengths", lengths, (batch,), np.int64)

    allocate = empty if lengths is None else zeros  # no kernel writes past a sample's length
    history = allocate((batch, steps + STATES[cell], hidden), dtype)
    h_before = allocate((batch, steps, hidden), dtype)
    saved = _Saved(h_before, empty((*h_before.shape, _SAVED_SIZE[cell]), dtype))

    if width := _width(w_hh):
        arrays = (projected, w_hh, b_hn, initial, lengths, history, *saved)
        launch = _kernel("forward_sequence", cell, w_hh)
        launch((batch,), (width, GATES[cell]), *arrays, reverse, steps, hidden)
        return history, saved

    projected, state = contiguous(projected), initial.transpose(1, 0, 2).copy()
    launch = _kernel("forward_step", cell, w_hh)
    for t in reversed(range(steps)) if reverse else range(steps):
        arrays = (projected, matmul(state[0], w_hh), b_hn, state, lengths, history, *saved)
        launch.for_each(batch * hidden, *arrays, t, steps, hidden)
    history[:, steps:] = state.transpose(1, 0, 2)
    return history, saved


def _steps_backward(
    cell: str, d_history: Array, saved: _Saved, w_hh: Array, lengths: Array | None, reverse: bool
) -> tuple[Array, Array, Array]:
    """The gradients of p = x·W_ih + b, of q = h·W_hh, and of the initial state."""
    (batch, steps, hidden), dtype = saved.h_before.shape, saved.h_before.dtype
    columns = GATES[cell] * hidden

    allocate = empty if lengths is None else zeros
    d_projected = allocate((batch, steps, columns), dtype)
    d_q = allocate(d_projected.shape, dtype) if cell == "gru" else None

    if width := _width(w_hh):
        d_initial = empty((batch, STATES[cell], hidden), dtype)
        arrays = (d_history, saved.cells, w_hh, lengths, d_projected, d_q, d_initial)
        launch = _kernel("backward_sequence", cell, w_hh)
        launch((batch,), (width, GATES[cell]), *arrays, reverse, steps, hidden)
    else:
        d_history, d_state = contiguous(d_history), d_history[:, steps:].transpose(1, 0, 2).copy()
        dq_now, through_q = empty((batch, columns), dtype), None
        launch = _kernel("backward_step", cell, w_hh)
        for t in range(steps) if reverse else reversed(range(steps)):
            given = (d_history, saved.cells, through_q, d_state, lengths)
            launch.for_each(batch * hidden, *given, d_projected, d_q, dq_now, t, steps, hidden)
            through_q = matmul(dq_now, w_hh.T)
        if through_q is not None:
            d_state[0] += through_q
        d_initial = d_state.transpose(1, 0, 2)
    return d_projected, d_projected if d_q is None else d_q, d_initial


def _width(w_hh: Array) -> int | None:
    """The narrowest whole-sequence kernel that holds these weights, if any does."""
    return next((width for width in WIDTHS.get(w_hh.itemsize, ()) if width >= len(w_hh)), None)


def _kernel(name: str, cell: str, w_hh: Array) -> Kernel:
    width = _width(w_hh) or 16  # the step kernels ignore it, but the file must compile
    return kernel("recurrent.cu", name, w_hh.dtype, GATES=GATES[cell], WIDTH=width)
