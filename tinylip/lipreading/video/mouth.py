"""`find_mouth`: crop every frame, then resample the crops to an even rate."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from tinylip.errors import InputError
from tinylip.lipreading.video.settings import Preprocessing
from tinylip.lipreading.video.stillness import moving_frames

if TYPE_CHECKING:
    from cv2.typing import MatLike

    from tinylip.lipreading.video.track import Patch

NO_FACE = "no face was found"
LONGEST_GAP_SECONDS = 0.6  # a gap without the face is filled from its neighbours, up to this length
CONTEXT_SECONDS = 2.0  # followed on either side of a part of a video, to steady its crop
ROUNDING = 1e-3  # of a frame: times this close count as equal


@dataclass(frozen=True)
class Mouth:
    """The mouth in each frame of a video.

    Attributes:
        clip: (T, H, W) grey crops.
        corners: (T, 4, 2) x and y of each crop in the upright frame, clockwise from top left.
        found: (T,) false where the face was not seen and the crop comes from its neighbours.
        fps: the clip's frame rate.
        first: frame t shows the video at (first + t) / fps seconds.
        backgrounds: (M, H, W) patches of the video that miss the mouth, if any were asked for.
    """

    clip: NDArray[np.uint8]
    corners: NDArray[np.float64]
    found: NDArray[np.bool_]
    fps: float
    first: int
    backgrounds: NDArray[np.uint8]

    @property
    def centres(self) -> NDArray[np.float64]:
        """(T, 2) x and y of the mouth in the upright frame."""
        centres: NDArray[np.float64] = self.corners.mean(axis=1)
        return centres

    def between(self, start: float = 0.0, end: float = math.inf) -> Self:
        """The frames whose middle is from `start` to `end` seconds, if they show the face."""
        duration = (self.first + len(self.clip)) / self.fps
        if start >= duration or duration + 0.25 < end < math.inf:
            raise InputError(f"the video ends at {duration:.2f} s, before this clip does")
        stop = max(_frame_at(min(end, duration), self.fps) - self.first, 1)
        # A word so brief that it holds no frame's middle gets the frame before it.
        begin = min(max(_frame_at(start, self.fps) - self.first, 0), stop - 1)

        seen = np.flatnonzero(self.found[begin:stop])
        if 2 * len(seen) < stop - begin:
            raise InputError(f"the face is visible in only {len(seen)} of {stop - begin} frames")
        gap = (np.diff(seen).max(initial=1) - 1) / self.fps
        if gap > LONGEST_GAP_SECONDS:
            raise InputError(f"the face is lost for {gap:.1f} s in the middle of the clip")
        return self._part(slice(begin, stop))

    def trimmed(self, rest: float) -> Self:
        """The word alone: still frames before and after it are cut down to `rest` seconds."""
        return self._part(moving_frames(self.clip, self.fps, rest))

    def _part(self, frames: slice) -> Self:
        clip, corners, found = self.clip[frames], self.corners[frames], self.found[frames]
        first = self.first + frames.start
        return replace(self, clip=clip, corners=corners, found=found, first=first)


def _frame_at(time: float, fps: float) -> int:
    """The first frame whose middle is not before `time`. Frame n lasts from n/fps to (n+1)/fps."""
    return math.ceil(time * fps - 0.5 - ROUNDING)


def find_mouth(
    video: str | os.PathLike[str],
    settings: Preprocessing | None = None,
    start: float = 0.0,
    end: float = math.inf,
) -> Mouth:
    """Follow the mouth through a video file or a folder of frames, from `start` to `end` seconds.

    Raises InputError, with the cause, if the file is broken or does not show a face.
    """
    around = max(start - CONTEXT_SECONDS, 0.0), end + CONTEXT_SECONDS
    try:
        return read_mouth(Path(video), settings or Preprocessing(), *around).between(start, end)
    except InputError as error:
        raise InputError(f"{video}: {error}") from None
    except OSError as error:
        raise InputError(f"{video}: it cannot be read: {error.strerror}") from None


def find_word(video: str | os.PathLike[str], settings: Preprocessing | None = None) -> Mouth:
    """Like `find_mouth`, without the still frames around the word: what a word model reads."""
    settings = settings or Preprocessing()
    return find_mouth(video, settings).trimmed(settings.rest)


def read_mouth(
    path: Path,
    settings: Preprocessing,
    start: float = 0.0,
    end: float = math.inf,
    backgrounds: int = 0,
    watch: Callable[[float, MatLike], None] | None = None,
) -> Mouth:
    """The mouth from `start` to `end` seconds, with any gaps. Errors do not name the path.

    `watch` is shown each whole frame that is decoded, with its time.
    """
    from tinylip.lipreading.video.decode import Frames
    from tinylip.lipreading.video.track import follow_mouth

    frames = Frames(path, settings, start, end)
    decoded: list[float] = []
    sample: tuple[float, MatLike] | None = None

    def noting_times() -> Iterator[tuple[float, MatLike]]:
        nonlocal sample
        for time, pixels in frames:
            decoded.append(time)
            if watch:
                watch(time, pixels)
            if len(decoded).bit_count() == 1:  # frame 1, 2, 4, ...: the last is in the second half
                sample = time, pixels
            yield time, pixels

    cropper = follow_mouth if settings.crop == "face" else _cut_box
    crops = list(cropper(noting_times(), settings))
    if not decoded or start >= frames.duration:
        raise InputError(f"the video ends at {frames.duration:.2f} s, before this clip does")
    if not crops:
        raise InputError(
            f"{NO_FACE}. It must be upright and face the camera; "
            'for video that shows only the mouth, use `crop="none"`'
        )

    first = max(_frame_at(start, settings.fps) - 1, 0)
    stop = round(frames.duration * settings.fps)
    if end < frames.duration:
        stop = _frame_at(end, settings.fps)
    mouth = _resample(crops, np.array(decoded), range(first, max(stop, first + 1)), settings.fps)
    if backgrounds and sample and settings.crop != "none":
        time, pixels = sample
        corners = min(crops, key=lambda crop: abs(crop[0] - time))[2]
        patches = _backgrounds(pixels, corners, settings, backgrounds)
        mouth = replace(mouth, backgrounds=frames.full_range(patches))
    return replace(mouth, clip=frames.full_range(mouth.clip))


def _backgrounds(
    pixels: MatLike, corners: NDArray[np.complex128], settings: Preprocessing, count: int
) -> NDArray[np.uint8]:
    """Random patches of the crop's size that miss the mouth, mostly of the face around it."""
    from tinylip.lipreading.video.geometry import Pose, View

    random = np.random.default_rng(int(pixels[::8, ::8].sum()))
    mouth = Pose(complex(corners.mean()), complex(corners[1] - corners[0]))
    aspect = abs(corners[3] - corners[0]) / abs(mouth.axis)
    x, y = random.normal((0, -0.5), 1.0, (20 * count, 2)).T  # in crop widths from the mouth
    centres = mouth.centre + mouth.axis * (x + 1j * y)
    (height, width), margin = pixels.shape, abs(mouth.axis) / 2
    usable = (abs(x) >= 1) | (abs(y) >= aspect)
    usable &= (margin <= centres.real) & (centres.real <= width - margin)
    usable &= (margin * aspect <= centres.imag) & (centres.imag <= height - margin * aspect)
    shape = settings.height, settings.width
    poses = [Pose(centre, mouth.axis) for centre in centres[usable][:count].tolist()]
    patches = [View(pixels).average(pose, *shape) for pose in poses]
    return np.array(patches, np.uint8).reshape(-1, *shape)


def _cut_box(frames: Iterable[tuple[float, MatLike]], settings: Preprocessing) -> Iterator[Patch]:
    """The fixed box, or the whole frame, stretched to the crop's size."""
    import cv2

    for time, pixels in frames:
        size = pixels.shape[::-1]
        left, top, width, height = settings.box or (0, 0, *size)
        if settings.box_frame not in (None, size):
            raise InputError(
                "its frames are {}x{}, but the fixed box is meant for {}x{}. "
                'Use `crop="face"`, or give a `box`'.format(*size, *settings.box_frame or ())
            )
        if left + width > size[0] or top + height > size[1]:
            raise InputError(
                "the box {} reaches outside its {}x{} frames".format(settings.box, *size)
            )
        # Enlarging by area would repeat pixels.
        method = cv2.INTER_AREA if width > settings.width else cv2.INTER_LINEAR
        inside = pixels[top : top + height, left : left + width]
        crop = cv2.resize(inside, (settings.width, settings.height), interpolation=method)
        corners = np.array([0, width, complex(width, height), 1j * height])
        yield time, crop, corners + complex(left - 0.5, top - 0.5)


def _resample(
    crops: list[Patch], decoded: NDArray[np.float64], numbers: range, fps: float
) -> Mouth:
    """Blend the two crops around each output time. The same rule bridges frames without a face."""
    times, pixels, corners = (np.array(column) for column in zip(*crops, strict=True))
    wanted = np.array(numbers) / fps
    position = np.interp(wanted, times, np.arange(len(times))).round(2)
    before = position.astype(int)
    after, share = np.minimum(before + 1, len(times) - 1), position - before

    clip = pixels[before]
    for frame in np.flatnonzero(share):
        blend = (1 - share[frame]) * clip[frame] + share[frame] * pixels[after[frame]]
        clip[frame] = blend.round()
    boxes = corners[before] + share[:, None] * (corners[after] - corners[before])
    found = np.interp(wanted, decoded, np.isin(decoded, times)) >= 0.5
    return Mouth(clip, np.stack([boxes.real, boxes.imag], -1), found, fps, numbers.start, clip[:0])
