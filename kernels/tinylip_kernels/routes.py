"""The names of the CPU's convolution routes, and the means to force one or to see which ran.

A *route* is one way to compute a convolution. `cpu/conv/routes.py` chooses among them.
"""

from contextvars import ContextVar

from tinylip_kernels.scopes import Scope

# What each route needs of a convolution.
CONV_ROUTES = {
    "unpadded": "a convolution that is not fused with a max pool",
    "padded": "nothing",
    "scatter": "a convolution that is not fused with a max pool",
    "winograd": "a 3×3 or 3×3×3 kernel at stride 1; a fused pool must be 2×2, 2×2×2 or the like",
    "winograd-thin": "what 'winograd' needs, a 3×3×3 kernel, no dilation and at most 8 channels",
    "sparse": "a fused max pool",
    "picking": "a fused max pool at most 2 long on each axis, whose window fits in a SIMD vector",
}

forced_route: ContextVar[str | None] = ContextVar("forced_route", default=None)
# While this holds a list, each pass of a convolution appends the name of its route.
routes_taken: ContextVar[list[str] | None] = ContextVar("routes_taken", default=None)


def use_conv_route(name: str) -> Scope:
    """Within the block, the CPU kernels compute convolutions by this route.

    A convolution has three passes: forward, input gradient and weight gradient. A pass that the
    route cannot do takes its usual route. If the route can do none of the three, the convolution
    raises a ValueError. The other back ends have no routes, and ignore this.
    """
    if name not in CONV_ROUTES:
        raise ValueError(f"the route must be one of {', '.join(CONV_ROUTES)}; not {name!r}")
    return Scope(forced_route, name)
