"""Which convolutions gain from Winograd's rules, and how their outputs are cut into tiles."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import Window

from ...runtime.memory import ceil_div
from ..slabs import Slabs, grid, layout
from .rules import PLANE

THIN = 8  # channels at most, for `winograd_thin.py`


class Tiling(NamedTuple):
    slabs: Slabs
    size: int  # a slab's elements
    corners: Array  # where each tile's input starts in the slab
    steps: tuple[int, ...]  # in the slab, along the outer axis (0 if there are two) and the others
    thin: bool
    planes: int
    outputs: int  # of a tile
    members: int  # outputs that are pooled into one result
    places: Array  # each result's position, from its piece's first; huge if it is over an edge
    piece_places: int
    sample_places: int


@lru_cache(maxsize=128)
def tile(
    window: Window, pool: Window | None, batch: int, channels: int, filters: int
) -> Tiling | None:
    """None if the rules do not apply, or would not pay."""
    axes = [axis for axis in range(3) if window.kernel[axis] > 1]
    if len(axes) < 2 or {*window.kernel} - {1, 3} or max(window.stride) > 1:
        return None
    tiled = np.array(window.kernel) > 1
    size, gap = np.where(tiled, 2, 1), np.where(tiled, window.dilation, 1)  # of a tile's outputs
    pooled, out = (np.array(pool.kernel), pool.out) if pool else (np.ones(3, int), window.out)
    if pool and (pool.stride != pool.kernel or gap.max() > 1 or (pooled > size).any()):
        return None
    if (np.diff(pooled[axes]) < 0).any():  # a window's members must be neighbours in the tile
        return None
    # With a dilation d, a tile's outputs lie d apart, and d tiles interleave in a block of 2·d.
    results = size // pooled
    blocks = tuple(map(ceil_div, out, (results * gap).tolist()))
    points, count = 4 ** len(axes), batch * prod(blocks) * prod(gap.tolist())
    direct = batch * prod(out) * int(pooled.prod()) * prod(window.kernel) * channels * filters
    # Besides its products, each point costs transforms and memory traffic, of tiles and weights.
    cost = points * (count * (channels + 10) * (filters + 6) + 32 * channels * filters)
    thin = len(axes) == 3 and gap.max() == 1 and channels <= THIN
    if thin:  # 96 products for each tile, with little traffic beside them
        cost = 96 * channels * filters * (1.3 * count + 32)
    if cost > direct * (1 if pool or thin else _share_inside(window)):
        return None

    block = tuple((size * gap).tolist())
    blocking = Window(window.out, block, block, (1, 1, 1), (0, 0, 0), blocks)
    plan = layout(window, blocking, batch, channels, channels)
    slabs, frames = plan.slabs, blocks[0] // plan.slabs.per_sample
    strides = np.array([prod(slabs.extent[1:]), slabs.extent[2], 1]) * channels
    firsts = grid((frames, *blocks[1:]), results * gap)
    origins = (firsts[:, :, None] + grid(gap)[:, None, :]).reshape(3, -1)
    corners = np.add.outer(np.arange(slabs.per_slab) * slabs.piece_size, strides * pooled @ origins)
    t, h, w = origins[:, :, None] + grid(results, gap)[:, None, :]
    places = np.where((h < out[1]) & (w < out[2]), (t * out[1] + h) * out[2] + w, prod(out))
    return Tiling(
        slabs,
        plan.size,
        corners.ravel(),
        steps=(0, *(strides * gap)[axes].tolist())[-3:],
        thin=bool(thin),
        planes=1 if thin else points // PLANE,
        outputs=2 ** len(axes),
        members=int(pooled.prod()),
        places=places.ravel(),
        piece_places=frames * int(results[0] * gap[0]) * out[1] * out[2],
        sample_places=prod(out),
    )


def _share_inside(window: Window) -> float:
    """How many of the taps fall on the input and not on its padding, at a stride of 1."""
    share = 1.0
    for size, kernel, _, dilation, padding, out in zip(*window, strict=True):
        starts = np.arange(kernel) * dilation - padding
        share *= (np.clip(starts + out, 0, size) - np.clip(starts, 0, size)).mean() / out
    return share
