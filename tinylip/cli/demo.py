"""`tinylip demo`: the whole pipeline on drawn mouths, with no download."""

import shlex
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Option

from tinylip.cli import options
from tinylip.cli.output import print_table
from tinylip.errors import InputError
from tinylip.text import printable

EPOCHS = {"cnn3d": 10, "lstm": 40}
NEXT_STEPS = """
These clips are synthetic, and far easier than real lips: the scores show only that the engine
learns. For real video, film each word 20 times or more as my-words/WORD/clip.mp4, or get GRID
(https://doi.org/10.5281/zenodo.3625687), and then:

  tinylip train my-words --out my-run
  tinylip predict my-run new-clip.mp4"""


def demo(
    out: Annotated[Path | None, Option(help="A new folder to keep the videos and runs in.")] = None,
    epochs: Annotated[int | None, Option(min=1, help="For each model.")] = None,
    seed: Annotated[int, Option(min=0, help="For the clips and the training.")] = 0,
    device: options.Device = "cpu",
) -> None:
    """Draw synthetic talking mouths, train a CNN and an LSTM on them, and show the results."""
    from tinylip import lipreading
    from tinylip.lipreading.data import DEMO_WORDS, render_words
    from tinylip_kernels.backends import to_device

    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is already in use. Give --out a new or empty folder")
    to_device(np.zeros(1), device)
    with ExitStack() as stack:
        folder = out or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tinylip-")))
        typer.echo(
            f"Drawing synthetic mouths that say {len(DEMO_WORDS)} made-up words. Every word has "
            "the same three mouth shapes,\nso only the order of the frames tells them apart."
        )
        videos = render_words(folder / "videos", seed=seed)
        data = lipreading.prepare(videos, folder / "data", crop="none", progress=True)
        rows = [["model", "parameters", "training", "on a speaker whom it has never seen"]]
        for name, default in EPOCHS.items():
            typer.echo(f"\nTraining {name}. The first time, its kernels are compiled.")
            started = time.monotonic()
            how: dict[str, Any] = {"seed": seed, "epochs": epochs or default, "device": device}
            kept = out and out / name
            run = lipreading.train(data, kept, name, split="unseen-speakers", progress=True, **how)
            assert run.evaluation is not None
            size = sum(x.size for x in run.model.parameters())
            seconds = f"{time.monotonic() - started:.0f} s"
            rows.append([name, f"{size:,}", seconds, run.evaluation.headline()])
        typer.echo()
        print_table(rows, numbers=range(1, 3))

        tested = data.find(run.split["test"])
        _, firsts = np.unique(data.targets[tested], return_index=True)
        rows = [["synthetic test video", "said", f"read by {name}", "probability"]]
        for index in tested[firsts]:
            result = lipreading.predict(run, videos / data.name(index))
            said = data.labels[data.targets[index]]
            rows.append([data.name(index), said, result.label, f"{result.probability:.0%}"])
        typer.echo()
        print_table(rows, numbers=range(3, 4))
    if out:
        command = shlex.join(["tinylip", "report", str(out / name)])
        typer.echo(f"\nTo look closer: {printable(command)}")
    else:
        typer.echo("\nAdd --out FOLDER to keep the videos, the runs and their pictures.")
    typer.echo(NEXT_STEPS)
