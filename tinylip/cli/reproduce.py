"""`tinylip reproduce`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tinylip.cli import options
from tinylip.cli.output import print_table, say
from tinylip.text import printable


def reproduce(
    experiment: Annotated[
        str,
        Argument(
            help="heimbach-1.1, -1.2, -1.3, -2.1 or -2.2; parekh-lrw, -miracl-dependent, "
            "-miracl-independent, -grid or -features."
        ),
    ],
    out: Annotated[Path, Option(help="The folder for the runs, tables and figures.")],
    data: Annotated[Path | None, Option(help="Prepared data, or what `prepare` takes.")] = None,
    target: Annotated[Path | None, Option(help="heimbach-2.2: the data to transfer to.")] = None,
    words: options.Words = None,
    target_words: Annotated[
        str | None, Option(metavar="A,B,...", help="The new words of a transfer.")
    ] = None,
    speakers: options.Speakers = None,
    crop: options.Crop = None,
    box: options.Box = None,
    seed: Annotated[int, Option(min=0, help="The first seed.")] = 0,
    seeds: Annotated[
        int | None, Option(min=1, max=1000, help="How many: 3 for heimbach, 1 for parekh.")
    ] = None,
    epochs: Annotated[
        int | None, Option(min=1, help="Of every run; few for a quick trial.")
    ] = None,
    device: options.Device = "cpu",
) -> None:
    """Run an experiment from one of the two papers. Given again, it goes on where it stopped."""
    from tinylip.lipreading import experiments
    from tinylip.lipreading.experiments.report import MARKDOWN

    chosen = options.for_data(crop, box, words, speakers)
    chosen["target_words"] = options.parse_names(target_words, "--target-words")
    chosen |= {"target": target, "seed": seed, "seeds": seeds, "epochs": epochs, "device": device}
    try:
        report = experiments.reproduce(experiment, out, data, progress=say, **chosen)
    except KeyboardInterrupt:
        say("Interrupted. The same command goes on from here.")
        raise
    for line in report.title, *report.notes:
        typer.echo(printable(line))
    for title in report.tables:
        typer.echo(f"\n{title}")
        print_table(report.cells(title))
        if caption := report.caption(title):
            typer.echo(caption)
    typer.echo(f"\nThe tables and figures are in {printable(out / MARKDOWN)}")
