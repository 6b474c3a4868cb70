"""The steps of an RNN, LSTM or GRU. The reference has the equations.

Samples never interact, so each thread takes a group of them through all the steps, and no thread
waits for another. A step is one small matrix product, and then the gates. With few samples and
large weights, the threads share the columns of each product instead.

What a step notes for the backward pass lies in *planes*: one run of memory for each quantity, over
the whole group. A sigmoid or a tanh is then one long loop, even with few hidden units.

Each sample's vectors are padded to whole SIMD vectors. The spare lanes compute on whatever lies
next to their inputs, and nothing reads their results. That saves masking, which is slow.
"""

from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import GATES

from ..dense.gemm import Indirect, Matrix, multiply_shared, panels
from ..runtime.jit import either_side, inline, routine
from ..runtime.memory import round_up
from ..runtime.threads import share
from ..simd.tiles import FOUR, SIX, THREE, read, write
from ..simd.vector_math import flushed, sigmoid, tanh
from ..simd.vectors import WIDE, clear, copy, lanes, load, load_wide, put, splat, store

RNN, GRU, LSTM = GATES["rnn"], GATES["gru"], GATES["lstm"]  # a cell is known by its gates
NOTES = {"rnn": 1, "gru": 4, "lstm": 6}  # h; or r, z, qₙ, n; or i, f, g, o, the old c, tanh c
GROUP = 32  # the most samples in a task


class Sizes(NamedTuple):
    batch: int
    steps: int
    features: int
    hidden: int
    gates: int
    states: int
    notes: int
    tasks: int
    padded: int  # the hidden size, rounded up to whole vectors
    pitch: int  # of a row of gates, with room for the last one's spare lanes
    plane: int
    first_row: int  # the part of the history that is returned
    end_row: int
    reverse: int
    sharers: int  # of each step's product. More than one only if there is one task.


@either_side
def _table_size(sizes: Sizes) -> int:
    return round_up(2 * (GROUP + sizes.pitch), 16)  # an index takes the room of two floats


def scratch_size(sizes: Sizes) -> int:
    return _table_size(sizes) + sizes.states * sizes.plane + (GROUP + 1) * sizes.pitch


@inline
def _fill_table(table: Array, pitch: int) -> None:
    """Where a matrix with a row for each sample has its rows, and then its columns."""
    for n in range(GROUP):
        put(table, n, n * pitch)
    for k in range(len(table) - GROUP):
        put(table, GROUP + k, k)


@inline
def _place(sizes: Sizes, sample: int, row: int) -> int:
    """Where a row of a sample's history lies, or −1 if it is not returned."""
    if not sizes.first_row <= row < sizes.end_row:
        return -1
    return (sample * (sizes.end_row - sizes.first_row) + row - sizes.first_row) * sizes.hidden


@routine
def steps_forward(task: int, worker: int, sizes: Sizes, arrays: Any, scratches: Array) -> None:
    board, history, previous, notes, projected, weights, b_hn, initial, lengths = arrays
    _, steps, _, hidden, gates, states, note_count, tasks, padded, pitch, plane = sizes[:11]
    (first, end), step, width = share(task, tasks, sizes.batch), lanes(notes), gates * hidden
    count = end - first

    # After the table come a plane for each state, the bias of q, and the group's q.
    scratch, split = scratches[worker], _table_size(sizes)
    table, state = scratch[:split].view(np.int64), scratch[split:]
    _fill_table(table, padded)
    bias = Matrix(state, states * plane, 0)
    qs = Matrix(state, bias.at + pitch, pitch)
    clear(state, 0, qs.at + count * pitch)
    copy(state, bias.at + width - hidden, b_hn, 0, len(b_hn))
    for row in range(count * states if len(initial) else 0):
        n, s = divmod(row, states)
        copy(state, s * plane + n * padded, initial, (first * states + row) * hidden, hidden)
    hs = Indirect(state, 0, table, 0, table[GROUP:])

    for time in range(steps):
        t = steps - 1 - time if sizes.reverse else time
        note = (task * steps + time) * note_count * plane
        last = note + (note_count - 1) * plane  # every cell ends with the tanh of this plane
        q = qs if time or len(initial) else bias  # a state of zeros needs no product
        if q.pitch:
            job = qs, bias, hs, panels(weights, 0, hidden, round_up(width, step)), count
            multiply_shared(board, sizes.sharers, job, time % 2 == 0)

        for n in range(count):
            p_at, q_at = ((first + n) * steps + t) * width, q.at + n * q.pitch
            for j in range(0, hidden, step):
                at = note + n * padded + j
                if gates == RNN:
                    total = load(projected, p_at + j, step) + load(state, q_at + j, step)
                    store(notes, at, step, total)
                elif gates == GRU:
                    p_r, p_z, p_n = read(projected, p_at + j, hidden, THREE)
                    q_r, q_z, q_n = read(state, q_at + j, hidden, THREE)
                    write(notes, at, plane, (p_r + q_r, p_z + q_z, q_n, p_n))
                else:
                    p_i, p_f, p_g, p_o = read(projected, p_at + j, hidden, FOUR)
                    q_i, q_f, q_g, q_o = read(state, q_at + j, hidden, FOUR)
                    write(notes, at, plane, (p_i + q_i, p_f + q_f, p_g + q_g, p_o + q_o))

        size = count * padded
        if gates == GRU:
            for gate in range(2):
                _squash(notes, note + gate * plane, size, False)
            for j in range(0, size, step):
                r, _, q_n, p_n = read(notes, note + j, plane, FOUR)
                store(notes, last + j, step, p_n + r * q_n)
        elif gates == LSTM:
            for gate in range(4):
                _squash(notes, note + gate * plane, size, gate == 2)
            for n in range(count):
                for j in range(n * padded, (n + 1) * padded, step):
                    (i, f, g), old_c = (
                        read(notes, note + j, plane, THREE),
                        load(state, plane + j, step),
                    )
                    c = f * old_c + i * g
                    write(notes, note + 4 * plane + j, plane, (old_c, c))
                    store(state, plane + j, step, c if t < lengths[first + n] else old_c)
        _squash(notes, last, size, True)

        for n in range(count):
            before, output = ((first + n) * steps + t) * padded, _place(sizes, first + n, t)
            if t >= lengths[first + n]:
                clear(previous, before, padded)
                clear(history, max(output, 0), hidden if output >= 0 else 0)
                continue
            for j in range(0, hidden, step):
                at = n * padded + j
                old_h, h = load(state, at, step), load(notes, last + at, step)
                if gates == GRU:
                    z = load(notes, note + plane + at, step)
                    h = (1 - z) * h + z * old_h
                elif gates == LSTM:
                    h *= load(notes, note + 3 * plane + at, step)  # the output gate
                store(previous, before + j, step, old_h)
                store(state, at, step, h)
                if output >= 0:
                    store(history, output + j, hidden - j, h)

    for row in range(count * states):
        n, s = divmod(row, states)
        final = _place(sizes, first + n, steps + s)
        if final >= 0:
            copy(history, final, state, s * plane + n * padded, hidden)


@routine
def _squash(notes: Array, start: int, size: int, with_tanh: bool) -> None:
    """Sigmoid or tanh in place. Each is a long chain of results that wait for each other, so
    several vectors go through it side by side."""
    step = WIDE * lanes(notes)
    for at in range(start, start + size, step):
        x = load_wide(notes, at, start + size - at)
        store(notes, at, step, tanh(x) if with_tanh else sigmoid(x))


@routine
def steps_backward(task: int, worker: int, sizes: Sizes, arrays: Any, scratches: Array) -> None:
    board, d_p, d_q, d_initial, upstream, previous, notes, weights, lengths = arrays
    _, steps, _, hidden, gates, states, note_count, tasks, padded, pitch, plane = sizes[:11]
    (first, end), step = share(task, tasks, sizes.batch), lanes(notes)
    count = end - first

    scratch, split = scratches[worker], _table_size(sizes)
    table, d_state = scratch[:split].view(np.int64), scratch[split:]
    _fill_table(table, steps * pitch)
    clear(d_state, 0, states * plane)
    for row in range(count * states):
        n, s = divmod(row, states)
        final = _place(sizes, first + n, steps + s)
        if final >= 0:
            copy(d_state, s * plane + n * padded, upstream, final, hidden)

    for time in range(steps - 1, -1, -1):
        t = steps - 1 - time if sizes.reverse else time
        note = (task * steps + time) * note_count * plane
        for n in range(count):
            row, output = (first + n) * steps + t, _place(sizes, first + n, t)
            if t >= lengths[first + n]:
                clear(d_p, row * pitch, pitch)
                clear(d_q, row * pitch, pitch)
                continue
            # Backwards, so that the lanes which one gate spills onto the next are written over.
            for j in range(padded - step, -1, -step):
                at, p = n * padded + j, row * pitch + j
                d_h = flushed(load(d_state, at, step))
                if output >= 0:
                    d_h += load(upstream, output + j, hidden - j)
                direct = splat(d_q, 0)  # what reaches the old h other than through q
                if gates == RNN:
                    h = load(notes, note + at, step)
                    store(d_p, p, step, d_h * (1 - h * h))
                elif gates == GRU:
                    r, z, q_new, new = read(notes, note + at, plane, FOUR)
                    d_new = d_h * (1 - z) * (1 - new * new)
                    d_r = d_new * q_new * r * (1 - r)
                    d_z = d_h * (load(previous, row * padded + j, step) - new) * z * (1 - z)
                    write(d_p, p, hidden, (d_r, d_z, d_new))
                    write(d_q, p, hidden, (d_r, d_z, d_new * r))
                    direct = d_h * z
                else:
                    i, f, g, o, old_c, squashed = read(notes, note + at, plane, SIX)
                    d_c = load(d_state, plane + at, step) + d_h * o * (1 - squashed * squashed)
                    d_i, d_f = d_c * g * i * (1 - i), d_c * old_c * f * (1 - f)
                    d_g, d_o = d_c * i * (1 - g * g), d_h * squashed * o * (1 - o)
                    write(d_p, p, hidden, (d_i, d_f, d_g, d_o))
                    store(d_state, plane + at, step, flushed(d_c * f))
                store(d_state, at, step, direct)
        if time or len(d_initial):
            d_hs = Matrix(d_state, 0, padded)
            d_qs = Indirect(d_q, (first * steps + t) * pitch, table, 0, table[GROUP:])
            job = d_hs, d_hs, d_qs, panels(weights, 0, gates * hidden, padded), count
            multiply_shared(board, sizes.sharers, job, time % 2 == 0)

    for row in range(count * states if len(d_initial) else 0):
        n, s = divmod(row, states)
        copy(d_initial, (first * states + row) * hidden, d_state, s * plane + n * padded, hidden)
