"""`tinylip report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tinylip.cli import options
from tinylip.cli.flags import with_flags
from tinylip.cli.output import check_new, save


def report(
    run: options.Run,
    data: Annotated[Path | None, Argument(help="Use all its clips, not the test split.")] = None,
    out: Annotated[
        Path | None, Option(help="The page; RUN/report.html by default, which is renewed.")
    ] = None,
    test_only: options.TestOnly = False,
    overwrite: options.Replace = False,
    device: options.Device = "cpu",
) -> None:
    """Write one offline web page: curves, confusion matrix, and the worst mistakes to play."""
    from tinylip import lipreading
    from tinylip.lipreading.runs.files import REPORT

    if out:
        check_new(out, overwrite, (".html", ".htm"))
    page = lipreading.report(run, data, test_only=test_only, device=device, progress=True)
    save(out or run / REPORT, with_flags(page).encode(errors="replace"))
