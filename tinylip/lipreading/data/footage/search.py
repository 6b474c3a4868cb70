"""Which takes are worth comparing: each frame votes for the take that holds its nearest neighbour.

Comparing all frames with all others would be quadratic. So they are halved again and again along
random directions (a random projection tree), and only those in one leaf are compared. A leaf has
a fixed size however alike the frames are, so the cost is N log N even for still footage.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tinylip.lipreading.data.footage.thumbnails import SIDE, Floats, Thumbnails, normalised

Ints = NDArray[np.int64]

DIMENSIONS = 32  # enough to tell frames apart. The other components are mostly codec noise
SAMPLE, BLOCK = 20_000, 16_384  # frames to fit the principal components on; to convert at a time
MIXED = 16  # points that choose the direction of a cut
RIVALS = 4  # the last of them is the yardstick, since the others may be further copies
TREES, LEAF = 2, 512  # a second tree rejoins most of the neighbours that the first one parts


def describe(thumbnails: Thumbnails, frames: Ints) -> Floats:
    """(F, DIMENSIONS) the principal components of these frames."""
    sample = _edges(thumbnails[frames[:: len(frames) // SAMPLE + 1]])
    mean = sample.mean(axis=0)
    sample -= mean
    components = np.linalg.eigh(sample.T @ sample)[1][:, -DIMENSIONS:]
    points = np.empty((len(frames), DIMENSIONS), np.float32)
    for start in range(0, len(frames), BLOCK):
        block = slice(start, start + BLOCK)
        points[block] = (_edges(thumbnails[frames[block]]) - mean) @ components
    return points


def _edges(thumbnails: Thumbnails) -> Floats:
    """Each pixel less the mean of the 3×3 around it, since converters change smooth shading."""
    near = abs(np.arange(SIDE) - np.arange(SIDE)[:, None]) <= 1
    blur = (near / near.sum(axis=0)).astype(np.float32)
    frames = normalised(thumbnails)
    edges: Floats = frames - frames @ np.kron(blur, blur)
    return edges


def nearest(points: Floats, teams: Ints, sides: Ints) -> Ints:
    """(1 + RIVALS, F) for each point, the closest one of each of the closest teams; or else -1.

    Points on the same side are passed over.
    """
    found = np.full((1 + RIVALS, len(points)), -1)
    distance = np.full(found.shape, np.inf, np.float32)
    random = np.random.default_rng(0)
    for _ in range(TREES):
        for leaf in _leaves(points, np.arange(len(points)), random):
            members = points[leaf]
            members -= members.mean(axis=0)
            squares = np.einsum("fd,fd->f", members, members)
            gaps = members @ (-2 * members.T)  # |a - b|² = |a|² - 2 a·b + |b|²
            gaps += squares
            gaps[sides[leaf, None] == sides[leaf]] = np.inf
            same_team = teams[leaf, None] == teams[leaf]
            for rank in range(1 + RIVALS):
                best = gaps.argmin(axis=1)
                gap = gaps[np.arange(len(leaf)), best] + squares
                closer = gap < distance[rank, leaf]
                found[rank, leaf[closer]] = leaf[best[closer]]
                distance[rank, leaf[closer]] = gap[closer]
                gaps[same_team[best]] = np.inf
    return found


def _leaves(points: Floats, rows: Ints, random: np.random.Generator) -> Iterator[Ints]:
    if len(rows) <= LEAF:
        yield rows
        return
    # A random mixture of the points leans towards the directions in which they differ most.
    some = points[rows[random.integers(len(rows), size=MIXED)]]
    direction = random.standard_normal(len(some), np.float32) @ (some - some.mean(axis=0))
    order = np.argpartition(points[rows] @ direction, len(rows) // 2)
    for half in np.array_split(rows[order], 2):
        yield from _leaves(points, half, random)
