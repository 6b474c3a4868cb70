"""The options of `train`: their types, and the form in which a run stores them."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, Literal, TypedDict, cast, get_args, get_origin, get_type_hints

import numpy as np

from tinylip.errors import InputError, listing, with_argument
from tinylip.lipreading.data.source import sorted_names
from tinylip.lipreading.models.recipe import Tune
from tinylip.lipreading.video import Crop
from tinylip.training.phase import OptimizerName, ScheduleName, Settings


class Options(TypedDict, total=False):
    """The keywords of `train` that decide its result. A resumed run keeps them.

    Those from `epochs` on are the fields of `Settings`. Each model has its own defaults for them.

    Attributes:
        seed: decides the split, the initial weights, the order of the clips and dropout.
        test_speaker: leave this speaker out of training, and test on them.
        fraction: train on only this share of each word's training clips.
        frames: the input's length, which otherwise follows the clips'.
        tune, layers: with `init`, train "all" layers, or only the "last" `layers` (by default 1).
        crop, box, words, speakers: as for `load_data`.
    """

    seed: int
    test_speaker: str
    fraction: float
    frames: int
    tune: Tune
    layers: int
    crop: Crop
    box: Iterable[int]
    words: Iterable[str]
    speakers: Iterable[str]
    epochs: int
    batch_size: int
    optimizer: OptimizerName
    lr: float
    weight_decay: float
    schedule: ScheduleName
    warmup: float
    monitor: str
    patience: int
    clip_norm: float
    average: float


class StoredOptions(Options, total=False):
    """In run.json, the three arguments of `train` that may be objects are stored as text."""

    model: str
    split: str
    init: str


TYPES = get_type_hints(StoredOptions)
SETTINGS = [field.name for field in fields(Settings)]
DEFAULTS: StoredOptions = {"seed": 0, "split": "auto", "fraction": 1.0}


def storable(given: Mapping[str, Any]) -> StoredOptions:
    """A caller's options as JSON values, in a fixed order. None counts as not given."""
    if unknown := given.keys() - TYPES.keys():
        raise TypeError(f"train() has no option {listing(sorted(unknown))}")
    options = {name: given[name] for name in TYPES if given.get(name) is not None}
    for name, value in options.items():
        if name in ("words", "speakers"):
            options[name] = sorted_names(value)
        elif name == "box" or isinstance(value, np.generic):
            options[name] = np.asarray(value).tolist()
        if TYPES[name] is int and isinstance(value, float | bool):
            if isinstance(value, bool) or not value.is_integer():
                raise InputError(f"the option {name} must be a whole number, not {value!r}")
            options[name] = int(value)
    return checked_options(options)


def checked_options(options: Mapping[str, Any]) -> StoredOptions:
    """Refuse values of the wrong type. Their ranges are checked where they are used."""
    for name, value in options.items():
        # A run may have stored a setting such as patience=1e9, which works as well as an int.
        kind = float if name in SETTINGS and TYPES[name] is int else TYPES.get(name, object)
        if not _has_type(value, kind):
            raise InputError(f"the option {name} cannot be {value!r}")
    return cast(StoredOptions, dict(options))


def _has_type(value: object, kind: Any) -> bool:
    if get_origin(kind) is Iterable:
        return isinstance(value, list) and all(_has_type(x, *get_args(kind)) for x in value)
    if get_origin(kind) is Literal:
        return isinstance(value, str)
    return isinstance(value, (int, float) if kind is float else kind)


def completed(given: StoredOptions, manifest: Mapping[str, Any] | None) -> StoredOptions:
    """Add the defaults or, given the manifest of a run to resume, the options that it began with.

    Of those, only `lr` may change, to recover from a NaN.
    """
    if not manifest:
        return DEFAULTS | given
    stored = manifest.get("options")
    if not isinstance(stored, dict) or not stored.keys() >= DEFAULTS.keys():
        raise InputError("the run to resume is damaged: its options are missing")
    try:
        options = checked_options(stored)
    except InputError as error:
        raise InputError(f"the run to resume is damaged: {error}") from None
    for name, value in given.items():
        if value != stored.get(name) and (name != "lr" or manifest.get("finished")):
            raise InputError(
                f"the run began {with_argument(name, stored.get(name))}, so it cannot go on "
                f"{with_argument(name, value)}. Leave that out; or start again with "
                "`overwrite=True`; or train a finished run further with `init`"
            )
    return options | given
