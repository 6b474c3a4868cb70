"""`tinylip evaluate`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from tinylip.cli import output
from tinylip.cli.output import DeviceOption, JsonOption, RunArgument, print_table, warn
from tinylip.cli.prepare import BoxOption, CropOption, SpeakersOption, WordsOption, data_options
from tinylip.errors import InputError


def evaluate(
    run: RunArgument,
    data: Annotated[
        Path | None, typer.Argument(help="Score every clip of this instead of the test split.")
    ] = None,
    as_json: JsonOption = False,
    test_only: Annotated[
        bool, typer.Option("--test-only", help="Score only the run's own test clips in DATA.")
    ] = False,
    beam: output.BeamOption = None,
    vocabulary: output.VocabularyOption = None,
    grammar: output.GrammarOption = None,
    crop: CropOption = None,
    box: BoxOption = None,
    words: WordsOption = None,
    speakers: SpeakersOption = None,
    device: DeviceOption = "cpu",
) -> None:
    """Score a run on its test split, or on other clips: overall, by word and by speaker."""
    from tinylip import lipreading
    from tinylip.lipreading.reading import cropping_for

    model, clips = lipreading.load_run(run, device), None
    options = data_options(crop, box, words, speakers)
    if data is not None:
        clips = lipreading.load_data(data, cropping_for(model, test_only), progress=True, **options)
        print(clips.summary(), file=sys.stderr)
    elif used := [name for name, value in options.items() if value is not None]:
        raise InputError(f"--{used[0]} applies to DATA: tinylip evaluate RUN DATA --{used[0]} ...")
    decoding = output.given(beam=beam, vocabulary=vocabulary, grammar=grammar)
    result = lipreading.evaluate(model, clips, test_only=test_only, progress=True, **decoding)
    if as_json:
        typer.echo(json.dumps(result.to_dict(), indent=2))
    else:
        for rows in result.tables().values():
            print_table(rows, numbers=range(1, 4))
            typer.echo()
        typer.echo(result.headline())
    warn(result.notes)
