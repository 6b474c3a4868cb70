"""Names that come from a user, made fit to show."""

import re

# Control codes, bytes of a file's name that are not text, and the two that XML forbids.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(name: object) -> str:
    """Spell out what a terminal would obey. Joiners and odd spaces are parts of words, and stay."""
    return UNPRINTABLE.sub(lambda odd: ascii(odd[0])[1:-1], str(name))
