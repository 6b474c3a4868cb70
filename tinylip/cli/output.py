"""What the commands share: options, and ways to print and save results."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tinylip.errors import InputError
from tinylip.text import printable

RunArgument = Annotated[Path, typer.Argument(help="A folder that `tinylip train` wrote.")]
DeviceOption = Annotated[Literal["cpu", "cuda"], typer.Option(help="Where to compute.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
BeamOption = Annotated[
    int | None, typer.Option(help="Sentences: the beam's width, 32 unless given. 1 is greedy.")
]
VocabularyOption = Annotated[
    str | None, typer.Option(metavar="FILE|grid", help="Sentences: read only these words.")
]
GrammarOption = Annotated[
    str | None,
    typer.Option(metavar="FILE|grid", help="Sentences: read one word from each line, in turn."),
]
ReplaceOption = Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")]


def given(**options: object) -> dict[str, Any]:
    """The options that the user typed."""
    return {name: value for name, value in options.items() if value is not None}


def warn(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Warning: {printable(note)}", file=sys.stderr)


def print_table(rows: Sequence[Sequence[str]], numbers: range = range(0)) -> None:
    """The first row names the columns. Those in `numbers` are aligned to the right."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for place, name in enumerate(rows[0]):
        table.add_column(name, justify="right" if place in numbers else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False).print(table)


def check_new(file: Path, overwrite: bool) -> None:
    """Refuse, before any work, a file that cannot or must not be written."""
    if file.is_dir():
        raise InputError(f"{file} is a folder. Give the name of a file")
    if file.exists() and not overwrite:
        raise InputError(f"{file} already exists. Add --overwrite to replace it")


def save(file: Path, content: bytes) -> None:
    from tinylip.training.storage import write_atomically

    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, content)
    print(f"Saved {printable(file)}", file=sys.stderr)
