"""Drawn mouths that speak made-up words, so the whole pipeline can run with no download.

A word is a row of three visemes (mouth shapes). Every word has the same three, so no single
frame, and no average of frames, tells the words apart: only their order does.
"""

import os
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinylip.errors import InputError

HEIGHT, WIDTH, FPS = 32, 64, 25
# The lips' half-width and half-opening in picture widths, their thickness, and the teeth on show.
REST = (0.24, 0.004, 1.0, 0.0)
VISEMES = {
    "ah": (0.23, 0.115, 0.85, 0.25),
    "ee": (0.32, 0.045, 0.7, 1.0),
    "oo": (0.13, 0.045, 1.35, 0.0),
}
DEMO_WORDS = tuple("-".join(order) for order in permutations(VISEMES))


class Speaker(NamedTuple):
    skin: float  # grey level
    lip_shade: float  # of the skin's
    lip_thickness: float
    size: float
    pace: float  # frames for each viseme


SPEAKER_RANGE = Speaker(95, 0.6, 0.04, 0.85, 3.0), Speaker(205, 0.8, 0.06, 1.12, 4.2)


def render_words(
    folder: str | os.PathLike[str], speakers: int = 10, repetitions: int = 8, seed: int = 0
) -> Path:
    """Write synthetic videos as SPEAKER/WORD/clip.mp4, to be prepared with `crop="none"`."""
    folder, random = Path(folder), np.random.default_rng(seed)
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} already holds files. Give a new or empty folder")
    for number in range(1, speakers + 1):
        speaker = Speaker(*random.uniform(*SPEAKER_RANGE).tolist())
        for word in DEMO_WORDS:
            for take in range(1, repetitions + 1):
                file = folder / f"speaker{number:02}" / word / f"take{take:02}.mp4"
                write_video(file, speak(word, speaker, random))
    return folder


def write_video(file: Path, frames: NDArray[np.uint8]) -> None:
    import cv2

    file.parent.mkdir(parents=True, exist_ok=True)
    codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (WIDTH, HEIGHT)
    writer = cv2.VideoWriter(str(file.absolute()), cv2.CAP_FFMPEG, codec, FPS, size, False)
    if not writer.isOpened():
        raise InputError(f"cannot write {file}")
    for frame in frames:
        writer.write(frame)
    writer.release()


def speak(word: str, speaker: Speaker, random: np.random.Generator) -> NDArray[np.uint8]:
    """(T, H, W) frames of one utterance, with its own timing, pose, light and noise."""
    # Each viseme starts and ends near rest. Gliding straight from one to the next would give
    # each word in-between shapes of its own, and a single frame could then identify it.
    shapes = [np.array([REST] * int(random.integers(1, 3)))]
    for viseme in word.split("-"):
        frames = max(round(speaker.pace * random.uniform(0.8, 1.25)), 2)
        reach = np.sin(np.pi * (np.arange(frames) + 0.5) / frames)[:, None] ** 0.7
        target = VISEMES[viseme] * random.uniform(0.88, 1.12, 4)
        shapes.append(REST + reach * (target - REST))
    shapes.append(np.array([REST] * int(random.integers(1, 3))))
    return _draw(np.concatenate(shapes), speaker, random)


def _draw(
    shapes: NDArray[np.float64], speaker: Speaker, random: np.random.Generator
) -> NDArray[np.uint8]:
    half_width, opening, thickness, teeth = shapes.T.astype(np.float32)[:, :, None, None]
    rows, columns = np.indices((HEIGHT, WIDTH), np.float32)
    across, down = (columns - WIDTH / 2) / WIDTH, (rows - HEIGHT / 2) / WIDTH
    sway = random.normal(0, 0.015, (2, 1)) + random.normal(0, 0.002, (2, len(shapes))).cumsum(1)
    left, top = sway.astype(np.float32)[:, :, None, None]
    tilt, light_x, light_y, exposure = random.normal(0, (0.05, 0.25, 0.3, 0.08)).tolist()
    x = (across - left + tilt * down) / speaker.size
    y = (down - top - tilt * across) / speaker.size

    def inside(width: NDArray[np.float32], height: NDArray[np.float32]) -> NDArray[np.float32]:
        """1 within a lens with pointed corners, fading to 0 over a pixel."""
        edge = height * (1 - (x / width) ** 2)
        covered: NDArray[np.float32] = np.clip((edge - np.abs(y)) * WIDTH + 0.5, 0, 1)
        return covered

    lips = inside(half_width + 0.03 * thickness, opening + speaker.lip_thickness * thickness)
    cavity = inside(half_width, opening) * (np.abs(x) < half_width)
    upper_teeth = np.clip((opening * (1.6 * teeth - 1) - y) * WIDTH, 0, 1)
    picture = speaker.skin * (1 - lips * (1 - speaker.lip_shade) * (1 - 2 * y))
    picture += cavity * (25 + 190 * upper_teeth - picture)
    picture *= 1 + exposure + light_x * across + light_y * down
    picture += random.uniform(2, 7) * random.standard_normal(picture.shape, np.float32)
    frames: NDArray[np.uint8] = picture.clip(0, 255).astype(np.uint8)
    return frames
