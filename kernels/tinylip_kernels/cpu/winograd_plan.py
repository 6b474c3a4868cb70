"""Which convolutions gain from Winograd's rules, and how their outputs are cut into tiles."""

from functools import lru_cache
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from tinylip_kernels.geometry import Window

from .memory import ceil_div
from .slabs import Layout, Places, grid, layout, places_of
from .winograd_rules import PLANE


class Tiling(NamedTuple):
    steps: tuple[int, ...]  # in the slab, along the outer axis (0 if there are two) and the others
    planes: int
    members: int  # outputs of a tile that are pooled into one result
    band: int  # tiles that are worked on together
    thin: bool  # few channels: the rule skips the last of three axes, and there is one plane
    outputs: int  # of a tile


Tiled: TypeAlias = tuple[Layout, Tiling, Places]
THIN = 8  # channels at most


@lru_cache(maxsize=128)
def tile(
    window: Window, pool: Window | None, batch: int, channels: int, filters: int
) -> Tiled | None:
    """The slabs with a row for each tile, the tiling and its places; None if it would not pay."""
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
    if thin:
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
    places = places_of(origins, grid(results, gap), out, frames * int(results[0] * gap[0]))
    steps = (0, *(strides * gap)[axes].tolist())[-3:]
    band = 24 if channels * filters < 128 * 128 else 48  # large weights want more use per reading
    tiling = Tiling(
        steps, 1 if thin else points // PLANE, int(pooled.prod()), band, bool(thin), 2 ** len(axes)
    )
    return plan._replace(rows=corners.ravel()), tiling, places


def _share_inside(window: Window) -> float:
    """How many of the taps fall on the input and not on its padding, at a stride of 1."""
    share = 1.0
    for size, kernel, _, dilation, padding, out in zip(*window, strict=True):
        starts = np.arange(kernel) * dilation - padding
        share *= (np.clip(starts + out, 0, size) - np.clip(starts, 0, size)).mean() / out
    return share
