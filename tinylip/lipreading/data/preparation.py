"""`prepare`: from a source of videos to a folder of clips that training can map into memory."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tinylip.errors import InputError, count
from tinylip.lipreading.data import dataset
from tinylip.lipreading.data.dataset import FRAMES, Dataset, describe_skips, is_prepared, open_data
from tinylip.lipreading.data.footage.stored import THUMBNAILS
from tinylip.lipreading.data.index import Index
from tinylip.lipreading.data.journal import Journal
from tinylip.lipreading.data.layouts import open_source
from tinylip.lipreading.data.replacing import UNFINISHED, write_if_changed
from tinylip.lipreading.data.sheet import SHEET, contact_sheet
from tinylip.lipreading.data.source import Recording, Skip, Source, choose, label_key
from tinylip.lipreading.data.walk import JOURNAL, MANIFEST
from tinylip.lipreading.data.workers import extract_all
from tinylip.lipreading.video import Preprocessing
from tinylip.lipreading.video.files import why_missing
from tinylip.lipreading.video.mouth import NO_FACE

LOCK = ".tinylip-lock"
GIVE_UP_AFTER = 200  # videos without a face and none with one: then the crop setting is wrong


def prepare(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    words: Iterable[str] | None = None,
    speakers: Iterable[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    progress: bool = False,
    **settings: Any,
) -> Dataset:
    """Crop every clip of `source` into the folder `out`, doing only what is not yet done there.

    Args:
        source: a folder in a known layout, or a CSV file.
        words, speakers: keep only these.
        overwrite: replace data that was prepared from another source or with other settings.
        workers: processes to use; by default one for each core.
        progress: show a progress bar on standard error.
        settings: fields of `Preprocessing`. Those left out, or None, follow the layout.
    """
    if is_prepared(source):
        raise InputError(f"{source} is already prepared. `train()` takes it as it is")
    found = open_source(Path(source))
    chosen = settings_for(found, settings)
    part = subset(found, words, speakers)
    return build(Path(source), part, Path(out), chosen, overwrite, workers, progress)


def settings_for(source: Source, given: dict[str, Any]) -> Preprocessing:
    given = {name: value for name, value in given.items() if value is not None}
    defaults = dict(source.defaults)
    if "box" in given:
        given.setdefault("crop", "fixed")
    if "box" in given or given.get("crop", "fixed") != "fixed":
        defaults |= {"box": None, "box_frame": None}
    return Preprocessing.from_dict(defaults | given)


def subset(source: Source, words: Iterable[str] | None, speakers: Iterable[str] | None) -> Source:
    """The part of a source in which these speakers say these words."""
    if words is None and speakers is None:
        return source
    labels, names = source.contents()
    keys = choose(labels if words is None else words, labels, "word", source.word_sets)
    people = None if speakers is None else choose(speakers, names, "speaker", {})

    def scan() -> Iterator[Recording | Skip]:
        for each in source.scan():
            if isinstance(each, Skip):
                yield each
                continue
            cuts = [c for c in each.cuts if people is None or label_key(c.speaker) in people]
            cuts = [cut for cut in cuts if cut.sentence or label_key(cut.label) in keys]
            if not all(cut.sentence for cut in cuts):
                yield each._replace(cuts=tuple(cuts))

    return replace(source, scan=scan)


def build(
    path: Path,
    source: Source,
    out: Path,
    settings: Preprocessing,
    overwrite: bool,
    workers: int | None,
    progress: bool,
) -> Dataset:
    index, total = Index(settings.fps), 0
    for each in source.scan():
        if isinstance(each, Skip):
            index.skipped.append(each)
        else:
            total += 1
    if not any(os.path.exists(each.path) for each in source.recordings()):  # noqa: PTH110
        missing = [Skip(each.name, why_missing(each.path)) for each in source.recordings()]
        raise _nothing_usable(path, index.skipped + missing)
    if workers is None:
        from loky import cpu_count

        workers = max(min(cpu_count(), total // 8), 1)  # a worker takes half a second to start
    description = {"source": str(path.resolve()), "preprocessing": settings.to_dict()}

    with _claim(out, description, overwrite, settings.height * settings.width) as journal:
        with (
            closing(extract_all(source.recordings(), settings, journal, workers)) as results,
            _progress_bar(total, progress) as advance,
        ):
            for done, (recording, entry) in enumerate(results, 1):
                index.add(recording, entry)
                advance()
                if done == GIVE_UP_AFTER and not index.rows and _no_faces(index.skipped[-done:]):
                    break
        if not index.labels.entries:
            raise _nothing_usable(path, index.skipped)
        description |= {"layout": source.layout, "word_sets": source.word_sets}
        index.write(journal, description)
        data = open_data(out)
        write_if_changed(out / SHEET, contact_sheet(data))
        return data


@contextmanager
def _claim(out: Path, job: dict[str, Any], overwrite: bool, frame_bytes: int) -> Iterator[Journal]:
    """Lock the folder. A second process waits, then finds the work done."""
    from filelock import FileLock

    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give `out` a new or empty folder")
    ours = (out / JOURNAL).exists() or (out / MANIFEST).exists()
    if not ours and any(not entry.name.startswith(".") for entry in out.glob("*")):
        raise InputError(f"{out} already holds other files. Give `out` a new or empty folder")
    out.mkdir(parents=True, exist_ok=True)
    wanted = json.dumps(job, sort_keys=True)
    try:
        with FileLock(out / LOCK):
            earlier = None
            if (out / MANIFEST).exists() and not overwrite:
                try:
                    manifest = dataset.read_manifest(out)
                except InputError as error:
                    raise InputError(f"{error}. Add `overwrite=True` to replace it") from None
                earlier = json.dumps({key: manifest.get(key) for key in job}, sort_keys=True)
            if earlier not in (None, wanted):
                raise InputError(
                    f"{out} holds data prepared from another source or with other settings. "
                    "Add `overwrite=True` to replace it, or give `out` another folder"
                )
            for name in FRAMES, THUMBNAILS:  # a kill leaves them, and they are large
                (out / f"{name}{UNFINISHED}").unlink(missing_ok=True)
            with closing(Journal(out, frame_bytes)) as journal:
                yield journal
    except sqlite3.OperationalError as error:
        raise InputError(f"cannot write to {out}: {error}") from None


@contextmanager
def _progress_bar(total: int, shown: bool) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    hidden = not (shown and console.is_terminal)
    if shown and hidden:
        console.print(f"Preparing {count(total, 'video')}")
    with Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("Preparing", total=total)
        yield lambda: bar.advance(task)


def _no_faces(skipped: list[Skip]) -> bool:
    return all(NO_FACE in skip.reason for skip in skipped)


def _nothing_usable(path: Path, skipped: list[Skip]) -> InputError:
    return InputError(f"{path} has no clip that can be used.\n{describe_skips(skipped)}".strip())
