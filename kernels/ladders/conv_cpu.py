"""A convolution block on the CPU, from the definition to the shipped kernel, one idea a step.

    python kernels/ladders/conv_cpu.py

The block is a 3D convolution, a 2×2×2 max pool and a ReLU: x is (N, T, H, W, C) and w is
(kT, kH, kW, C, F). To stay short, the steps have no bias, padding or stride, and the tiled ones
need F to be a multiple of 32. The shipped kernel has none of these limits.
"""

from collections.abc import Callable
from itertools import product
from math import prod

import numba
import numpy as np
from climb import Problem, Step, climb
from numpy.lib.stride_tricks import sliding_window_view

from tinylip_kernels import Array, cpu, reference
from tinylip_kernels.cpu.simd.tiles import add_outer, load_each, look_up, spaced, store_each
from tinylip_kernels.cpu.simd.vectors import item, lanes, select, splat
from tinylip_kernels.geometry import DEAD, Shape, Window, conv_window, pool_window

FOUR, EIGHT = (0,) * 4, (0,) * 8  # a tuple's length is known when compiling, so its loops unroll


def windows(x: Array, w: Array) -> tuple[Window, Window]:
    conv = conv_window(3, x.shape, w.shape, 1, 0, 1)
    return conv, pool_window(3, (len(x), *conv.out, w.shape[-1]), 2, None, 0, False)


def blank_output(x: Array, w: Array) -> Array:
    return np.zeros((len(x), *windows(x, w)[0].out, w.shape[-1]), x.dtype)


def pool_and_relu(y: Array) -> Array:
    pool = pool_window(3, y.shape, 2, None, 0, False)
    return cpu.relu(cpu.max_pool_forward(y, pool)[0])


# ---- Forward


def _definition(y: Array, x: Array, w: Array) -> None:
    for n, t, i, j, f in np.ndindex(y.shape):
        total = y[n, t, i, j, f]
        for dt, di, dj in np.ndindex(w.shape[:3]):
            for c in range(w.shape[3]):
                total += x[n, t + dt, i + di, j + dj, c] * w[dt, di, dj, c, f]
        y[n, t, i, j, f] = total


def loops(x: Array, w: Array) -> Array:
    """The definition. Each multiply-add costs hundreds of the interpreter's instructions."""
    _definition(y := blank_output(x, w), x, w)
    return pool_and_relu(y)


_compiled_definition = numba.njit(_definition)


def compiled(x: Array, w: Array) -> Array:
    """The same loops as machine code. Each addition still waits for the one before it."""
    _compiled_definition(y := blank_output(x, w), x, w)
    return pool_and_relu(y)


@numba.njit(fastmath={"contract"})
def _filters_innermost(y: Array, x: Array, w: Array) -> None:
    for n, t, i, j in np.ndindex(y.shape[:4]):
        for dt, di, dj in np.ndindex(w.shape[:3]):
            for c in range(w.shape[3]):
                value = x[n, t + dt, i + di, j + dj, c]
                for f in range(w.shape[4]):
                    y[n, t, i, j, f] += value * w[dt, di, dj, c, f]


def reordered(x: Array, w: Array) -> Array:
    """Filters innermost. Those sums are independent and adjacent, so vector instructions apply.

    But every multiply-add now loads and stores its sum.
    """
    _filters_innermost(y := blank_output(x, w), x, w)
    return pool_and_relu(y)


def patch_matrix(x: Array, kernel: Shape) -> Array:
    """One row for each output position, holding a copy of the patch that it reads."""
    patches = sliding_window_view(x, kernel, axis=(1, 2, 3))
    return np.moveaxis(patches, 4, -1).reshape(-1, prod(kernel) * x.shape[-1])


def im2col(x: Array, w: Array) -> Array:
    """One matrix product, which BLAS runs near the peak. But x is first copied 27 times over."""
    y = patch_matrix(x, w.shape[:3]) @ w.reshape(-1, w.shape[-1])
    return pool_and_relu(y.reshape(len(x), *windows(x, w)[0].out, -1))


def tables(x: Array, w: Array) -> tuple[Array, Array]:
    """Entry (r, k) of the patch matrix is x.flat[corners.flat[r] + depths[k]]."""
    _, frame, row, pixel, channel = steps = [stride // x.itemsize for stride in x.strides]
    grid = np.ogrid[*map(slice, (len(x), *windows(x, w)[0].out))]
    t, i, j, c = np.ogrid[*map(slice, w.shape[:4])]
    corners = sum(index * step for index, step in zip(grid, steps, strict=False))
    return corners, (t * frame + i * row + j * pixel + c * channel).ravel()


@numba.njit(inline="always")
def _tile(x: Array, w: Array, rows: Shape, columns: Shape, depths: Array, filters: int):
    """Eight vectors of sums, one for each row and column. They never leave the registers."""
    zero = splat(x, 0)
    sums = (zero, zero, zero, zero, zero, zero, zero, zero)
    for k in range(len(depths)):
        sums = add_outer(sums, x, item(depths, k), rows, load_each(w, k * filters, columns))
    return sums


@numba.njit(inline="always")
def _rows(count: Shape, corners: Array, first: int) -> Shape:
    """The corners of len(count) patches in a row. Past the end, the last one repeats."""
    return look_up(spaced(count, first, len(corners) - 1, 1), corners, 0)


@numba.njit
def _tiles(y: Array, x: Array, w: Array, corners: Array, depths: Array, filters: int) -> None:
    for row in range(0, len(corners), 8):
        for f in range(0, filters, lanes(x)):
            sums = _tile(x, w, _rows(EIGHT, corners, row), (f,), depths, filters)
            store_each(y, f, spaced(EIGHT, row, len(corners) - 1, filters), sums)


def tiled(x: Array, w: Array) -> Array:
    """A tile of sums in registers, as in BLAS, but the patches are read in place."""
    y, (corners, depths) = blank_output(x, w), tables(x, w)
    _tiles(y.ravel(), x.ravel(), w.ravel(), corners.ravel(), depths, w.shape[-1])
    return pool_and_relu(y)


@numba.njit
def _pooled_tiles(
    y: Array, x: Array, w: Array, corners: Array, depths: Array, filters: int
) -> None:
    for window in range(len(corners) // 8):
        for f in range(0, filters, lanes(x)):
            best = splat(x, 0)  # starting from zero is the ReLU
            for member in _tile(x, w, _rows(EIGHT, corners, 8 * window), (f,), depths, filters):
                best = select(member > best, member, best)
            store_each(y, window * filters + f, (0,), (best,))


def fused(x: Array, w: Array, kernel: Callable[..., None] = _pooled_tiles) -> Array:
    """Make each tile one pooling window. Only its maximum is stored, and positions that the pool
    would drop are never computed."""
    (corners, depths), (t, i, j) = tables(x, w), windows(x, w)[1].out
    members = corners[:, : 2 * t, : 2 * i, : 2 * j].reshape(len(x), t, 2, i, 2, j, 2)
    by_window = members.transpose(0, 1, 3, 5, 2, 4, 6).ravel()
    y = np.empty((len(x), t, i, j, w.shape[-1]), x.dtype)
    kernel(y.ravel(), x.ravel(), w.ravel(), by_window, depths, w.shape[-1])
    return y


@numba.njit
def _wide_tiles(y: Array, x: Array, w: Array, corners: Array, depths: Array, filters: int) -> None:
    for window in range(len(corners) // 8):
        for f in range(0, filters, 2 * lanes(x)):
            columns, left, right = (f, f + lanes(x)), splat(x, 0), splat(x, 0)
            for half in range(8 * window, 8 * window + 8, 4):
                sums = _tile(x, w, _rows(FOUR, corners, half), columns, depths, filters)
                for at in range(0, 8, 2):
                    left = select(sums[at] > left, sums[at], left)
                    right = select(sums[at + 1] > right, sums[at + 1], right)
            store_each(y, window * filters, columns, (left, right))


def widened(x: Array, w: Array) -> Array:
    """Four positions by two vectors: the same eight multiply-adds, for six loads."""
    return fused(x, w, _wide_tiles)


def shipped(x: Array, w: Array) -> Array:
    """Fewer multiplications. Winograd's method needs 64 for a pooling window, in place of 216."""
    return cpu.conv_pool_forward(x, w, None, *windows(x, w), True)[0]


FORWARD = (
    Step("Python loops", loops, interpreted=True),
    Step("compile them", compiled),
    Step("filters innermost", reordered),
    Step("one matrix product (im2col)", im2col),
    Step("register tiles, no copy", tiled),
    Step("pool inside the tile", fused),
    Step("wider tiles", widened),
    Step("Winograd (shipped)", shipped),
    Step("threads (shipped)", shipped, threaded=True),
)


# ---- The weights' gradient. `winners` numbers the member of each window that won, or is DEAD.


def dense_backward(x: Array, w: Array, dy: Array, winners: Array) -> Array:
    """As frameworks do it: undo the pool, then dW = patchesᵀ·dy. Seven in eight of dy are zero."""
    full = blank_output(x, w)
    for member, (t, i, j) in enumerate(product(range(2), repeat=3)):
        places = full[:, t::2, i::2, j::2][*map(slice, dy.shape)]
        places[...] = dy * (winners == member)
    return (patch_matrix(x, w.shape[:3]).T @ full.reshape(-1, w.shape[-1])).reshape(w.shape)


@numba.njit(fastmath={"contract"})
def _walk_winners(dw: Array, lines: Array, channels: int, dy: Array, winners: Array) -> None:
    for n, t, i, j, f in np.ndindex(dy.shape):
        won, g = winners[n, t, i, j, f], dy[n, t, i, j, f]
        if won != DEAD:
            frame, row, start = 2 * t + won // 4, 2 * i + won // 2 % 2, (2 * j + won % 2) * channels
            for dt, di in np.ndindex(dw.shape[1:3]):
                run, sums = lines[n, frame + dt, row + di, start:], dw[f, dt, di]
                for k in range(len(sums)):  # one row of a patch is contiguous
                    sums[k] += g * run[k]


def sparse_backward(x: Array, w: Array, dy: Array, winners: Array) -> Array:
    """Skip the zeros: dW[:, f] += dy·patch, for the winners alone."""
    dw = np.zeros((w.shape[-1], *w.shape[:2], w.shape[2] * w.shape[3]), x.dtype)
    _walk_winners(dw, x.reshape(*x.shape[:3], -1), x.shape[-1], dy, winners)
    return np.moveaxis(dw, 0, -1).reshape(w.shape)


def shipped_backward(x: Array, w: Array, dy: Array, winners: Array) -> Array:
    """List one filter's winners first, so that its dW stays in registers while they are summed."""
    return cpu.conv_pool_weight_grad(x, dy, winners, *windows(x, w))[0]


BACKWARD = (
    Step("unpool, then one matrix product", dense_backward),
    Step("walk the winners", sparse_backward),
    Step("dW in registers (shipped)", shipped_backward),
    Step("threads (shipped)", shipped_backward, threaded=True),
)


def problems(x_shape: Shape, w_shape: Shape) -> tuple[Problem, Problem]:
    """The forward problem and the backward one."""
    generator = np.random.default_rng(0)
    x, w = generator.standard_normal(x_shape, "f4"), generator.standard_normal(w_shape, "f4")
    conv, pool = windows(x, w)
    y, winners = reference.conv_pool_forward(x.astype("f8"), w.astype("f8"), None, conv, pool, True)
    dy = generator.standard_normal(y.shape, "f4")
    dw, _ = reference.conv_pool_weight_grad(x.astype("f8"), dy.astype("f8"), winners, conv, pool)
    operations = 2 * len(x) * prod(conv.out) * w.size
    return Problem((x, w), y, operations), Problem((x, w, dy, winners), dw, operations)


if __name__ == "__main__":
    small = problems((2, 5, 4, 7, 3), (3, 2, 3, 3, 32))
    full = problems((4, 14, 15, 30, 16), (3, 3, 3, 16, 32))
    climb("Convolution, pool and ReLU: forward", FORWARD, small[0], full[0])
    climb("The same: the weights' gradient", BACKWARD, small[1], full[1])
