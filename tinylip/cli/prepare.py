"""`tinylip prepare`, and the options that it shares with commands that take raw video."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tinylip.errors import InputError

CropOption = Annotated[
    Literal["face", "fixed", "none"] | None,
    typer.Option(
        help="Follow the mouth in a face, cut out --box, or keep the whole frame. "
        "The default is face; for LRW fixed, and for UCF101 none."
    ),
]
BoxOption = Annotated[
    str | None,
    typer.Option(metavar="LEFT,TOP,WIDTH,HEIGHT", help="The pixels that --crop fixed cuts out."),
]
WordsOption = Annotated[
    str | None,
    typer.Option(
        metavar="A,B,...",
        help="Keep only these words. GRID also knows digits and letters; MIRACL-VC1, words "
        "and phrases.",
    ),
]
SpeakersOption = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="Keep only these speakers.")
]


def data_options(
    crop: str | None, box: str | None, words: str | None, speakers: str | None
) -> dict[str, Any]:
    """The shared options as keyword arguments for `prepare` and `load_data`."""
    return {
        "crop": crop,
        "box": _numbers(box, 4, "--box", "LEFT,TOP,WIDTH,HEIGHT, such as 80,140,96,48"),
        "words": split_names(words, "--words"),
        "speakers": split_names(speakers, "--speakers"),
    }


def prepare(
    source: Annotated[
        Path, typer.Argument(help="WORD/clip folders, a CSV file, GRID, MIRACL-VC1, LRW or UCF101.")
    ],
    out: Annotated[Path, typer.Option(help="The folder for the prepared clips.")],
    crop: CropOption = None,
    box: BoxOption = None,
    words: WordsOption = None,
    speakers: SpeakersOption = None,
    size: Annotated[
        str | None, typer.Option(metavar="HEIGHTxWIDTH", help="Of the crops; 30x60 by default.")
    ] = None,
    fps: Annotated[
        float | None, typer.Option(help="Frames a second to store; 25, or 15 for MIRACL-VC1.")
    ] = None,
    folder_fps: Annotated[
        float | None, typer.Option(help="The rate at which folders of frames were filmed.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=256, help="Processes; by default one for each core.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace other prepared data in the folder.")
    ] = False,
) -> None:
    """Crop the mouths out of a set of videos. Run it again to go on, or to pick up changes."""
    from tinylip.lipreading import data
    from tinylip.lipreading.data.sheet import SHEET

    height, width = _numbers(size, 2, "--size", "HEIGHTxWIDTH, such as 30x60") or (None, None)
    options = data_options(crop, box, words, speakers)
    options |= {"height": height, "width": width, "fps": fps, "folder_fps": folder_fps}
    try:
        clips = data.prepare(
            source, out, overwrite=overwrite, workers=workers, progress=True, **options
        )
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        raise typer.Exit(130) from None
    typer.echo(clips.summary())
    try:
        notes = data.split_data(clips).notes
    except InputError as error:  # such data can still be evaluated on
        notes = (f"Not enough to train on: {error}",)
    for note in notes:
        typer.echo(note)
    typer.echo(f"Check the crops in {typer.format_filename(out / SHEET)}")


def _numbers(text: str | None, count: int, option: str, form: str) -> tuple[int, ...] | None:
    if text is None:
        return None
    fields = re.split(r"\s*[,x× ]\s*", text.strip().lower())
    if len(fields) != count or not all(re.fullmatch(r"\d{1,6}", field) for field in fields):
        raise InputError(f"{option} takes {form}, not {text!r}")
    return tuple(map(int, fields))


def split_names(text: str | None, option: str) -> list[str] | None:
    if text is None:
        return None
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise InputError(f"{option} takes names with commas between them")
    return names
