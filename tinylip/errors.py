"""The exception for mistakes that the user can put right."""

from collections.abc import Iterable


class InputError(ValueError):
    """A file, folder or option cannot be used. The message names it, and the cause."""


def listing(names: Iterable[object], most: int = 5) -> str:
    """The first few names, for a message: "a, b and 12 more"."""
    texts = [str(name) for name in names]
    shown = ", ".join(texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"
