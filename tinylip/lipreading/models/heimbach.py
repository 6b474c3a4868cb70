"""The six models of Heimbach (2018), who compares 3D convolutions with recurrence.

With two classes, and clips of 2×2×2, 15×15×15 and 29×30×60, they have the thesis's parameter
counts. The layers are the thesis's. How the clips are framed and the settings are ours.
"""

from dataclasses import KW_ONLY, dataclass, replace
from math import prod

import numpy as np

from tinylip import nn
from tinylip.lipreading.augment import count_to
from tinylip.lipreading.clips import ClipShape, usual_length
from tinylip.lipreading.models.recipe import Job, Recipe
from tinylip.tensor import Operand, Tensor, operands
from tinylip.training.examples import Batch
from tinylip.training.phase import Phase, Settings
from tinylip_kernels import Array

MOST_FRAMES = 29


@dataclass(frozen=True)
class Thesis(Recipe):
    """How all six are trained.

    Attributes:
        shift: training clips move up or down by up to this share of their height. Without that, a
            crop one pixel lower than in training loses twenty points of accuracy.
    """

    name: str
    _: KW_ONLY
    lr: float
    epochs: int
    shift: float = 0.05
    fixed_shape: ClipShape | None = None

    def settings(self, job: Job) -> Settings:
        epochs = job.epochs_for(self.epochs, steps=800)
        return Settings(epochs, lr=self.lr, monitor="accuracy", patience=epochs // 3)

    def phase(self, job: Job) -> Phase:
        return replace(super().phase(job), augment=self.augment if self.shift else None, noise=1)

    def augment(self, batch: Batch, noise: Array) -> Batch:
        """Move each clip up or down by whole pixels, which only copies rows. Edge rows repeat."""
        clips, labels = batch
        count, frames, height, width, _ = clips.shape
        moves = np.rint((2 * noise - 1) * self.shift * height)
        rows = np.minimum(np.maximum(count_to(height, noise) + moves, 0), height - 1)
        rows = rows.astype(np.int64)  # (N, H): where each row is copied from, within its frame
        chosen = height * count_to(count * frames, rows).reshape(count, frames, 1) + rows[:, None]
        return clips.reshape(-1, width).take(chosen, axis=0)[..., None], labels


@dataclass(frozen=True)
class Convolutional(Thesis):
    """Blocks of a 3×3×3 convolution, ReLU and a 2×2×2 pool, and then two dense layers."""

    filters: tuple[int, ...]
    hidden: int
    dropout: float = 0.25

    def clip_shape(self, lengths: Array, height: int, width: int) -> ClipShape:
        # The pools round down, so the frames past a multiple of their stride would hardly count.
        stride = 2 ** len(self.filters)
        frames = max(round(usual_length(lengths) / stride), 1) * stride
        return self.fixed_shape or (min(frames, MOST_FRAMES), height, width)

    def build(self, clip_shape: ClipShape, classes: int) -> nn.Module:
        layers: list[nn.Module] = []
        size, channels = list(clip_shape), 1
        for filters in self.filters:
            pool = tuple(min(side, 2) for side in size)  # an axis of one is left as it is
            layers += [nn.Conv3D(channels, filters, 3, padding="same"), nn.ReLU()]
            layers.append(nn.MaxPool3D(pool))
            size, channels = [max(side // 2, 1) for side in size], filters
        return nn.Sequential(
            *layers,
            nn.Flatten(),
            nn.Dropout(self.dropout),
            nn.Dense(prod(size) * channels, self.hidden),
            nn.ReLU(),
            nn.Dense(self.hidden, classes),
        )


@dataclass(frozen=True)
class Recurrent(Thesis):
    """Two LSTM layers that read each frame as a vector of pixels, and a dense layer."""

    hidden: tuple[int, int]

    align = "end"  # the padding comes first, so the last state has just read the last real frame
    input_note = (
        "Resize the grey frames. Subtract the clip's mean and divide by its standard deviation. "
        "Put frames of zeros before a short clip, and resample a long one in time."
    )

    def clip_shape(self, lengths: Array, height: int, width: int) -> ClipShape:
        return self.fixed_shape or (min(usual_length(lengths), MOST_FRAMES), height, width)

    def build(self, clip_shape: ClipShape, classes: int) -> nn.Module:
        first, second = self.hidden
        return nn.Sequential(
            nn.Flatten(2),
            nn.LSTM(prod(clip_shape[1:]), first),
            nn.LSTM(first, second, return_sequences=False),
            nn.Dense(second, classes),
        )


class LearnedStartRNN(nn.Module):
    """An RNN whose state before the first frame is a parameter too."""

    def __init__(self, inputs: int, hidden: int) -> None:
        self.start = nn.Parameter(nn.init.zeros((hidden,)))
        self.rnn = nn.RNN(inputs, hidden, return_sequences=False)

    def forward(self, x: Operand) -> Tensor:
        (x,) = operands(x)
        return self.rnn.forward(x, state=self.start.broadcast_to((len(x), self.start.size)))


@dataclass(frozen=True)
class Toy(Thesis):
    """One filter or one recurrent unit, and a dense layer: small enough to follow by hand."""

    recurrent: bool

    def clip_shape(self, lengths: Array, height: int, width: int) -> ClipShape:
        return 2, 2, 2

    def build(self, clip_shape: ClipShape, classes: int) -> nn.Module:
        if self.recurrent:
            rnn = LearnedStartRNN(prod(clip_shape[1:]), 1)
            return nn.Sequential(nn.Flatten(2), rnn, nn.Dense(1, classes))
        # With tanh, as in the RNN: a lone ReLU that starts out dead would never learn.
        dense = nn.Dense(prod(side - 1 for side in clip_shape), classes)
        return nn.Sequential(nn.Conv3D(1, 1, 2), nn.Tanh(), nn.Flatten(), dense)


CNN = Convolutional("cnn3d", (16, 24, 32), hidden=32, lr=3e-3, epochs=25)
LSTM = Recurrent("lstm", (16, 32), lr=2e-3, epochs=60)
SMALL_CNN = replace(CNN, name="cnn3d-small", filters=(8, 16), hidden=16, fixed_shape=(15, 15, 15))
SMALL_LSTM = replace(LSTM, name="lstm-small", hidden=(16, 16), fixed_shape=(15, 15, 15))
TOY_CNN = Toy("cnn3d-toy", recurrent=False, lr=0.025, epochs=25, shift=0)
TOY_RNN = Toy("rnn-toy", recurrent=True, lr=0.025, epochs=25, shift=0)
