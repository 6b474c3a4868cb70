"""Prepared data, and its format on disk.

    tinylip-data.json   format, version, settings, labels, speakers, checksums
    frames.u8           every frame, (F, H, W) bytes with no header; clips are ranges of it
    clips.npy           one `CLIP` row for each word and each sentence
    names.txt           the clips' names, end to end, in UTF-8
    thumbnails.u8, footage.npy      used to recognise copies; see `footage/stored.py`

All but the first are memory-mapped, and nothing in them can run code.
"""

import json
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tinylip.errors import InputError, count, listing
from tinylip.lipreading.data.footage import stored
from tinylip.lipreading.data.footage.overlap import Footage
from tinylip.lipreading.data.footage.stored import FOOTAGE, THUMBNAILS, StoredFootage
from tinylip.lipreading.data.source import Skip, choose, in_order, label_key
from tinylip.lipreading.data.walk import JOURNAL, MANIFEST
from tinylip.lipreading.folders import read_versioned
from tinylip.lipreading.video import Preprocessing
from tinylip.text import printable

FORMAT, VERSION = "tinylip prepared data", 1
FRAMES, CLIPS, NAMES = "frames.u8", "clips.npy", "names.txt"
CLIP = np.dtype(
    [
        ("start", "<i8"),  # the first frame
        ("length", "<i4"),
        ("checksum", "<u4"),  # CRC-32 of the pixels
        ("label", "<i4"),  # into the manifest's labels, or its transcripts for a sentence
        ("speaker", "<i4"),
        ("group", "<u8"),
        ("fingerprint", "<u8"),  # of the source's bytes and the place in it, not of its name
        ("background_start", "<i8"),  # patches of the same video that do not show the mouth
        ("background_count", "<i4"),
        ("name_length", "<i4"),
        ("name_start", "<i8"),
        ("part", "i1"),
        ("sentence", "?"),
    ]
)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled clips of any length. Pixels stay on disk until `clip` asks for them.

    Attributes:
        path: the prepared folder.
        source: the folder or CSV file that it was prepared from.
        layout: "GRID", "MIRACL-VC1", "LRW", "UCF101", "CSV" or the shape of a user's folders.
        labels: the words; in `sentences()`, the transcripts.
        targets: (N,) each clip's place in `labels`.
        speakers: the speakers' names; "" stands for an unknown one.
        speaker_ids: (N,) each clip's place in `speakers`.
        skipped: what `prepare` left out, and why.
    """

    path: Path
    source: Path
    layout: str
    preprocessing: Preprocessing
    labels: tuple[str, ...]
    targets: NDArray[np.int64] = field(repr=False)
    speakers: tuple[str, ...]
    speaker_ids: NDArray[np.int64] = field(repr=False)
    skipped: tuple[Skip, ...] = field(repr=False)
    is_sentences: bool
    _manifest: Mapping[str, Any] = field(repr=False)
    _table: NDArray[np.void] = field(repr=False)
    _rows: NDArray[np.intp] = field(repr=False)
    _frames: NDArray[np.uint8] = field(repr=False)
    _names: NDArray[np.uint8] = field(repr=False)
    _footage: StoredFootage = field(repr=False)

    def __len__(self) -> int:
        return len(self._rows)

    def clip(self, index: int) -> NDArray[np.uint8]:
        """One clip's (T, H, W) frames, read-only."""
        start, length, checksum = self._table[self._rows[index]].item()[:3]
        frames = self._frames[start : start + length]
        if zlib.crc32(frames.data) != checksum:
            raise _damaged(self.path, f"the pixels of {self.name(index)} have changed")
        return frames

    def name(self, index: int) -> str:
        """Where a clip comes from: its file, with the times if it is a part of it."""
        row = self._table[self._rows[index]]
        text = self._names[row["name_start"] :][: row["name_length"]]
        return text.tobytes().decode(errors="replace")

    @property
    def lengths(self) -> NDArray[np.int64]:
        """(N,) frames in each clip."""
        return self._column("length").astype(np.int64)

    @property
    def groups(self) -> NDArray[np.uint64]:
        """(N,) equal for clips that must stay together: a sentence, a scene, the same footage."""
        return self._footage.groups[self._rows]

    @property
    def footage_ids(self) -> NDArray[np.int64]:
        """(N,) equal for clips that share frames, whatever their names, encodings and times."""
        return self._footage.ids[self._rows]

    @property
    def has_whole_frames(self) -> bool:
        """Whether `footage` shows whole frames. Data from early releases has only the crops."""
        return bool(self._footage.files) or self.preprocessing.crop == "none"

    def footage(self, indices: ArrayLike, whole_frames: bool = True) -> Footage:
        """What these clips show, for comparing them with the clips of other data."""
        whole = self._footage.of_whole_frames if whole_frames else None
        return (whole or self._footage.of_crops).only(self._rows[np.asarray(indices, np.intp)])

    @property
    def parts(self) -> NDArray[np.int8]:
        """(N,) each clip's `Part` in the official split."""
        return self._column("part")

    @property
    def fingerprints(self) -> NDArray[np.uint64]:
        """(N,) a hash of each clip. Renaming, copying and preparing again do not change it."""
        return self._column("fingerprint")

    def _column(self, name: str) -> NDArray[Any]:
        return self._table[name][self._rows]

    def find(self, fingerprints: ArrayLike) -> NDArray[np.intp]:
        """The indices of the clips that have one of these fingerprints."""
        return np.flatnonzero(np.isin(self.fingerprints, np.asarray(fingerprints, np.uint64)))

    def targets_in(self, labels: Sequence[str]) -> NDArray[np.int64]:
        """(N,) each clip's place in another vocabulary, such as a run's; -1 if it is not there."""
        places = {label_key(label): place for place, label in enumerate(labels)}
        own = np.array([places.get(label_key(label), -1) for label in self.labels], np.int64)
        return own[self.targets]

    def backgrounds(self, indices: ArrayLike) -> NDArray[np.uint8]:
        """(M, H, W) patches from these clips' videos that miss the mouth; none if uncropped."""
        rows = self._table[self._rows[np.asarray(indices, np.intp)]]
        spans = sorted(set(rows[["background_start", "background_count"]].tolist()))
        return self._frames[[start + step for start, count in spans for step in range(count)]]

    def select(
        self, words: Iterable[str] | None = None, speakers: Iterable[str] | None = None
    ) -> Self:
        """The clips of some words or speakers, with the labels renumbered."""
        keep = np.ones(len(self), bool)
        for wanted, names, ids, noun, sets in (
            (words, self.labels, self.targets, "word", self._manifest["word_sets"]),
            (speakers, self.speakers, self.speaker_ids, "speaker", {}),
        ):
            if wanted is not None:
                chosen = choose(wanted, names, noun, sets)
                keep &= np.array([label_key(name) in chosen for name in names])[ids]
        if not keep.any():
            raise InputError("none of those speakers says any of those words")
        return replace(self, **_view(self._manifest, self._table, self._rows[keep]))

    def sentences(self) -> Self:
        """Whole sentences, labelled with their transcripts.

        For GRID, these are the videos that the words were cut from. In any other data, each clip
        is a sentence and its label is the transcript.
        """
        whole = self._table["sentence"] & np.isin(self._table["group"], self._column("group"))
        whole &= np.isin(self._table["speaker"], self._column("speaker"))
        rows = np.flatnonzero(whole) if whole.any() else self._rows
        return replace(self, is_sentences=True, **_view(self._manifest, self._table, rows))

    def words_of(self, index: int) -> list[tuple[str, int, int]]:
        """A sentence's words, each with its first frame and the one after its last, if timed."""
        row = int(self._rows[index])
        sentence, words = self._table[row], []
        while sentence["sentence"] and (row := row - 1) >= 0:  # its words are the rows before it
            word = self._table[row]
            if word["sentence"] or word["background_start"] != sentence["background_start"]:
                break
            first = int(word["start"] - sentence["start"])
            label = self._manifest["labels"][word["label"]]
            words.append((label, first, first + int(word["length"])))
        return words[::-1]

    def summary(self) -> str:
        """What the data holds, and what was skipped: a few lines of plain text."""
        lengths, settings = self.lengths, self.preprocessing
        speakers = f", {count(len(self.speakers), 'speaker')}" if any(self.speakers) else ""
        frames = " to ".join(map(str, sorted({int(lengths.min()), int(lengths.max())})))
        lines = [
            f"{self.layout}: {count(len(self), 'clip')}, {count(len(self.labels), 'label')} "
            f"({listing(self.labels, 6)}){speakers}",
            f"{frames} frames of {settings.height}x{settings.width} "
            f"at {settings.fps:g} a second, crop: {settings.crop}",
        ]
        return "\n".join([*lines, describe_skips(self.skipped)]).strip()


def describe_skips(skipped: Sequence[Skip]) -> str:
    """Each reason once, the commonest first, with the names that it applies to."""
    reasons: dict[str, list[Skip]] = defaultdict(list)
    for skip in skipped:  # reasons that differ only in a number are one kind
        reasons["".join(letter for letter in skip.reason if not letter.isdigit())].append(skip)
    lines = [f"Skipped {len(skipped):,}:"] if skipped else []
    for first, *others in sorted(reasons.values(), key=len, reverse=True):
        lines.append(f"  {first.name}: {first.reason}")
        if others:
            lines.append(f"    likewise {listing((skip.name for skip in others), 4)}")
    return "\n".join(map(printable, lines))


def is_prepared(path: str | os.PathLike[str]) -> bool:
    """Whether a folder was written by `prepare`, whole or not."""
    return any(Path(path, name).exists() for name in (MANIFEST, JOURNAL, FRAMES))


def read_manifest(path: Path) -> dict[str, Any]:
    if not (path / MANIFEST).is_file():
        if is_prepared(path):
            raise InputError(f"{path} is not fully prepared. Run `prepare()` again to go on")
        raise InputError(f"{path} is not prepared data: it has no {MANIFEST}")
    return read_versioned(path / MANIFEST, FORMAT, VERSION)


def open_data(path: str | os.PathLike[str]) -> Dataset:
    """Open a folder that `prepare` wrote. Damaged, foreign and newer data raise InputError."""
    path = Path(path)
    manifest = read_manifest(path)
    try:
        settings = Preprocessing.from_dict(manifest["preprocessing"])
        for name in CLIPS, NAMES:
            if file_checksum(path / name) != manifest["checksums"][name]:
                raise ValueError(f"{name} has changed")
        shape = manifest["frames"], settings.height, settings.width
        if (path / FRAMES).stat().st_size < np.prod(shape):
            raise ValueError(f"{FRAMES} is cut short")
        table = np.asarray(np.load(path / CLIPS, mmap_mode="r", allow_pickle=False))
        if table.dtype != CLIP or (table["start"] + table["length"]).max() > shape[0]:
            raise ValueError(f"{CLIPS} does not describe {FRAMES}")
        _check_description(manifest)
        frames = np.asarray(np.memmap(path / FRAMES, np.uint8, "r", shape=shape))
        return Dataset(
            path=path,
            source=Path(manifest["source"]),
            layout=manifest["layout"],
            preprocessing=settings,
            skipped=tuple(Skip(*skip) for skip in manifest["skipped"]),
            is_sentences=False,
            _manifest={key: manifest[key] for key in ("labels", "transcripts", "speakers")}
            | {"word_sets": dict(manifest["word_sets"])},
            _table=table,
            _frames=frames,
            _footage=StoredFootage(table, frames, settings.fps, _footage_files(path, manifest)),
            _names=np.asarray(np.memmap(path / NAMES, np.uint8, "r")),
            **_view(manifest, table, np.flatnonzero(~table["sentence"])),
        )
    except FileNotFoundError as error:
        raise _damaged(path, f"{Path(error.filename).name} is missing") from None
    except (LookupError, TypeError) as error:
        raise _damaged(path, f"{MANIFEST} is incomplete ({error})") from None
    except ValueError as error:
        raise _damaged(path, str(error)) from None


def description_checksum(manifest: Mapping[str, Any]) -> int:
    """The checksum of the manifest's labels, speakers and settings, to notice edits."""
    keys = "labels", "transcripts", "speakers", "preprocessing"
    return zlib.crc32(json.dumps([manifest[key] for key in keys], sort_keys=True).encode())


def _check_description(manifest: Mapping[str, Any]) -> None:
    if MANIFEST in manifest["checksums"]:
        whole = manifest["checksums"][MANIFEST] == description_checksum(manifest)
    else:  # early releases wrote no such checksum, but always sorted the names
        whole = all(in_order(manifest[key]) for key in ("labels", "transcripts", "speakers"))
    if not whole:
        raise ValueError(f"the labels, speakers or settings in {MANIFEST} have been edited")


def _footage_files(path: Path, manifest: Mapping[str, Any]) -> dict[str, NDArray[np.integer]]:
    """Empty if they were never written, or were left behind when the data was copied."""
    names = THUMBNAILS, FOOTAGE
    if "footage" not in manifest or not all((path / name).exists() for name in names):
        return {}
    for name in names:
        if file_checksum(path / name) != manifest["footage"][name]:
            raise ValueError(f"{name} has changed")
    places = np.load(path / FOOTAGE, mmap_mode="r", allow_pickle=False)
    return {THUMBNAILS: stored.map_thumbnails(path / THUMBNAILS), FOOTAGE: places}


def _view(
    manifest: Mapping[str, Any], table: NDArray[np.void], rows: NDArray[np.intp]
) -> dict[str, Any]:
    """The fields of a `Dataset` that depend on which rows it shows."""
    texts = manifest["transcripts" if table["sentence"][rows[0]] else "labels"]
    labels, targets = np.unique(table["label"][rows], return_inverse=True)
    speakers, speaker_ids = np.unique(table["speaker"][rows], return_inverse=True)
    return {
        "labels": tuple(texts[label] for label in labels),
        "targets": targets.astype(np.int64),
        "speakers": tuple(manifest["speakers"][speaker] for speaker in speakers),
        "speaker_ids": speaker_ids.astype(np.int64),
        "_rows": rows,
    }


def file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"the prepared data in {path} is damaged: {cause}. Prepare it again")
