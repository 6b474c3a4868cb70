"""What each convolution route earns: every route that can do a pass, timed in turn.

python benchmarks/routes.py [SECONDS]

Each line has the route that the CPU kernels choose, its time, and every other route's time as a
multiple of that. "unfused" is the convolution and the pool as separate kernels.
"""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from tinylip_kernels import cpu
from tinylip_kernels.cpu.conv.routes import PASSES, can_run, choose_route
from tinylip_kernels.cpu.conv.shape import Conv
from tinylip_kernels.geometry import PerAxis, Shape, conv_window, pool_window, unfold
from tinylip_kernels.routes import CONV_ROUTES, use_conv_route

ROUNDS = 5

# The input's shape, the kernel, the filters, the stride and the fused pool.
LAYERS: dict[str, tuple[Shape, Shape, int, int, PerAxis]] = {
    "cnn3d, layer 1": ((32, 29, 30, 60, 1), (3, 3, 3), 16, 1, 2),
    "cnn3d, layer 2": ((32, 14, 15, 30, 16), (3, 3, 3), 24, 1, 2),
    "tinylip, layer 1": ((32, 8, 24, 32, 2), (3, 3, 3), 16, 1, (1, 2, 2)),
    "autoencoder, layer 1": ((16, 28, 72, 1), (5, 5), 64, 2, 2),
    "autoencoder, layer 4": ((16, 2, 5, 80), (3, 3), 88, 1, 0),
    "ResNet stem": ((8, 112, 112, 3), (7, 7), 64, 2, 0),
    "CIFAR stem": ((32, 32, 32, 3), (3, 3), 16, 1, 0),
    "ResNet, 16 channels": ((32, 32, 32, 16), (3, 3), 16, 1, 0),
    "ResNet, 64 channels": ((32, 16, 16, 64), (3, 3), 64, 1, 0),
    "ResNet, 256 channels": ((32, 4, 4, 256), (3, 3), 256, 1, 0),
    "ResNet, strided": ((32, 8, 8, 128), (3, 3), 256, 2, 0),
    "ResNet, 1×1": ((32, 16, 16, 64), (1, 1), 128, 1, 0),
    "3D, strided": ((8, 14, 15, 30, 16), (3, 3, 3), 32, 2, 0),
    "to one channel": ((16, 28, 72, 32), (3, 3), 1, 1, 0),
    "1D": ((32, 75, 64), (5,), 96, 1, 0),
}


def describe(x: Shape, kernel: Shape, filters: int, stride: int, pool: PerAxis) -> Conv:
    dims, padding = len(kernel), tuple(size // 2 for size in kernel)
    window = conv_window(dims, x, (*kernel, x[-1], filters), stride, padding, 1)
    y = x[0], *unfold(window.out, dims), filters
    pooling = pool_window(dims, y, pool, None, 0, False) if pool else None
    return Conv(window, pooling, (x[0], x[-1], filters), np.dtype(np.float32))


def passes(conv: Conv) -> list[tuple[Callable[[], Any], Callable[[], Any] | None]]:
    """For each pass, its call and, if there is a pool, the same without fusion."""
    normal, window, pool = np.random.default_rng(0).standard_normal, conv.window, conv.pool
    x, w, dy = (normal(shape, "f4") for shape in (conv.x_shape, conv.w_shape, conv.y_shape))
    if pool is None:
        return [
            (lambda: cpu.conv_forward(x, w, None, window), None),
            (lambda: cpu.conv_input_grad(dy, w, window), None),
            (lambda: cpu.conv_weight_grad(x, dy, window), None),
        ]
    _, winners = cpu.conv_pool_forward(x, w, None, window, pool, False)
    _, positions = cpu.max_pool_forward(cpu.conv_forward(x, w, None, window), pool)
    unpooled = cpu.max_pool_backward(dy, positions, pool)  # not timed, as both gradients use it
    return [
        (
            lambda: cpu.conv_pool_forward(x, w, None, window, pool, False),
            lambda: cpu.max_pool_forward(cpu.conv_forward(x, w, None, window), pool),
        ),
        (
            lambda: cpu.conv_pool_input_grad(dy, winners, w, window, pool),
            lambda: cpu.conv_input_grad(unpooled, w, window),
        ),
        (
            lambda: cpu.conv_pool_weight_grad(x, dy, winners, window, pool),
            lambda: cpu.conv_weight_grad(x, unpooled, window),
        ),
    ]


def best_time(name: str, call: Callable[[], Any], seconds: float) -> float:
    times: list[float] = []
    with use_conv_route(name) if name in CONV_ROUTES else nullcontext():
        while len(times) < 2 or sum(times) < seconds:
            start = perf_counter()
            call()
            times.append(perf_counter() - start)
    return min(times)


def main() -> None:
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 0.03  # for each route in each round
    for layer, settings in LAYERS.items():
        conv = describe(*settings)
        for pass_, (call, unfused) in zip(PASSES, passes(conv), strict=True):
            calls = {route: call for route in CONV_ROUTES if can_run(route, pass_, conv)}
            calls |= {"unfused": unfused} if unfused else {}
            rounds = [
                {n: best_time(n, c, seconds) for n, c in calls.items()} for _ in range(ROUNDS)
            ]
            chosen, _ = choose_route(pass_, conv)
            ratios = {name: median(r[name] / r[chosen] for r in rounds) for name in calls}
            others = sorted((ratio, name) for name, ratio in ratios.items() if name != chosen)
            line = f"{layer:22}{pass_:17}{chosen:14}{min(r[chosen] for r in rounds) * 1e3:7.3f} ms"
            print(line, *(f"{name} {ratio:.2f}" for ratio, name in others), sep="   ", flush=True)


if __name__ == "__main__":
    main()
