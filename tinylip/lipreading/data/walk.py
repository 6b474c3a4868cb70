"""Finding the videos and the folders of frames under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tinylip.lipreading.data.source import Skip
from tinylip.lipreading.video.files import frames_among, is_video, list_folder, why_missing

MANIFEST = "tinylip-data.json"
JOURNAL = "tinylip-journal.sqlite"
RUN_MARKS = "run.json", ".lock"  # a run has only .lock while its data is being prepared
RUN_PLOTS = frozenset({"curves.png", "confusion.png"})
DEEPEST = 8
# Notes, labels and sound, which data sets keep beside their videos.
SIDECARS = frozenset(
    ".align .csv .json .md .pdf .srt .tsv .txt .wav .xlsx .xml .zip".split()  # noqa: SIM905
)


class Found(NamedTuple):
    """A video or a folder of frames."""

    path: Path
    parts: tuple[str, ...]  # the names on the way to it from the root, with its own

    @property
    def name(self) -> str:
        return "/".join(self.parts)


def walk(
    folder: Path, parts: tuple[str, ...] = (), above: tuple[Path, ...] = ()
) -> Iterator[Found | Skip]:
    """Everything that could be a clip, in natural order, and what cannot be one."""
    name, real = "/".join(parts), folder.resolve()
    if real in above or len(parts) > DEEPEST:
        yield Skip(name, "the folder is nested too deeply, or is a link that leads in a circle")
        return
    try:
        folders, files = list_folder(folder)
    except OSError as error:
        yield Skip(name or str(folder), f"the folder cannot be read: {error.strerror}")
        return
    if any(file.name in (MANIFEST, JOURNAL) for file in files):
        return  # prepared data, kept inside its own source
    videos, images = [file for file in files if is_video(file)], frames_among(files)
    only_plots = not videos and not folders and {image.name for image in images} <= RUN_PLOTS
    if only_plots and any((folder / mark).exists() for mark in RUN_MARKS):
        return  # a run, whose plots would pass for the frames of a clip
    if parts and images and not videos and not folders:
        yield Found(folder, parts)
    elif parts and not folders and not files:
        yield Skip(name, "the folder is empty")
    else:
        for file in files:
            if is_video(file):
                yield Found(file, (*parts, file.name))
            elif not os.path.exists(file):  # noqa: PTH110 (Path.exists raises on closed folders)
                yield Skip("/".join((*parts, file.name)), why_missing(file))
            elif parts and file.suffix.lower() not in SIDECARS:
                yield Skip(f"{name}/{file.name}", "it is not a kind of video that tinylip reads")
    for each in folders:
        yield from walk(each, (*parts, each.name), (*above, real))
