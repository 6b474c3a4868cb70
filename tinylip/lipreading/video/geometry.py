"""Where a face is, and how to cut an upright patch out of a frame.

Points are complex numbers x + iy, with y downwards. Multiplying by a complex number scales and
turns, so the pose of a face is two numbers, and poses are smoothed by plain averaging.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike


class Pose(NamedTuple):
    """A frame of reference in which the face is upright, 1 wide and centred on 0."""

    centre: complex
    axis: complex  # from the face's left edge to its right: |axis| is its size

    def point(self, local: complex) -> complex:
        return self.centre + self.axis * local

    def then(self, local: "Pose") -> "Pose":
        """The pose that is `local` when seen from this one."""
        return Pose(self.point(local.centre), self.axis * local.axis)


class View(NamedTuple):
    """A part of a frame, perhaps shrunk: its pixel (x, y) is at origin + step·(x + iy)."""

    pixels: MatLike
    origin: complex = 0j
    step: int = 1

    def around(self, centre: complex, radius: float) -> "View":
        """The square within `radius` of a point, as far as the frame reaches. Nothing is copied."""
        height, width = self.pixels.shape
        middle, reach = (centre - self.origin) / self.step, radius / self.step
        left = min(max(int(middle.real - reach), 0), width - 1)
        top = min(max(int(middle.imag - reach), 0), height - 1)
        right = max(int(middle.real + reach) + 2, left + 1)
        bottom = max(int(middle.imag + reach) + 2, top + 1)
        origin = self.origin + self.step * complex(left, top)
        return View(self.pixels[top:bottom, left:right], origin, self.step)

    def shrunk(self, spacing: float) -> "View":
        """Blur and halve for as long as the pixels stay at most `spacing` apart."""
        pixels, step = self.pixels, self.step
        while 2 * step <= spacing:
            pixels, step = cv2.pyrDown(pixels), 2 * step
        return View(pixels, self.origin, step)

    def sample(self, pose: Pose, height: int, width: int) -> MatLike:
        """An upright patch, centred on the pose and as wide as its axis, by interpolation."""
        across = pose.axis / (width * self.step)  # one patch pixel to the right, in view pixels
        corner = (pose.centre - self.origin) / self.step
        corner -= across * complex(width - 1, height - 1) / 2
        matrix = np.array(
            [[across.real, -across.imag, corner.real], [across.imag, across.real, corner.imag]]
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            self.pixels, matrix, (width, height), None, flags, cv2.BORDER_REPLICATE
        )

    def average(self, pose: Pose, height: int, width: int) -> MatLike:
        """Like `sample`, but a pixel is the mean of its area, so sharpness ignores frame size."""
        fineness = math.ceil(abs(pose.axis) / (width * self.step))
        fine = self.sample(pose, height * fineness, width * fineness)
        return cv2.resize(fine, (width, height), interpolation=cv2.INTER_AREA)
