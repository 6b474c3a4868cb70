"""Telling the word from the still frames that people leave before and after it."""

import numpy as np
from numpy.typing import NDArray

PAUSE_SECONDS = 0.25  # stillness that is shorter can be part of a word, like the closure of a "b"
CLEAR, FAINT = 0.35, 0.17  # movements, as shares of the largest in the clip


def moving_frames(clip: NDArray[np.uint8], fps: float, rest: float) -> slice:
    """The frames to keep: each pause at an end of the clip is cut down to `rest` seconds."""
    pause, kept = round(PAUSE_SECONDS * fps), round(rest * fps)
    if len(clip) <= pause + 1 or pause < 2:
        return slice(0, len(clip))
    frames = _features(clip)
    before, after = _still_run(frames, pause), _still_run(frames[::-1], pause)
    if before + after >= len(clip):  # nothing moves, so nothing says where the word is
        return slice(0, len(clip))
    return slice(max(before - kept, 0), len(clip) - max(after - kept, 0))


def _features(clip: NDArray[np.uint8]) -> NDArray[np.float32]:
    """(T, F) coarse frames, in which sensor noise and changes of exposure hardly show."""
    import cv2

    small = np.array([cv2.resize(frame, (16, 8), interpolation=cv2.INTER_AREA) for frame in clip])
    frames = small.reshape(len(clip), -1).astype(np.float32) + 1
    relative: NDArray[np.float32] = frames / frames.mean(axis=1, keepdims=True)
    return relative


def _still_run(frames: NDArray[np.float32], pause: int) -> int:
    """How many frames at the start are a pause; 0 if there is none."""
    distance = np.linalg.norm(frames - np.median(frames[:pause], axis=0), axis=1)
    moving = distance > CLEAR * distance.max()
    if not moving.any():
        return len(frames)
    # From the first clear movement, go back to where it began: as long as each step between
    # frames is larger than the noise of the sensor and of the codec.
    run = int(moving.argmax())
    steps = np.linalg.norm(np.diff(frames, axis=0), axis=1)  # steps[t] leads from t to t + 1
    noise = max(2.5 * np.median(steps[:pause]), FAINT * steps.max())
    while run > 1 and steps[run - 2] > noise:
        run -= 1
    return run - 1 if run > pause else 0  # the last still frame is where the word starts from
