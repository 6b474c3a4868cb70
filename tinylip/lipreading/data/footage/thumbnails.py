"""Tiny pictures of whole frames, by which footage is recognised after it has been re-encoded.

They show the whole frame because the crop does not survive: the face tracker settles a pixel away
in a copy. And blinks and the sway of the head tell two takes of a word apart better than the lips.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from cv2.typing import MatLike

SIDE = 16
Thumbnails: TypeAlias = NDArray[np.uint8]  # (T, SIDE, SIDE)
Floats: TypeAlias = NDArray[np.float32]


def thumbnail(frame: MatLike) -> MatLike:
    import cv2

    # Averaging by area is quick only for a whole factor, so a cheaper resize comes first.
    grid = cv2.resize(frame, (8 * SIDE, 8 * SIDE))
    return cv2.resize(grid, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def normalised(thumbnails: Thumbnails) -> Floats:
    """(T, SIDE²) frames with mean 0 and length 1, as converters change brightness and contrast."""
    frames = thumbnails.reshape(-1, SIDE * SIDE).astype(np.float32)
    frames -= frames.mean(axis=1, keepdims=True)
    frames /= np.linalg.norm(frames, axis=1, keepdims=True) + 1  # a blank frame stays 0
    return frames
