"""The footage of prepared data. Early releases stored none, so it can also be made from the crops.

thumbnails.u8   (F, 16, 16) bytes with no header
footage.npy     for each row of clips.npy: its `Footage.places`, and then its `footage_ids`
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tinylip.lipreading.data.footage.overlap import COLUMNS, Footage, footage_ids
from tinylip.lipreading.data.footage.search import Ints
from tinylip.lipreading.data.footage.sets import Sets
from tinylip.lipreading.data.footage.thumbnails import SIDE, Thumbnails, thumbnail

THUMBNAILS, FOOTAGE = "thumbnails.u8", "footage.npy"


def map_thumbnails(path: Path) -> Thumbnails:
    return np.asarray(np.memmap(path, np.uint8, "r")).reshape(-1, SIDE, SIDE)


@dataclass(eq=False)
class StoredFootage:
    """Everything here has one row for each row of `table`, the table of clips."""

    table: NDArray[np.void]
    frames: NDArray[np.uint8]
    fps: float
    files: Mapping[str, NDArray[np.integer]]  # by name; empty if the data has none

    @cached_property
    def of_whole_frames(self) -> Footage | None:
        if not self.files:
            return None
        places = np.asarray(self.files[FOOTAGE][:, :COLUMNS], np.int64)
        return Footage(places, np.asarray(self.files[THUMBNAILS], np.uint8))

    @cached_property
    def of_crops(self) -> Footage:
        # The frames file holds a take, its background patches, the next take, and so on.
        table = self.table
        stops, first, take = np.unique(table["background_start"], True, True)
        starts = np.r_[0, stops + table["background_count"][first]][:-1]
        clips = np.c_[table["start"], table["start"] + table["length"]]
        times = np.round((clips - starts[take, None]) * 1000 / self.fps).astype(np.int64)
        files = table["fingerprint"][first][take].astype(np.int64)  # not known: one for each take
        thumbnails = np.empty((len(self.frames), SIDE, SIDE), np.uint8)
        for row, frame in enumerate(self.frames):
            thumbnails[row] = thumbnail(frame)
        return Footage(np.c_[files, times, starts[take], stops[take], clips], thumbnails)

    @cached_property
    def ids(self) -> Ints:
        if self.files:
            return np.asarray(self.files[FOOTAGE][:, COLUMNS], np.int64)
        return joined_ids(self.of_crops, self.table)

    @cached_property
    def groups(self) -> NDArray[np.uint64]:
        return joined_groups(self.table["group"], self.ids)


def joined_ids(footage: Footage, table: NDArray[np.void]) -> Ints:
    """`footage_ids`, which are also equal wherever the fingerprints are."""
    sets = Sets(len(table))
    sets.join_equal(footage_ids(footage, table["sentence"]))
    sets.join_equal(table["fingerprint"])
    return sets.lowest()


def joined_groups(groups: NDArray[np.uint64], ids: NDArray[np.integer]) -> NDArray[np.uint64]:
    """Merge the groups that share an id. The others keep their numbers, and so their split."""
    numbers, group_of = np.unique(groups, return_inverse=True)
    _, first, kind = np.unique(ids, return_index=True, return_inverse=True)
    sets, original = Sets(len(numbers)), group_of[first[kind]]
    for clip in np.flatnonzero(original != group_of).tolist():
        sets.join(original[clip], group_of[clip])
    return numbers[sets.lowest()[group_of]]
