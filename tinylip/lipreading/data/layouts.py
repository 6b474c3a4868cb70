"""Recognising a data set by the names of its files, and reading its labels from them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from tinylip.errors import InputError
from tinylip.lipreading.data import grid
from tinylip.lipreading.data.sides import (
    hints_at_split,
    parts_named,
    sides_hinted,
    unclear_split,
    with_sides_from_folders,
)
from tinylip.lipreading.data.source import Cut, Part, Recording, Skip, Source
from tinylip.lipreading.data.table import read_table
from tinylip.lipreading.data.walk import Found, walk

EXPECTED = (
    "Arrange the clips as WORD/clip.mp4 or SPEAKER/WORD/clip.mp4, or list them in a CSV file "
    "with the columns file and label"
)
SAMPLE = 2000  # entries that are looked at to tell the layout

MIRACL = {
    "words": (
        *("begin", "choose", "connection", "navigation", "next"),
        *("previous", "start", "stop", "hello", "web"),
    ),
    "phrases": (
        *("stop navigation", "excuse me", "I am sorry", "thank you", "good bye"),
        *("I love this game", "nice to meet you", "you are welcome", "how are you"),
        "have a good time",
    ),
}
MIRACL_PATH = re.compile(r"([^/]+)/(words|phrases)/(0?[1-9]|10)/\d+$", re.IGNORECASE)
LRW_PATH = re.compile(r"([^/]+)/(train|val|test)/\1_\d{5}\.\w+$", re.IGNORECASE)
LRW_PARTS = parts_named(["train", "val", "test"])
UCF_PATH = re.compile(r"([^/]+)/v_\1_(g\d+)_c\d+\.\w+$", re.IGNORECASE)
UCF_PIECE = 29  # frames: the length of an LRW clip


def open_source(path: Path) -> Source:
    """The data set in a folder or a CSV file."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder")
    if not path.is_dir():
        if path.suffix.lower() in (".csv", ".tsv", ".txt"):
            return read_table(path)
        raise InputError(f"{path} is not a folder of clips or a CSV file. {EXPECTED}")

    root = path.resolve()
    sample = list(islice((each for each in walk(root) if isinstance(each, Found)), SAMPLE))
    if not sample:
        raise InputError(f"{path} holds no videos and no folders of frames. {EXPECTED}")

    def mostly(pattern: re.Pattern[str]) -> bool:
        return 2 * sum(bool(pattern.search(each.path.as_posix())) for each in sample) > len(sample)

    if mostly(grid.VIDEO_PATH) and (source := grid.read_grid(root, sample[0])):
        return with_sides_from_folders(source)
    if mostly(MIRACL_PATH):
        rates = {"fps": 15, "folder_fps": 15}
        return with_sides_from_folders(Source("MIRACL-VC1", _scan(root, _miracl), rates, MIRACL))
    if mostly(LRW_PATH):
        # The faces are already aligned. This is the middle half of the usual 96×96 mouth box.
        fixed = {"crop": "fixed", "box": (79, 139, 96, 48), "box_frame": (256, 256), "rest": 0.4}
        return Source("LRW", _scan(root, _lrw), fixed)
    if mostly(UCF_PATH):
        return with_sides_from_folders(Source("UCF101", _scan(root, _ucf(root)), {"crop": "none"}))
    return _own_folders(path)


def _scan(
    root: Path, read: Callable[[Found], Recording | Skip]
) -> Callable[[], Iterator[Recording | Skip]]:
    return lambda: (read(each) if isinstance(each, Found) else each for each in walk(root))


def _miracl(found: Found) -> Recording | Skip:
    if not (match := MIRACL_PATH.search(found.path.as_posix())):
        return Skip(found.name, "it is not at SPEAKER/words/01..10/REPETITION, or under phrases")
    speaker, kind, number = match.groups()
    return Recording(found.path, found.name, (Cut(MIRACL[kind.lower()][int(number) - 1], speaker),))


def _lrw(found: Found) -> Recording | Skip:
    if not (match := LRW_PATH.search(found.path.as_posix())):
        return Skip(found.name, "it is not named like WORD/train/WORD_00001.mp4")
    return Recording(found.path, found.name, (Cut(match[1], part=LRW_PARTS[match[2].lower()]),))


def _ucf(root: Path) -> Callable[[Found], Recording | Skip]:
    """Sides come from the first official split, if its lists lie in or beside the folder."""
    parts: dict[str, Part] = {}
    for name, part in ("trainlist01.txt", Part.TRAIN), ("testlist01.txt", Part.TEST):
        places = [*root.glob(name), *root.glob(f"*/{name}"), *root.glob(f"*/*/{name}")]
        for file in (places or list(root.parent.glob(f"ucfTrainTestlist/{name}")))[:1]:
            stems = re.findall(r"v_\w+", file.read_text("utf-8", errors="replace").lower())
            parts |= dict.fromkeys(stems, part)

    def read(found: Found) -> Recording | Skip:
        if not (match := UCF_PATH.search(found.path.as_posix())):
            return Skip(found.name, "it is not named like CLASS/v_CLASS_g01_c01.avi")
        part = parts.get(found.path.stem.lower(), Part.NONE)
        cut = Cut(match[1], group=f"{match[1]}/{match[2]}".lower(), part=part)
        return Recording(found.path, found.name, (cut,), piece=UCF_PIECE)

    return read


def _own_folders(path: Path) -> Source:
    """[SPEAKER/]WORD/clip. One more level may be named train, val and test."""
    # All the folders count, not a sample: the test clips may be the last of a million.
    homes = Counter(each.parts[:-1] for each in walk(path.resolve()) if isinstance(each, Found))
    depth = Counter(map(len, homes.elements())).most_common(1)[0][0]
    if depth == 0:
        tables = "".join(f". To use {file.name}, give its path" for file in path.glob("*.csv"))
        raise InputError(
            f"the clips lie directly in {path}, so they have no labels. {EXPECTED}{tables}"
        )
    levels = [{home[level] for home in homes if len(home) == depth} for level in range(depth)]
    side_level = _side_level(levels)
    parts = {} if side_level is None else parts_named(levels[side_level])
    for home in homes:  # clips at another depth are skipped, but a whole side must not be
        if len(home) != depth and any(map(sides_hinted, home[:-1])) and not _has_side(home, levels):
            raise InputError(
                f"the clips in {'/'.join(home)} look like one side of a split, but lie at another "
                "depth than the rest. Arrange all sides alike, as SIDE/WORD/clip or "
                "SIDE/SPEAKER/WORD/clip, where SIDE is train, val or test"
            )
    named = [level for level in range(depth) if level != side_level]
    if any(len({name.lower() for name in levels[level]}) > 1 for level in named[:-2]):
        raise InputError(f"the clips lie {depth} folders deep in {path}. {EXPECTED}")
    shape = "SPEAKER/WORD/clip" if len(named) > 1 else "WORD/clip"

    def read(found: Found) -> Recording | Skip:
        if len(found.parts) - 1 != depth:
            return Skip(found.name, f"it is not where the other clips are, at {shape}")
        speaker = found.parts[named[-2]] if len(named) > 1 else ""
        part = Part.NONE if side_level is None else parts.get(found.parts[side_level], Part.NONE)
        cut = Cut(found.parts[named[-1]], speaker, part=part)
        return Recording(found.path, found.name, (cut,), trim=True)

    return Source(shape, _scan(path.resolve(), read))


def _side_level(levels: list[set[str]]) -> int | None:
    """Which level of folders names the sides. With only one, "train" and "test" are words."""
    if len(levels) == 1:
        return None
    for level, names in enumerate(levels):
        if names == parts_named(names).keys():
            return level
    for level, names in enumerate(levels):
        sides = parts_named(names)
        others = names - sides.keys()
        if level == len(levels) - 1:  # the words: "train" may be one of them, and "test" another
            suspect = len(set(sides.values())) > 1 and len(sides) >= len(others)
        else:
            suspect = hints_at_split(names)
        if suspect:
            raise unclear_split(sides or others, others)
    return None


def _has_side(home: tuple[str, ...], levels: list[set[str]]) -> bool:
    """Whether stray clips lie in a side that has clips at the usual depth too."""
    return any(sides_hinted(x) and x in names for x, names in zip(home, levels, strict=False))
