"""Whether two takes are the same footage, and how they line up.

Being alike is not enough: one person saying one word twice can differ less than a video does from
its own compressed copy. But two takes share only their largest movements, such as the opening of
the jaw, and a copy shares the small ones too. So the movements are whitened, which gives small and
large ones an equal say, before they are correlated.
"""

from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinylip.lipreading.data.footage.thumbnails import SIDE, Floats, Thumbnails, edges

Ints = NDArray[np.intp]

FEWEST_FRAMES = 3  # that can show a movement of their own
ENOUGH_FRAMES = 8  # to have in common, unless fewer are most of what there is
STILL = 3  # grey levels by which a codec makes a still picture flicker
MOVEMENTS = 12  # principal components that get an equal say; weaker ones are mostly codec noise
LONGEST_DROP = 4  # frames in a row that a change of frame rate may lose
LARGEST_SHIFT = 0.1  # of a pixel of the thumbnails: a codec blurs a face, but does not move it
LEAST_AGREEMENT, LEAST_SCORE = 0.25, 1.31


class Comparison(NamedTuple):
    """The evidence that frames `first` of one take are frames `second` of another.

    Attributes:
        frames: how many there are to compare, less those that a lower frame rate repeats.
        pairs: how many of them are each other's nearest.
        difference: between those frames, as a share of their contrast, where they move.
        agreement: the correlation of their whitened movements.
    """

    first: range
    second: range
    frames: int
    pairs: int
    difference: float
    agreement: float = 1.0

    def is_copy(self, votes: int) -> bool:
        """`votes` counts one take's frames that are nearer to the other than to any third take.

        The weights began as a logistic regression on re-encoded and on different takes of GRID,
        MIRACL-VC1 and the synthetic words. Different takes hardly ever reach the limit.
        """
        score = (
            self.agreement
            - 0.21 * log(max(self.difference, 0.05))  # any less is lost in the rounding to bytes
            - 2.1 / self.pairs  # a few frames can agree by chance
            + 0.45 * min(self.pairs / self.frames, 1)
            + 0.3 * min(votes / min(len(self.first), len(self.second)), 1)
        )
        enough = self.pairs >= min(ENOUGH_FRAMES, 0.6 * self.frames)
        return enough and self.agreement > LEAST_AGREEMENT and score > LEAST_SCORE


def is_moving(take: Thumbnails) -> bool:
    return len(take) >= FEWEST_FRAMES and bool(np.ptp(take, axis=0).max() > STILL)


def compare(first: Thumbnails, second: Thumbnails) -> Comparison | None:
    """The best way to line two takes up, or None if even that cannot be a copy."""
    if len(first) > len(second):
        found = compare(second, first)
        return found and found._replace(first=found.second, second=found.first)
    short, long = edges(first), edges(second)
    here, there = _line_up(short, long)
    spans = range(here[0], here[-1] + 1), range(there[0], there[-1] + 1)
    if not (is_moving(first[here]) and is_moving(second[there])):
        return None
    frames = len(here) - max(_repeats(first[here]), _repeats(second[there]))
    short, long, there = short[here], long[spans[1]], there - there[0]
    contrasts = np.linalg.norm(short, axis=1) + 1, np.linalg.norm(long[there], axis=1) + 1
    long *= np.sort(contrasts[0] / contrasts[1])[len(short) // 2]

    # A change of frame rate repeats and drops frames, so each may be one step off the line.
    gaps = _distances(short, long)
    gaps[abs(np.arange(len(long)) - there[:, None]) > 1] = np.inf
    partner = gaps.argmin(axis=1)
    mutual = gaps.argmin(axis=0)[partner] == np.arange(len(short))
    if mutual.sum() < FEWEST_FRAMES or (_strays(short, gaps) and _strays(long, gaps.T)):
        return None
    short, long = short[mutual], long[partner[mutual]]
    if _shift(short, long) > LARGEST_SHIFT:
        return None
    moves = (short + long).std(axis=0)  # a still background is the same in any two takes
    difference = float(np.linalg.norm(moves * (short - long)) / (np.linalg.norm(moves * short) + 1))
    at_best = Comparison(*spans, frames, len(short), difference)
    if not at_best.is_copy(votes=len(first)):  # spares most pairs the costly step
        return None
    return at_best._replace(agreement=float(np.vdot(_whitened(short), _whitened(long))))


def _line_up(short: Floats, long: Floats) -> tuple[Ints, Ints]:
    """The frames of each that go together, chosen by how well their changes correlate."""
    changes, others = short[2:] - short[:-2], long[2:] - long[:-2]
    products = changes @ others.T
    energy, other_energy = np.square(changes).sum(axis=1), np.square(others).sum(axis=1)

    # Each diagonal of `products` is one shift in time. A longer overlap is better evidence.
    rows, columns = np.indices(products.shape).reshape(2, -1)
    diagonal = columns - rows + len(changes) - 1
    lengths = np.bincount(diagonal)
    scale = np.bincount(diagonal, energy[rows]) * np.bincount(diagonal, other_energy[columns])
    scores = np.bincount(diagonal, products.ravel()) / np.sqrt(scale + 1e-6) * lengths**0.25
    scores[lengths < min(0.6 * len(changes), ENOUGH_FRAMES)] = -np.inf
    shift = int(scores.argmax()) - len(changes) + 1
    here = np.arange(max(-shift, 0), min(len(short), len(long) - shift))

    # A folder of frames states no rate, so it may be the whole take at another speed.
    if 1 < len(long) / len(short) < 2.6:
        stretched = ((np.arange(len(short)) + 0.5) * len(long) / len(short)).astype(np.intp)
        others = long[stretched[2:]] - long[stretched[:-2]]
        correlation = np.vdot(changes, others) / np.sqrt(energy.sum() * np.vdot(others, others) + 1)
        if correlation * len(changes) ** 0.25 > scores.max():
            return np.arange(len(short)), stretched
    return here, here + shift


def _repeats(take: Thumbnails) -> int:
    return int((take[1:] == take[:-1]).all(axis=(1, 2)).sum())


def _distances(first: Floats, second: Floats) -> Floats:
    centre = first.mean(axis=0)  # without it, the background would use up float32's digits
    first, second = first - centre, second - centre
    squares = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1)
    distances: Floats = np.sqrt(np.maximum(squares - 2 * first @ second.T, 0))
    return distances


def _strays(frames: Floats, gaps: Floats) -> bool:
    """Whether some frames lack a partner, as when two takes share only a title or a pause.

    A codec harms all frames about equally, and a dropped frame costs at most one step of movement.
    """
    nearest = gaps.min(axis=1)
    steps = np.linalg.norm(frames[1:] - frames[:-1], axis=1)
    step = np.minimum(np.append(steps, np.inf), np.append(np.inf, steps))
    usual = np.sort(nearest)[len(nearest) // 4]
    excess = nearest - 3 * usual - 1
    in_a_row = np.convolve(excess > step / 4, np.ones(LONGEST_DROP + 1)).max()
    return bool(in_a_row > LONGEST_DROP or (excess > step).sum() > 1 + len(frames) // 20)


def _shift(first: Floats, second: Floats) -> float:
    """By least squares: a small shift changes a picture in proportion to its slopes."""
    one, other = (frames.mean(axis=0).reshape(SIDE, SIDE) for frames in (first, second))
    slopes = np.reshape(np.gradient((one + other) / 2), (2, -1))
    shift = np.linalg.solve(slopes @ slopes.T + np.eye(2), slopes @ (other - one).ravel())
    return float(np.hypot(*shift))


def _whitened(frames: Floats) -> Floats:
    """The movements, with their main principal components made equally strong, at length 1."""
    movements = frames - frames.mean(axis=0)
    variances, axes = np.linalg.eigh(movements @ movements.T)
    floor = max(variances[-min(MOVEMENTS, len(frames) - 1)], 0.1)
    white = (axes / np.sqrt(np.maximum(variances, floor))) @ (axes.T @ movements)
    unit: Floats = white / (np.linalg.norm(white) + 1e-9)
    return unit
