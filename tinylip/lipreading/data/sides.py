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
# Words that tie a name such as "lipsTest" to a side, without plainly making it that side.
HINTS = {
    "train": re.compile(r"\b(train|training|trainval|trn)\b|^tr$"),
    "test": re.compile(r"\b(test|testing|tst|h[eo]ld ?out)\b|^te$"),
}
WAYS_OUT = (
    "or list the clips in a CSV file with the columns file, label and split. If this is no split, "
    "rename the folders"
)


@lru_cache(4096)
def side_named(name: str) -> str | None:
    """One of the keys of SPELLINGS, if the name is that of a side."""
    match = SIDE.fullmatch(re.sub(r"[\W_]+", "", label_key(name)))
    return match.lastgroup if match else None


@lru_cache(4096)
def sides_hinted(name: str) -> frozenset[str]:
    """The sides that a name speaks of. Val and Dev are also people, so those count for none."""
    if side := side_named(name):
        is_clear = side != "validation" or label_key(name) == "validation"
        return frozenset([side] if is_clear else [])
    words = " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    return frozenset(side for side, hint in HINTS.items() if hint.search(words))


def hints_at_split(names: Iterable[str]) -> bool:
    """Whether the names set some things apart: test_a and b do, but test_a and test_b do not."""
    return len(set(map(sides_hinted, names))) > 1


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
        f"{WAYS_OUT}"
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
    hinted = {frozenset().union(*map(sides_hinted, route)) for route in routes.values()}
    if len(hinted) < 2:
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
