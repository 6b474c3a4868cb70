"""RNN, LSTM and GRU layers, each pass in one call. The time loops are in `time_loop.py`.

Only h·W_hh has to wait for the step before. Every other product covers all the steps at once.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.backends import get_num_threads
from tinylip_kernels.buffers import CACHE_LINE, empty
from tinylip_kernels.geometry import GATES, STATES, Shape, recurrent_weights

from ..dense.blocks import SCRATCH, partial_sums_size, product
from ..dense.gemm import offsets
from ..dense.packing import Strided, pack_shared, transposed
from ..runtime.atomics import package
from ..runtime.memory import (
    NOTHING,
    ceil_div,
    flat,
    float_type,
    lane_count,
    line_start,
    round_up,
    temporary,
)
from ..runtime.tasks import regions, room_for
from ..runtime.threads import WORTH_SHARING, driver, spread
from ..simd.vectors import WIDE, clear, lanes, put
from .time_loop import GROUP, GRU, SAVED, Sizes, steps_backward, steps_forward

GATE_COST = 64  # in multiply-adds
LARGE = 150_000  # entries of W_hh. With few samples, reading this many takes most of a step.


class Plan(NamedTuple):
    """All that follows from the shapes alone."""

    sizes: tuple[Any, ...]  # the fields of `Sizes`
    shapes: tuple[Shape, ...]  # of the weights
    work: int
    lengths: Array  # for when none are given
    scratch: tuple[int, np.dtype[Any]]
    tape_size: int
    forward_size: int  # of the temporary memory of each pass
    backward_size: int
    forward_tables: tuple[Array, Array]  # the rows and depths of h, for the microkernel
    backward_tables: tuple[Array, Array]  # and of dq


def recurrent_forward(
    cell: str,
    x: Array,
    weights: Sequence[Array],
    initial: Array | None,
    lengths: Array | None,
    reverse: bool,
    rows: range,
) -> tuple[Array, Any]:
    dtype, shape, hidden = float_type(x), x.shape, len(weights[1])
    plan = _plan(cell, shape, hidden, rows, bool(reverse), dtype, get_num_threads())
    batch, nothing = shape[0], NOTHING[dtype]
    inputs = flat("x", x, shape, dtype)
    w_ih = flat("W_ih", weights[0], plan.shapes[0], dtype)
    w_hh = flat("W_hh", weights[1], plan.shapes[1], dtype)
    b = flat("the bias", weights[2], plan.shapes[2], dtype)
    b_hn = flat("b_hn", weights[3], plan.shapes[3], dtype) if cell == "gru" else nothing
    start = nothing
    if initial is not None:
        start = flat("the initial state", initial, (batch, STATES[cell], hidden), dtype)
    ends = plan.lengths if lengths is None else flat("lengths", lengths, (batch,), np.int64)
    history, memory = empty((batch, len(rows), hidden), dtype), empty((plan.tape_size,), dtype)
    saved = inputs, w_ih, w_hh, ends, memory
    arrays = history.ravel(), b, b_hn, start, temporary(plan.forward_size, dtype)
    _forward(plan.work, plan.sizes, saved, arrays, plan.forward_tables, scratch=plan.scratch)
    return history, (x, weights, (plan, saved, history.shape, initial))


def recurrent_backward(
    d_history: Array, tape: Any, of_x: bool, of_weights: bool
) -> list[Array | None]:
    x, _, (plan, saved, history_shape, initial) = tape
    dtype = x.dtype
    upstream = flat("d_history", d_history, history_shape, dtype)
    dx = empty(x.shape, dtype) if of_x else None
    d_initial = None if initial is None else empty(initial.shape, dtype)
    d_weights = [empty(shape, dtype) if of_weights else None for shape in plan.shapes]
    wanted = dx, d_initial, *d_weights, None  # the last stands for b_hn, where there is none
    results = [NOTHING[dtype] if d is None else d.ravel() for d in wanted[:6]]
    arrays = *results, upstream, temporary(plan.backward_size, dtype)
    _backward(plan.work, plan.sizes, saved, arrays, plan.backward_tables, scratch=plan.scratch)
    return [dx, *d_weights, d_initial]


@lru_cache(maxsize=256)
def _plan(
    cell: str, shape: Shape, hidden: int, rows: range, reverse: bool, dtype: np.dtype, threads: int
) -> Plan:
    (batch, steps, features), gates, states = shape, GATES[cell], STATES[cell]
    if rows.step != 1 or not 0 <= rows.start <= rows.stop <= steps + states:
        raise ValueError(f"a history of {steps} steps and {states} states has no rows {rows}")
    step, width, total = lane_count(dtype), gates * hidden, batch * steps
    padded, loop_work = round_up(hidden, step), total * width * (hidden + GATE_COST)
    pitch = round_up(width - hidden + padded, step)
    tasks = round_up(ceil_div(batch, GROUP), threads if loop_work >= WORTH_SHARING else 1)
    tasks, step_tasks = min(batch, tasks), 1
    if 0 < batch <= min(GROUP, 4 * threads) and hidden * width >= LARGE:
        tasks, step_tasks = 1, min(threads, 4 * hidden * width // LARGE)
    plane = round_up(ceil_div(batch, max(tasks, 1)) * padded, WIDE * step)

    products = (total, width, features), (features, total, width), (hidden, total, width)
    sums = max(partial_sums_size(*each) for each in (*products, (1, total, width)))
    tape = total * padded, tasks * steps * SAVED[cell] * plane
    forward = hidden * pitch, total * width + step, partial_sums_size(total, features, width)
    backward = width * padded, total * pitch, total * pitch if gates == GRU else 0, 1, sums
    scratch = states * plane, pitch, GROUP * pitch
    counts = batch, steps, features, hidden, gates, states, SAVED[cell], padded, pitch, plane
    settings = rows.start, rows.stop, int(reverse), tasks, step_tasks
    return Plan(
        tuple(Sizes(*counts, *settings, tape, forward, backward, scratch)),
        recurrent_weights(cell, features, hidden),
        loop_work + total * width * features,
        np.full(batch, steps, np.int64),
        (max(SCRATCH, room_for(scratch)), dtype),
        CACHE_LINE + room_for(tape),
        room_for(forward),
        room_for(backward),
        (offsets(GROUP, padded), offsets(hidden, 1)),
        (offsets(GROUP, steps * pitch), offsets(width, 1)),
    )


@driver
def _forward(
    board: Array, fields: Any, saved: Any, arrays: Any, tables: Any, scratch: Array
) -> None:
    sizes, (x, w_ih, w_hh, lengths, memory) = Sizes(*fields), saved
    history, b, b_hn, initial, shared = arrays
    tape = regions(memory[line_start(memory) :], sizes.tape_regions)
    packed, p, sums = regions(shared, sizes.forward_regions)
    total, width = sizes.batch * sizes.steps, sizes.gates * sizes.hidden
    clear(p, total * width, lanes(x))  # the last gate's vector may reach this far

    inputs, weights = Strided(x, 0, sizes.features, 1), Strided(w_ih, 0, width, 1)
    product((board, sums, scratch), p, b, inputs, weights, (total, sizes.features, width))
    pack_shared(board, packed, Strided(w_hh, 0, width, 1), sizes.hidden, width)
    loop = board, history, p, packed, b_hn, initial, lengths
    spread(board, sizes.tasks, package(steps_forward, (sizes, loop, tape, tables, scratch)))


@driver
def _backward(
    board: Array, fields: Any, saved: Any, arrays: Any, tables: Any, scratch: Array
) -> None:
    """A gradient that is not wanted comes as an empty array."""
    sizes, (x, w_ih, w_hh, lengths, memory) = Sizes(*fields), saved
    dx, d_initial, d_w_ih, d_w_hh, d_b, d_b_hn, upstream, shared = arrays
    tape = regions(memory[line_start(memory) :], sizes.tape_regions)
    packed, d_p, d_q, one, sums = regions(shared, sizes.backward_regions)
    d_q = d_q if sizes.gates == GRU else d_p  # the other cells use only p + q
    features, hidden, pitch = sizes.features, sizes.hidden, sizes.pitch
    total, width = sizes.batch * sizes.steps, sizes.gates * hidden
    put(one, 0, 1)

    pack_shared(board, packed, Strided(w_hh, 0, 1, width), width, hidden)
    loop = board, d_p, d_q, d_initial, upstream, packed, lengths
    spread(board, sizes.tasks, package(steps_backward, (sizes, loop, tape, tables, scratch)))

    workspace, no_bias = (board, sums, scratch), x[:0]
    d_ps, d_qs, ones = Strided(d_p, 0, pitch, 1), Strided(d_q, 0, pitch, 1), Strided(one, 0, 0, 0)
    if len(dx):
        weights = transposed(Strided(w_ih, 0, width, 1))
        product(workspace, dx, no_bias, d_ps, weights, (total, width, features))
    if len(d_b):
        inputs, hs = Strided(x, 0, features, 1), Strided(tape[0], 0, sizes.padded, 1)
        product(workspace, d_b, no_bias, ones, d_ps, (1, total, width))
        product(workspace, d_w_hh, no_bias, transposed(hs), d_qs, (hidden, total, width))
        product(workspace, d_w_ih, no_bias, transposed(inputs), d_ps, (features, total, width))
    if len(d_b_hn):
        d_q_new = Strided(d_q, 2 * hidden, pitch, 1)
        product(workspace, d_b_hn, no_bias, ones, d_q_new, (1, total, hidden))
