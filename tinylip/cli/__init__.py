"""The `tinylip` command. Each subcommand is a module that imports what is heavy when it runs."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer
from typer import Option

from tinylip.cli.demo import demo
from tinylip.cli.evaluate import evaluate
from tinylip.cli.export import export
from tinylip.cli.gradcheck import gradcheck
from tinylip.cli.info import info
from tinylip.cli.output import say
from tinylip.cli.predict import predict
from tinylip.cli.prepare import prepare
from tinylip.cli.report import report
from tinylip.cli.reproduce import reproduce
from tinylip.cli.train import train
from tinylip.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"tinylip {version('tinylip')}")
        raise typer.Exit


@app.callback()
def tinylip(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """A small, fast deep learning engine that reads lips."""


for command in demo, prepare, train, evaluate, predict, gradcheck, report, export, reproduce, info:
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A mistake that the user can put right ends in one message, and status 1."""
    for stream in sys.stdout, sys.stderr:  # a label may be in a script that the console lacks
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="tinylip")
    except (InputError, ImportError) as error:  # an ImportError names a package to install
        message = str(error)
    except OSError as error:  # a full disk, a folder without permission
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError as error:
        message = f"out of memory. {error}".strip()
    except RuntimeError as error:
        from tinylip_kernels.cuda import CudaUnavailableError

        if not isinstance(error, CudaUnavailableError):
            raise
        message = str(error)
    else:
        return
    say(f"Error: {message}")
    sys.exit(1)
