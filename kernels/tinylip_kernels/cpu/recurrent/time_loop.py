"""The steps of an RNN, LSTM or GRU. The reference has the equations, and defines p and q.

Samples never interact, so each thread takes a group of them through all the steps, and no thread
waits for another. A step is one small matrix product, and then the gates. With few samples and
large weights, the threads share the columns of each product instead.

What a step saves for the backward pass lies in *planes*: one run of memory for each quantity, over
the whole group. A sigmoid or a tanh is then one long loop, even with few hidden units.

Each sample's vectors are padded to whole SIMD vectors. The spare lanes compute on whatever lies
next to their inputs, and nothing reads their results. That avoids masks, which are slow.
"""

from typing import Any, NamedTuple

from tinylip_kernels import Array
from tinylip_kernels.geometry import GATES, Shape

from ..dense.gemm import SINGLE, Indirect, Matrix, Panels, multiply
from ..dense.packing import panels
from ..runtime.atomics import package
from ..runtime.jit import inline, routine
from ..runtime.memory import ceil_div, round_up
from ..runtime.tasks import regions, share
from ..runtime.threads import spread
from ..simd.tiles import FOUR, SIX, THREE, load_strided, store_strided
from ..simd.vector_math import flush_subnormal, sigmoid, tanh
from ..simd.vectors import WIDE, clear, copy, lanes, load, load_wide, splat, store

RNN, GRU, LSTM = GATES["rnn"], GATES["gru"], GATES["lstm"]  # a cell is known by its number of gates
SAVED = {"rnn": 1, "gru": 4, "lstm": 6}  # h; or r, z, qₙ, n; or i, f, g, o, the old c, tanh c
GROUP = 32  # the most samples in a task


class Sizes(NamedTuple):
    batch: int
    steps: int
    features: int
    hidden: int
    gates: int
    states: int
    saved: int  # planes for each step
    padded: int  # the hidden size, rounded up to whole vectors
    pitch: int  # of a row of gates, with room for the last one's spare lanes
    plane: int
    first_row: int  # the part of the history that is returned
    end_row: int
    reverse: int
    tasks: int
    step_tasks: int  # that share each step's product. More than one only if `tasks` is one.
    tape_regions: Shape  # the sizes of: each step's old h; the saved planes
    forward_regions: Shape  # the packed W_hh; p; partial sums
    backward_regions: Shape  # the packed W_hhᵀ; dp; a GRU's dq; the number 1; partial sums
    scratch_regions: Shape  # a plane for each state; the bias of q; the group's q


@inline
def _history_at(sizes: Sizes, sample: int, row: int) -> int:
    """Where a row of a sample's history lies, or −1 if it is not returned."""
    if not sizes.first_row <= row < sizes.end_row:
        return -1
    return (sample * (sizes.end_row - sizes.first_row) + row - sizes.first_row) * sizes.hidden


@routine
def steps_forward(
    task: int, worker: int, sizes: Sizes, loop: Any, tape: Any, tables: Any, scratch: Array
) -> None:
    (board, history, p, weights, b_hn, initial, lengths), (previous, saved) = loop, tape
    _, steps, _, hidden, gates, states, planes, padded, pitch, plane = sizes[:10]
    (first, end), step, width = share(task, sizes.tasks, sizes.batch), lanes(p), gates * hidden
    count = end - first

    state, q_bias, q_rows = regions(scratch[worker], sizes.scratch_regions)
    for array in state, q_bias, q_rows[: count * pitch]:
        clear(array, 0, len(array))
    copy(q_bias, width - hidden, b_hn, 0, len(b_hn))
    hs, bias, qs = Indirect(state, 0, *tables), Matrix(q_bias, 0, 0), Matrix(q_rows, 0, pitch)
    for row in range(count * states if len(initial) else 0):
        n, s = divmod(row, states)
        copy(state, s * plane + n * padded, initial, (first * states + row) * hidden, hidden)

    for time in range(steps):
        t = steps - 1 - time if sizes.reverse else time
        base = (task * steps + time) * planes * plane
        last = base + (planes - 1) * plane  # every cell ends with the tanh of this plane
        q = qs if time or len(initial) else bias  # a state of zeros needs no product
        if q.pitch:
            operands = qs, bias, hs, panels(weights, hidden, round_up(width, step)), count
            _multiply_shared(board, sizes.step_tasks, operands, time % 2 == 0)

        for n in range(count):  # the gates' inputs, from rows into planes
            p_at, q_at = ((first + n) * steps + t) * width, n * q.pitch
            for j in range(0, hidden, step):
                at = base + n * padded + j
                if gates == RNN:
                    total = load(p, p_at + j, step) + load(q.data, q_at + j, step)
                    store(saved, at, step, total)
                elif gates == GRU:
                    p_r, p_z, p_n = load_strided(p, p_at + j, hidden, THREE)
                    q_r, q_z, q_n = load_strided(q.data, q_at + j, hidden, THREE)
                    store_strided(saved, at, plane, (p_r + q_r, p_z + q_z, q_n, p_n))
                else:
                    p_i, p_f, p_g, p_o = load_strided(p, p_at + j, hidden, FOUR)
                    q_i, q_f, q_g, q_o = load_strided(q.data, q_at + j, hidden, FOUR)
                    store_strided(saved, at, plane, (p_i + q_i, p_f + q_f, p_g + q_g, p_o + q_o))

        size = count * padded
        if gates == GRU:
            for gate in range(2):
                _activate(saved, base + gate * plane, size, False)
            for j in range(0, size, step):
                r, _, q_n, p_n = load_strided(saved, base + j, plane, FOUR)
                store(saved, last + j, step, p_n + r * q_n)
        elif gates == LSTM:
            for gate in range(4):
                _activate(saved, base + gate * plane, size, gate == 2)
            for n in range(count):
                for j in range(n * padded, (n + 1) * padded, step):
                    i, f, g = load_strided(saved, base + j, plane, THREE)
                    old_c = load(state, plane + j, step)
                    c = f * old_c + i * g
                    store_strided(saved, base + 4 * plane + j, plane, (old_c, c))
                    store(state, plane + j, step, c if t < lengths[first + n] else old_c)
        _activate(saved, last, size, True)

        for n in range(count):  # the new h, for the samples that have not ended
            before, output = ((first + n) * steps + t) * padded, _history_at(sizes, first + n, t)
            if t >= lengths[first + n]:
                clear(previous, before, padded)
                clear(history, max(output, 0), hidden if output >= 0 else 0)
                continue
            for j in range(0, hidden, step):
                at = n * padded + j
                old_h, h = load(state, at, step), load(saved, last + at, step)
                if gates == GRU:
                    z = load(saved, base + plane + at, step)
                    h = (1 - z) * h + z * old_h
                elif gates == LSTM:
                    h *= load(saved, base + 3 * plane + at, step)  # the output gate
                store(previous, before + j, step, old_h)
                store(state, at, step, h)
                if output >= 0:
                    store(history, output + j, hidden - j, h)

    for row in range(count * states):
        n, s = divmod(row, states)
        final = _history_at(sizes, first + n, steps + s)
        if final >= 0:
            copy(history, final, state, s * plane + n * padded, hidden)


@routine
def _activate(saved: Array, start: int, size: int, with_tanh: bool) -> None:
    """Sigmoid or tanh in place. Each is a long chain of dependent operations, so several
    vectors go through it side by side."""
    step = WIDE * lanes(saved)
    for at in range(start, start + size, step):
        x = load_wide(saved, at, start + size - at)
        store(saved, at, step, tanh(x) if with_tanh else sigmoid(x))


@routine
def steps_backward(
    task: int, worker: int, sizes: Sizes, loop: Any, tape: Any, tables: Any, scratch: Array
) -> None:
    (board, d_p, d_q, d_initial, upstream, weights, lengths), (previous, saved) = loop, tape
    _, steps, _, hidden, gates, states, planes, padded, pitch, plane = sizes[:10]
    (first, end), step = share(task, sizes.tasks, sizes.batch), lanes(saved)
    count, d_state = end - first, regions(scratch[worker], sizes.scratch_regions)[0]
    clear(d_state, 0, len(d_state))
    for row in range(count * states):
        n, s = divmod(row, states)
        final = _history_at(sizes, first + n, steps + s)
        if final >= 0:
            copy(d_state, s * plane + n * padded, upstream, final, hidden)

    for time in range(steps - 1, -1, -1):
        t = steps - 1 - time if sizes.reverse else time
        base = (task * steps + time) * planes * plane
        for n in range(count):
            row, output = (first + n) * steps + t, _history_at(sizes, first + n, t)
            if t >= lengths[first + n]:
                clear(d_p, row * pitch, pitch)
                clear(d_q, row * pitch, pitch)
                continue
            # A gate's spare lanes land on the start of the next gate, so write the starts last.
            for j in range(padded - step, -1, -step):
                at, p = n * padded + j, row * pitch + j
                d_h = flush_subnormal(load(d_state, at, step))
                if output >= 0:
                    d_h += load(upstream, output + j, hidden - j)
                direct = splat(d_q, 0)  # what reaches the old h other than through q
                if gates == RNN:
                    h = load(saved, base + at, step)
                    store(d_p, p, step, d_h * (1 - h * h))
                elif gates == GRU:
                    r, z, q_new, new = load_strided(saved, base + at, plane, FOUR)
                    d_new = d_h * (1 - z) * (1 - new * new)
                    d_r = d_new * q_new * r * (1 - r)
                    d_z = d_h * (load(previous, row * padded + j, step) - new) * z * (1 - z)
                    store_strided(d_p, p, hidden, (d_r, d_z, d_new))
                    store_strided(d_q, p, hidden, (d_r, d_z, d_new * r))
                    direct = d_h * z
                else:
                    i, f, g, o, old_c, tanh_c = load_strided(saved, base + at, plane, SIX)
                    d_c = load(d_state, plane + at, step) + d_h * o * (1 - tanh_c * tanh_c)
                    d_i, d_f = d_c * g * i * (1 - i), d_c * old_c * f * (1 - f)
                    d_g, d_o = d_c * i * (1 - g * g), d_h * tanh_c * o * (1 - o)
                    store_strided(d_p, p, hidden, (d_i, d_f, d_g, d_o))
                    store(d_state, plane + at, step, flush_subnormal(d_c * f))
                store(d_state, at, step, direct)
        if time or len(d_initial):
            d_hs = Matrix(d_state, 0, padded)
            d_qs = Indirect(d_q, (first * steps + t) * pitch, *tables)
            operands = d_hs, d_hs, d_qs, panels(weights, gates * hidden, padded), count
            _multiply_shared(board, sizes.step_tasks, operands, time % 2 == 0)

    for row in range(count * states if len(d_initial) else 0):
        n, s = divmod(row, states)
        copy(d_initial, (first * states + row) * hidden, d_state, s * plane + n * padded, hidden)


@inline
def _multiply_shared(board: Array, tasks: int, operands: Any, backwards: bool) -> None:
    """One step's product, with its columns cut into tasks. Every other step goes `backwards`:
    if the weights overflow the cache, it then starts with those that are still there."""
    if tasks == 1:
        out, start, a, b, rows = operands
        multiply(out, start, a, b, rows, SINGLE)
    else:
        spread(board, tasks, package(_multiply_columns, (tasks, operands, backwards)))


@routine
def _multiply_columns(task: int, _: int, tasks: int, operands: Any, backwards: bool) -> None:
    out, start, a, b, rows = operands
    step = 8 * lanes(b.data)
    first, end = share(task, tasks, ceil_div(b.width, step))
    for block in range(first, end):
        left = (first + end - 1 - block if backwards else block) * step
        at, width = b.at + left // lanes(b.data) * b.across, min(step, b.width - left)
        out_part = Matrix(out.data, out.at + left, out.pitch)
        start_part = Matrix(start.data, start.at + left, start.pitch)
        b_part = Panels(b.data, at, b.across, b.down, b.depth, width)
        multiply(out_part, start_part, a, b_part, rows, SINGLE)
