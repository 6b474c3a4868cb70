"""Two ways to teach an encoder the features of a frame, with no word labels (Parekh et al., 2018).

Each puts a head on the encoder, which is dropped afterwards. Both learn from training clips alone.
"""

from collections.abc import Callable
from math import ceil

import numpy as np

from tinylip import nn, ops
from tinylip.lipreading.clips import resized, standardised
from tinylip.lipreading.models.recipe import Job
from tinylip.tensor import Tensor
from tinylip.training.examples import Batch, Examples
from tinylip.training.phase import Objective, Phase, Settings, classification
from tinylip_kernels import Array

FEATURES = 100
# Neighbouring frames are nearly alike, so a sample is enough: this many, or a third of all.
TRAINING_FRAMES, VALIDATION_FRAMES = 5000, 256
EPOCHS = 3


class Decoder(nn.Module):
    """From features (N, 100) to frames (N, H, W, 1), by way of 16 maps of a quarter the size.

    It is shallow and linear. That makes the encoder do the work, and lets it learn in few steps.
    """

    def __init__(self, height: int, width: int) -> None:
        self.height, self.width = height, width
        rows, columns = ceil(height / 4), ceil(width / 4)
        self.layers = nn.Sequential(
            nn.Dense(FEATURES, rows * columns * 16),
            nn.Reshape(rows, columns, 16),
            nn.ConvTranspose2D(16, 1, kernel=8, stride=4, padding=2),
        )

    def forward(self, features: Tensor) -> Tensor:
        frames: Tensor = self.layers(features)
        return frames[:, : self.height, : self.width]


def reconstruction(job: Job, encoder: nn.Module) -> Phase:
    """The autoencoder: squeeze each frame through the features, and draw it again."""
    autoencoder = nn.Sequential(encoder, Decoder(*job.clip_shape[1:]))

    def objective(frames: Tensor) -> dict[str, Tensor]:
        return {"loss": ops.mse_loss(autoencoder(frames), frames)}

    return _phase("autoencoder", autoencoder, objective, mouths, job)


def lip_detection(job: Job, encoder: nn.Module) -> Phase:
    """The baseline: tell mouths from other patches of the same videos."""
    detector = nn.Sequential(encoder, nn.ReLU(), nn.Dense(FEATURES, 2))
    return _phase("lips or not", detector, classification(detector), _patches, job)


def _phase(
    name: str, module: nn.Module, objective: Objective, sample: Callable[..., Examples], job: Job
) -> Phase:
    """`sample(job, clips, most)` draws the examples from those clips."""
    frames = int(job.data.lengths[job.split.train].sum())
    train = sample(job, job.split.train, max(TRAINING_FRAMES, frames // 3))
    validation = sample(job, job.split.validation, VALIDATION_FRAMES)
    # A small data set gets more epochs, so that it still takes enough steps.
    epochs = min(max(round(EPOCHS * TRAINING_FRAMES / len(train)), EPOCHS), 30)
    settings = job.capped(Settings(epochs, batch_size=16, lr=2e-3, patience=0))
    return Phase(name, module, objective, train, validation, settings, augment=_mirror, noise=1)


def mouths(job: Job, clips: Array, most: int) -> Examples:
    """At most so many frames of these clips, drawn at random, as the encoder will see them."""
    owners, times = _draw(job, clips, most)

    def read(rows: Array) -> Batch:
        frames = [standardised(job.data.clip(owners[row]))[times[row]] for row in rows]
        return (resized(np.stack(frames), *job.clip_shape[1:])[..., None],)

    return Examples(len(owners), read)


def _patches(job: Job, clips: Array, most: int) -> Examples:
    """Mouths, labelled 1, alternate with other patches, labelled 0."""
    owners, times = _draw(job, clips, most // 2)
    _, height, width = job.clip_shape

    def patch(row: int) -> Array:
        clip, time = owners[row // 2], times[row // 2]
        frame = job.data.clip(clip)[time]
        if row % 2 == 0:
            others = job.data.backgrounds([clip])
            frame = others[time % len(others)] if len(others) else _corner(frame, time)
        # Each patch is standardised alone, so that its brightness cannot reveal its label.
        return standardised(resized(frame[None], height, width))[0, ..., None]

    return Examples(2 * len(owners), lambda rows: (np.stack(list(map(patch, rows))), rows % 2))


def _corner(frame: Array, turn: int) -> Array:
    """A patch without lips, for video that shows only the mouth: one of the four corners."""
    height, width = (ceil(side / 3) for side in frame.shape)
    rows = slice(-height, None) if turn % 2 else slice(height)
    return frame[rows, -width:] if turn // 2 % 2 else frame[rows, :width]


def _draw(job: Job, clips: Array, most: int) -> tuple[Array, Array]:
    """Random frames of these clips, without repeats, as (clip indices, frame numbers)."""
    lengths = job.data.lengths[clips]
    ends = np.cumsum(lengths)
    drawn = np.random.default_rng(job.seed).choice(ends[-1], min(most, ends[-1]), replace=False)
    owners = np.searchsorted(ends, drawn, side="right")
    return clips[owners], drawn - (ends - lengths)[owners]


def _mirror(batch: Batch, noise: Array) -> Batch:
    frames, *labels = batch
    return np.where(noise.reshape(-1, 1, 1, 1) < 0.5, frames[:, :, ::-1], frames), *labels
