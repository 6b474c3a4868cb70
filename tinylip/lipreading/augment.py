"""Random changes to training clips that leave the words as they were.

All of it is whole-batch array arithmetic on the batch's own device, so a CUDA graph can replay it.
"""

from dataclasses import dataclass
from math import pi
from typing import ClassVar

import numpy as np

from tinylip.training.examples import Batch
from tinylip_kernels import Array


def count_to(size: int, like: Array) -> Array:
    """0, 1, ... size − 1 with the dtype and the device of `like`."""
    numbers: Array = np.ones_like(like, shape=(size,)).cumsum(dtype=like.dtype) - 1
    return numbers


def sampled(x: Array, places: Array) -> Array:
    """Linear interpolation of x (N, A, ...) along axis 1, at `places` (N, B). The edges repeat."""
    size = x.shape[1]
    places = np.minimum(np.maximum(places, 0), size - 1)
    before = np.floor(places)
    share = (places - before).reshape(*places.shape, *[1] * (x.ndim - 2))
    starts = count_to(len(x), places)[:, None] * size
    rows = x.reshape(-1, *x.shape[2:])
    low = rows[(starts + before).astype(np.int64)]
    blend: Array = rows[(starts + np.minimum(before + 1, size - 1)).astype(np.int64)]
    blend -= low
    blend *= share
    blend += low
    return blend


def stretched(size: int, scale: Array, shift: Array) -> Array:
    """Places (N, size) along an axis that is scaled about its middle and moved by shift × size."""
    middle = (size - 1) / 2
    places: Array = middle + (count_to(size, scale) - middle) * scale + shift * size
    return places


def partners(x: Array) -> Array:
    """Row i is row i + 1 of x. Batches are shuffled, so that is a random other example."""
    return np.concatenate([x[1:], x[:1]])


@dataclass(frozen=True)
class Reframing:
    """Moves, zooms and mirrors each clip, as another camera or face finder would have.

    Each clip draws its own strength. The mild changes keep the fine detail that tells a known
    speaker's words apart, and the strong ones prepare for new faces.

    Attributes:
        shift, zoom: the largest changes, as shares of the frame.
        mirror: the share of clips that are mirrored.
    """

    shift: float = 0.12
    zoom: float = 0.25
    mirror: float = 0.5
    noise: ClassVar[int] = 6

    def __call__(self, clips: Array, noise: Array, strength: float = 1) -> Array:
        """Clips are (N, T, H, W, 1), and noise is (N, 6) in [0, 1)."""
        own, side = strength * np.sqrt(noise[:, :1]), noise[:, 1:2]
        down, across, taller, wider = (own * (2 * noise[:, 2:] - 1)).T[:, :, None]
        height, width = clips.shape[2:4]
        direction = 1 - 2 * (side < self.mirror).astype(noise.dtype)
        rows = stretched(height, 1 + self.zoom * taller, self.shift * down)
        columns = stretched(width, (1 + self.zoom * wider) * direction, self.shift * across)
        # Each axis is moved to position 1 first, so that `sampled` copies long contiguous rows.
        x = sampled(clips[..., 0].transpose(0, 2, 1, 3), rows)  # (N, H, T, W)
        x = sampled(x.transpose(0, 3, 2, 1), columns)  # (N, W, T, H)
        return x.transpose(0, 2, 3, 1).copy()[..., None]


@dataclass(frozen=True)
class Retiming:
    """Plays each word faster or slower, earlier or later, and unevenly.

    Attributes:
        speed, shift: the largest changes, as shares of the clip.
        bend: the most that the middle moves while both ends stay.
    """

    speed: float = 0.2
    shift: float = 0.1
    bend: float = 0.08
    noise: ClassVar[int] = 4

    def __call__(
        self, clips: Array, durations: Array, noise: Array, strength: float = 1
    ) -> tuple[Array, Array]:
        """`durations` (N, 1) are logarithms, and noise is (N, 4) in [0, 1)."""
        faster, later, bent, longer = (strength * (2 * noise - 1)).T[:, :, None]
        frames = clips.shape[1]
        arch = np.sin(count_to(frames, noise) * (pi / max(frames - 1, 1)))
        times = stretched(
            frames, 1 + self.speed * faster, self.shift * later + self.bend * bent * arch
        )
        return sampled(clips, times), durations + self.speed * longer


def mixed(batch: Batch, shares: Array) -> Batch:
    """Mixup (Zhang et al., 2018): blend each example, target and all, with its partner."""
    return tuple(x + shares.reshape(-1, *[1] * (x.ndim - 1)) * (partners(x) - x) for x in batch)
