"""A run as one file for other software, with its labels and preprocessing inside."""

import json
import os
from typing import Literal

import numpy as np
import safetensors.numpy

from tinylip.lipreading.runs import Run, load_run
from tinylip.training.export import to_onnx, to_torch


def export(run: Run | str | os.PathLike[str], form: Literal["onnx", "torch"] = "onnx") -> bytes:
    """The bytes of an ONNX file, or of a safetensors file in PyTorch's layouts.

    Each entry of its metadata is JSON: model, labels, clip_shape, preprocessing, temperature, and
    inputs, which says how to make the model's arguments from the mouth crops.
    """
    run = load_run(run)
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
    return to_onnx(
        run.model, dict(zip(run.recipe.input_names, batch, strict=True)), "logits", metadata
    )
