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

from ..dense.blocks import SCRATCH, product, spare_size
from ..dense.gemm import Strided, pack_shared, transposed
from ..runtime.atomics import package
from ..runtime.memory import NOTHING, ceil_div, flat, float_type, lane_count, line_start, round_up
from ..runtime.threads import WORTH_SHARING, driver, spread
from ..simd.vectors import WIDE, clear, lanes, put
from .time_loop import GROUP, GRU, NOTES, Sizes, scratch_size, steps_backward, steps_forward

GATE_COST = 64  # in multiply-adds
LARGE = 150_000  # entries of W_hh: for a few samples, reading so many is most of a step


class Plan(NamedTuple):
    """All that follows from the shapes alone."""

    sizes: tuple[int, ...]  # the fields of `Sizes`
    shapes: tuple[Shape, ...]  # of the weights
    work: int
    lengths: Array  # for when none are given
    scratch: tuple[int, np.dtype[Any]]
    tape_size: int
    forward_size: int  # of what each pass needs only while it runs
    backward_size: int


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
    w_ih, w_hh, b, *b_hn = [
        flat("a weight", w, expected, dtype)
        for w, expected in zip(weights, plan.shapes, strict=True)
    ]
    start = nothing
    if initial is not None:
        start = flat("the initial state", initial, (batch, STATES[cell], hidden), dtype)
    ends = plan.lengths if lengths is None else flat("lengths", lengths, (batch,), np.int64)
    history, memory = empty((batch, len(rows), hidden), dtype), empty((plan.tape_size,), dtype)
    kept, spare = (inputs, w_ih, w_hh, ends, memory), empty((plan.forward_size,), dtype)
    arrays = history.ravel(), *kept, b, b_hn[0] if b_hn else nothing, start, spare
    _forward(plan.work, plan.sizes, *arrays, scratch=plan.scratch)
    return history, (x, weights, (plan, kept, history.shape, initial))


def recurrent_backward(
    d_history: Array, tape: Any, of_x: bool, of_weights: bool
) -> list[Array | None]:
    x, _, (plan, kept, history_shape, initial) = tape
    dtype = x.dtype
    upstream = flat("d_history", d_history, history_shape, dtype)
    dx = empty(x.shape, dtype) if of_x else None
    d_initial = None if initial is None else empty(initial.shape, dtype)
    d_weights = [empty(shape, dtype) if of_weights else None for shape in plan.shapes]
    wanted = dx, d_initial, *d_weights, None  # the last stands for b_hn, where there is none
    results = [NOTHING[dtype] if d is None else d.ravel() for d in wanted[:6]]
    spare = empty((plan.backward_size,), dtype)
    _backward(plan.work, plan.sizes, upstream, *kept, tuple(results), spare, scratch=plan.scratch)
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
    tasks, sharers = min(batch, tasks), 1
    if 0 < batch <= min(GROUP, 4 * threads) and hidden * width >= LARGE:
        tasks, sharers = 1, min(threads, 4 * hidden * width // LARGE)
    plane = round_up(ceil_div(batch, max(tasks, 1)) * padded, WIDE * step)
    counts = batch, steps, features, hidden, gates, states, NOTES[cell], tasks
    sizes = Sizes(*counts, padded, pitch, plane, rows.start, rows.stop, int(reverse), sharers)
    products = (total, width, features), (features, total, width), (hidden, total, width)
    sums = max(spare_size(*each) for each in (*products, (1, total, width)))
    return Plan(
        tuple(sizes),
        recurrent_weights(cell, features, hidden),
        loop_work + total * width * features,
        np.full(batch, steps, np.int64),
        (max(SCRATCH, scratch_size(sizes)), dtype),
        CACHE_LINE + total * padded + tasks * steps * NOTES[cell] * plane,
        CACHE_LINE + hidden * pitch + total * width + step + spare_size(total, features, width),
        CACHE_LINE + width * padded + total * pitch * (1 + (gates == GRU)) + 1 + sums,
    )


@driver
def _forward(
    board: Array,
    fields: Any,
    history: Array,
    x: Array,
    w_ih: Array,
    w_hh: Array,
    lengths: Array,
    memory: Array,
    b: Array,
    b_hn: Array,
    initial: Array,
    spare: Array,
    scratches: Array,
) -> None:
    sizes = Sizes(*fields)
    total, width = sizes.batch * sizes.steps, sizes.gates * sizes.hidden
    previous, packed = memory[line_start(memory) :], spare[line_start(spare) :]
    notes, projected = previous[total * sizes.padded :], packed[sizes.hidden * sizes.pitch :]
    sums = projected[total * width + lanes(x) :]  # the last gate reads on a little
    clear(projected, total * width, lanes(x))

    inputs, weights = Strided(x, 0, sizes.features, 1), Strided(w_ih, 0, width, 1)
    product((board, sums, scratches), projected, b, inputs, weights, (total, sizes.features, width))
    pack_shared(board, packed, Strided(w_hh, 0, width, 1), sizes.hidden, width)
    arrays = board, history, previous, notes, projected, packed, b_hn, initial, lengths
    spread(board, sizes.tasks, package(steps_forward, (sizes, arrays, scratches)))


@driver
def _backward(
    board: Array,
    fields: Any,
    upstream: Array,
    x: Array,
    w_ih: Array,
    w_hh: Array,
    lengths: Array,
    memory: Array,
    results: Any,
    spare: Array,
    scratches: Array,
) -> None:
    """An empty result is one that nobody wants."""
    sizes, (dx, d_initial, d_w_ih, d_w_hh, d_b, d_b_hn) = Sizes(*fields), results
    features, hidden, pitch = sizes.features, sizes.hidden, sizes.pitch
    total, width = sizes.batch * sizes.steps, sizes.gates * hidden
    previous, packed = memory[line_start(memory) :], spare[line_start(spare) :]
    notes, d_p = previous[total * sizes.padded :], packed[width * sizes.padded :]
    d_q = d_p[total * pitch :] if sizes.gates == GRU else d_p  # the others add p and q
    one, sums = d_q[total * pitch :], d_q[total * pitch + 1 :]
    put(one, 0, 1)

    pack_shared(board, packed, Strided(w_hh, 0, 1, width), width, hidden)
    arrays = board, d_p, d_q, d_initial, upstream, previous, notes, packed, lengths
    spread(board, sizes.tasks, package(steps_backward, (sizes, arrays, scratches)))

    tools, no_bias = (board, sums, scratches), x[:0]
    d_ps, d_qs, ones = Strided(d_p, 0, pitch, 1), Strided(d_q, 0, pitch, 1), Strided(one, 0, 0, 0)
    if len(dx):
        weights = transposed(Strided(w_ih, 0, width, 1))
        product(tools, dx, no_bias, d_ps, weights, (total, width, features))
    if len(d_b):
        inputs, hs = Strided(x, 0, features, 1), Strided(previous, 0, sizes.padded, 1)
        product(tools, d_b, no_bias, ones, d_ps, (1, total, width))
        product(tools, d_w_hh, no_bias, transposed(hs), d_qs, (hidden, total, width))
        product(tools, d_w_ih, no_bias, transposed(inputs), d_ps, (features, total, width))
    if len(d_b_hn):
        product(
            tools, d_b_hn, no_bias, ones, Strided(d_q, 2 * hidden, pitch, 1), (1, total, hidden)
        )
