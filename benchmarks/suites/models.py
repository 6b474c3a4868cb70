"""Training steps and single-clip inference of whole models."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.harness.arithmetic import output_shape
from benchmarks.suites import Suite
from benchmarks.workload import CrossEntropy, Workload, noise, perturbed
from tinylip import nn
from tinylip.lipreading import build_model
from tinylip.lipreading.clips import ClipShape
from tinylip_kernels.geometry import Shape

FULL, SMALL = (29, 30, 60), (15, 15, 15)


def _shipped(name: str, clip: ClipShape, classes: int) -> tuple[nn.Module, Shape]:
    return build_model(name, clip, classes), (*clip, 1)


def _lstm_512() -> tuple[nn.Module, Shape]:
    return nn.Sequential(nn.LSTM(100, 512, return_sequences=False), nn.Dense(512, 2)), (29, 100)


# Each gives a model and the shape of one sample.
MODELS: dict[str, Callable[[], tuple[nn.Module, Shape]]] = {
    "cnn3d": partial(_shipped, "cnn3d", FULL, 2),
    "cnn3d-small": partial(_shipped, "cnn3d-small", SMALL, 2),
    "lstm": partial(_shipped, "lstm", FULL, 2),
    "lstm-small": partial(_shipped, "lstm-small", SMALL, 2),
    "lstm-512": _lstm_512,
}


def classifying(model: nn.Module, shape: Shape) -> Workload:
    """A training step on random inputs and labels."""
    batch, classes = output_shape(model, shape)
    labels = np.random.default_rng(0).integers(classes, size=batch)
    return Workload(nn.Sequential(perturbed(model), CrossEntropy(labels)), noise(*shape))


def _step(name: str) -> Workload:
    model, clip = MODELS[name]()
    return classifying(model, (32, *clip))


def _inference(name: str) -> Workload:
    model, clip = MODELS[name]()
    return Workload(perturbed(model), noise(1, *clip), "inference")


STEPS: Suite = {name: partial(_step, name) for name in MODELS}
INFERENCE: Suite = {name: partial(_inference, name) for name in MODELS}
