"""Single kernels, called through the public layers: the forward pass and each gradient."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.suites import Suite
from benchmarks.workload import CTC, CrossEntropy, Task, Workload, noise, perturbed
from tinylip import nn
from tinylip_kernels import Array
from tinylip_kernels.geometry import Shape

EACH_GRADIENT: tuple[Task, ...] = "forward", "input gradient", "weight gradient"
BOTH: tuple[Task, ...] = "forward", "backward"
# Our losses compute their gradient in the forward pass, so timing either pass alone would mislead.
TOGETHER: tuple[Task, ...] = ("forward and backward",)


def passes(
    name: str, layer: Callable[[], nn.Module], shape: Shape, tasks: tuple[Task, ...] = EACH_GRADIENT
) -> dict[str, Callable[[], Workload]]:
    """A workload for each task, of `layer()` on a random input of this shape."""

    def build(task: Task) -> Workload:
        return Workload(perturbed(layer()), noise(*shape), task)

    return {f"{name}, {task}": partial(build, task) for task in tasks}


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv3D(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool3D(2))


def _labels(classes: int, *shape: int) -> Array:
    return np.random.default_rng(0).integers(1, classes, shape)


VIDEO, IMAGES, CLIPS = (8, 14, 15, 30, 16), (32, 28, 36, 32), (8, 29, 30, 60, 1)

KERNELS: Suite = {
    **passes("conv3d", lambda: nn.Conv3D(16, 32, 3, padding=1), VIDEO),
    **passes("conv3d small", lambda: nn.Conv3D(8, 16, 3, padding=1), (2, 7, 7, 7, 8)),
    **passes("conv3d 1 channel", lambda: nn.Conv3D(1, 16, 3, padding=1), CLIPS),
    **passes("conv3d strided", lambda: nn.Conv3D(16, 32, 3, 2, 1), VIDEO),
    **passes("conv3d dilated", lambda: nn.Conv3D(16, 32, 3, 1, 2, 2), VIDEO),
    **passes("conv3d transposed", lambda: nn.ConvTranspose3D(32, 16, 4, 2, 1), (8, 7, 7, 15, 32)),
    **passes("conv2d", lambda: nn.Conv2D(32, 64, 3, padding=1), IMAGES),
    **passes("conv2d wide", lambda: nn.Conv2D(128, 192, 3, padding=1), (32, 7, 9, 128)),
    **passes("conv2d 1x1", lambda: nn.Conv2D(32, 64, 1), IMAGES),
    **passes("conv2d 3 channels", lambda: nn.Conv2D(3, 32, 5, 2, 2), (32, 50, 100, 3)),
    **passes("conv2d 1 filter", lambda: nn.Conv2D(32, 1, 3, padding=1), IMAGES),
    **passes("conv2d transposed", lambda: nn.ConvTranspose2D(64, 32, 3, 2, 1, 1), (32, 14, 18, 64)),
    **passes("conv1d", lambda: nn.Conv1D(64, 96, 5, padding=2), (32, 75, 64)),
    **passes("conv relu pool", lambda: _block(16, 24), VIDEO),
    **passes("max pool3d", lambda: nn.MaxPool3D(2), VIDEO, BOTH),
    **passes("max pool2d overlapping", lambda: nn.MaxPool2D(3, 2, 1), IMAGES, BOTH),
    **passes("max pool2d 3 channels", lambda: nn.MaxPool2D(2), (32, 50, 100, 3), BOTH),
    **passes("max pool3d 1 channel", lambda: nn.MaxPool3D(2), CLIPS, BOTH),
    **passes("average pool3d", lambda: nn.AvgPool3D(2), VIDEO, BOTH),
    **passes("batch norm", lambda: nn.BatchNorm(32), IMAGES, BOTH),
    **passes("batch norm", lambda: nn.BatchNorm(32), IMAGES, ("inference",)),
    **passes("batch norm small", lambda: nn.BatchNorm(96), (32, 96), BOTH),
    **passes("dense", lambda: nn.Dense(1024, 1024), (256, 1024)),
    **passes("dense narrow", lambda: nn.Dense(1800, 64), (928, 1800)),
    **passes("dense small", lambda: nn.Dense(64, 32), (32, 64)),
    **passes("rnn", lambda: nn.RNN(64, 64), (32, 75, 64), BOTH),
    **passes("lstm", lambda: nn.LSTM(64, 64), (32, 75, 64), BOTH),
    **passes("lstm 1 sample", lambda: nn.LSTM(64, 128), (1, 300, 64), BOTH),
    **passes("lstm long", lambda: nn.LSTM(64, 128), (64, 300, 64), BOTH),
    **passes("gru 2 ways", lambda: nn.GRU(128, 256, bidirectional=True), (16, 75, 128), BOTH),
    **passes("cross-entropy", lambda: CrossEntropy(_labels(500, 1024)), (1024, 500), TOGETHER),
    **passes("cross-entropy small", lambda: CrossEntropy(_labels(51, 32)), (32, 51), TOGETHER),
    **passes("ctc", lambda: CTC(_labels(28, 32, 30), 75), (32, 75, 28), TOGETHER),
}
