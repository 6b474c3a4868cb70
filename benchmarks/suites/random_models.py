"""Training steps of models drawn at random, so that no kernel can be tuned to a list of shapes."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random

import numpy as np

from benchmarks.harness.arithmetic import multiply_adds, output_shape
from benchmarks.suites import Suite
from benchmarks.suites.models import classifying
from benchmarks.workload import Workload
from tinylip import nn
from tinylip.nn.recurrent import Recurrent
from tinylip_kernels.geometry import Shape

MAX_MULTIPLY_ADDS = 4e9  # in a step; a larger model is drawn again, to keep the race short
CELLS = nn.LSTM, nn.GRU, nn.RNN
Model = tuple[str, nn.Sequential, Shape]  # its name, its layers, and the shape of its input


def random_models(seed: int, count: int) -> Suite:
    """The kinds alternate. With a random kind, the size limit would leave few 3D models."""
    rng, lstm = Random(seed), partial(_recurrent, [nn.LSTM])
    kinds = partial(_conv_pool, 3), lstm, partial(_conv_pool, 2), partial(_recurrent, CELLS)
    suite: dict[str, Callable[[], Workload]] = {}
    while len(suite) < count:
        name, body, shape = kinds[len(suite) % len(kinds)](rng)
        model = nn.Sequential(*body, nn.Dense(output_shape(body, shape)[1], rng.randint(2, 60)))
        if multiply_adds(Workload(model, np.broadcast_to(0, shape))) <= MAX_MULTIPLY_ADDS:
            suite[f"{'×'.join(map(str, shape))} {name}"] = partial(classifying, model, shape)
    return suite


def _conv_pool(dims: int, rng: Random) -> Model:
    kernel = rng.choice([3, 3, 3, 5])
    size = [rng.randint(4, 30)] * (dims == 3) + [rng.randint(9, 64), rng.randint(9, 64)]
    channels = rng.choice([1, 3, _random_size(rng, 1, 96)])
    shape = _random_size(rng, 1, 64), *size, channels
    padding = rng.choice(["same", "same", "valid"])
    conv, pool = (nn.Conv2D, nn.MaxPool2D) if dims == 2 else (nn.Conv3D, nn.MaxPool3D)
    layers: list[nn.Module] = []
    widths = []
    for width in sorted(rng.randint(1, 96) for _ in range(rng.randint(1, 3))):
        size = [(side - (kernel - 1) * (padding == "valid")) // 2 for side in size]
        if min(size) < 1:
            break
        layers += [conv(channels, width, kernel, padding=padding), nn.ReLU(), pool(2)]
        widths.append(channels := width)
    if not layers:
        return _conv_pool(dims, rng)
    name = f"conv{dims}d k{kernel} {padding} {'-'.join(map(str, widths))}"
    return name, nn.Sequential(*layers, nn.Flatten()), shape


def _recurrent(cells: Sequence[type[Recurrent]], rng: Random) -> Model:
    cell, bidirectional = rng.choice(cells), rng.random() < 0.3
    shape = _random_size(rng, 1, 64), _random_size(rng, 5, 300), _random_size(rng, 1, 300)
    widths = [rng.randint(8, 128) for _ in range(rng.randint(1, 2))]
    inputs = [shape[2], widths[0] * (1 + bidirectional)]
    layers = [cell(inputs[n], h, n + 1 < len(widths), bidirectional) for n, h in enumerate(widths)]
    name = f"{'bi' * bidirectional}{cell.cell} {'-'.join(map(str, widths))}"
    return name, nn.Sequential(*layers), shape


def _random_size(rng: Random, low: int, high: int) -> int:
    """Uniform in the square root, so that small sizes turn up often and large ones still do."""
    return round(rng.uniform(low**0.5, high**0.5) ** 2)
