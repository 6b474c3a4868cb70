"""The sides of a split, as people name them in folders and tables.

An unnoticed test set would be trained on. So what only partly looks like a split is refused.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from os.path import commonprefix

from tinylip.errors import InputError, listing
from tinylip.lipreading.data.source import Part, Recording, Skip, Source, label_key

# A side's name, with any of the words and numbers that people put around it: "2_Test set".
PADDING = r"(?:data|sets?|subset|split|clips|videos?|vids|files|samples|my|the|\d)*"
SPELLINGS = {
    "train": "train|training",
    "validation": "val|valid|validate|validation|dev|devel|development",
    "evaluation": "eval|evaluate|evaluation",
    "test": "test|tests|testing",
}
SIDE = re.compile(
    PADDING + "(?:" + "|".join(f"(?P<{side}>{x})" for side, x in SPELLINGS.items()) + ")" + PADDING
)
# Such as "test_unseen": about a split, but not plainly one side of it.
HINT = re.compile(r"(?<![a-z])(?:train(?:ing)?|test(?:ing)?|h[eo]ld.?out)(?![a-z])")
OR_A_TABLE = "or list the clips in a CSV file with the columns file, label and split"


@lru_cache(4096)
def side_named(name: str) -> str | None:
    """One of the keys of SPELLINGS, if the name is that of a side."""
    match = SIDE.fullmatch(re.sub(r"[\W_]+", "", label_key(name)))
    return match.lastgroup if match else None


def hints_at_split(names: Iterable[str]) -> bool:
    """Whether a name suggests a split. "Val" or "Dev" alone does not: they can be speakers."""
    return any(
        side_named(name) in ("train", "evaluation", "test")
        or label_key(name) == "validation"
        or HINT.search(label_key(name))
        for name in names
    )


def parts_named(names: Iterable[str]) -> dict[str, Part]:
    """The part of each name that is a side. "eval" is for testing, unless something else is."""
    sides = {name: side for name in names if (side := side_named(name))}
    evaluation = Part.VALIDATION if "test" in sides.values() else Part.TEST
    parts = {"train": Part.TRAIN, "validation": Part.VALIDATION, "test": Part.TEST}
    return {name: parts.get(side, evaluation) for name, side in sides.items()}


def unclear_split(sides: Iterable[str], others: Iterable[str]) -> InputError:
    return InputError(
        f"the folders look like a split ({listing(sorted(sides))}), but it is not clear which side "
        f"{listing(sorted(others))} is on. Put every clip under a folder named train, val or test, "
        f"{OR_A_TABLE}"
    )


def with_sides_from_folders(source: Source) -> Source:
    """Take each clip's side from folders such as train/ and test/ on its path, if any."""
    recordings = list(source.recordings())
    if any(cut.part != Part.NONE for each in recordings for cut in each.cuts):
        return source
    paths = [tuple(each.name.split("/")[:-1]) for each in recordings]
    shared = len(commonprefix(paths))  # noqa: RUF071, as these are tuples of names
    routes = {}
    for each, path in zip(recordings, paths, strict=True):
        label = label_key(each.cuts[0].label)  # a word's own folder may be called "test"
        own = max((at for at, name in enumerate(path) if label_key(name) == label), default=-1)
        routes[each.name] = [name for at, name in enumerate(path) if at >= shared and at != own]
    names = {name for route in routes.values() for name in route}
    if not hints_at_split(names):
        return source
    parts = parts_named(names)
    sides = {name: next(filter(parts.__contains__, route), "") for name, route in routes.items()}
    if strays := {(routes[name] or [name])[0] for name, side in sides.items() if not side}:
        raise unclear_split(parts or strays, strays)

    def scan() -> Iterator[Recording | Skip]:
        for each in source.scan():
            if isinstance(each, Recording):
                part = parts[sides[each.name]]
                each = each._replace(cuts=tuple(cut._replace(part=part) for cut in each.cuts))
            yield each

    return replace(source, scan=scan)
