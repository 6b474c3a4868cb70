"""From clips of any length and brightness to inputs of one shape. Clips are (T, H, W)."""

from typing import Literal, TypeAlias

import numpy as np

from tinylip_kernels import Array

ClipShape: TypeAlias = tuple[int, int, int]  # frames, height, width
Align: TypeAlias = Literal["start", "centre", "end"]


def resized(clip: Array, height: int, width: int) -> Array:
    """Every frame at another size."""
    if clip.shape[1:] == (height, width):
        return clip
    import cv2

    method = cv2.INTER_AREA if width < clip.shape[2] else cv2.INTER_LINEAR
    return np.stack([cv2.resize(frame, (width, height), interpolation=method) for frame in clip])


def resampled(clip: Array, frames: int) -> Array:
    """The clip played faster or slower, to last `frames` frames, as float32.

    Each new frame is a weighted mean of the old ones near its time, so none is skipped.
    """
    length = len(clip)
    if length == frames:
        return clip.astype(np.float32)
    times = (np.arange(frames) + 0.5) * length / frames - 0.5
    distance = np.abs(times[:, None] - np.arange(length)) / max(length / frames, 1)
    weights = np.maximum(1 - distance, 0).astype(np.float32)
    weights /= weights.sum(axis=1, keepdims=True)
    mixed: Array = np.einsum("nt,thw->nhw", weights, clip.astype(np.float32))
    return mixed


def standardised(clip: Array) -> Array:
    """Mean 0 and variance 1 over the whole clip, which removes brightness and contrast."""
    values = clip.astype(np.float32)
    values -= values.mean()
    values /= np.sqrt(np.square(values).mean()) + np.float32(1e-3)  # a blank clip stays finite
    return values


def padded(clip: Array, frames: int, align: Align = "centre") -> Array:
    """Exactly `frames` frames: a short clip among frames of zeros, and a long one sped up."""
    if len(clip) >= frames:
        return resampled(clip, frames)
    spare = frames - len(clip)
    first = {"start": 0, "centre": spare // 2, "end": spare}[align]
    whole = np.zeros((frames, *clip.shape[1:]), np.float32)
    whole[first : first + len(clip)] = clip
    return whole


def usual_length(lengths: Array, share: float = 0.95) -> int:
    """A quantile of the lengths. Unlike the maximum, a few very long clips do not raise it."""
    return int(np.quantile(lengths, share, method="inverted_cdf"))
