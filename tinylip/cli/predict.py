"""`tinylip predict`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tinylip.cli import options, output
from tinylip.cli.flags import with_flags
from tinylip.cli.output import say
from tinylip.errors import InputError
from tinylip.text import printable


def predict(
    run: options.Run,
    videos: Annotated[list[str], Argument(help="Video files, or folders of frames.")],
    as_json: options.Json = False,
    top: Annotated[int, Option(min=1, help="How many readings to show.")] = 3,
    start: Annotated[float | None, Option(help="Read from this second on.")] = None,
    end: Annotated[float | None, Option(help="Read up to this second.")] = None,
    picture: Annotated[
        Path | None, Option(metavar="FILE.png", help="Save a picture of what the model saw.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE.mp4", help="Save the video with the mouth box and the words."),
    ] = None,
    overwrite: options.Replace = False,
    beam: options.Beam = None,
    vocabulary: options.Vocabulary = None,
    grammar: options.Grammar = None,
    crop: options.Crop = None,
    box: options.Box = None,
    device: options.Device = "cpu",
) -> None:
    """Read the lips in each video. They are cropped as the run's were, unless --crop is given."""
    from tinylip import lipreading
    from tinylip.lipreading.reports.pictures import MOST_VIDEOS, prediction_picture
    from tinylip.lipreading.reports.subtitles import CODECS, write_subtitled

    if picture:
        output.check_new(picture, overwrite, (".png", ".jpg", ".jpeg", ".pdf", ".svg"))
        if len(videos) > MOST_VIDEOS:
            raise InputError(f"a picture holds up to {MOST_VIDEOS} videos, not {len(videos):,}")
    if out:
        if len(videos) > 1:
            raise InputError(f"--out saves one video, and {len(videos):,} were given")
        if out.exists() and Path(videos[0]).exists() and out.samefile(videos[0]):
            raise InputError(f"--out must not be {out}, the video to read")
        output.check_new(out, overwrite, CODECS)
    model = lipreading.load_run(run, device)
    if crop or box:
        pixels = options.for_data(crop, box)["box"]
        settings = model.preprocessing
        model.preprocessing = replace(settings, crop=crop or "fixed", box=pixels, box_frame=None)

    decoding = options.given(beam=beam, vocabulary=vocabulary, grammar=grammar)
    rows: list[dict[str, object]] = []
    pictured = []
    for video in videos:
        try:
            result = lipreading.predict(model, video, start=start, end=end, top=top, **decoding)
        except InputError as error:  # one bad file does not stop the rest
            say(f"Error: {printable(cause := with_flags(error))}")
            rows.append({"file": video, "label": None, "probability": None, "error": cause})
            continue
        rows.append(result.to_dict() | {"warnings": list(map(with_flags, result.notes))})
        pictured += [result] if picture or out else []
        if not as_json:
            best, *others = (f"{label} {chance:.1%}" for label, chance in result.ranking)
            runners_up = f" (or {', '.join(others)})" if others else ""
            typer.echo(printable(f"{video}: {best}{runners_up}"))
        output.warn(f"{video}: {note}" for note in result.notes)
    if as_json:
        typer.echo(json.dumps(rows, indent=2))
    if picture and pictured:
        output.save(picture, prediction_picture(pictured, picture.suffix[1:].lower()))
    if out and pictured:
        write_subtitled(pictured[0], model.preprocessing, out)
        say(f"Saved {printable(out)}")
    if any("error" in row for row in rows):
        raise typer.Exit(1)
