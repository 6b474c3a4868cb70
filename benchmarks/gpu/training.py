"""Train on the GPU, and score on both devices: `python -m benchmarks.gpu.training [DATA]`."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tinylip as tl
from tinylip import lipreading
from tinylip.lipreading.data import render_words

MODEL = "cnn3d"
ON_REAL_CLIPS: dict[str, Any] = {"epochs": 12}
ON_SYNTHETIC_CLIPS: dict[str, Any] = {"epochs": 15, "batch_size": 8}


def synthetic_clips(folder: Path) -> lipreading.Dataset:
    """Few and small, since they only have to show that the model learns."""
    videos = render_words(folder / "videos", speakers=4, repetitions=4)
    return lipreading.prepare(videos, folder / "data", crop="none", height=8, width=16, workers=1)


def main(data: str | None = None) -> None:
    with TemporaryDirectory() as scratch:
        clips, run = data or synthetic_clips(Path(scratch)), Path(scratch, "run")
        settings = ON_REAL_CLIPS if data else ON_SYNTHETIC_CLIPS
        lipreading.train(clips, run, MODEL, device="cuda", progress=True, **settings)
        on_gpu = json.loads((run / "evaluation.json").read_text("utf-8"))
        print(f"On the GPU: {on_gpu['accuracy']:.1%}, where chance is {on_gpu['chance']:.1%}")
        with tl.use_backend("reference"):  # which needs no compiling
            on_cpu = lipreading.evaluate(run).figures()
        print(f"On the CPU: {on_cpu['accuracy']:.1%}")
    if on_gpu["interval"][0] <= on_gpu["chance"]:
        sys.exit("The model did not learn.")
    if abs(on_gpu["accuracy"] - on_cpu["accuracy"]) > 0.01:
        sys.exit("The devices disagree.")


if __name__ == "__main__":
    main(*sys.argv[1:])
