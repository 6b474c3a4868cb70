"""The winograd route's weight gradient, by the chain rule through its three stages.

Each product is m = v·u, of a transformed input and a transformed weight. So

    dm = (dy₀, dy₀ + dy₁, dy₀ − dy₁, −dy₁)        du = Σ v·dm over the tiles        dW = Gᵀ·du

and the saving is the same as in the forward pass.
"""

from typing import Any

from tinylip_kernels import Array
from tinylip_kernels.backends import get_num_threads
from tinylip_kernels.buffers import empty

from ...dense.blocks import sum_parts
from ...dense.gemm import SINGLE, Indirect, Matrix, Panels, Series, multiply, offsets
from ...runtime.jit import inline
from ...runtime.memory import ceil_div, round_up
from ...runtime.tasks import Job, Task, kernel, share
from ...simd.tiles import FOUR, load_strided, store_strided
from ...simd.vectors import Vector, clear, lanes
from ..shape import Conv
from ..slabs import part_count, read_slabs
from .tiling import Tiling, load_tiles, plan_tiles
from .transforms import PLANE, plane_pitch, transform_band, weight_matrix

BAND = 64  # tiles in one matrix product
LARGEST = 1 << 21  # elements of du in one task
PLANE_GRADIENTS = ((1, 0), (1, 1), (1, -1), (0, -1))  # each plane's factors of dy₀ and dy₁


def weight_grad(conv: Conv, x: Array, dy: Array) -> Array:
    tiling, channels, filters = plan_tiles(conv), conv.channels, conv.filters
    slabs, products, width = tiling.slabs, tiling.planes * PLANE, round_up(filters, conv.lanes)
    outputs = slabs.pieces * slabs.piece_rows
    # A task takes one part of the tiles, and one block of the channels. Each block computes dm
    # again, so there are only as many as the threads or the memory need. They change no rounding.
    parts = part_count(slabs.pieces, 4 * outputs // conv.taps)
    blocks = ceil_div(products * channels * filters, LARGEST)
    blocks = max(blocks, ceil_div(get_num_threads(), parts))
    block = round_up(max(ceil_div(channels, blocks), min(channels, 32)), conv.lanes)
    sums, tasks = empty((parts, *conv.w_shape), conv.dtype), parts * ceil_div(channels, block)
    v_size, dm_size = BAND * plane_pitch(block), BAND * plane_pitch(width)
    du_size = products * (round_up(block * filters, 32) + 16)
    scratch = slabs.size + conv.lanes, v_size, dm_size, BAND * 8 * width, du_size
    tables = offsets(block, 1), offsets(BAND, plane_pitch(block)), weight_matrix(conv.taps, x.dtype)
    job = Job(tasks, 4 * outputs * channels * filters, scratch, conv.dtype, tasks)
    _weight_grad(job, sums.reshape(parts, -1), x, dy, filters, tiling, tables)
    return sum_parts(sums)


@kernel
def _weight_grad(
    task: Task, sums: Array, x: Array, dy: Array, filters: int, tiling: Tiling, tables: Any
) -> None:
    (slab, v, dm, dy_tiles, du), slabs, step = task.scratch, tiling.slabs, lanes(x)
    v_rows, v_depths, (entries, by_product, by_tap) = tables
    block, width, part = len(v_rows), round_up(filters, step), task.number % len(sums)
    first_channel = task.number // len(sums) * block
    channels, du_pitch = min(block, slabs.channels - first_channel), len(du) // len(by_product)
    v_transposed, dm_pitch = Indirect(v, 0, v_rows, v_depths), plane_pitch(width)
    series = Series(PLANE, du_pitch, du_pitch, block, width)
    clear(du, 0, len(du))
    for first, count in read_slabs(slab, x, slabs, range(*share(part, len(sums), slabs.pieces))):
        first_tile, tiles = first // tiling.outputs, count // tiling.outputs
        for band in range(ceil_div(tiles, BAND)):
            start, stop = share(band, ceil_div(tiles, BAND), tiles)
            corners, inputs = tiling.corners[start:stop], slab[first_channel:]
            chosen = range(first_tile + start, first_tile + stop)
            load_tiles(dy_tiles, width, dy, filters, tiling, chosen)
            for plane in range(tiling.planes):
                transform_band(v, block, inputs, corners, tiling.steps, plane, channels)
                for i in range(stop - start):
                    out, at = i * dm_pitch, i * tiling.outputs * width
                    for f in range(0, width, step):
                        _transform_gradients(dm, out + f, dy_tiles, at + f, width, plane)
                total = Matrix(du, plane * PLANE * du_pitch, filters)
                gradients = Panels(dm, 0, step, dm_pitch, stop - start, filters)
                multiply(total, total, v_transposed, gradients, channels, series)

    dw = Matrix(sums[part], first_channel * filters, slabs.channels * filters)  # a row for each tap
    for tap in range(len(by_tap)):
        clear(dw.data, dw.at + tap * dw.pitch, channels * filters)
    every_du = Panels(du, 0, step, du_pitch, len(by_product), channels * filters)
    multiply(dw, dw, Indirect(entries, 0, by_tap, by_product), every_du, len(by_tap), SINGLE)


@inline
def _transform_gradients(dm: Array, out: int, dy: Array, at: int, width: int, plane: int) -> None:
    """One plane of a tile's dm, for one vector of filters."""
    down = 4 * width
    a, b, c, d = load_strided(dy, at, width, FOUR)
    if plane:
        (near, far), (e, f, g, h) = PLANE_GRADIENTS[plane], load_strided(dy, at + down, width, FOUR)
        a, b, c, d = near * a + far * e, near * b + far * f, near * c + far * g, near * d + far * h
    top, bottom = _four_gradients(a, b), _four_gradients(c, d)
    for j in range(4):
        store_strided(dm, out + j * width, down, _four_gradients(top[j], bottom[j]))


@inline
def _four_gradients(first: Vector, second: Vector) -> tuple[Vector, ...]:
    return first, first + second, first - second, 0 - second
