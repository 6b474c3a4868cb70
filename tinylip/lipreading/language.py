"""The sentences that beam search may spell: any words of a vocabulary, or those of a grammar."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from math import inf
from pathlib import Path
from typing import TypeAlias

from tinylip.errors import InputError, listing
from tinylip.lipreading.data import GRID_GRAMMAR

Vocabulary: TypeAlias = str | os.PathLike[str] | Iterable[str]  # "grid", a file, or the words
Grammar: TypeAlias = str | os.PathLike[str] | Iterable[Iterable[str]]  # or each slot's words

MOST_BYTES = 4 << 20  # in a file of words


def words_in(text: str) -> list[str]:
    """A transcript's words in the one spelling that models learn and are scored in."""
    return unicodedata.normalize("NFC", text.lower()).replace("_", " ").split()


class Language:
    """An automaton that reads a sentence letter by letter, from state 0. Each slot is a trie.

    A sentence takes one word from each slot in turn. With `repeat`, it may then begin again.

    Attributes:
        moves: for each state, the letters that may follow and the states that they lead to.
        frames_needed: for each state, the fewest frames in which a path can finish a sentence,
            if it now ends in a blank, and if it ends in a letter.
    """

    def __init__(self, slots: Sequence[Sequence[str]], repeat: bool = False) -> None:
        self.moves: list[dict[str, int]] = []
        last_letters: list[str] = []

        def new_state(letter: str) -> int:
            self.moves.append({})
            last_letters.append(letter)
            return len(self.moves) - 1

        ends: set[int] = set()
        for words in slots:
            root = new_state(" ")
            for state in ends:
                self.moves[state][" "] = root
            ends = set()
            for word in words:
                state = root
                for letter in word:
                    if letter not in self.moves[state]:
                        self.moves[state][letter] = new_state(letter)
                    state = self.moves[state][letter]
                ends.add(state)

        # Every move so far leads to a later state, so one pass backwards finds the distances.
        self.frames_needed = [(0.0, 0.0)] * len(self.moves)
        for state in reversed(range(len(self.moves))):
            if state not in ends:
                ways = {x: 1 + self.frames_needed[to][1] for x, to in self.moves[state].items()}
                doubled = (frames + (x == last_letters[state]) for x, frames in ways.items())
                self.frames_needed[state] = (
                    min(ways.values(), default=inf),
                    min(doubled, default=inf),
                )
        for state in ends if repeat else ():
            self.moves[state][" "] = 0


def language_for(
    letters: Sequence[str], vocabulary: Vocabulary | None = None, grammar: Grammar | None = None
) -> tuple[Language | None, list[str]]:
    """The language, cut down to what a model with these letters can spell, and any warning."""
    if vocabulary is not None and grammar is not None:
        raise InputError("a grammar has its own words. Give `vocabulary` or `grammar`, not both")
    if vocabulary is not None:
        lines = _read(vocabulary) if isinstance(vocabulary, str | os.PathLike) else [vocabulary]
        lines = [[word for line in lines for word in line]]
    elif grammar is not None:
        lines = _read(grammar) if isinstance(grammar, str | os.PathLike) else grammar
    else:
        return None, []
    slots = [words_in(line if isinstance(line, str) else " ".join(line)) for line in lines]
    if not slots or not all(slots):
        raise InputError(f"the {'vocabulary' if grammar is None else 'grammar'} has no words")
    known = set(letters)
    usable = [[word for word in slot if known.issuperset(word)] for slot in slots]
    if len(slots) > 1 and " " not in known:
        raise InputError("the model was trained on single words, so it cannot spell a sentence")
    if not all(usable):
        words = listing(slots[usable.index([])])
        raise InputError(f"the model has not learned the letters of any of these words: {words}")
    strange = listing(word for slot in slots for word in slot if not known.issuperset(word))
    notes = [f"Left out words with letters that the model has not learned: {strange}."]
    return Language(usable, repeat=grammar is None and " " in known), notes if strange else []


def _read(source: str | os.PathLike[str]) -> Iterable[Iterable[str]]:
    """The words on each line of a file, between spaces or commas. "grid" needs no file."""
    path = Path(source)
    if isinstance(source, str) and source.lower() == "grid" and not path.is_file():
        return GRID_GRAMMAR.values()
    if not path.is_file():
        raise InputError(f"there is no file {path}. Give a text file of words, or 'grid'")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than the limit of {MOST_BYTES >> 20} MiB of words")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as that") from None
    return [words for line in text.splitlines() if (words := line.replace(",", " ").split())]
