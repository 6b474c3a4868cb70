"""A run as one file for other software, with its labels and preprocessing inside."""

import json
import os
from dataclasses import replace
from typing import Literal

import numpy as np
import safetensors.numpy

from tinylip.errors import InputError
from tinylip.lipreading.runs.run import MOST_PIXELS, Run, load_run
from tinylip.training.export import to_onnx, to_torch


def export(
    run: Run | str | os.PathLike[str],
    form: Literal["onnx", "torch"] = "onnx",
    frames: int | None = None,
) -> bytes:
    """The bytes of an ONNX file, or of a safetensors file in PyTorch's layouts.

    Each entry of its metadata is JSON: model, labels, clip_shape, preprocessing, temperature, and
    inputs, which says how to make the model's arguments from the mouth crops.

    Args:
        frames: for a model that reads clips of any length, the length that the file is to take.
    """
    if form not in ("onnx", "torch"):
        raise InputError(f"the form must be 'onnx' or 'torch', not {form!r}")
    run = load_run(run)
    if frames is not None and frames != run.clip_shape[0]:
        run = _with_frames(run, frames)
    manifest = run.manifest() | {"inputs": run.recipe.input_note}
    names = "model", "labels", "clip_shape", "preprocessing", "temperature", "inputs"
    metadata = {name: json.dumps(manifest[name]) for name in names}
    if form == "torch":
        return safetensors.numpy.save(to_torch(run.model), metadata | {"format": "pt"})
    frames, *size = run.clip_shape
    random = np.random.default_rng(0)
    lengths = [max(frames - shorter, 1) for shorter in range(5)]
    clips = [random.integers(256, size=(length, *size), dtype=np.uint8) for length in lengths]
    batch = run.recipe.batch(clips, run.clip_shape)
    inputs = dict(zip(run.recipe.input_names, batch, strict=True))
    return to_onnx(run.model, inputs, "logits", metadata)


def _with_frames(run: Run, frames: int) -> Run:
    own, height, width = run.clip_shape
    (clips, *_) = run.recipe.batch([np.zeros((own + 1, height, width), np.uint8)], run.clip_shape)
    if clips.shape[1] == own:
        raise InputError(f"this model always reads {own} frames, so `frames` does not apply")
    if not 1 <= frames <= (most := MOST_PIXELS // (16 * height * width)):
        raise InputError(f"`frames` must be 1 to {most:,}, not {frames}")
    return replace(run, clip_shape=(frames, height, width))
