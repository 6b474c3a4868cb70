"""Videos for tests: a drawn face that the cascade accepts, small noise clips, and real data."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest

DRAWN_MOUTH = (100, 136)  # x and y in `drawn_face`


def real_data(*parts):
    folder = os.environ.get("TINYLIP_TEST_DATA")
    if not folder or not Path(folder, *parts).exists():
        pytest.skip("needs the real clips in TINYLIP_TEST_DATA")
    return Path(folder, *parts)


def drawn_face(opening=0.0):
    """200×200 pixels. `opening` parts the lips, from 0 to 1."""
    face = np.full((200, 200), 90, np.uint8)

    def oval(x, y, width, height, grey):
        cv2.ellipse(face, (x, y), (width, height), 0, 0, 360, grey, -1, cv2.LINE_AA)

    oval(100, 92, 56, 70, 45)  # hair
    oval(100, 104, 48, 62, 180)
    for x in 79, 121:
        oval(x, 86, 15, 9, 135)
        oval(x, 76, 13, 2, 70)
        oval(x, 88, 9, 4, 50)
    oval(100, 100, 4, 14, 200)  # nose
    oval(100, 117, 10, 3, 115)
    oval(*DRAWN_MOUTH, 18, 5 + round(4 * opening), 120)
    oval(*DRAWN_MOUTH, 15, 1 + round(4 * opening), 50)
    return cv2.GaussianBlur(face, (0, 0), 1.5)


def placed(face, mouth, scale=1.0, degrees=0.0, size=(320, 240)):
    """A frame in which the drawn face has its mouth at `mouth`."""
    matrix = cv2.getRotationMatrix2D(DRAWN_MOUTH, degrees, scale)
    matrix[:, 2] += np.subtract(mouth, DRAWN_MOUTH)
    return cv2.warpAffine(face, matrix, size, borderValue=90)


def talking_face(frames=12, mouth=(160, 160)):
    return [placed(drawn_face(abs(np.sin(frame))), mouth) for frame in range(frames)]


def write_video(path, frames, fps=25, codec="mp4v"):
    path.parent.mkdir(parents=True, exist_ok=True)
    plain = path.with_name(f"writing{path.suffix.lower()}")  # the writer is fussier about names
    code, size = cv2.VideoWriter.fourcc(*codec), frames[0].shape[::-1]
    writer = cv2.VideoWriter(str(plain), cv2.CAP_FFMPEG, code, fps, size, False)
    assert writer.isOpened()
    for frame in frames:
        writer.write(frame)
    writer.release()
    return plain.replace(path)


def write_frames(folder, frames, name="{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, 1):
        file = folder / name.format(number)
        file.write_bytes(cv2.imencode(file.suffix, frame)[1])
    return folder


def noise(seed, frames=4, shape=(16, 32)):
    """Frames that differ for each seed, which may be any text."""
    random = np.random.default_rng(list(os.fsencode(str(seed))))
    return random.integers(0, 256, (frames, *shape), np.uint8)


def ramp(frames, step, shape=(16, 32)):
    """Frame n is a flat grey of 20 + n·step, so a frame's brightness tells its time."""
    return [np.full(shape, round(20 + frame * step), np.uint8) for frame in range(frames)]


def write_clips(root, names, frames=4):
    for name in names:
        write_video(root / name, noise(name, frames))
    return root
