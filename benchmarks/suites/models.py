"""Training steps and single-clip inference of whole models, as `build_model` makes them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness.arithmetic import output_shape
from benchmarks.suites import Suite
from benchmarks.workload import (
    CTC,
    CrossEntropy,
    SpelledOut,
    SquaredError,
    Workload,
    library_of,
    noise,
    perturbed,
)
from tinylip import nn
from tinylip.lipreading import build_model
from tinylip.lipreading.clips import ClipShape
from tinylip.lipreading.models.frontend import STILL
from tinylip.lipreading.models.parekh import frame_encoder
from tinylip.lipreading.models.pretraining import Decoder
from tinylip_kernels.geometry import Shape


def classifying(model: nn.Module, shape: Shape) -> Workload:
    """A training step on random inputs of this shape, and random labels."""
    batch, classes = output_shape(model, shape)
    labels = np.random.default_rng(0).integers(classes, size=batch)
    return Workload(nn.Sequential(perturbed(model), CrossEntropy(labels)), noise(*shape))


def _heimbach(name: str, clip: ClipShape) -> Workload:
    return classifying(build_model(name, clip, classes=2), (32, *clip, 1))


def _lstm_512() -> Workload:
    model = nn.Sequential(nn.LSTM(100, 512, return_sequences=False), nn.Dense(512, 2))
    return classifying(model, (32, 29, 100))


def _tinylip() -> Workload:
    reader: Any = build_model("tinylip", clip := (8, 24, 32), classes=51)
    reader.duration.freeze()  # the clips come without their durations
    body = _with_motion, reader.frontend.layers, reader.dropout, reader.gru
    head = (lambda outputs: outputs.mean(axis=1)), reader.dropout, reader.classifier
    return classifying(SpelledOut(reader, *body, *head), (32, *clip, 1))


def _lipnet() -> Workload:
    reader: Any = build_model("lipnet", clip := (75, 24, 32), classes=28)
    model = SpelledOut(reader, _with_motion, reader.frontend.layers, reader.context, reader.speller)
    loss = CTC(np.random.default_rng(0).integers(1, 28, (8, 25)), frames=75)
    return Workload(nn.Sequential(perturbed(model), loss), noise(8, *clip, 1))


def _autoencoder() -> Workload:
    """The first phase of `cae-lstm`. At this size the decoder has nothing to trim."""
    encoder, decoder, frames = frame_encoder(28, 72), Decoder(28, 72), noise(16, 28, 72, 1)
    model = nn.Sequential(encoder, SpelledOut(decoder, decoder.layers))
    return Workload(nn.Sequential(perturbed(model), SquaredError(frames)), frames)


def _with_motion(clips: Any) -> Any:
    motion = clips - clips.mean(axis=1, keepdims=True)
    energy = (motion * motion).mean(axis=(1, 2, 3), keepdims=True)
    library = library_of(clips)
    return library.concatenate([clips, motion / library.sqrt(energy + STILL)], axis=-1)


def _inference(build: Callable[[], Workload]) -> Workload:
    step = build()
    assert isinstance(step.model, nn.Sequential)
    return Workload(step.model[0], step.x[:1], "inference")


STEPS: dict[str, Callable[[], Workload]] = {
    "cnn3d": partial(_heimbach, "cnn3d", (29, 30, 60)),
    "cnn3d-small": partial(_heimbach, "cnn3d-small", (15, 15, 15)),
    "lstm": partial(_heimbach, "lstm", (29, 30, 60)),
    "lstm-small": partial(_heimbach, "lstm-small", (15, 15, 15)),
    "lstm-512": _lstm_512,
    "tinylip": _tinylip,
    "lipnet": _lipnet,
    "autoencoder": _autoencoder,
}
INFERENCE: Suite = {name: partial(_inference, build) for name, build in STEPS.items()}
