"""Finding faces with OpenCV's Haar cascade, and measuring one precisely.

One detection is off by a few percent of the face, which moves a tight mouth crop by several
pixels, and it says nothing of tilt. So `measure` averages all the windows that accept the face,
and takes the tilt and the midline from the face's mirror symmetry.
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

from tinylip.lipreading.video.geometry import Pose, View

WINDOW = 20  # the cascade's window, in pixels
SMALLEST_FACE = 1 / 14  # of the frame's shorter side
MIN_VOTES = 12  # windows that must accept a face, in one close look

_per_thread = threading.local()  # a classifier keeps state while it works


def _cascade() -> cv2.CascadeClassifier:
    if not hasattr(_per_thread, "cascade"):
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


def measure(view: View, rough: Pose, looks: int) -> Pose | None:
    """The exact pose of the face near `rough`, or None if a close look shows none."""
    view = view.around(rough.centre, 1.2 * abs(rough.axis)).shrunk(abs(rough.axis) / 64)
    pose = _level(view, rough)
    found = []
    for look in range(looks):
        # The cascade's windows lie on a grid. Shift the grid for each look, to average it out.
        shift = Pose(cmath.rect(0.02, 2.4 * look), 1.5 * 1.08 ** (look / looks))
        windows = _detect(view, pose.then(shift), (96, 96), (48, 84), 1.08, votes=0)
        if len(windows) >= MIN_VOTES:
            found.append(np.mean(windows, axis=0))
            pose = Pose(*np.mean(found, axis=0).tolist())
    return _level(view, pose) if 2 * len(found) >= looks else None


def _level(view: View, pose: Pose) -> Pose:
    """Turn the pose and move it sideways until the face in it matches its own mirror image."""
    side, share = 32, 0.8
    y, x = (np.indices((side, side), np.float32) - (side - 1) / 2) / side
    weight = np.maximum(1 - 4 * (x**2 + y**2), 0)  # an oval: hair and background say little
    view, start = view.shrunk(share * abs(pose.axis) / side), pose
    for _ in range(12):
        patch = detail(view.sample(pose.then(Pose(0, share)), side, side))
        mirror = patch[:, ::-1]
        down, right = np.gradient(patch + mirror, 1 / side)
        # Gauss-Newton. Each column is how patch − mirror changes: with a shift, with a turn.
        change = np.stack([right * weight, (x * down - y * right) * weight], -1).reshape(-1, 2)
        (shift, turn), *_ = np.linalg.lstsq(change, ((mirror - patch) * weight).ravel())
        pose = pose.then(Pose(share * float(shift), cmath.rect(1, turn)))
        if max(abs(shift), abs(turn)) < 1e-3:
            break
    strayed = abs(pose.centre - start.centre) > 0.12 * abs(start.axis)
    return start if strayed or abs(cmath.phase(pose.axis / start.axis)) > 0.5 else pose


def detail(patch: MatLike) -> MatLike:
    """Local contrast. Dividing by the surroundings takes out the lighting, also from one side."""
    grey = patch.astype(np.float32) + 4
    return cv2.GaussianBlur(grey, (0, 0), 1.0) / cv2.GaussianBlur(grey, (0, 0), 3.0)
