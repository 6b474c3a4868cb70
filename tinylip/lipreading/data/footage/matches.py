"""Finding all the stretches of frames that repeat one another."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tinylip.lipreading.data.footage.compare import Comparison, compare
from tinylip.lipreading.data.footage.search import Ints, describe, nearest
from tinylip.lipreading.data.footage.sets import Sets
from tinylip.lipreading.data.footage.thumbnails import Thumbnails

BLANK = 3  # grey levels by which a codec makes a flat picture vary
PIECE, HOP = 256, 192  # a long take is compared in overlapping pieces, as that costs length²
CANDIDATES, FAIR_SHARE = 3, 0.25  # after the first, a candidate needs this share of the votes
WHOLE = 0.8  # of both takes must match for a team: a short part cannot stand in for its take
ROUNDS = 8  # each at least halves the teams among the copies of one take


class Stretch(NamedTuple):
    """Rows of the thumbnails that belong to one take."""

    take: int
    start: int
    stop: int

    def part(self, frames: range) -> "Stretch":
        return Stretch(self.take, self.start + frames.start, self.start + frames.stop)


Match = tuple[Stretch, Stretch]


def find_matches(thumbnails: Thumbnails, takes: Ints, known: int = 0) -> Iterator[Match]:
    """Enough matches to connect every take with all of its copies.

    Args:
        takes: (N, 2) the start and stop of each in `thumbnails`.
        known: if given, match only the takes from this one on, and only with those before it.
    """
    originals: dict[bytes, Stretch] = {}
    pieces = []
    for take, (start, stop) in enumerate(takes.tolist()):
        whole, frames = Stretch(take, start, stop), thumbnails[start:stop]
        if np.ptp(frames, axis=(1, 2)).max() <= BLANK:  # blank frames tell nothing of their origin
            continue
        key = hashlib.blake2b(frames.tobytes(), digest_size=16).digest()
        original = originals.setdefault(key, whole)
        if original != whole and (not known or original.take < known <= take):
            yield whole, original
            continue
        for first in range(start, max(stop - (PIECE - HOP), start + 1), HOP):
            pieces.append(Stretch(take, first, min(first + PIECE, stop)))
    if len(pieces) > 1:
        yield from _re_encoded(thumbnails, pieces, len(takes), known)


def _re_encoded(
    thumbnails: Thumbnails, pieces: list[Stretch], takes: int, known: int
) -> Iterator[Match]:
    take_of, starts, stops = np.array(pieces).T
    lengths = stops - starts
    ends = lengths.cumsum()
    piece_of = np.repeat(np.arange(len(pieces)), lengths)
    rows = np.arange(len(piece_of)) + (stops - ends)[piece_of]
    points = describe(thumbnails, rows)

    # Copies of one take would use up each other's votes. So those that have been found form a
    # team, and in the next round may only vote for takes outside it.
    teams = Sets(takes)
    compared: dict[tuple[int, int], Comparison | None] = {}
    for _ in range(1 if known else ROUNDS):
        before = teams.lowest()
        team_of, is_new = before[take_of][piece_of], (take_of >= known)[piece_of]
        neighbours, *_, rivals = nearest(points, team_of, is_new if known else team_of)
        voters = (neighbours >= 0) & is_new
        for one, other in _candidates(piece_of[voters], piece_of[neighbours[voters]]):
            first, second = pieces[one], pieces[other]
            frames = thumbnails[first.start : first.stop], thumbnails[second.start : second.stop]
            if (one, other) not in compared:
                compared[one, other] = compare(*frames)
            if not (found := compared[one, other]):
                compared[other, one] = None
                continue
            third = rivals[ends[one] - lengths[one] : ends[one]]
            if found.is_copy(*frames, thumbnails[rows[third]] if third.min() >= 0 else None):
                compared[one, other] = compared[other, one] = None  # it is reported once
                yield first.part(found.first), second.part(found.second)
                shares = np.divide([len(found.first), len(found.second)], lengths[[one, other]])
                if shares.min() > WHOLE:
                    teams.join(first.take, second.take)
        if np.array_equal(teams.lowest(), before):
            return


def _candidates(voters: Ints, chosen: Ints) -> list[list[int]]:
    """Rows of a piece, and one of those that its frames voted for most."""
    base = int(chosen.max(initial=0)) + 1
    ballots, votes = np.unique(voters * base + chosen, return_counts=True)
    order = np.lexsort((-votes, ballots // base))
    (voter, candidate), votes = np.divmod(ballots[order], base), votes[order]
    rank = np.arange(len(voter)) - np.searchsorted(voter, voter)
    fair = (rank < CANDIDATES) & (votes >= FAIR_SHARE * np.bincount(voters)[voter])
    rows: list[list[int]] = np.c_[voter, candidate][(rank == 0) | fair].tolist()
    return rows
