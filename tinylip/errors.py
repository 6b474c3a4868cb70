"""The exception for mistakes that the user can put right, and help with wording messages.

A message names a Python argument between backticks: `out`, or `crop="none"` with its value. The
command line looks for that form, and shows its own spelling instead (see `cli/flags.py`).
"""

import json
from collections.abc import Iterable


class InputError(ValueError):
    """A file, folder or option cannot be used. The message names it, and the cause."""


def with_argument(name: str, value: object) -> str:
    """For a message: 'with `model="lstm"`', or for None 'without `model`'."""
    if value is None:
        return f"without `{name}`"
    return f"with `{name}={json.dumps(value, ensure_ascii=False)}`"


def count(number: int, noun: str) -> str:
    """A number and its noun, for a message: "1 clip", "1,200 clips"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(names: Iterable[object], most: int = 5) -> str:
    """The first few names, for a message: "a, b and 12 more"."""
    texts = [str(name) for name in names]
    shown = ", ".join(texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"
