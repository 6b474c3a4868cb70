"""Finding all the stretches of frames that repeat one another."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tinylip.lipreading.data.footage.compare import STILL, Comparison, compare, is_moving
from tinylip.lipreading.data.footage.search import Ints, describe, nearest
from tinylip.lipreading.data.footage.sets import Sets
from tinylip.lipreading.data.footage.thumbnails import Thumbnails

PIECE, HOP = 256, 192  # a long take is compared in overlapping pieces, as that costs length²
CANDIDATES, FAIR_SHARE = 3, 0.25  # after the first, a candidate needs this share of the votes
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
        if np.ptp(frames, axis=(1, 2)).max() <= STILL:  # blank frames tell nothing of their origin
            continue
        key = hashlib.blake2b(frames.tobytes(), digest_size=16).digest()
        original = originals.setdefault(key, whole)
        if original != whole and (not known or original.take < known <= take):
            yield whole, original
            continue
        for first in range(start, max(stop - (PIECE - HOP), start + 1), HOP):
            piece = Stretch(take, first, min(first + PIECE, stop))
            if is_moving(thumbnails[piece.start : piece.stop]):
                pieces.append(piece)
    if len(pieces) > 1:
        yield from _re_encoded(thumbnails, pieces, len(takes), known)


def _re_encoded(
    thumbnails: Thumbnails, pieces: list[Stretch], takes: int, known: int
) -> Iterator[Match]:
    take_of, starts, stops = np.array(pieces).T
    lengths = stops - starts
    piece_of = np.repeat(np.arange(len(pieces)), lengths)
    rows = np.arange(len(piece_of)) + (stops - lengths.cumsum())[piece_of]
    points = describe(thumbnails, rows)

    # Copies of one take would use up each other's votes. So those that have been found form a
    # team, and in the next round may only vote for takes outside it.
    teams = Sets(takes)
    compared: dict[tuple[int, int], Comparison | None] = {}
    for _ in range(1 if known else ROUNDS):
        before = teams.lowest()
        team_of = (take_of >= known).astype(np.int64) if known else before[take_of]
        neighbours = nearest(points, team_of[piece_of])
        voters = (neighbours >= 0) & (take_of >= known)[piece_of]
        ballots = piece_of[voters], piece_of[neighbours[voters]]
        for one, other, votes in _candidates(*ballots, before[take_of]):
            pair = min(one, other), max(one, other)
            first, second = pieces[pair[0]], pieces[pair[1]]
            if pair not in compared:
                frames = (thumbnails[piece.start : piece.stop] for piece in (first, second))
                compared[pair] = compare(*frames)
            if (found := compared[pair]) and found.is_copy(votes):
                compared[pair] = None  # it is reported once
                yield first.part(found.first), second.part(found.second)
                # A short part must not stand in for the whole take.
                shares = np.divide([len(found.first), len(found.second)], lengths[list(pair)])
                if shares.min() > 0.8:
                    teams.join(first.take, second.take)
        if np.array_equal(teams.lowest(), before):
            return


def _candidates(voters: Ints, chosen: Ints, team_of: Ints) -> list[list[int]]:
    """Rows of a piece, one of those that its frames voted for most, and the votes for its team."""
    base = len(team_of) + int(team_of.max())
    ballots, votes = np.unique(voters * base + chosen, return_counts=True)
    order = np.lexsort((-votes, ballots // base))
    (voter, candidate), votes = np.divmod(ballots[order], base), votes[order]
    _, team_ballot = np.unique(voter * base + team_of[candidate], return_inverse=True)
    votes = np.bincount(team_ballot, votes).astype(np.int64)[team_ballot]
    rank = np.arange(len(voter)) - np.searchsorted(voter, voter)
    fair = (rank < CANDIDATES) & (votes >= FAIR_SHARE * np.bincount(voters)[voter])
    rows: list[list[int]] = np.c_[voter, candidate, votes][(rank == 0) | fair].tolist()
    return rows
