"""Random changes to training clips that leave the words as they were.

All of it is whole-batch array arithmetic on the batch's own device, so a CUDA graph can replay it.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tinylip_kernels import Array


def count_to(size: int, like: Array) -> Array:
    """0, 1, ... size − 1 with the dtype and the device of `like`."""
    numbers: Array = np.ones_like(like, shape=(size,)).cumsum(dtype=like.dtype) - 1
    return numbers


def sampled(x: Array, places: Array) -> Array:
    """x (N, A, ...) at fractional `places` (N, B) of its second axis. The edges repeat."""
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
    """The places (N, size) of an axis that is scaled about its middle and moved by a share."""
    middle = (size - 1) / 2
    places: Array = middle + (count_to(size, scale) - middle) * scale + shift * size
    return places


@dataclass(frozen=True)
class Reframing:
    """Moves, zooms and mirrors each clip, as another camera or face finder would have.

    Attributes:
        shift, zoom: the largest changes, as shares of the frame.
    """

    shift: float = 0.06
    zoom: float = 0.1
    mirror: bool = True
    noise: ClassVar[int] = 5

    def __call__(self, clips: Array, noise: Array) -> Array:
        """Clips are (N, T, H, W, 1), and noise is (N, 5) in [0, 1)."""
        down, across, taller, wider, side = (2 * noise - 1).T[:, :, None]
        height, width = clips.shape[2:4]
        direction = np.sign(side + 1e-9) if self.mirror else 1
        rows = stretched(height, 1 + self.zoom * taller, self.shift * down)
        columns = stretched(width, (1 + self.zoom * wider) * direction, self.shift * across)
        # Each axis takes its turn in front, where a place selects one long run of memory.
        x = sampled(clips[..., 0].transpose(0, 2, 1, 3), rows)  # (N, H, T, W)
        x = sampled(x.transpose(0, 3, 2, 1), columns)  # (N, W, T, H)
        return x.transpose(0, 2, 3, 1).copy()[..., None]
