"""`tinylip train`."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from tinylip.cli import options
from tinylip.cli.output import say
from tinylip.errors import InputError
from tinylip.text import printable

setting = partial(Option, rich_help_panel="Settings (each model has its own defaults)")
transfer = partial(Option, rich_help_panel="Transfer learning")


def train(
    context: typer.Context,
    data: Annotated[Path, Argument(help="Prepared data, or anything that `prepare` takes.")],
    out: Annotated[Path, Option(help="The folder for the run.")],
    model: Annotated[str | None, Option(help="`tinylip info` lists them.")] = None,
    seed: Annotated[
        int | None, Option(min=0, help="For the split, weights and order; 0 by default.")
    ] = None,
    split: Annotated[
        Literal["auto", "speaker-dependent", "unseen-speakers"] | None,
        Option(help="auto, the default, is the official split if there is one."),
    ] = None,
    test_speaker: Annotated[str | None, Option(help="Hold out this speaker for testing.")] = None,
    crop: options.Crop = None,
    box: options.Box = None,
    words: options.Words = None,
    speakers: options.Speakers = None,
    device: options.Device = "cpu",
    resume: Annotated[
        bool, Option("--resume", help="Go on with the run in --out, or start it.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    epochs: Annotated[int | None, setting(min=1, help="Passes over the clips.")] = None,
    batch_size: Annotated[
        int | None, setting(min=1, help="Clips in a step, over all MPI ranks.")
    ] = None,
    lr: Annotated[float | None, setting(help="The highest learning rate.")] = None,
    optimizer: Annotated[
        Literal["adam", "adamw", "rmsprop", "sgd"] | None, setting(help="The update rule.")
    ] = None,
    schedule: Annotated[
        Literal["cosine", "plateau", "constant"] | None, setting(help="How the rate changes.")
    ] = None,
    patience: Annotated[
        int | None, setting(min=0, help="Epochs to wait for an improvement; 0 never stops early.")
    ] = None,
    frames: Annotated[int | None, setting(min=1, help="The input's length.")] = None,
    init: Annotated[Path | None, transfer(metavar="RUN", help="Start from this run.")] = None,
    tune: Annotated[
        Literal["all", "last"] | None, transfer(help="The layers to train; all by default.")
    ] = None,
    layers: Annotated[int | None, transfer(min=1, help="How many --tune last trains; 1.")] = None,
    fraction: Annotated[float | None, transfer(help="The share of training clips to use.")] = None,
) -> None:
    """Train a model, and score it on held-out clips. Raw video is prepared and cached first."""
    from tinylip import lipreading
    from tinylip.lipreading.runs.files import CHECKPOINT
    from tinylip.training.fit import Diverged
    from tinylip.training.parallel import join_team

    # Every option above is an argument of `lipreading.train` with the same name.
    arguments = context.params | options.for_data(crop, box, words, speakers)
    again = ["tinylip", "train", str(data), "--out", str(out), "--resume"]
    go_on = printable(shlex.join(again + (["--device", device] if device != "cpu" else [])))
    with join_team(device) as team:
        try:
            run = lipreading.train(**arguments, progress=say, team=team)
        except KeyboardInterrupt:
            if team.leads:
                saved = f"Progress is saved. To go on:\n  {go_on}"
                fresh = "To go on, give the same command with --resume."
                say(f"Interrupted. {saved if (out / CHECKPOINT).exists() else fresh}")
            raise
        except Diverged as error:
            kept = "The last good checkpoint is whole. " if (out / CHECKPOINT).exists() else ""
            advice = f"To go on with a lower one:\n  {go_on} --lr RATE"
            raise InputError(f"{error}. {kept}{advice}") from None
        except OSError as error:
            if not (out / CHECKPOINT).exists():
                raise
            raise InputError(
                f"{error.filename or out}: {error.strerror}. The last checkpoint is whole. "
                f"Once that is put right:\n  {go_on}"
            ) from None
    if team.leads and run.evaluation:
        typer.echo(f"Test: {run.evaluation.headline()}")
        typer.echo(f"The run is in {printable(out)}")
