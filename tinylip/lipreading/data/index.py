"""Writing the files that describe the frames: the table of clips, their names, the manifest."""

import io
import json
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinylip.lipreading.data.dataset import CLIP, CLIPS, FORMAT, NAMES, VERSION
from tinylip.lipreading.data.extract import digest
from tinylip.lipreading.data.journal import Entry
from tinylip.lipreading.data.source import Cut, Recording, Skip, label_key, tidy
from tinylip.lipreading.data.walk import MANIFEST
from tinylip.lipreading.video.files import natural_order
from tinylip.text import printable


class Vocabulary:
    """Numbers names as they come. The first spelling of each is the one that is shown."""

    def __init__(self) -> None:
        self.entries: dict[str, tuple[int, str]] = {}

    def number(self, name: str) -> int:
        if (key := label_key(name)) not in self.entries:
            self.entries[key] = len(self.entries), printable(tidy(name))
        return self.entries[key][0]

    def sorted(self) -> tuple[list[str], NDArray[np.intp]]:
        """The names in order, and the place among them of each number given out."""
        entries = [self.entries[key] for key in sorted(self.entries, key=natural_order)]
        return [name for _, name in entries], np.argsort([number for number, _ in entries])


class Index:
    """Collects clips as packed rows: half a million take 50 MB."""

    def __init__(self) -> None:
        self.rows, self.names = bytearray(), bytearray()
        self.labels, self.transcripts, self.speakers = Vocabulary(), Vocabulary(), Vocabulary()
        self.skipped: list[Skip] = []

    def add(self, recording: Recording, entry: Entry) -> None:
        outcomes, backgrounds, _ = entry.extract
        if isinstance(outcomes[0], str) and outcomes.count(outcomes[0]) == len(outcomes):
            self.skipped.append(Skip(recording.name, outcomes[0]))
            return
        for cut, spans in zip(recording.cuts, outcomes, strict=True):
            if isinstance(spans, str):
                self.skipped.append(Skip(_name(recording, cut), spans))
                continue
            for piece, span in enumerate(spans, 1):
                name = _name(recording, cut) + (f" piece {piece}" if len(spans) > 1 else "")
                encoded = printable(name).encode()
                row = (
                    *(entry.start + span.offset, span.length, span.checksum),
                    (self.transcripts if cut.sentence else self.labels).number(cut.label),
                    self.speakers.number(cut.speaker),
                    *(digest(cut.group or recording.name), span.fingerprint),
                    *(entry.start + entry.length - backgrounds, backgrounds),
                    *(len(encoded), len(self.names), cut.part, cut.sentence),
                )
                self.rows += np.array(row, CLIP).tobytes()
                self.names += encoded

    def write(self, folder: Path, moves: dict[int, int], description: dict[str, Any]) -> None:
        table = np.frombuffer(self.rows, CLIP)
        if moves:
            old, new = np.array(sorted(moves.items())).T
            shift = (new - old)[np.searchsorted(old, table["start"], side="right") - 1]
            table["start"] += shift
            table["background_start"] += shift
        manifest = {"format": FORMAT, "version": VERSION, **description}
        for key, vocabulary, column, rows in (
            ("labels", self.labels, "label", ~table["sentence"]),
            ("transcripts", self.transcripts, "label", table["sentence"]),
            ("speakers", self.speakers, "speaker", slice(None)),
        ):
            manifest[key], places = vocabulary.sorted()
            table[column][rows] = places[table[column][rows]]
        _join_copies(table["group"], table["fingerprint"])

        stream = io.BytesIO()
        np.save(stream, table, allow_pickle=False)
        files = {CLIPS: stream.getvalue(), NAMES: bytes(self.names)}
        manifest["frames"] = int((table["background_start"] + table["background_count"]).max())
        manifest["checksums"] = {name: zlib.crc32(content) for name, content in files.items()}
        manifest["skipped"] = self.skipped
        files[MANIFEST] = json.dumps(manifest, indent=1).encode()
        for name, content in files.items():  # the manifest last: it declares the data whole
            write_if_changed(folder / name, content)


def write_if_changed(path: Path, content: bytes) -> None:
    """Replace a file in one step, so a process that has it open keeps the old one."""
    if not path.exists() or path.read_bytes() != content:
        fresh = path.with_name(f"{path.name}.new")
        fresh.write_bytes(content)
        fresh.replace(path)


def _join_copies(groups: NDArray[np.uint64], fingerprints: NDArray[np.uint64]) -> None:
    """Merge groups that hold copies of one clip, so a copy cannot leak across a split."""
    while True:
        before = groups.copy()
        for keys in fingerprints, before:
            kinds, kind = np.unique(keys, return_inverse=True)
            lowest = np.full(len(kinds), np.iinfo(np.uint64).max, np.uint64)
            np.minimum.at(lowest, kind, groups)
            groups[:] = lowest[kind]
        if np.array_equal(groups, before):
            return


def _name(recording: Recording, cut: Cut) -> str:
    if cut.is_whole_video:
        return recording.name
    end = f"{cut.end:.2f}" if cut.end < math.inf else "end"
    return f"{recording.name} {cut.start:.2f}-{end} s"
