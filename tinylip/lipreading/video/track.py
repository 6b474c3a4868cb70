"""Following one face through a video.

The cascade finds the face once. From then on a small template of the eyes and nose, which do not
move with speech, is aligned to each frame: far steadier than detecting again, and far cheaper.
The frames that one template follows are a *stretch*. When it ends, the face is measured on the
mean of its aligned frames, in which noise and blinks average out.
"""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray

from tinylip.lipreading.video import face
from tinylip.lipreading.video.geometry import Pose, View
from tinylip.lipreading.video.settings import Preprocessing

JAW = 0.015j  # the crop sits a little low, because it is the lower lip that moves
UPPER_FACE = Pose(-0.08j, 0.75)  # the template's place in the face
TEMPLATE_SHAPE = (16, 24)
SAME_FACE, GOOD_MATCH, POOR_MATCH = 0.95, 0.85, 0.6  # correlations with the template
STRETCH_SECONDS = 10  # bounds the patches held in memory
SMOOTHING_SECONDS = 0.04
JITTER = 0.002  # the most that smoothing moves the box, in face widths: a real jolt is followed
PORTRAIT, PORTRAIT_SIDE = Pose(0, 1.75), 112  # the mean face, with room around it

Patch = tuple[float, MatLike, NDArray[np.complex128]]  # time, pixels, the box's four corners
CORNERS = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2


class Template:
    """Lucas–Kanade alignment (inverse compositional): all the linear algebra is done once."""

    def __init__(self, view: View, pose: Pose) -> None:
        patch = self._patch(view, pose)
        height, width = TEMPLATE_SHAPE
        y, x = np.indices(TEMPLATE_SHAPE)
        y, x = (y - (height - 1) / 2) / width, (x - (width - 1) / 2) / width
        down, right = np.gradient(patch, 1 / width)
        # How the patch changes with a shift right and down, a zoom and a turn; then with light.
        motion = [right, down, x * right + y * down, x * down - y * right]
        basis = np.stack([*motion, patch, np.ones_like(x), x, y], -1).reshape(height * width, -1)
        self.solver = np.linalg.pinv(basis)[:5].astype(np.float32)
        self.pattern = _unit(patch)

    @staticmethod
    def _patch(view: View, pose: Pose) -> MatLike:
        return view.sample(pose.then(UPPER_FACE), *TEMPLATE_SHAPE).astype(np.float32)

    def align(self, view: View, pose: Pose) -> tuple[Pose, float]:
        """The pose near `pose` at which the view looks most like the template, and how alike."""
        for _ in range(10):
            patch = self._patch(view, pose)
            right, down, zoom, turn, gain = (self.solver @ patch.ravel()).tolist()
            if gain < 0.1:
                return pose, 0.0
            shift, twist = complex(right, down) / gain, complex(zoom, turn) / gain
            if max(abs(shift), abs(twist)) > 0.5:
                return pose, 0.0
            # Undo that motion, which happened about the template's centre.
            pose = pose.then(Pose(twist * UPPER_FACE.centre - shift * UPPER_FACE.axis, 1 - twist))
            if max(abs(shift), abs(twist)) < 0.01:
                break
        return pose, float(_unit(patch) @ self.pattern)


def _unit(patch: MatLike) -> MatLike:
    """A vector of mean 0 and length 1: the dot product of two is their correlation."""
    mean, deviation = cv2.meanStdDev(patch)
    return (patch.ravel() - float(mean.item())) / float(deviation.item() * patch.size**0.5 + 1e-6)


class Stretch:
    """The frames that one template has followed. Of each, only the mouth's region is kept."""

    def __init__(self, time: float, frame: View, pose: Pose, settings: Preprocessing) -> None:
        self.settings, self.frame_shape = settings, frame.pixels.shape
        self.spacing = abs(pose.axis) / 24  # of the pixels that the template is matched on
        self.template = Template(self._coarse(frame, pose), pose)
        self.times: list[float] = []
        self.poses: list[Pose] = []
        self.mouths: list[View] = []
        self.portraits: list[MatLike] = []
        self.add(time, frame, pose)

    def _coarse(self, frame: View, pose: Pose) -> View:
        upper_face = frame.around(pose.point(UPPER_FACE.centre), 0.6 * abs(pose.axis))
        return upper_face.shrunk(self.spacing)

    def locate(self, frame: View, guess: Pose) -> tuple[Pose, float]:
        return self.template.align(self._coarse(frame, guess), guess)

    def recognise(self, frame: View) -> Pose | None:
        """This very face anywhere in the frame, as after a cut. Another person will not do."""
        for rough in face.search(frame, thorough=False):
            if found := face.confirm(frame, rough):
                pose, match = self.locate(frame, found)
                if match >= SAME_FACE:
                    return pose
        return None

    def add(self, time: float, frame: View, pose: Pose) -> None:
        size, settings = abs(pose.axis), self.settings
        if len(self.times) % 6 == 0:
            head = frame.around(pose.centre, size).shrunk(size / 64)
            self.portraits.append(head.sample(pose.then(PORTRAIT), PORTRAIT_SIDE, PORTRAIT_SIDE))
        pixel = settings.mouth_width * size / settings.width  # of the crop, in frame pixels
        radius = 0.6 * pixel * abs(complex(settings.width, settings.height)) + 0.12 * size
        mouth = frame.around(pose.point(face.MOUTH), radius).shrunk(pixel / 1.5)
        self.mouths.append(mouth._replace(pixels=mouth.pixels.copy()))  # so the frame is freed
        self.times.append(time)
        self.poses.append(pose)

    def crops(self) -> Iterator[Patch]:
        """Measure the mean face, smooth the path, and cut out the mouths."""
        portrait = View(np.mean(self.portraits, axis=0).round().astype(np.uint8))
        drawn = Pose((1 + 1j) * (PORTRAIT_SIDE - 1) / 2, PORTRAIT_SIDE / PORTRAIT.axis)
        exact = face.measure(portrait, drawn)
        correction = Pose((exact.centre - drawn.centre) / drawn.axis, exact.axis / drawn.axis)
        box = correction.then(Pose(face.lips(portrait, exact) + JAW, self.settings.mouth_width))

        height, width = self.settings.height, self.settings.width
        corners = CORNERS.real + 1j * CORNERS.imag * height / width
        path = np.array(self.poses)
        change = smooth(np.array(self.times), path, SMOOTHING_SECONDS) - path
        jitter = JITTER * abs(path[:, 1:])
        path += change * jitter / np.maximum(abs(change), jitter)
        for time, mouth, (centre, axis) in zip(self.times, self.mouths, path.tolist(), strict=True):
            pose = Pose(centre, axis).then(box)
            if 0 <= pose.centre.imag < self.frame_shape[0]:  # a face can sink half out of view
                yield time, mouth.average(pose, height, width), pose.centre + pose.axis * corners


def smooth(
    times: NDArray[np.float64], values: NDArray[np.complex128], seconds: float
) -> NDArray[np.complex128]:
    """Fit a line around each time. A plain average would lag a moving head at the ends."""
    lags = (times - times[:, None]) / seconds
    weights = np.exp(-0.5 * np.minimum(lags**2, 100))
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * lags).sum(axis=1, keepdims=True)
    spread = (weights * (lags - centre) ** 2).sum(axis=1, keepdims=True) + 1e-3
    smoothed: NDArray[np.complex128] = (weights * (1 - centre * (lags - centre) / spread)) @ values
    return smoothed


def follow_mouth(
    frames: Iterable[tuple[float, MatLike]], settings: Preprocessing
) -> Iterator[Patch]:
    """The mouth of the first face to appear (the largest, of several) wherever it can be seen."""
    stretch = None
    misses = 0  # frames in a row that show something, but not the face
    for time, pixels in frames:
        darkest, lightest, _, _ = cv2.minMaxLoc(pixels[:: len(pixels) // 24 + 1])
        if lightest - darkest < 8:
            continue  # blank
        frame, pose, match = View(pixels), None, 0.0
        if stretch is not None:
            pose, match = stretch.locate(frame, stretch.poses[-1])
            if match >= GOOD_MATCH and time - stretch.times[0] < STRETCH_SECONDS:
                stretch.add(time, frame, pose)
                misses = 0
                continue

        # Searching is slow, so a face that stays away is sought less and less often.
        found = None
        if misses < 3 or misses % (3 if misses < 50 else 12) == 0:
            if stretch is None:
                candidates: Iterable[Pose] = face.search(frame, thorough=misses % 2 == 0)
            else:
                candidates = face.search_near(frame, stretch.poses[-1], reach=0.75)
            found = next(filter(None, (face.confirm(frame, each) for each in candidates)), None)
            if found is None and stretch is not None and match < POOR_MATCH:
                found = stretch.recognise(frame)

        if stretch is not None and found is not None:
            # After a jolt, the old template still fits where the face has turned up.
            moved, moved_match = stretch.locate(frame, found)
            if moved_match >= GOOD_MATCH and time - stretch.times[0] < STRETCH_SECONDS:
                stretch.add(time, frame, moved)
                misses = 0
                continue
        if found is None and match >= POOR_MATCH:
            found = pose  # turned too far for the cascade, but still the same face
        if found is None:
            misses += 1
            continue
        if stretch is not None:
            yield from stretch.crops()
        stretch, misses = Stretch(time, frame, found, settings), 0
    if stretch is not None:
        yield from stretch.crops()
