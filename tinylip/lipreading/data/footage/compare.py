"""Whether two takes are the same footage, and how they line up.

Being alike is not enough: one person saying one word twice can differ less than a video does from
its own compressed copy. But a codec spreads its error over the picture, while two takes differ
where something moves. So the thumbnails are compared where they move, by three measures:

agreement   the correlation of the two takes' movements
misfit      the difference between the takes, as a share of their movement
lead        how many times further away a rival take is (Lowe's ratio test)

`benchmarks/copies.py` shows what a change to any limit here costs in copies and in false joins.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinylip.lipreading.data.footage.thumbnails import SIDE, Floats, Thumbnails, normalised

Ints = NDArray[np.intp]

FEWEST_FRAMES = 3  # that can show a movement of their own
WINDOW = 8  # frames, about a word. Each window must fit, so a shared title does not join two takes
FASTEST = 2.6  # a folder of frames states no rate: 60 a second may be taken for 25
ROUNDING = 0.2  # the variance that rounding to bytes adds to a difference: 2/12, rounded up
FACE = 35  # times the median pixel's movement. Noise moves far less, and an overlay far more
BLUR = 1 / 3  # the share of a pixel's movement that a codec may get wrong

# These limits lie between what copies and different takes of GRID and MIRACL-VC1 gave.
LEAST_AGREEMENT = 0.5  # nearly all copies have more, even at half size
SURE_MISFIT = 0.5  # H.264 at its default quality leaves about this much. Less needs no lead
MISFIT_PER_LEAD = 0.48  # a greater misfit is excused in proportion to the lead...
MOST_MISFIT = 1.35  # ...up to this, where second takes of a word begin
LONG, LONG_LEAD = 32, 1.3  # over more frames, a lead counts for more: some window is bad by chance
HIGH_AGREEMENT = 0.9  # long copies have more; long takes that differ have it only by an overlay
CONVERTED_MISFIT, MOVEMENT_MISFIT = 1.1, 0.85  # of a copy with other greys, and of its movements
PART = 0.85  # the limits shrink by this for a part, which had many places to fit by chance


class Comparison(NamedTuple):
    """The evidence that frames `first` of one take are frames `second` of another.

    Attributes:
        partners: (2, T) the frames of each take that were compared.
    """

    first: range
    second: range
    misfit: float
    partners: Ints

    def is_copy(self, first: Thumbnails, second: Thumbnails, rivals: Thumbnails | None) -> bool:
        """`rivals` holds, for each frame of `first`, a similar one from some third take."""
        if self.misfit < SURE_MISFIT or rivals is None:
            return True
        here, there = self.partners
        frames = _without_picture(np.stack([first[here], second[there], rivals[here]]))
        to_second, to_rivals = np.square(frames[1:] - frames[0]).mean(axis=1) @ _weights(frames[:2])
        lead = np.sqrt(to_rivals / to_second)
        return bool(self.misfit < MISFIT_PER_LEAD * lead * (LONG_LEAD if len(here) > LONG else 1))


def compare(first: Thumbnails, second: Thumbnails) -> Comparison | None:
    """The best way to line two takes up, or None if even that cannot be a copy."""
    if len(first) > len(second):
        found = compare(second, first)
        return found and Comparison(found.second, found.first, found.misfit, found.partners[::-1])
    start, within_frame = divmod(second.tobytes().find(first.tobytes()), SIDE * SIDE)
    if start >= 0 and not within_frame:  # the very same frames, which need not move
        return Comparison(range(len(first)), range(start, start + len(first)), 0, np.empty(0, int))
    if not _is_moving(first):
        return None

    gaps = _squared_distances(normalised(first), normalised(second))
    here, there = _line_up(gaps)
    lined_up = _without_picture(np.stack([first[here], second[there]]))
    if not _is_moving(first[here]) or (agreement := _agreement(lined_up)) < LEAST_AGREEMENT:
        return None
    partners = _partners(gaps, here, there)
    misfit = _misfit(_without_picture(np.stack([first[partners[0]], second[partners[1]]])))
    spans = range(here[0], here[-1] + 1), range(there[0], there[-1] + 1)
    if len(here) > LONG and agreement > HIGH_AGREEMENT and misfit > CONVERTED_MISFIT:
        # Converters turn colours into different greys, which adds a constant picture to a copy.
        # A long take can do without its picture: its movements alone are proof enough.
        moves = [frames - frames.mean(axis=0) for frames in (normalised(first), normalised(second))]
        one, other = _partners(_squared_distances(*moves), here, there)
        pair = _without_picture(np.stack([first[one], second[other]]))
        if _misfit(pair - pair.mean(axis=1, keepdims=True)) < MOVEMENT_MISFIT:
            return Comparison(*spans, 0, partners)
    if len(here) < len(second):
        misfit /= PART
    return Comparison(*spans, misfit, partners) if misfit < MOST_MISFIT else None


def _is_moving(take: Thumbnails) -> bool:
    return len(take) >= FEWEST_FRAMES and bool(np.ptp(take, axis=0).max() > 1)  # 1: rounding


def _squared_distances(first: Floats, second: Floats) -> Floats:
    centre = first.mean(axis=0)  # without it, the background would use up float32's digits
    first, second = first - centre, second - centre
    squares = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1)
    distances: Floats = np.maximum(squares - 2 * first @ second.T, 0)
    return distances


def _line_up(gaps: Floats) -> tuple[Ints, Ints]:
    """The frames of each take that go together. `gaps` has a row for each of the shorter one."""
    short, long = gaps.shape
    # A change of frame rate puts frames a step off the line, so a step aside costs little.
    costs = gaps.copy()
    np.minimum(costs[:, 1:], gaps[:, :-1], out=costs[:, 1:])
    np.minimum(costs[:, :-1], gaps[:, 1:], out=costs[:, :-1])
    costs += gaps / 4  # but something, so that the exact line wins

    # Each diagonal is one shift in time. Its mean cost is divided by √length to favour long ones.
    diagonal = (np.arange(long) - np.arange(short)[:, None] + short - 1).ravel()
    lengths = np.bincount(diagonal)
    scores = np.bincount(diagonal, costs.ravel()) / lengths**1.5
    scores[lengths < min(short, WINDOW)] = np.inf

    here = np.arange(short)
    stretched = ((here + 0.5) * long / short).astype(np.intp)
    if long < FASTEST * short and costs[here, stretched].sum() / short**1.5 < scores.min():
        return here, stretched
    shift = int(scores.argmin()) - short + 1
    here = here[max(-shift, 0) : long - shift]
    return here, here + shift


def _partners(gaps: Floats, here: Ints, there: Ints) -> Ints:
    """(2, T) pairs of frames that lie near the line.

    A lower frame rate drops frames, so only one take may have a partner for each of its own.
    """
    span = np.arange(there[0], there[-1] + 1)
    reach = 1 if gaps.shape[0] == gaps.shape[1] else 2  # a new rate also changes the length
    near = np.where(abs(span - there[:, None]) <= reach, gaps[np.ix_(here, span)], np.inf)
    if near.min(axis=1).mean() <= near.min(axis=0).mean():
        return np.stack([here, span[near.argmin(axis=1)]])
    return np.stack([here[near.argmin(axis=0)], span])


def _without_picture(takes: Thumbnails) -> Floats:
    """(takes, T, SIDE²) the frames without the mean picture of the first two takes.

    Each frame is fitted by least squares as a + b·picture + c·picture², so a fade or a change of
    brightness or contrast leaves nothing. Still pixels count most, or an overlay would bend it.
    """
    frames = takes.reshape(*takes.shape[:2], -1).astype(np.float32)
    picture = frames[:2].mean(axis=(0, 1))
    picture = (picture - picture.mean()) / (picture.std() + 1)
    powers = np.stack([np.ones_like(picture), picture, picture**2])
    trusted = powers / (1 + frames[0].var(axis=0))
    fit = np.linalg.solve(trusted @ powers.T + 1e-6 * np.eye(3, dtype=np.float32), trusted)
    left: Floats = frames - frames @ fit.T @ powers
    return left


def _movement(pair: Floats) -> Floats:
    """(2, ..., T, SIDE²) to (..., SIDE²): each pixel's variance in time."""
    movement: Floats = pair.var(axis=-2).mean(axis=0)
    return movement


def _weights(pair: Floats) -> Floats:
    """The say of each pixel: none if it is still, and little if it changes as an overlay does."""
    movement = _movement(pair) + 1e-3  # so that the sum is never 0
    movement /= np.sort(movement)[..., SIDE * SIDE // 2, None] + ROUNDING
    weights = movement / (FACE + movement) ** 2  # greatest where movement = FACE
    shares: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return shares


def _agreement(pair: Floats) -> float:
    one, other = (pair - pair.mean(axis=1, keepdims=True)) * np.sqrt(_weights(pair))
    return float(np.vdot(one, other) / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-6))


def _misfit(pair: Floats) -> float:
    """The root of the weighted mean of difference² / (1 + BLUR·movement), in the worst window."""
    frames = pair.shape[1]
    size = min(WINDOW, frames)
    starts = np.append(np.arange(0, frames - size, WINDOW // 2), frames - size)
    windows = pair[:, starts[:, None] + np.arange(size)]  # (2, windows, size, SIDE²)
    errors = np.square(windows[0] - windows[1]).mean(axis=1) / (1 + BLUR * _movement(windows))
    return float(np.sqrt((_weights(windows) * errors).sum(axis=1).max()))
