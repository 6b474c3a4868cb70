"""`tinylip evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from tinylip.cli import options
from tinylip.cli.flags import with_flags
from tinylip.cli.output import print_table, say, warn
from tinylip.errors import InputError


def evaluate(
    run: options.Run,
    data: Annotated[Path | None, Argument(help="Score all its clips, not the test split.")] = None,
    as_json: options.Json = False,
    test_only: options.TestOnly = False,
    beam: options.Beam = None,
    vocabulary: options.Vocabulary = None,
    grammar: options.Grammar = None,
    crop: options.Crop = None,
    box: options.Box = None,
    words: options.Words = None,
    speakers: options.Speakers = None,
    device: options.Device = "cpu",
) -> None:
    """Score a run on its test split, or on other clips: overall, by word and by speaker."""
    from tinylip import lipreading
    from tinylip.lipreading.runs.reading import cropping_for

    model, clips = lipreading.load_run(run, device), None
    chosen = options.for_data(crop, box, words, speakers)
    if data is not None:
        clips = lipreading.load_data(data, cropping_for(model, test_only), progress=True, **chosen)
        say(clips.summary())
    elif used := [name for name, value in chosen.items() if value is not None]:
        raise InputError(f"--{used[0]} applies to DATA: tinylip evaluate RUN DATA --{used[0]} ...")
    decoding = options.given(beam=beam, vocabulary=vocabulary, grammar=grammar)
    result = lipreading.evaluate(model, clips, test_only=test_only, progress=True, **decoding)
    if as_json:
        result.notes = tuple(map(with_flags, result.notes))
        typer.echo(json.dumps(result.to_dict(), indent=2))
    else:
        for rows in result.tables().values():
            print_table(rows, numbers=range(1, 4))
            typer.echo()
        typer.echo(result.headline())
    warn(result.notes)
