"""Seeded splits in which nothing that is tested has been trained on."""

from dataclasses import dataclass
from itertools import combinations
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from tinylip.errors import InputError, count, listing
from tinylip.lipreading.data.dataset import Dataset
from tinylip.lipreading.data.source import Part, choose, label_key

Scheme = Literal["auto", "speaker-dependent", "unseen-speakers"]
Parts = NDArray[np.int8]

LARGE_GROUP = 10  # clips with the same footage. Hardly anyone keeps so many copies on purpose


@dataclass(frozen=True, eq=False)
class Split:
    """Indices into a `Dataset`, how they were chosen, and anything the user should be told."""

    train: NDArray[np.intp]
    validation: NDArray[np.intp]
    test: NDArray[np.intp]
    description: str
    notes: tuple[str, ...] = ()


def split_data(
    data: Dataset,
    scheme: Scheme = "auto",
    seed: int = 0,
    *,
    validation: float = 0.1,
    test: float = 0.1,
    test_speaker: str | None = None,
) -> Split:
    """Divide the clips for training, validation and testing.

    Args:
        scheme: "auto" is the official split if there is one, and otherwise "speaker-dependent":
            every speaker and word on every side, with each sentence or scene on one side only.
            "unseen-speakers" holds out whole speakers.
        validation, test: the shares to hold out.
        test_speaker: leave this one speaker out, and validate on one other.
    """
    if scheme not in get_args(Scheme):
        raise InputError(f"the split must be one of {listing(get_args(Scheme))}, not {scheme!r}")
    if not (validation > 0 and test > 0 and validation + test < 1):
        raise InputError("the validation and test shares must be above 0, and together below 1")
    if seed < 0:
        raise InputError(f"the seed must not be negative, and {seed} is")
    if len(data.labels) < 2:
        raise InputError(
            f"the data has only one label, {data.labels[0]!r}. Training needs at least two"
        )
    random = np.random.default_rng(seed)
    shares = {Part.TEST: test, Part.VALIDATION: validation}
    if scheme == "unseen-speakers" or test_speaker is not None:
        parts, description = _by_speaker(data, shares, test_speaker, random)
        units = data.footage_ids
    elif scheme == "auto" and (data.parts > Part.TRAIN).any():
        if (data.parts > Part.TRAIN).all():
            raise InputError(
                "every clip is set aside for validation or testing. Add training clips, or give "
                '`split="speaker-dependent"` to divide these anew'
            )
        parts, description = np.maximum(data.parts, Part.TRAIN).astype(np.int8), "official"
        missing = {part: share for part, share in shares.items() if part not in parts}
        _hold_out(data, parts, missing, random)
        units = data.footage_ids
    else:
        parts, units = np.zeros(len(data), np.int8), data.footage_ids
        _hold_out(data, parts, shares, random)
        unit = {"GRID": "sentence", "UCF101": "scene"}.get(data.layout, "recording")
        description = f"by {unit}" + (", speaker dependent" if any(data.speakers) else "")

    notes = _copies(data)
    leaks = np.zeros(len(data), bool)
    for part in Part.VALIDATION, Part.TEST:
        leaks |= (parts == part) & np.isin(units, units[parts < part])
    if leaks.any():
        parts[leaks] = Part.NONE
        notes.append(
            f"Left out {count(leaks.sum(), 'held-out clip')} whose footage is also on another side "
            f"of the split: {listing(map(data.name, np.flatnonzero(leaks).tolist()))}"
        )
    if not data.is_sentences:
        notes += _coverage(data, parts)
    sides = [np.flatnonzero(parts == part) for part in (Part.TRAIN, Part.VALIDATION, Part.TEST)]
    if not all(map(len, sides)):
        if leaks.any():
            raise InputError(
                "the split leaves nothing new to validate or test on. Hold out other recordings "
                "than those that are trained on." + "".join(f"\n{note}" for note in notes)
            )
        if not data.is_sentences and all(" " in label for label in data.labels):
            notes.append('To learn to spell whole sentences, train with `model="lipnet"`.')
        raise InputError(
            f"{count(len(data), 'clip')} of {count(len(data.labels), 'label')} are too few to "
            "train, validate and test on. Each word needs at least 3 separate recordings "
            f"(copies count as one), and 20 or more to be learned."
            + "".join(f"\n{note}" for note in notes)
        )
    return Split(sides[0], sides[1], sides[2], description, tuple(notes))


def check_split(data: Dataset, split: Split) -> None:
    """Refuse a split of the user's own that has the same footage on two sides."""
    ids = data.footage_ids
    sides = {"train": split.train, "validation": split.validation, "test": split.test}
    for (one, first), (other, second) in combinations(sides.items(), 2):
        shared, here, there = np.intersect1d(ids[first], ids[second], return_indices=True)
        if len(shared):
            raise InputError(
                f"the split has the same footage on two sides: {data.name(first[here[0]])} "
                f"({one}) and {data.name(second[there[0]])} ({other}), and "
                f"{count(len(shared) - 1, 'more pair')}. Keep clips with equal "
                "`data.footage_ids` on one side, or use `split_data`"
            )


def _by_speaker(
    data: Dataset, shares: dict[Part, float], test_speaker: str | None, random: np.random.Generator
) -> tuple[Parts, str]:
    known = [number for number, name in enumerate(data.speakers) if name]
    if len(known) < 3:
        raise InputError(
            f"a split by speaker needs at least 3 speakers, and the data names {len(known)}. "
            "Name them with SPEAKER/WORD/clip folders, or a speaker column in a CSV file"
        )
    if len(known) < len(data.speakers):
        nameless = data.name(int(np.argmax(data.speaker_ids == data.speakers.index(""))))
        raise InputError(f"a split by speaker needs every clip's speaker, and {nameless} has none")
    order = random.permutation(known).tolist()
    if test_speaker is None:
        tests = min(max(round(shares[Part.TEST] * len(order)), 1), len(order) - 2)
        checks = min(max(round(shares[Part.VALIDATION] * len(order)), 1), len(order) - tests - 1)
    else:  # over all the folds, each speaker validates once
        (key,) = choose([test_speaker], data.speakers, "speaker", {})
        place = [label_key(data.speakers[number]) for number in order].index(key)
        order, tests, checks = order[place:] + order[:place], 1, 1
    sides = np.zeros(len(order), np.int8)
    sides[order[:tests]], sides[order[tests : tests + checks]] = Part.TEST, Part.VALIDATION
    tested = listing(data.speakers[number] for number in sorted(order[:tests]))
    return sides[data.speaker_ids], f"unseen speakers, testing on {tested}"


def _hold_out(
    data: Dataset, parts: Parts, shares: dict[Part, float], random: np.random.Generator
) -> None:
    """Move whole groups out of training, evenly over the words and, within each, the speakers."""
    clips = np.flatnonzero(parts == Part.TRAIN)
    _, first, group = np.unique(data.groups[clips], return_index=True, return_inverse=True)
    targets, speakers = data.targets[clips], data.speaker_ids[clips][first]
    strata = targets[first]
    strata[group[targets != strata[group]]] = -1  # sentences hold several words
    if data.is_sentences:
        strata[:] = -1

    # Ordering sentences by their rarest word spreads even those words over the sides.
    rarity = np.argsort(np.argsort(np.bincount(targets), kind="stable"))
    rarest = np.full(len(first), len(rarity))
    if not data.is_sentences:
        np.minimum.at(rarest, group, rarity[targets])

    sides = np.zeros(len(first), np.int8)
    order = np.lexsort((random.random(len(first)), rarest, speakers, strata))
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        size = len(members)
        for part, share in shares.items():
            number = min(max(round(share * size), 1), len(members) - 1)
            # Even steps along a row that is sorted by speaker give each speaker their share.
            steps = ((np.arange(number) + random.random()) * len(members) / max(number, 1)).astype(
                int
            )
            sides[members[steps]] = part
            members = np.delete(members, steps)
    if not data.is_sentences:  # a word that is never trained on cannot be read
        for label in np.setdiff1d(targets, targets[sides[group] == Part.TRAIN]):
            homes = group[targets == label]
            if Part.TRAIN not in sides[homes]:
                sides[homes[0]] = Part.TRAIN
    parts[clips] = sides[group]


def _copies(data: Dataset) -> list[str]:
    """Which clips count as the same footage, and the groups of them that look like a mistake."""
    _, first, group, sizes = np.unique(data.footage_ids, True, True, True)
    originals = first[group]
    copies = np.flatnonzero(originals != np.arange(len(data))).tolist()
    if not copies:
        return []
    notes = [
        f"Found {count(len(copies), 'clip')} with the same footage as another, such as "
        f"{data.name(originals[copies[0]])} = {data.name(copies[0])}. "
        "Such clips are never on two sides of the split."
    ]
    pairs = [
        " = ".join(f"{data.name(n)} ({data.labels[data.targets[n]]})" for n in (originals[i], i))
        for i in np.flatnonzero(data.targets != data.targets[originals]).tolist()
    ]
    if pairs:
        notes.append(f"The same footage has two labels: {listing(pairs, 3)}.")
    if sizes.max() >= LARGE_GROUP:
        names = map(data.name, np.flatnonzero(group == sizes.argmax()).tolist())
        notes.append(
            f"{sizes.max():,} clips count as one recording: {listing(names, 3)}. If they are "
            "different takes, look for what they share, such as a title or overlapping times."
        )
    return notes


def _coverage(data: Dataset, parts: Parts) -> list[str]:
    clips, trained, tested = (
        np.bincount(data.targets[rows], minlength=len(data.labels))
        for rows in (slice(None), parts == Part.TRAIN, parts == Part.TEST)
    )
    cases = {
        "Only a single clip, so it cannot be both trained and tested": clips == 1,
        "No clip to train on": (clips > 1) & (trained == 0),
        "No clip to test on": (clips > 1) & (tested == 0),
    }
    return [
        f"{case}: {listing(data.labels[label] for label in np.flatnonzero(which))}."
        for case, which in cases.items()
        if which.any()
    ]
