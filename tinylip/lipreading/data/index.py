"""Writing the files that describe the frames: the table of clips, their names, the manifest."""

import io
import json
import math
import zlib
from array import array
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinylip.errors import InputError
from tinylip.lipreading.data import dataset
from tinylip.lipreading.data.dataset import CLIP, CLIPS, FORMAT, NAMES, VERSION
from tinylip.lipreading.data.extract import digest
from tinylip.lipreading.data.footage import stored
from tinylip.lipreading.data.footage.overlap import COLUMNS, Footage
from tinylip.lipreading.data.footage.stored import FOOTAGE, THUMBNAILS
from tinylip.lipreading.data.journal import Entry, Journal
from tinylip.lipreading.data.replacing import replacing, write_if_changed
from tinylip.lipreading.data.source import Cut, Recording, Skip, label_key, tidy
from tinylip.lipreading.data.walk import MANIFEST
from tinylip.lipreading.video.files import natural_order
from tinylip.text import printable


class Vocabulary:
    """Gives each new name the next number. The first spelling of a name is the one shown."""

    def __init__(self) -> None:
        self.entries: dict[str, tuple[int, str]] = {}

    def number(self, name: str) -> int:
        if (key := label_key(name)) not in self.entries:
            self.entries[key] = len(self.entries), printable(tidy(name))
        return self.entries[key][0]

    def sorted(self) -> tuple[list[str], NDArray[np.intp]]:
        """The sorted names, and for each number that was given out, its index among them."""
        entries = [self.entries[key] for key in sorted(self.entries, key=natural_order)]
        return [name for _, name in entries], np.argsort([number for number, _ in entries])


class Index:
    """Collects clips as packed rows: half a million take about 100 MB."""

    def __init__(self, fps: float) -> None:
        self.fps = fps
        self.rows, self.names = bytearray(), bytearray()
        self.places, self.take_keys, self.take_frames = array("q"), list[str](), 0
        self.labels, self.transcripts, self.speakers = Vocabulary(), Vocabulary(), Vocabulary()
        self.skipped: list[Skip] = []

    def add(self, recording: Recording, entry: Entry) -> None:
        outcomes, backgrounds, _, file, first = entry.extract
        if isinstance(outcomes[0], str) and outcomes.count(outcomes[0]) == len(outcomes):
            self.skipped.append(Skip(recording.name, outcomes[0]))
            return
        if entry.length:
            self.take_keys.append(entry.key)
        take = self.take_frames, self.take_frames + entry.length - backgrounds
        self.take_frames = take[1]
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
                ends = span.offset, span.offset + span.length
                times = (round(1000 * (first + end) / self.fps) for end in ends)
                self.places.extend([file, *times, *take, *(take[0] + end for end in ends)])

    def write(self, journal: Journal, description: dict[str, Any]) -> None:
        folder, table = journal.folder, np.frombuffer(self.rows, CLIP)
        if moves := journal.tidy():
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
        table["group"] = stored.joined_groups(table["group"], table["fingerprint"])

        files = {CLIPS: _npy(table), NAMES: bytes(self.names)}
        manifest["frames"] = int((table["background_start"] + table["background_count"]).max())
        manifest["checksums"] = {name: zlib.crc32(content) for name, content in files.items()}
        manifest["checksums"][MANIFEST] = dataset.description_checksum(manifest)
        manifest["footage"] = self._write_footage(journal, table)
        manifest["skipped"] = self.skipped
        files[MANIFEST] = json.dumps(manifest, indent=1).encode()
        for name, content in files.items():  # the manifest last: it marks the data as complete
            write_if_changed(folder / name, content)

    def _write_footage(self, journal: Journal, table: NDArray[np.void]) -> dict[str, int]:
        """Search for copies, unless nothing has changed since last time. Gives the checksums."""
        folder, places = journal.folder, np.array(self.places).reshape(-1, COLUMNS)
        videos = digest(self.take_keys, zlib.crc32(places.data))

        def checksums() -> dict[str, int]:
            files = {name: dataset.file_checksum(folder / name) for name in (THUMBNAILS, FOOTAGE)}
            return files | {"videos": videos}

        with suppress(InputError, FileNotFoundError):
            if dataset.read_manifest(folder).get("footage") == (present := checksums()):
                return present
        with replacing(folder / THUMBNAILS) as file:
            file.writelines(map(journal.thumbnails, self.take_keys))
        ids = stored.joined_ids(Footage(places, stored.map_thumbnails(folder / THUMBNAILS)), table)
        write_if_changed(folder / FOOTAGE, _npy(np.c_[places, ids]))
        return checksums()


def _npy(table: NDArray[Any]) -> bytes:
    stream = io.BytesIO()
    np.save(stream, table, allow_pickle=False)
    return stream.getvalue()


def _name(recording: Recording, cut: Cut) -> str:
    if cut.is_whole_video:
        return recording.name
    end = f"{cut.end:.2f}" if cut.end < math.inf else "end"
    return f"{recording.name} {cut.start:.2f}-{end} s"
