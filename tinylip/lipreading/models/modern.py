"""`tinylip`, the default model for words: small, quick to train, and the most accurate here."""

from dataclasses import dataclass, field

import numpy as np

from tinylip import nn
from tinylip.lipreading.augment import Reframing
from tinylip.lipreading.clips import ClipShape, resampled, resized, standardised, usual_length
from tinylip.lipreading.models.frontend import HEIGHT, WIDTH, Frontend
from tinylip.lipreading.recipe import Job, Recipe
from tinylip.tensor import Operand, Tensor, operands
from tinylip.training.examples import Batch
from tinylip.training.phase import Phase, Settings, classification
from tinylip_kernels import Array

FEATURES, HIDDEN = 128, 96


class WordReader(nn.Module):
    """Features of each frame, a GRU in both directions, and the mean of its outputs."""

    def __init__(self, height: int, width: int, classes: int) -> None:
        self.frontend = Frontend(height, width, FEATURES)
        self.duration = nn.Dense(1, FEATURES, bias=False)
        self.dropout = nn.Dropout(0.2)
        self.gru = nn.GRU(FEATURES, HIDDEN, bidirectional=True)
        self.classifier = nn.Dense(2 * HIDDEN, classes)

    def forward(self, clips: Operand, durations: Operand | None = None) -> Tensor:
        """`durations` (N, 1) is log(frames before resampling / frames now); without it, 0."""
        (clips,) = operands(clips)
        features = self.frontend(clips, clips - clips.mean(axis=1, keepdims=True))
        if durations is not None:
            features = features + 3 * self.duration(durations)[:, None]
        summary = self.gru(self.dropout(features)).mean(axis=1)
        logits: Tensor = self.classifier(self.dropout(summary))
        return logits


@dataclass(frozen=True)
class TinyLip(Recipe):
    name: str = "tinylip"
    reframing: Reframing = field(default_factory=Reframing)

    input_names = "clips", "durations"
    input_note = (
        "Resize the grey frames. Subtract the clip's mean and divide by its standard deviation. "
        "Resample it in time. Its duration is log(frames before / frames after)."
    )

    def clip_shape(self, lengths: Array, height: int, width: int) -> ClipShape:
        frames = min(max(usual_length(lengths, 0.75), 8), 32)
        return frames, min(height, HEIGHT), min(width, WIDTH)

    def inputs(self, clip: Array, clip_shape: ClipShape) -> Batch:
        frames, height, width = clip_shape
        pixels = resampled(standardised(resized(clip, height, width)), frames)
        return pixels[..., None], np.log([len(clip) / frames], dtype=np.float32)

    def build(self, clip_shape: ClipShape, classes: int) -> nn.Module:
        return WordReader(*clip_shape[1:], classes)

    def settings(self, job: Job) -> Settings:
        epochs = job.epochs_for(15, steps=600)
        return Settings(epochs, optimizer="adamw", lr=4e-3, weight_decay=0.05, patience=0)

    def phase(self, job: Job) -> Phase:
        train, validation = map(job.examples, (job.split.train, job.split.validation))
        objective, settings = classification(job.model, 0.1), job.chosen(self.settings(job))
        how = {"augment": self.augment, "noise": Reframing.noise}
        return Phase(self.name, job.model, objective, train, validation, settings, **how)

    def augment(self, batch: Batch, noise: Array) -> Batch:
        return self.reframing(batch[0], noise), *batch[1:]


RECIPES = [TinyLip()]
