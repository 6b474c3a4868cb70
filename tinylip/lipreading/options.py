"""The options of `train`, as a run stores them."""

from collections.abc import Mapping
from typing import Any, get_type_hints

from tinylip.training.phase import Settings

KINDS: dict[str, Any] = {
    **dict.fromkeys(["model", "split", "test_speaker", "init", "tune", "crop"], str),
    **dict.fromkeys(["seed", "frames", "layers"], int),
    "fraction": float,
    "box": [float],
    "words": [str],
    "speakers": [str],
    **{name: float if x in (int, float) else str for name, x in get_type_hints(Settings).items()},
}


def checked_options(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Raises ValueError for an option of the wrong type, which only an edit can have put there."""
    options = dict(stored)
    for name, value in options.items():
        if name in KINDS and not _is(value, KINDS[name]):
            raise ValueError(f"its option {name} cannot be {value!r}")
    return options


def _is(value: object, kind: Any) -> bool:
    if isinstance(kind, list):
        return isinstance(value, list) and all(_is(each, kind[0]) for each in value)
    return isinstance(value, (int, float) if kind is float else kind)
