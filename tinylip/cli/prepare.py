"""`tinylip prepare`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tinylip.cli import options
from tinylip.cli.output import say, show
from tinylip.errors import InputError


def prepare(
    source: Annotated[
        Path, Argument(help="WORD/clip folders, a CSV file, GRID, MIRACL-VC1, LRW or UCF101.")
    ],
    out: Annotated[Path, Option(help="The folder for the prepared clips.")],
    crop: options.Crop = None,
    box: options.Box = None,
    words: options.Words = None,
    speakers: options.Speakers = None,
    size: Annotated[
        str | None, Option(metavar="HEIGHTxWIDTH", help="Of the crops; 30x60 by default.")
    ] = None,
    fps: Annotated[
        float | None, Option(help="Frames a second to store; 25, or 15 for MIRACL-VC1.")
    ] = None,
    folder_fps: Annotated[float | None, Option(help="The frame rate of image folders.")] = None,
    workers: Annotated[
        int | None, Option(min=1, max=256, help="Processes; by default one for each core.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace other prepared data.")] = False,
) -> None:
    """Crop the mouths out of a set of videos. Run it again to go on, or to pick up changes."""
    from tinylip.lipreading import data
    from tinylip.lipreading.data.sheet import SHEET

    sides = options.parse_numbers(size, 2, "--size", "HEIGHTxWIDTH, such as 30x60")
    height, width = sides or (None, None)
    settings = options.for_data(crop, box, words, speakers)
    settings |= {"height": height, "width": width, "fps": fps, "folder_fps": folder_fps}
    settings |= {"overwrite": overwrite, "workers": workers}
    try:
        clips = data.prepare(source, out, progress=True, **settings)
    except KeyboardInterrupt:
        say("Interrupted. The same command goes on from here.")
        raise typer.Exit(130) from None
    show(clips.summary())
    try:
        notes = data.split_data(clips).notes
    except InputError as error:  # such data can still be evaluated on
        notes = (f"Not enough to train on: {error}",)
    for note in notes:
        show(note)
    typer.echo(f"Check the crops in {typer.format_filename(out / SHEET)}")
