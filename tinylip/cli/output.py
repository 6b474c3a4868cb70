"""How the commands print messages and tables, and save files."""

import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import typer

from tinylip.cli.flags import with_flags
from tinylip.errors import InputError
from tinylip.text import printable


def show(message: object) -> None:
    """Print a result that may quote the library."""
    typer.echo(with_flags(message))


def say(message: object) -> None:
    """Print progress, a warning or an error."""
    print(with_flags(message), file=sys.stderr, flush=True)


def warn(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Warning: {printable(note)}")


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


def check_new(file: Path, overwrite: bool, suffixes: Collection[str]) -> None:
    """Refuse, before any work, a file that cannot or must not be written."""
    if file.is_dir():
        raise InputError(f"{file} is a folder. Give the name of a file")
    if file.exists() and not overwrite:
        raise InputError(f"{file} already exists. Add --overwrite to replace it")
    if file.suffix.lower() not in suffixes:
        raise InputError(f"the name {file} must end in one of {', '.join(suffixes)}")


def save(file: Path, content: bytes) -> None:
    from tinylip.training.storage import write_atomically

    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, content)
    say(f"Saved {printable(file)}")
