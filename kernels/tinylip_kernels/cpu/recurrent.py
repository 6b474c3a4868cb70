"""RNN, LSTM and GRU, with the whole time loop in one call.

Samples never interact, so each thread takes a group of them through all the steps, and no thread
waits for another. A step is one small matrix product, and then the gates, a vector at a time.
The reference has the equations.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.backends import get_num_threads
from tinylip_kernels.geometry import GATES, STATES

from .dense import matmul
from .gemm import Indirect, Matrix, multiply, offsets, packed_weights, panels
from .memory import ceil_div, empty, flat, float_type, lane_count, round_up
from .norm import column_sums
from .threads import WORTH_SHARING, kernel, share
from .tiles import FOUR, SIX, THREE, read, write
from .vector_math import sigmoid, tanh
from .vectors import clear, copy, lanes, load, splat, store

RNN, GRU, LSTM = GATES["rnn"], GATES["gru"], GATES["lstm"]  # a cell is known by its gates
NOTES = {"rnn": 1, "gru": 4, "lstm": 6}  # vectors that a step leaves for the backward pass
GROUP = 32  # the most samples in a task
GATE_COST = 64  # in multiply-adds


class Sizes(NamedTuple):
    batch: int
    steps: int
    hidden: int
    padded: int  # the hidden size, rounded up to whole vectors
    gates: int
    states: int
    notes: int
    tasks: int


class Plan(NamedTuple):
    """All that follows from the shapes alone."""

    sizes: Sizes
    work: int
    width: int  # of q, rounded up to whole vectors
    lengths: Array  # for when none are given
    forward_tables: tuple[Array, Array]  # where a group's h lies
    backward_tables: tuple[Array, Array]  # where its gradient of q lies


class Tape(NamedTuple):
    plan: Plan
    lengths: Array
    previous: Array  # (N, T, H): the h that each step started from, or zero past the length
    notes: Array  # (T, N, notes, padded)


def recurrent_forward(
    cell: str,
    projected: Array,
    w_hh: Array,
    b_hn: Array | None,
    initial: Array,
    lengths: Array | None,
    reverse: bool,
) -> tuple[Array, Any]:
    dtype, (batch, steps, _), hidden = float_type(projected), projected.shape, len(w_hh)
    plan = _plan(cell, batch, steps, hidden, dtype, get_num_threads())
    _, _, _, padded, gates, states, note_count, tasks = plan.sizes
    inputs = flat("projected", projected, (batch, steps, gates * hidden), dtype)
    weights = flat("w_hh", w_hh, (hidden, gates * hidden), dtype).reshape(hidden, -1)
    start = flat("the initial state", initial, (batch, states, hidden), dtype)
    ends = plan.lengths if lengths is None else flat("lengths", lengths, (batch,), np.int64)
    bias = np.zeros(plan.width, dtype)
    if b_hn is not None:
        bias[(gates - 1) * hidden : gates * hidden] = flat("b_hn", b_hn, (hidden,), dtype)
    history = empty((batch, steps + states, hidden), dtype)
    previous = empty((batch * steps * hidden,), dtype)
    notes = empty((steps * batch * note_count * padded,), dtype)
    arrays = history.ravel(), previous, notes, inputs, packed_weights(weights), bias, start
    settings = (*plan.forward_tables, ends, bool(reverse))
    scratch = GROUP * (states * padded + plan.width)
    _forward(tasks, plan.work, plan.sizes, *arrays, *settings, scratch=(scratch, dtype))
    return history, Tape(plan, ends, previous, notes)


@lru_cache(maxsize=256)
def _plan(cell: str, batch: int, steps: int, hidden: int, dtype: np.dtype, threads: int) -> Plan:
    gates, states, step = GATES[cell], STATES[cell], lane_count(dtype)
    padded, work = round_up(hidden, step), batch * steps * gates * hidden * (hidden + GATE_COST)
    tasks = min(batch, round_up(ceil_div(batch, GROUP), threads if work >= WORTH_SHARING else 1))
    return Plan(
        Sizes(batch, steps, hidden, padded, gates, states, NOTES[cell], tasks),
        work,
        round_up(gates * hidden, step),
        np.full(batch, steps, np.int64),
        (offsets(GROUP, states * padded), offsets(hidden, 1)),
        (offsets(GROUP, steps * gates * hidden), offsets(gates * hidden, 1)),
    )


@kernel
def _forward(
    task: int,
    worker: int,
    sizes: Sizes,
    history: Array,
    previous: Array,
    notes: Array,
    projected: Array,
    weights: Array,
    bias: Array,
    initial: Array,
    row_table: Array,
    depth_table: Array,
    lengths: Array,
    reverse: bool,
    scratches: Array,
) -> None:
    batch, steps, hidden, padded, gates, states, note_count, tasks = sizes
    scratch, step, width = scratches[worker], lanes(history), len(bias)
    first, end = share(task, tasks, batch)
    count = end - first
    clear(scratch, 0, count * states * padded)  # the group's states come first, then its q
    for row in range(count * states):
        copy(scratch, row * padded, initial, (first * states + row) * hidden, hidden)
    hs = Indirect(scratch, 0, row_table, 0, depth_table)
    qs = Matrix(scratch, GROUP * states * padded, width)

    for time in range(steps):
        t = steps - 1 - time if reverse else time
        multiply(qs, Matrix(bias, 0, 0), hs, panels(weights, 0, hidden, width), count)
        for n in range(first, end):
            output, before = (n * (steps + states) + t) * hidden, (n * steps + t) * hidden
            if t >= lengths[n]:
                clear(history, output, hidden)
                clear(previous, before, hidden)
                continue
            state, p, q = (n - first) * states * padded, before * gates, qs.at + (n - first) * width
            note = (t * batch + n) * note_count * padded
            # First the gates, then what depends on them. In one loop the second half would wait
            # for the first, and the processor cannot look far enough ahead to fill that time.
            for j in range(0, hidden, step):
                left, h = hidden - j, load(scratch, state + j, step)
                store(previous, before + j, left, h)
                if gates == RNN:
                    store(
                        notes,
                        note + j,
                        step,
                        load(projected, p + j, left) + load(scratch, q + j, left),
                    )
                elif gates == GRU:
                    p_r, p_z, p_n = read(projected, p + j, hidden, left, THREE)
                    q_r, q_z, q_n = read(scratch, q + j, hidden, left, THREE)
                    r, z = sigmoid(p_r + q_r), sigmoid(p_z + q_z)
                    write(notes, note + j, padded, step, (r, z, q_n, p_n + r * q_n))
                else:
                    p_i, p_f, p_g, p_o = read(projected, p + j, hidden, left, FOUR)
                    q_i, q_f, q_g, q_o = read(scratch, q + j, hidden, left, FOUR)
                    i, f, o = sigmoid(p_i + q_i), sigmoid(p_f + q_f), sigmoid(p_o + q_o)
                    g, old_c = tanh(p_g + q_g), load(scratch, state + padded + j, step)
                    c = f * old_c + i * g
                    store(scratch, state + padded + j, step, c)
                    write(notes, note + j, padded, step, (i, f, g, o, old_c, c))
            for j in range(0, hidden, step):  # every cell ends with the tanh of its last note
                last = note + (note_count - 1) * padded + j
                h = tanh(load(notes, last, step))
                store(notes, last, step, h)
                if gates == GRU:
                    z = load(notes, note + padded + j, step)
                    h = (1 - z) * h + z * load(scratch, state + j, step)
                elif gates == LSTM:
                    h *= load(notes, note + 3 * padded + j, step)  # the output gate
                store(scratch, state + j, step, h)
                store(history, output + j, hidden - j, h)

    for row in range(count * states):
        final = (first + row // states) * (steps + states) + steps + row % states
        copy(history, final * hidden, scratch, row * padded, hidden)


def recurrent_backward(
    cell: str, d_history: Array, tape: Any, w_hh: Array, lengths: Array | None, reverse: bool
) -> tuple[Array, Array, Array | None, Array]:
    plan, ends, previous, notes = tape
    (batch, steps, hidden, padded, gates, states, _, tasks), dtype = plan.sizes, previous.dtype
    upstream = flat("d_history", d_history, (batch, steps + states, hidden), dtype)
    weights = flat("w_hh", w_hh, (hidden, gates * hidden), dtype).reshape(hidden, -1)
    d_projected = empty((batch, steps, gates * hidden), dtype)
    d_q = empty(d_projected.shape, dtype) if gates == GRU else d_projected  # equal in the others
    d_initial = empty((batch, states, hidden), dtype)
    results = d_projected.ravel(), d_q.ravel(), d_initial.ravel()
    arrays = *results, upstream, previous, notes, packed_weights(weights.T)
    settings, scratch = (*plan.backward_tables, ends, bool(reverse)), GROUP * states * padded
    _backward(tasks, plan.work, plan.sizes, *arrays, *settings, scratch=(scratch, dtype))

    d_q = d_q.reshape(batch * steps, gates * hidden)
    d_w_hh = matmul(previous.reshape(batch * steps, hidden).T, d_q)  # all the steps at once
    return d_projected, d_w_hh, column_sums(d_q)[-hidden:] if gates == GRU else None, d_initial


@kernel
def _backward(
    task: int,
    worker: int,
    sizes: Sizes,
    d_projected: Array,
    d_q: Array,
    d_initial: Array,
    upstream: Array,
    previous: Array,
    notes: Array,
    weights: Array,
    row_table: Array,
    depth_table: Array,
    lengths: Array,
    reverse: bool,
    scratches: Array,
) -> None:
    batch, steps, hidden, padded, gates, states, note_count, tasks = sizes
    d_states, step, width = scratches[worker], lanes(d_q), gates * hidden
    first, end = share(task, tasks, batch)
    count = end - first
    clear(d_states, 0, count * states * padded)
    for row in range(count * states):
        final = (first + row // states) * (steps + states) + steps + row % states
        copy(d_states, row * padded, upstream, final * hidden, hidden)

    for time in range(steps):
        t = time if reverse else steps - 1 - time
        for n in range(first, end):
            before = (n * steps + t) * hidden
            if t >= lengths[n]:
                clear(d_projected, before * gates, width)
                clear(d_q, before * gates, width)
                continue
            for j in range(0, hidden, step):
                left, state, p = hidden - j, (n - first) * states * padded + j, before * gates + j
                note = (t * batch + n) * note_count * padded + j
                d_output = load(upstream, (n * (steps + states) + t) * hidden + j, left)
                d_h = load(d_states, state, step) + d_output
                direct = splat(d_q, 0)  # what reaches the old h other than through q
                if gates == RNN:
                    h = load(notes, note, step)
                    store(d_projected, p, left, d_h * (1 - h * h))
                elif gates == GRU:
                    r, z, q_new, new = read(notes, note, padded, step, FOUR)
                    d_new = d_h * (1 - z) * (1 - new * new)
                    d_r = d_new * q_new * r * (1 - r)
                    d_z = d_h * (load(previous, before + j, left) - new) * z * (1 - z)
                    write(d_projected, p, hidden, left, (d_r, d_z, d_new))
                    write(d_q, p, hidden, left, (d_r, d_z, d_new * r))
                    direct = d_h * z
                else:
                    i, f, g, o, old_c, squashed = read(notes, note, padded, step, SIX)
                    d_c = load(d_states, state + padded, step) + d_h * o * (1 - squashed * squashed)
                    d_i, d_f = d_c * g * i * (1 - i), d_c * old_c * f * (1 - f)
                    d_g, d_o = d_c * i * (1 - g * g), d_h * squashed * o * (1 - o)
                    write(d_projected, p, hidden, left, (d_i, d_f, d_g, d_o))
                    store(d_states, state + padded, step, d_c * f)
                store(d_states, state, step, direct)
        d_hs = Matrix(d_states, 0, states * padded)
        d_qs = Indirect(d_q, (first * steps + t) * width, row_table, 0, depth_table)
        multiply(d_hs, d_hs, d_qs, panels(weights, 0, width, padded), count)

    for row in range(count * states):
        copy(d_initial, (first * states + row) * hidden, d_states, row * padded, hidden)
