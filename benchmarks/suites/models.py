"""Training steps and single-clip inference of whole models."""

from functools import partial
from itertools import pairwise

import numpy as np

from benchmarks.harness.arithmetic import output_shape
from benchmarks.suites import Suite
from benchmarks.workload import CrossEntropy, Workload, noise
from tinylip import nn
from tinylip_kernels.geometry import Shape

FULL, SMALL = (29, 30, 60, 1), (15, 15, 15, 1)


def cnn(clip: Shape, filters: Shape, hidden: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for i, o in pairwise((1, *filters)):
        layers += [nn.Conv3D(i, o, 3, padding="same"), nn.ReLU(), nn.MaxPool3D(2)]
    _, features = output_shape(nn.Sequential(*layers, nn.Flatten()), (1, *clip))
    head = nn.Flatten(), nn.Dense(features, hidden), nn.ReLU(), nn.Dense(hidden, 2)
    return nn.Sequential(*layers, *head)


def lstm(inputs: int, first: int, second: int) -> nn.Sequential:
    last = nn.LSTM(first, second, return_sequences=False)
    return nn.Sequential(nn.Flatten(2), nn.LSTM(inputs, first), last, nn.Dense(second, 2))


MODELS = {
    "cnn3d": (lambda: cnn(FULL, (16, 24, 32), 32), FULL),
    "cnn3d-small": (lambda: cnn(SMALL, (8, 16), 16), SMALL),
    "lstm": (lambda: lstm(1800, 16, 32), FULL),
    "lstm-small": (lambda: lstm(225, 16, 16), SMALL),
    "lstm-512": (lambda: nn.Sequential(nn.LSTM(100, 512, False), nn.Dense(512, 2)), (29, 100)),
}


def classifying(model: nn.Module, shape: Shape) -> Workload:
    """A training step on random inputs and labels."""
    batch, classes = output_shape(model, shape)
    labels = np.random.default_rng(0).integers(classes, size=batch)
    return Workload(nn.Sequential(model, CrossEntropy(labels)), noise(*shape))


def _step(name: str) -> Workload:
    build, clip = MODELS[name]
    return classifying(build(), (32, *clip))


def _inference(name: str) -> Workload:
    build, clip = MODELS[name]
    return Workload(build(), noise(1, *clip), "inference")


STEPS: Suite = {name: partial(_step, name) for name in MODELS}
INFERENCE: Suite = {name: partial(_inference, name) for name in MODELS}
