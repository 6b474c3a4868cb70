"""A copy of a video that shows where the mouth was found, and what was read from it."""

from collections.abc import Iterator
from itertools import chain
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import wrap

import cv2
import numpy as np
from cv2.typing import MatLike
from PIL import Image, ImageDraw, ImageFont

from tinylip.errors import InputError, listing
from tinylip.lipreading.data.sheet import font_file
from tinylip.lipreading.tasks.results import Prediction
from tinylip.lipreading.video import Preprocessing
from tinylip.lipreading.video.decode import Frames

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG", ".webm": "VP80"}
NARROWEST, LARGEST = 320, 1920  # pixels: wide enough for the words, small enough for every codec
GREEN = 80, 220, 80
MOST_LINES = 4


def write_subtitled(prediction: Prediction, settings: Preprocessing, file: Path) -> None:
    """Write the upright video, without sound. The frames that were read get the box and words.

    `file` appears whole or not at all.
    """
    if file.suffix.lower() not in CODECS:
        raise InputError(f"the video's name must end in one of {listing(CODECS)}")
    codec, mouth = cv2.VideoWriter.fourcc(*CODECS[file.suffix.lower()]), prediction.mouth
    frames = _at_even_times(Frames(Path(prediction.file), settings, 0.0, inf, colour=True))
    first = next(frames)
    height, width = first.shape[:2]
    scale = min(max(NARROWEST / width, 1), LARGEST / max(height, width))
    size = max(round(width * scale / 2), 1) * 2, max(round(height * scale / 2), 1) * 2  # even sides
    caption = _caption(prediction.label, *size)

    file.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".tinylip", dir=file.parent.absolute()) as folder:
        partial = Path(folder, f"video{file.suffix.lower()}")
        writer = cv2.VideoWriter(str(partial), cv2.CAP_FFMPEG, codec, settings.fps, size)
        if not writer.isOpened():
            raise InputError(f"{file} cannot be written: OpenCV has no encoder for it here")
        try:
            for number, frame in enumerate(chain([first], frames)):
                picture = cv2.resize(frame, size)
                if 0 <= (place := number - mouth.first) < len(mouth.clip):
                    stretch = np.divide(size, frame.shape[1::-1])
                    box = ((mouth.corners[place] + 0.5) * stretch - 0.5).round().astype(np.int32)
                    cv2.polylines(picture, [box], True, GREEN, max(size) // 400 + 1, cv2.LINE_AA)
                    strip = picture[-len(caption) :]
                    strip[...] = np.maximum(strip // 3, caption[..., None])
                writer.write(picture)
        finally:
            writer.release()
        # The writer reports no failure, so a full disk shows only in what can be read back.
        check = cv2.VideoCapture(str(partial))
        written = sum(1 for _ in iter(check.grab, False))
        check.release()
        if written != number + 1:
            raise InputError(f"{file} could not be written whole. Is the disk full?")
        partial.replace(file)


def _at_even_times(frames: Frames) -> Iterator[MatLike]:
    """The nearest frame to each time n / fps, which are the times of the mouth's crops."""
    fps, shown, decoded = frames.settings.fps, 0, iter(frames)
    before, frame = next(decoded)
    for time, following in decoded:
        while shown / fps < (before + time) / 2:
            yield frame
            shown += 1
        before, frame = time, following
    yield from [frame] * (max(round(frames.duration * fps), 1) - shown)


def _caption(text: str, width: int, height: int) -> MatLike:
    """White words on a black strip. Pillow draws them, as OpenCV's fonts have only ASCII."""
    points = max(min(width // 20, height // 8), 8)
    font = ImageFont.truetype(font_file(), points)
    lines = wrap(text, max(int(1.6 * width / points), 4), max_lines=MOST_LINES, placeholder=" …")
    strip = Image.new("L", (width, min(round(points * (1.3 * len(lines) + 0.6)), height)))
    middle = width / 2, strip.height / 2
    ImageDraw.Draw(strip).text(middle, "\n".join(lines), 255, font, "mm", align="center")
    return np.asarray(strip)
