"""The six models of Heimbach (2018), who compares 3D convolutions with recurrence.

With two classes, and clips of 2×2×2, 15×15×15 and 29×30×60, they have the thesis's parameter
counts. The layers are the thesis's. How the clips are framed and the settings are ours.
"""

from dataclasses import dataclass
from math import prod

from tinylip import nn
from tinylip.lipreading.clips import (
    ClipShape,
    padded,
    resized,
    standardised,
    usual_length,
)
from tinylip.lipreading.recipe import Job, Recipe
from tinylip.tensor import Operand, Tensor, operands
from tinylip.training.examples import Batch
from tinylip.training.phase import Settings
from tinylip_kernels import Array

MOST_FRAMES = 29


@dataclass(frozen=True)
class Convolutional(Recipe):
    """Blocks of a 3×3×3 convolution, ReLU and a 2×2×2 pool, and then two dense layers."""

    name: str
    filters: tuple[int, ...]
    hidden: int
    fixed_shape: ClipShape | None = None
    lr: float = 3e-3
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

    def settings(self, job: Job) -> Settings:
        return _settings(job, self.lr, epochs=30)


@dataclass(frozen=True)
class Recurrent(Recipe):
    """Two LSTM layers that read each frame as a vector of pixels, and a dense layer."""

    name: str
    hidden: tuple[int, int]
    fixed_shape: ClipShape | None = None
    lr: float = 2e-3

    input_note = (
        "Resize the grey frames. Subtract the clip's mean and divide by its standard deviation. "
        "Put frames of zeros before a short clip, and resample a long one in time."
    )

    def clip_shape(self, lengths: Array, height: int, width: int) -> ClipShape:
        return self.fixed_shape or (min(usual_length(lengths), MOST_FRAMES), height, width)

    def inputs(self, clip: Array, clip_shape: ClipShape) -> Batch:
        """The padding comes first, so that the last state has just read the last real frame."""
        frames, height, width = clip_shape
        return (padded(standardised(resized(clip, height, width)), frames, "end")[..., None],)

    def build(self, clip_shape: ClipShape, classes: int) -> nn.Module:
        first, second = self.hidden
        return nn.Sequential(
            nn.Flatten(2),
            nn.LSTM(prod(clip_shape[1:]), first),
            nn.LSTM(first, second, return_sequences=False),
            nn.Dense(second, classes),
        )

    def settings(self, job: Job) -> Settings:
        return _settings(job, self.lr, epochs=60)


class LearnedStartRNN(nn.Module):
    """An RNN whose state before the first frame is a parameter too."""

    def __init__(self, inputs: int, hidden: int) -> None:
        self.start = nn.Parameter(nn.init.zeros((hidden,)))
        self.rnn = nn.RNN(inputs, hidden, return_sequences=False)

    def forward(self, x: Operand) -> Tensor:
        (x,) = operands(x)
        return self.rnn.forward(x, state=self.start.broadcast_to((len(x), self.start.size)))


@dataclass(frozen=True)
class Toy(Recipe):
    """One filter or one recurrent unit, and a dense layer: small enough to follow by hand."""

    name: str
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

    def settings(self, job: Job) -> Settings:
        return _settings(job, 0.025, epochs=30)


def _settings(job: Job, lr: float, epochs: int) -> Settings:
    epochs = job.epochs_for(epochs, steps=800)
    return Settings(epochs, lr=lr, monitor="accuracy", patience=epochs // 3)


RECIPES = [
    Convolutional("cnn3d", (16, 24, 32), hidden=32),
    Recurrent("lstm", (16, 32)),
    Convolutional("cnn3d-small", (8, 16), hidden=16, fixed_shape=(15, 15, 15)),
    Recurrent("lstm-small", (16, 16), fixed_shape=(15, 15, 15)),
    Toy("cnn3d-toy", recurrent=False),
    Toy("rnn-toy", recurrent=True),
]
