"""A CSV file that lists clips: file and label; optionally speaker, start, end, split and group."""

import csv
import io
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path, PureWindowsPath
from statistics import median
from typing import NamedTuple

from tinylip.errors import InputError, listing
from tinylip.lipreading.data.sides import (
    hints_at_split,
    parts_named,
    side_named,
    sides_hinted,
    with_sides_from_folders,
)
from tinylip.lipreading.data.source import Cut, Part, Recording, Skip, Source, label_key, tidy

HEADINGS = {
    "file": "file filename filepath path video videofile videopath clip",
    "label": "label word class text transcript sentence phrase",
    "speaker": "speaker speakerid talker subject person",
    "start": "start starttime begin from",
    "end": "end endtime stop to",
    "split": "split",
    "group": "group",
}
SPLIT_HEADING = re.compile(r"split|set|partition|fold|side|usage|phase|stage|mode")
UNITS = {"": 1.0, "s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 1e-3}
SHORTEST_SECONDS = 0.009
TITLE_ROWS = 20  # that may stand above the header
NEARBY_SECONDS, SHARED_SECONDS = 1, 30  # the largest gap within a pass, and its longest time

Columns = dict[str, tuple[int, float]]  # each one's position, and its unit in seconds


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by the names in HEADINGS
    columns: Columns
    others: dict[str, str]  # the cells that hold no file, label or time, by their headings


def read_table(path: Path) -> Source:
    try:
        entries, has_split = _entries(path)
        cuts = [cut for entry in entries if isinstance(entry, Recording) for cut in entry.cuts]
        timed = 2 * sum(not cut.is_whole_video for cut in cuts) > len(cuts)
        source = Source("CSV", lambda: entries, {"rest": 0.0} if timed else {})
        return source if has_split else with_sides_from_folders(source)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _entries(path: Path) -> tuple[list[Recording | Skip], bool]:
    """What the table lists, and whether it has a column for the split."""
    videos: dict[Path, list[Cut]] = defaultdict(list)
    names: dict[Path, str] = {}
    lines: dict[tuple[Path, Cut], int] = {}
    skips: list[Skip] = []
    locate = _locator(path.absolute().parent)
    rows = list(_rows(path))
    splits = _split_cells(rows)
    parts = parts_named(set(splits)) | {"": Part.NONE}
    for (line, cells, columns, _), split in zip(rows, splits or [""] * len(rows), strict=True):
        if not cells["file"] or not tidy(cells["label"]):
            missing = "label" if cells["file"] else "file"
            skips.append(Skip(f"line {line}", f"the row has no {missing}"))
            continue
        try:
            if split not in parts:
                raise InputError(f"the split {split.lower()!r} is not train, val or test")
            cut = _cut(cells, columns, parts[split])
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
        video = locate(cells["file"])
        names.setdefault(video, cells["file"].replace("\\", "/"))
        if (first := lines.setdefault((video, cut), line)) == line:
            videos[video].append(cut)
        else:
            skips.append(Skip(f"line {line}", f"it repeats line {first}"))
    if not videos:
        cause = f" ({skips[0].name}: {skips[0].reason})" if skips else ""
        raise InputError(f"it lists no clips under its header{cause}")

    # Clips of one video share light and pose, so they stay on one side of a split. But if most
    # words are in only a video or two, that would leave them out of training or of testing.
    videos_of: dict[str, set[Path]] = defaultdict(set)
    for video, cuts in videos.items():
        for cut in cuts:
            videos_of[label_key(cut.label)].add(video)
    by_video = median(map(len, videos_of.values())) >= 3
    recordings = [
        Recording(video, names[video], shared, trim=True)
        for video, cuts in videos.items()
        for shared in _passes(_grouped(cuts, names[video], by_video))
    ]
    return [*recordings, *skips], bool(splits)


def _split_cells(rows: list[Row]) -> list[str]:
    """The column that gives each row's side, if any. It is found by its values, not its name."""
    if not rows or any(row.cells.get("split") for row in rows):
        return [row.cells["split"] for row in rows]
    found = []
    for heading in rows[0].others:
        values = Counter(row.others[heading] for row in rows)
        filled = values.total() - values[""]
        sides = sum(number for value, number in values.items() if side_named(value))
        hints = sum(number for value, number in values.items() if sides_hinted(value))
        named_so = SPLIT_HEADING.search(label_key(heading))
        if sides and (named_so or (hints and 2 * sides > filled)):  # no hints: Val, Dev or dev1
            found.append(heading)
        elif (hints_at_split(values) and (named_so or 2 * hints >= filled)) or (
            len(values) > 1 and _names_a_side(heading)
        ):
            raise InputError(
                f"the column {heading!r} looks like a split. Name it split, and fill it with "
                "train, val and test. If it is no split, take it out"
            )
    if len(found) > 1:
        raise InputError(
            f"the columns {listing(found)} each look like a split. Name the one to use split"
        )
    return [row.others[found[0]] for row in rows] if found else []


def _names_a_side(heading: str) -> bool:
    """Such as is_test, holdout or train_test, over a column of flags."""
    rest = re.sub(r"^(is|in|for)[\W_]*", "", label_key(heading))
    return bool(side_named(rest) or re.fullmatch(r"h[eo]ldout|train(or)?test", _bare(rest)))


def _rows(path: Path) -> Iterator[Row]:
    """Each row under the header that is not blank."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError:
        text = None
    if text is None or "\0" in text:  # zeros: UTF-16 without a byte-order mark, or not text at all
        raise InputError("it is not UTF-8 text. Save it again as 'CSV UTF-8'")
    for delimiter in ",;\t|":  # the right one is the one that reveals a header
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            top = ((row, _columns(row)) for row in islice(reader, TITLE_ROWS))
            header, columns = next(((row, found) for row, found in top if found), ([], {}))
            if not columns:
                continue
            width, file = len(header), columns["file"][0]
            read = {at for name, (at, _) in columns.items() if name not in ("speaker", "group")}
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells[width:]):
                    raise InputError(
                        f"line {reader.line_num} has more cells than the header. "
                        f"Put quotes around any value that contains {delimiter!r}"
                    )
                if any("\n" in cells[at] for at, _ in columns.values() if at < len(cells)):
                    raise InputError(
                        f"a cell runs over several lines, up to line {reader.line_num}. "
                        "Look for a line break in it, or a quote that is not closed"
                    )
                cells += [""] * width
                # Joined tables repeat their header.
                repeat = _bare(cells[file]) == _bare(header[file]) and _columns(row) == columns
                if any(cells) and not repeat:
                    named = {name: cells[at] for name, (at, _) in columns.items()}
                    others = {x.strip(): cells[at] for at, x in enumerate(header) if at not in read}
                    yield Row(reader.line_num, named, columns, others)
            return
        except csv.Error as error:
            raise InputError(f"line {reader.line_num} is not valid CSV: {error}") from None
    raise InputError(
        "it has no header that names the columns file and label "
        "(speaker, start and end are optional)"
    )


def _bare(heading: str) -> str:
    return re.sub(r"[\W_]+", "", label_key(heading))


def _columns(row: list[str]) -> Columns | None:
    """The columns, if this row is the header."""
    headings = list(map(_bare, row))
    columns: Columns = {}
    doubled = []
    for name, spellings in HEADINGS.items():
        units = UNITS if name in ("start", "end") else {"": 1.0}
        matches = [
            (spelling, at, units[heading.removeprefix(spelling)])
            for spelling in spellings.split()  # the first spelling that occurs wins
            for at, heading in enumerate(headings)
            if heading.startswith(spelling) and heading.removeprefix(spelling) in units
        ]
        if matches:
            columns[name] = matches[0][1:]
            doubled += [name for spelling, _, _ in matches[1:] if spelling == matches[0][0]]
    if not {"file", "label"} <= columns.keys():
        return None
    if doubled:
        raise InputError(f"its header has two columns named {doubled[0]}")
    # Ignoring "start_frame" would silently give every word the whole video.
    timing = [
        cell
        for cell, heading in zip(row, headings, strict=True)
        if heading.startswith(("start", "end", "duration", "onset", "offset"))
    ]
    used = [row[columns[name][0]] for name in ("start", "end") if name in columns]
    unread = [cell for cell in timing if cell not in used]
    only_duration = not used and all("duration" in cell.lower() for cell in unread)
    if unread and len(used) < 2 and not only_duration:
        raise InputError(
            f"the column {unread[0]!r} is not understood. Give times in seconds, "
            "in columns named start and end"
        )
    return columns


def _cut(cells: dict[str, str], columns: Columns, part: Part) -> Cut:
    start, end = (
        _seconds(cells[name], name, columns[name][1]) if cells.get(name) else default
        for name, default in (("start", 0.0), ("end", math.inf))
    )
    if end <= start:
        raise InputError(f"the end, {end:g} s, is not after the start, {start:g} s")
    if end - start < SHORTEST_SECONDS:  # 1,234 to 1,236 were whole seconds
        raise InputError(
            f"{start:g} s to {end:g} s is too brief for a word. Leave out thousands separators"
        )
    group = label_key(cells.get("group", ""))
    return Cut(cells["label"], cells.get("speaker", ""), start, end, group, part)


def _seconds(text: str, column: str, unit: float) -> float:
    """1.5, 1,5, 1.5 s, 0:01.5 or 0:00:01.5. A comma is always a decimal comma."""
    number = r"(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d\d?)?"
    match = re.fullmatch(rf"\+?((?:\d+:){{0,2}})({number})\s*(s?)", text, re.IGNORECASE)
    if not match or len(text) > 40:
        raise InputError(f"the {column} {text!r} is not a time, such as 1.5 or 0:01.5")
    if unit != 1 and re.fullmatch(r"\d{1,3}[.,]\d{3}", text):
        raise InputError(f"the {column} {text!r} is ambiguous: leave out thousands separators")
    minutes = 0
    for field in match[1].split(":")[:-1]:
        minutes = 60 * minutes + int(field)
    return 60 * minutes + float(match[2].replace(",", ".")) * (1 if match[1] or match[3] else unit)


def _locator(base: Path) -> Callable[[str], Path]:
    """Finds files the way that Windows and macOS do, where the table may have been written."""

    @cache
    def entries(folder: Path) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in os.listdir(folder) if os.path.isdir(folder) else ():  # noqa: PTH112, PTH208
            names[label_key(name)].append(name)
        return names

    def follow(parts: tuple[str, ...]) -> Path | None:
        path = base
        for part in parts:
            matches = [part] if part == ".." else entries(path).get(label_key(part), [])
            if part not in matches and len(matches) != 1:
                return None
            path /= part if part in matches else matches[0]
        return path

    @cache
    def locate(text: str) -> Path:
        if os.path.exists(base / text):  # noqa: PTH110 (Path.exists raises on overlong names)
            return (base / text).resolve()
        written = PureWindowsPath(text)
        parts = written.parts[bool(written.anchor) :]
        # Another machine's absolute path: the end of it may lie beside the table. The bare name
        # counts only if its folder had this folder's name, for take1.mp4 could be any word's.
        tails = [parts[skip:] for skip in range(len(parts) - 1)] if written.anchor else [parts]
        if written.anchor and label_key(written.parent.name) == label_key(base.name):
            tails.append(parts[-1:])
        found = next(filter(None, map(follow, tails)), None)
        return found.resolve() if found else base / text

    return locate


def _grouped(cuts: list[Cut], video: str, by_video: bool) -> Iterator[Cut]:
    """The cuts in order of time. Those that overlap are always one group."""
    run, reached = 0, 0.0
    for cut in sorted(cuts, key=lambda cut: (cut.start, cut.end)):
        run += not by_video and cut.start >= reached
        reached = max(reached, cut.end)
        yield cut._replace(group=cut.group or f"{video}#{run}")


def _passes(cuts: Iterator[Cut]) -> Iterator[tuple[Cut, ...]]:
    """Gather cuts that are close in time, so that one pass of the decoder serves them all."""
    shared = [next(cuts)]
    for cut in cuts:
        near = cut.start <= shared[-1].end + NEARBY_SECONDS
        if not near or max(cut.end, shared[-1].end) > shared[0].start + SHARED_SECONDS:
            yield tuple(shared)
            shared = []
        shared.append(cut)
    yield tuple(shared)
