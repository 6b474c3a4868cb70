"""Videos and folders of images as a stream of upright grey frames with their times."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray

from tinylip.errors import InputError
from tinylip.lipreading.video import files
from tinylip.lipreading.video.containers import structural_fault
from tinylip.lipreading.video.images import read_image, tallness
from tinylip.lipreading.video.settings import MAX_CLIP_SECONDS, Preprocessing, check_size

# Faults are reported as exceptions, so the libraries need not print them as well.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
if "OPENCV_LOG_LEVEL" not in os.environ:
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)

QUARTER_TURNS = {
    90: cv2.ROTATE_90_CLOCKWISE,
    180: cv2.ROTATE_180,
    270: cv2.ROTATE_90_COUNTERCLOCKWISE,
}
TOO_LONG = (
    f"it is longer than the limit of {MAX_CLIP_SECONDS // 60} minutes for one clip. "
    "Cut it, or list its parts with their start and end in a CSV file"
)


class Frames:
    """The frames from `start` to `end` seconds, decoded one at a time as (time, pixels).

    Times count from the file's first frame. After the iteration, `duration` is the time at
    which the last frame decoded leaves the screen. With `colour`, the frames are BGR.
    """

    def __init__(
        self, path: Path, settings: Preprocessing, start: float, end: float, colour: bool = False
    ) -> None:
        self.colour = colour
        self.path, self.settings, self.start, self.end = path, settings, start, end
        self.duration, self.is_luma = 0.0, False

    def full_range(self, crops: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Crops of these frames with black at 0 and white at 255. Luma has 16 and 235."""
        # Some phones use the whole range. Where that matters, it shows in the extremes.
        if not self.is_luma or crops.min(initial=255) < 12 or crops.max(initial=0) > 243:
            return crops
        levels = ((np.arange(256) - 16) * 255 / 219).round().clip(0, 255).astype(np.uint8)
        return np.take(levels, crops)

    def __iter__(self) -> Iterator[tuple[float, MatLike]]:
        if not os.path.exists(self.path):  # noqa: PTH110 (Path.exists raises on overlong names)
            raise InputError(files.why_missing(self.path))
        if self.path.is_dir():
            yield from self._images()
            return
        if self.path.suffix.lower() in files.IMAGE_SUFFIXES:  # OpenCV would play it as a video
            raise InputError("it is a single image. Give a video, or the folder of a clip's frames")
        if fault := structural_fault(self.path):
            raise InputError(fault)
        capture = _open(self.path)
        try:
            yield from self._video(capture)
        except cv2.error:
            raise InputError(f"the video is damaged after {self.duration:.2f} s") from None
        finally:
            capture.release()

    def _images(self) -> Iterator[tuple[float, MatLike]]:
        _, listed = files.list_folder(self.path)
        images, rate = files.frames_among(listed), self.settings.folder_fps
        if not images and (video := next(filter(files.is_video, listed), None)):
            raise InputError(f"it is a folder of videos. Name the files, such as {video}")
        if not images:
            raise InputError("the folder holds no images to use as frames")
        self.duration = len(images) / rate
        self._check_length(self.duration)
        last = math.ceil(min(self.end, self.duration) * rate)
        numbers = range(max(math.floor(self.start * rate) - 1, 0), min(last + 1, len(images)))
        # Mouths that another tool cropped are often as tall as the lips are open. Stretching each
        # to one size would hide just that, so all are padded to the shape of the tallest.
        tallest = 0.0
        if self.settings.crop == "none":
            tallest = max((tallness(images[number]) for number in numbers), default=0.0)
        for number in numbers:
            pixels = read_image(images[number])
            check_size(pixels.shape[1], round(tallest * pixels.shape[1]))
            if (extra := round(tallest * pixels.shape[1]) - len(pixels)) > 0:
                pixels = np.pad(pixels, ((extra // 2, extra - extra // 2), (0, 0)), "edge")
            yield number / rate, cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if self.colour else pixels

    def _video(self, capture: cv2.VideoCapture) -> Iterator[tuple[float, MatLike]]:
        width = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
        height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        check_size(width, height)
        stated_rate = capture.get(cv2.CAP_PROP_FPS)
        interval = 1 / stated_rate if 0 < stated_rate < 1000 else 1 / 25
        if not 0 < capture.get(cv2.CAP_PROP_FRAME_COUNT) * interval <= MAX_CLIP_SECONDS:
            self._check_length(self._measure_length())
        turn = QUARTER_TURNS.get(round(capture.get(cv2.CAP_PROP_ORIENTATION_META)) % 360)
        aspect = capture.get(cv2.CAP_PROP_SAR_NUM) / (capture.get(cv2.CAP_PROP_SAR_DEN) or 1) or 1
        check_size(round(width * aspect), height)

        # Most video stores a grey plane as it is. Taking that, instead of making colour and then
        # grey again, saves a third of the time on large frames. Only the crops are then rescaled.
        planar = capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT) == cv2.VideoWriter.fourcc(*"I420")
        if planar and self.settings.crop == "face" and not self.colour:
            self.is_luma = capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)

        fps = self.settings.fps
        for time, step in _timeline(capture, self.start, interval):
            self.duration = time + min(step, interval)
            self._check_length(time)
            # A frame matters only if it is the last before, or the first after, an output frame.
            if time < self.start - 2 / fps - step or abs(time - round(time * fps) / fps) > step:
                continue
            decoded, pixels = capture.retrieve()
            if not decoded:
                raise InputError(f"the video is damaged at {time:.2f} s")
            if not (self.is_luma or self.colour):
                pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
            if abs(aspect - 1) > 0.01:  # camcorders and DVDs store pixels that are not square
                pixels = cv2.resize(pixels, None, fx=aspect, fy=1)
            yield time, pixels if turn is None else cv2.rotate(pixels, turn)
            if time >= self.end:
                return
        if self.duration == 0:
            raise InputError("none of its frames can be decoded: the codec is not supported")

    def _measure_length(self) -> float:
        """Check a header that claims a long video, or no length, by skimming the packets."""
        if self.end - self.start <= MAX_CLIP_SECONDS:
            return self.end
        capture, time = _open(self.path), 0.0
        capture.set(cv2.CAP_PROP_FORMAT, -1)
        while time - self.start <= MAX_CLIP_SECONDS and capture.grab():
            time = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        capture.release()
        return time

    def _check_length(self, time: float) -> None:
        if min(time, self.end) - self.start > MAX_CLIP_SECONDS:
            raise InputError(TOO_LONG)


def _open(path: Path) -> cv2.VideoCapture:
    # FFmpeg would read a relative "take:1.mp4" as a protocol. Threads follow OpenCV's setting.
    threads = [cv2.CAP_PROP_N_THREADS, cv2.getNumThreads()]
    name = str(path.absolute())
    if any("\ud800" <= letter <= "\udfff" for letter in name):  # OpenCV would crash
        raise InputError("its path holds bytes that are not text. Rename it")
    capture = cv2.VideoCapture(name, cv2.CAP_FFMPEG, threads)
    if not capture.isOpened():
        raise InputError("it has no video stream: it holds only sound, or is not a video")
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)  # turning the grey frame is far cheaper
    return capture


def _timeline(
    capture: cv2.VideoCapture, start: float, interval: float
) -> Iterator[tuple[float, float]]:
    """Step through the frames, giving each one's time and the time since the one before."""
    if not capture.grab():
        return
    origin = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000

    def stamp() -> float:
        return capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 - origin

    # Seeking assumes a constant rate and can land late, so back off until it lands in time.
    lead = 1.0
    while start > 2:
        capture.set(cv2.CAP_PROP_POS_MSEC, max(start - lead, 0) * 1000)
        if (capture.grab() and stamp() <= start) or lead > start:
            break
        lead *= 4

    time, step = stamp(), interval
    yield time, step
    while capture.grab():
        step = stamp() - time
        if step <= 0:  # raw streams have no timestamps, and some AVI files lack the last few
            step = interval
        time += step
        yield time, step
    # grab() fails on a broken packet and at the end, but only at the end does it keep failing.
    if any(capture.grab() for _ in range(50)):
        raise InputError(f"the video is damaged after {time:.2f} s")
