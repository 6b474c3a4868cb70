"""Which kernel runs for a convolution, and why. Read `_fastest_route` from the top.

    unpadded        unpadded.py          matrix products on the input where it lies
    padded          padded.py            matrix products on a zero-padded copy
    scatter         scatter.py           a matrix product, and then col2im
    winograd        winograd/            fewer multiplications for 3×3 and 3×3×3 kernels
    winograd-thin   winograd/thin.py     the same for few channels, in registers
    sparse          pooled/sparse.py     after a max pool, gradients of the winners alone
    picking         pooled/picking.py    the same for few channels, with a filter in each lane

Only shapes decide, so a convolution always rounds the same way on one processor. The constants in
the costs are estimates. `benchmarks/routes.py` times every route, and shows where they mislead.
"""

from functools import lru_cache
from math import prod

import numpy as np

from tinylip_kernels.routes import CONV_ROUTES, forced_route, routes_taken

from ..runtime.memory import ceil_div
from .groups import grouped
from .pooled import picking, sparse
from .shape import Conv, mirror
from .winograd import thin, tiling

PASSES = FORWARD, INPUT_GRAD, WEIGHT_GRAD = "forward", "input gradient", "weight gradient"
FEW_CHANNELS = 4  # up to here, a padded copy costs less than the tables of the unpadded route


def choose_route(pass_: str, conv: Conv) -> tuple[str, bool]:
    """The route's name, and whether its kernel works on `mirror(conv)`."""
    choice = _choose(pass_, conv, forced_route.get())
    if (taken := routes_taken.get()) is not None:
        taken.append(choice[0])
    return choice


def _fastest_route(pass_: str, conv: Conv) -> str:
    # After a max pool, only the winners have a gradient.
    if conv.pool and pass_ != FORWARD:
        if can_run("picking", pass_, conv) and _picking_cycles(conv) < _sparse_cycles(conv):
            return "picking"
        return "sparse"

    # Other routes put one output channel in each SIMD lane, so very few would waste most lanes.
    if pass_ == FORWARD and not conv.pool and _few_filters(conv) and _mirror_pays(conv):
        return "scatter"
    if pass_ == INPUT_GRAD and _few_filters(mirror(conv)):
        return "scatter"

    # Only the unpadded route skips the taps that a transposed convolution's stride leaves out.
    if pass_ == INPUT_GRAD and not _mirror_pays(conv):
        return "unpadded"
    if _is_mirrored("padded", pass_, conv):  # the routes below agree on this
        conv = mirror(conv)

    # Winograd's method wins if its transforms cost less than the multiplications that it saves.
    if thin.fits(conv):
        if pass_ != WEIGHT_GRAD and _thin_cost(conv) <= conv.multiply_adds:
            return "winograd-thin"
    elif tiling.fits(conv) and _winograd_cost(conv) <= _direct_cost(conv):
        return "winograd"

    # The unpadded route copies nothing and skips the padding, but needs many rows in each product.
    if conv.pool or conv.channels <= FEW_CHANNELS or _groups_are_too_small(conv):
        return "padded"
    return "unpadded"


def can_run(route: str, pass_: str, conv: Conv) -> bool:
    if conv.pool and pass_ != FORWARD:
        can_pick = route == "picking" and pass_ == WEIGHT_GRAD and picking.fits(conv)
        return can_pick or route == "sparse"
    has_mirror = max(conv.window.stride) == 1
    match route:
        case "unpadded":
            return not conv.pool
        case "padded":
            return pass_ != INPUT_GRAD or has_mirror
        case "scatter":
            return pass_ == INPUT_GRAD or (pass_ == FORWARD and has_mirror and not conv.pool)
        case "winograd":
            return tiling.fits(conv)
        case "winograd-thin":
            return pass_ != WEIGHT_GRAD and thin.fits(conv if pass_ == FORWARD else mirror(conv))
    return False


@lru_cache(maxsize=512)
def _choose(pass_: str, conv: Conv, forced: str | None) -> tuple[str, bool]:
    if forced and not any(can_run(forced, each, conv) for each in PASSES):
        window, pool = conv.window, f"pool {conv.pool.kernel}" if conv.pool else "no pool"
        raise ValueError(
            f"the route {forced!r} needs {CONV_ROUTES[forced]}. On the axes (T, H, W), this "
            f"convolution has kernel {window.kernel}, stride {window.stride}, dilation "
            f"{window.dilation} and {pool}; it has {conv.channels} → {conv.filters} channels"
        )
    route = forced if forced and can_run(forced, pass_, conv) else _fastest_route(pass_, conv)
    return route, _is_mirrored(route, pass_, conv)


def _is_mirrored(route: str, pass_: str, conv: Conv) -> bool:
    if route == "scatter":  # its kernel computes an input gradient
        return pass_ == FORWARD
    if pass_ == FORWARD or conv.pool:
        return False
    if pass_ == INPUT_GRAD:  # only the unpadded route can also do without the mirror
        return route != "unpadded" or _mirror_pays(conv)
    return _few_filters(conv) and _mirror_pays(conv)  # dW then has the channels in its lanes


# ---- The cost model


def _few_filters(conv: Conv) -> bool:
    """Whether the filters fill at most half a vector, and number at most channels / 4."""
    return 2 * conv.filters <= conv.lanes and 4 * conv.filters <= conv.channels


def _mirror_pays(conv: Conv) -> bool:
    """The mirror has a patch for each input position, so those must not far exceed the outputs."""
    return max(conv.window.stride) == 1 and prod(conv.window.size) <= 2 * prod(conv.window.out)


def _groups_are_too_small(conv: Conv) -> bool:
    """Small groups leave register tiles partly empty. True if the unpadded route so works on 50%
    more rows × taps than the padded one, whose copy counts as one more tap."""
    return grouped(conv, False, conv.lanes).cost > 1.5 * conv.positions * (conv.taps + 1)


def _direct_cost(conv: Conv) -> float:
    """In multiply-adds. Without a pool, the unpadded route can skip the taps on the padding."""
    share_inside = 1.0
    for size, kernel, _, dilation, padding, out in zip(*conv.window, strict=True):
        starts = np.arange(kernel) * dilation - padding
        share_inside *= (np.clip(starts + out, 0, size) - np.clip(starts, 0, size)).mean() / out
    return conv.multiply_adds * (1 if conv.pool else share_inside)


def _winograd_cost(conv: Conv) -> float:
    """In multiply-adds. To transform a tile and move it through memory costs about as much as 10
    more channels and 6 more filters. To transform the weights costs about as much as 32 tiles."""
    products = 16 if conv.taps == 9 else 64
    per_tile = (conv.channels + 10) * (conv.filters + 6)
    return products * (tiling.tile_count(conv) * per_tile + 32 * conv.channels * conv.filters)


def _thin_cost(conv: Conv) -> float:
    """In multiply-adds: 96 products a tile, 30% more for its transforms, and the weights'."""
    return 96 * conv.channels * conv.filters * (1.3 * tiling.tile_count(conv) + 32)


def _picking_cycles(conv: Conv) -> float:
    """For one pooling window: to interleave its input, then a permute for each entry of a patch."""
    assert conv.pool
    interleaving = 2.5 * conv.channels * prod(conv.window.stride) * prod(conv.pool.stride)
    per_vector = 4 + (0.6 + conv.members / 20) * conv.taps * conv.channels
    return interleaving + ceil_div(conv.filters, conv.lanes) * per_vector


def _sparse_cycles(conv: Conv) -> float:
    """For one pooling window: to list each filter's winner, then a load for each of its chunks."""
    _, chunks = sparse.chunked(conv, conv.channels, conv.lanes)
    per_chunk = 0.9 if conv.channels % conv.lanes else 0.45  # across two cache lines: two loads
    return conv.filters * (8 + per_chunk * len(chunks.starts))
