"""Finding faces with OpenCV's Haar cascade, and measuring one precisely.

One detection is off by a few percent of the face, which moves a tight mouth crop by several
pixels, and it says nothing of tilt. So `measure` averages all the windows that accept the face,
and takes the tilt and the midline from the face's mirror symmetry. `lips` then finds how far down
that midline the mouth is.
"""

import cmath
import math
import threading
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from cv2.data import haarcascades
from cv2.typing import MatLike
from numpy.typing import NDArray

from tinylip.lipreading.video.geometry import Pose, View

WINDOW = 20  # the cascade's window, in pixels
SMALLEST_FACE = 1 / 14  # of the frame's shorter side
MIN_VOTES = 5  # windows that must accept a face, in one close look
MOUTH = 0.30j  # its usual place, from the face's centre
# How far from there it is sought. What is dark above it is more often a moustache or an upper lip.
LIPS_UP, LIPS_DOWN = 0.02, 0.06

_per_thread = threading.local()  # a classifier keeps state while it works


def _cascade() -> "cv2.CascadeClassifier":  # quoted, so that OpenCV 5 can import this file
    if not hasattr(_per_thread, "cascade"):
        if not hasattr(cv2, "CascadeClassifier"):
            # Not an InputError, which `prepare` would store as a fault of the video.
            raise ImportError(
                f"finding a face needs OpenCV 4, since {cv2.__version__} has no Haar cascades. "
                "Run pip install 'opencv-python-headless<5'"
            )
        # Read by Python, because OpenCV cannot open a path outside ASCII on Windows.
        text = Path(haarcascades, "haarcascade_frontalface_alt2.xml").read_text("latin-1")
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        _per_thread.cascade = cv2.CascadeClassifier()
        _per_thread.cascade.read(storage.getFirstTopLevelNode())
    cascade: cv2.CascadeClassifier = _per_thread.cascade
    return cascade


def _detect(
    view: View,
    area: Pose,
    shape: tuple[int, int],
    sizes: tuple[int, int],
    growth: float,
    votes: int,
) -> list[Pose]:
    """Faces of `sizes` pixels in `area` drawn at `shape`. With no votes, every window counts."""
    height, width = shape
    patch = view.shrunk(abs(area.axis) / width).sample(area, height, width)
    patch = cv2.normalize(patch, patch, 0, 255, cv2.NORM_MINMAX)  # the cascade skips low contrast
    boxes = _cascade().detectMultiScale(patch, growth, votes, 0, sizes[:1] * 2, sizes[1:] * 2)
    return [
        area.then(
            Pose(complex(x + (side - width) / 2, y + (side - height) / 2) / width, side / width)
        )
        for x, y, side, _ in np.reshape(boxes, (-1, 4)).tolist()
    ]


def search(frame: View, thorough: bool) -> Iterator[Pose]:
    """Rough poses of the faces in a frame, large and upright ones first."""
    height, width = frame.pixels.shape
    centre = complex(width - 1, height - 1) / 2
    passes = [(1 / 4, 0), (SMALLEST_FACE, 0), (1 / 6, 25), (1 / 6, -25)]
    for smallest, degrees in passes if thorough else passes[:1]:
        scale = min(WINDOW / (smallest * min(height, width)), 1)
        shape = max(round(height * scale), 1), max(round(width * scale), 1)
        area = Pose(centre, cmath.rect(width, math.radians(degrees)))
        faces = _detect(frame, area, shape, (WINDOW, max(shape)), 1.15, votes=1)
        yield from sorted(faces, key=lambda face: -abs(face.axis))


def search_near(frame: View, last: Pose, reach: float) -> list[Pose]:
    """Rough poses of faces of about the last size, within `reach` faces of it, nearest first."""
    span = 1 + 2 * reach
    side = round(48 * span)
    view = frame.around(last.centre, 0.7 * span * abs(last.axis))
    faces = _detect(view, last.then(Pose(0, span)), (side, side), (32, 72), 1.15, votes=1)
    return sorted(faces, key=lambda face: abs(face.centre - last.centre))


def confirm(view: View, rough: Pose) -> Pose | None:
    """A better pose for the face near `rough`, or None if a close look shows none."""
    return _average(view, _level(view, rough), sizes=(48, 84), growth=1.2)


def measure(view: View, pose: Pose) -> Pose:
    """The exact pose of a face that has been confirmed."""
    return _average(view, pose, sizes=(44, 100), growth=1.08) or pose


def _average(view: View, pose: Pose, sizes: tuple[int, int], growth: float) -> Pose | None:
    """The mean of all the windows that the cascade accepts, with the face drawn 64 pixels wide."""
    side = sizes[1] + 10
    view = view.around(pose.centre, 1.3 * abs(pose.axis)).shrunk(abs(pose.axis) / 64)
    windows = _detect(view, pose.then(Pose(0, side / 64)), (side, side), sizes, growth, votes=0)
    if len(windows) < MIN_VOTES:
        return None
    return _level(view, Pose(*np.mean(windows, axis=0).tolist()))


def lips(view: View, pose: Pose) -> complex:
    """The middle of the lips, seen from the face: the dark band nearest to their usual place."""
    rows, span = 48, 0.48  # a strip down the middle of the face, from the nose to the chin
    strip = view.sample(pose.then(Pose(MOUTH, span / 2)), rows, rows // 2).mean(axis=1)
    y = (np.arange(rows) - (rows - 1) / 2) * span / rows

    def blurred(sigma: float) -> NDArray[np.float64]:
        weights = np.exp(-0.5 * ((y[:, None] - y) / sigma) ** 2)
        result: NDArray[np.float64] = weights @ strip / weights.sum(axis=1)
        return result

    darkness = np.maximum(blurred(0.08) - blurred(0.025), 0) ** 2 + 1e-3
    offset = 0.0
    for _ in range(3):  # mean shift: it moves smoothly with the picture, where a maximum jumps
        offset = float(np.average(y, weights=darkness * np.exp(-0.5 * ((y - offset) / 0.04) ** 2)))
    return MOUTH + 1j * min(max(offset, -LIPS_UP), LIPS_DOWN)


def _level(view: View, pose: Pose) -> Pose:
    """Turn the pose and move it sideways until the face in it matches its own mirror image."""
    side, share = 32, 0.8
    y, x = (np.indices((side, side), np.float32) - (side - 1) / 2) / side
    weight = np.maximum(1 - 4 * (x**2 + y**2), 0)  # an oval: hair and background say little
    view = view.around(pose.centre, 0.8 * abs(pose.axis)).shrunk(share * abs(pose.axis) / side)
    start = pose
    for _ in range(12):
        patch = _detail(view.sample(pose.then(Pose(0, share)), side, side))
        mirror = patch[:, ::-1]
        down, right = np.gradient(patch + mirror, 1 / side)
        # Gauss-Newton. Each column is how patch − mirror changes: with a shift, with a turn.
        change = np.stack([right * weight, (x * down - y * right) * weight], -1).reshape(-1, 2)
        (shift, turn), *_ = np.linalg.lstsq(change, ((mirror - patch) * weight).ravel())
        pose = pose.then(Pose(share * float(shift), cmath.rect(1, turn)))
        if max(abs(shift), abs(turn)) < 2e-3:
            break
    strayed = abs(pose.centre - start.centre) > 0.12 * abs(start.axis)
    return start if strayed or abs(cmath.phase(pose.axis / start.axis)) > 0.5 else pose


def _detail(patch: MatLike) -> MatLike:
    """Local contrast. Dividing by the surroundings takes out the lighting, also from one side."""
    grey = patch.astype(np.float32) + 4
    return cv2.divide(cv2.GaussianBlur(grey, (0, 0), 1.0), cv2.GaussianBlur(grey, (0, 0), 3.0))
