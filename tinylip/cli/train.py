"""`tinylip train`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from tinylip.cli.output import DeviceOption
from tinylip.cli.prepare import BoxOption, CropOption, SpeakersOption, WordsOption, data_options
from tinylip.errors import InputError
from tinylip.text import printable

TUNING, TRANSFER = "Settings (each model has its own defaults)", "Transfer learning"


def train(
    data: Annotated[Path, typer.Argument(help="Prepared data, or anything that `prepare` takes.")],
    out: Annotated[Path, typer.Option(help="The folder for the run.")],
    model: Annotated[str | None, typer.Option(help="`tinylip info` lists them.")] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="For the split, weights and order; 0 by default.")
    ] = None,
    split: Annotated[
        Literal["auto", "speaker-dependent", "unseen-speakers"] | None,
        typer.Option(help="auto, the default, is the official split if there is one."),
    ] = None,
    test_speaker: Annotated[
        str | None, typer.Option(help="Leave this one speaker out, and test on them.")
    ] = None,
    crop: CropOption = None,
    box: BoxOption = None,
    words: WordsOption = None,
    speakers: SpeakersOption = None,
    device: DeviceOption = "cpu",
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in --out, or start it.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the run in --out.")
    ] = False,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="Passes over the clips.", rich_help_panel=TUNING)
    ] = None,
    batch_size: Annotated[
        int | None,
        typer.Option(min=1, help="Clips in a step, over all MPI ranks.", rich_help_panel=TUNING),
    ] = None,
    lr: Annotated[
        float | None, typer.Option(help="The highest learning rate.", rich_help_panel=TUNING)
    ] = None,
    optimizer: Annotated[
        Literal["adam", "adamw", "rmsprop", "sgd"] | None,
        typer.Option(help="The update rule.", rich_help_panel=TUNING),
    ] = None,
    schedule: Annotated[
        Literal["cosine", "plateau", "constant"] | None,
        typer.Option(help="How the learning rate changes.", rich_help_panel=TUNING),
    ] = None,
    patience: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Stop after so many epochs without improvement; 0 never does.",
            rich_help_panel=TUNING,
        ),
    ] = None,
    frames: Annotated[
        int | None, typer.Option(min=1, help="The input's length.", rich_help_panel=TUNING)
    ] = None,
    init: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="Start from this run.", rich_help_panel=TRANSFER),
    ] = None,
    tune: Annotated[
        Literal["all", "last"] | None,
        typer.Option(help="The layers to train; all by default.", rich_help_panel=TRANSFER),
    ] = None,
    layers: Annotated[
        int | None,
        typer.Option(min=1, help="How many --tune last trains; 1.", rich_help_panel=TRANSFER),
    ] = None,
    fraction: Annotated[
        float | None,
        typer.Option(help="The share of the training clips to use.", rich_help_panel=TRANSFER),
    ] = None,
) -> None:
    """Train a model, and score it on held-out clips. Raw video is prepared and cached first."""
    from tinylip import lipreading
    from tinylip.lipreading.runs import CHECKPOINT
    from tinylip.training.fit import Diverged
    from tinylip.training.parallel import join_team

    again = ["tinylip", "train", str(data), "--out", str(out), "--resume"]
    go_on = printable(shlex.join(again + (["--device", device] if device != "cpu" else [])))
    with join_team(device) as team:
        try:
            run = lipreading.train(
                data,
                out,
                model,
                seed=seed,
                split=split,
                test_speaker=test_speaker,
                fraction=fraction,
                frames=frames,
                init=init,
                tune=tune,
                layers=layers,
                device=device,
                resume=resume,
                overwrite=overwrite,
                progress=True,
                team=team,
                epochs=epochs,
                batch_size=batch_size,
                lr=lr,
                optimizer=optimizer,
                schedule=schedule,
                patience=patience,
                **data_options(crop, box, words, speakers),
            )
        except KeyboardInterrupt:
            if team.leads:
                saved = f"Progress is saved. To go on:\n  {go_on}"
                fresh = "To go on, give the same command with --resume."
                print(
                    "Interrupted.", saved if (out / CHECKPOINT).exists() else fresh, file=sys.stderr
                )
            raise
        except Diverged as error:
            kept = "The last good checkpoint is whole. " if (out / CHECKPOINT).exists() else ""
            raise InputError(
                f"{error}. {kept}To go on with a lower one:\n  {go_on} --lr RATE"
            ) from None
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
