"""The arguments and options that several commands share, and parsing their values."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from tinylip.errors import InputError

Run = Annotated[Path, Argument(help="A folder that `tinylip train` wrote.")]
Device = Annotated[Literal["cpu", "cuda"], Option(help="Where to compute.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Beam = Annotated[int | None, Option(help="Sentences: beam width; 32 by default, 1 is greedy.")]
Vocabulary = Annotated[
    str | None, Option(metavar="FILE|grid", help="Sentences: read only these words.")
]
Grammar = Annotated[
    str | None,
    Option(metavar="FILE|grid", help="Sentences: read one word from each line, in turn."),
]
Replace = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]
Crop = Annotated[
    Literal["face", "fixed", "none"] | None,
    Option(
        help="Follow the mouth in a face, cut out --box, or keep the whole frame. "
        "The default is face; for LRW fixed, and for UCF101 none."
    ),
]
Box = Annotated[
    str | None,
    Option(metavar="LEFT,TOP,WIDTH,HEIGHT", help="The pixels that --crop fixed cuts out."),
]
Words = Annotated[
    str | None,
    Option(
        metavar="A,B,...",
        help="Keep only these words. GRID also knows digits and letters; MIRACL-VC1, words "
        "and phrases.",
    ),
]
Speakers = Annotated[str | None, Option(metavar="A,B,...", help="Keep only these speakers.")]
TestOnly = Annotated[bool, Option("--test-only", help="Only the run's own test clips in DATA.")]


def given(**options: object) -> dict[str, Any]:
    """The options that the user typed."""
    return {name: value for name, value in options.items() if value is not None}


def for_data(
    crop: str | None, box: str | None, words: str | None = None, speakers: str | None = None
) -> dict[str, Any]:
    """The shared options as keyword arguments for `prepare` and `load_data`."""
    return {
        "crop": crop,
        "box": parse_numbers(box, 4, "--box", "LEFT,TOP,WIDTH,HEIGHT, such as 80,140,96,48"),
        "words": parse_names(words, "--words"),
        "speakers": parse_names(speakers, "--speakers"),
    }


def parse_numbers(text: str | None, count: int, option: str, form: str) -> tuple[int, ...] | None:
    if text is None:
        return None
    fields = re.split(r"\s*[,x× ]\s*", text.strip().lower())
    if len(fields) != count or not all(re.fullmatch(r"\d{1,6}", field) for field in fields):
        raise InputError(f"{option} takes {form}, not {text!r}")
    return tuple(map(int, fields))


def parse_names(text: str | None, option: str) -> list[str] | None:
    if text is None:
        return None
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise InputError(f"{option} takes names with commas between them")
    return names
