"""What a layout finds: videos, and the labelled parts of each. Nothing is decoded yet."""

import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from tinylip.errors import InputError, listing
from tinylip.lipreading.video.files import natural_order


class Part(IntEnum):
    """A side of a split."""

    NONE = -1
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


class Cut(NamedTuple):
    """One clip: what is said from `start` to `end` seconds, and by whom."""

    label: str
    speaker: str = ""
    start: float = 0.0
    end: float = math.inf
    group: str = ""  # clips of one group stay on one side of a split
    part: Part = Part.NONE  # the official side, if the data set has one
    sentence: bool = False  # a whole sentence, stored beside the words that are cut from it

    @property
    def is_whole_video(self) -> bool:
        return self.start == 0 and self.end == math.inf


class Recording(NamedTuple):
    """A video or a folder of frames, decoded once for all of its clips."""

    path: Path
    name: str  # as shown to the user
    cuts: tuple[Cut, ...]
    piece: int = 0  # if set, each clip is divided into pieces of this many frames
    trim: bool = False  # whether to shorten the stillness around a clip that is a whole video


class Skip(NamedTuple):
    """Something that was left out, and why."""

    name: str
    reason: str


@dataclass(frozen=True)
class Source:
    """A recognised data set.

    Attributes:
        layout: its name.
        scan: lists the contents again on each call, so that a large set never fills memory.
        defaults: the `Preprocessing` fields that suit it.
        word_sets: names that stand for several words, such as "digits".
    """

    layout: str
    scan: Callable[[], Iterable[Recording | Skip]]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    word_sets: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def recordings(self) -> Iterator[Recording]:
        return (each for each in self.scan() if isinstance(each, Recording))

    def contents(self) -> tuple[set[str], set[str]]:
        """The words and the speakers."""
        said = {cut[:2] for each in self.recordings() for cut in each.cuts if not cut.sentence}
        return {word for word, _ in said}, {speaker for _, speaker in said}


def tidy(name: str) -> str:
    """A label as it is shown: composed accents, single spaces, no invisible marks around it."""
    return " ".join(unicodedata.normalize("NFC", name).strip("\u200b\ufeff").split())


def label_key(name: str) -> str:
    """Equal for labels that differ only in letter case, Unicode form or spacing."""
    return tidy(unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).casefold()))


def in_order(names: Iterable[str]) -> bool:
    """Whether names are in `prepare`'s order. Those escaped after sorting are ignored."""
    keys = [natural_order(label_key(name)) for name in names if "\\" not in name]
    return keys == sorted(keys)


def sorted_names(names: Iterable[str] | None) -> list[str] | None:
    """Words or speakers as a sorted list. A plain string is one name, not its letters."""
    return None if names is None else sorted([names] if isinstance(names, str) else names)


def choose(
    wanted: Iterable[str], known: Iterable[str], noun: str, sets: Mapping[str, Sequence[str]]
) -> set[str]:
    """The keys of the `wanted` words or speakers, all of which must be `known`."""
    spellings = {label_key(name): name for name in known if name}
    chosen: set[str] = set()
    for name in [wanted] if isinstance(wanted, str) else wanted:
        key = label_key(name)
        keys = {key} if key in spellings else set(map(label_key, sets.get(key, ())))
        if not keys & spellings.keys():
            there = listing(sorted(spellings.values()), 30) or "none"
            raise InputError(f"the data has no {noun} {name!r}. It has: {there}")
        chosen |= keys & spellings.keys()
    return chosen
