"""`tinylip`, the default model for words: small, quick to train, and the most accurate here."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tinylip import nn, ops
from tinylip.lipreading.augment import Reframing, Retiming, count_to, mixed
from tinylip.lipreading.clips import ClipShape, resampled, resized, standardised, usual_length
from tinylip.lipreading.models.frontend import HEIGHT, WIDTH, Frontend
from tinylip.lipreading.models.recipe import ADAMW, Job, Recipe
from tinylip.tensor import Operand, Tensor
from tinylip.training.examples import Batch
from tinylip.training.phase import Phase, Settings, classification
from tinylip_kernels import Array

FEATURES, HIDDEN = 128, 96
FEW_CLIPS = 1400  # up to this many, augmentation has its full strength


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
        features = self.frontend(clips)
        if durations is not None:
            features = features + 3 * self.duration(durations)[:, None]  # ×3, as they vary little
        summary = self.gru(self.dropout(features)).mean(axis=1)
        logits: Tensor = self.classifier(self.dropout(summary))
        return logits


@dataclass(frozen=True)
class TinyLip(Recipe):
    """`mixup` is the largest share of another clip that is blended in. Most get far less."""

    name: str = "tinylip"
    reframing: Reframing = field(default_factory=Reframing)
    retiming: Retiming = field(default_factory=Retiming)
    mixup: float = 0.5
    label_smoothing: float = 0.1

    input_names = "clips", "durations"
    input_note = (
        "Resize the grey frames. Subtract the clip's mean and divide by its standard deviation. "
        "Resample it in time. Its duration is log(frames before / frames after)."
    )

    def clip_shape(self, lengths: Array, height: int, width: int) -> ClipShape:
        frames = min(max(usual_length(lengths, 0.5), 8), 32)
        return frames, min(height, HEIGHT), min(width, WIDTH)

    def inputs(self, clip: Array, clip_shape: ClipShape) -> Batch:
        frames, height, width = clip_shape
        pixels = resampled(standardised(resized(clip, height, width)), frames)
        return pixels[..., None], np.log([len(clip) / frames], dtype=np.float32)

    def build(self, clip_shape: ClipShape, classes: int) -> nn.Module:
        return WordReader(*clip_shape[1:], classes)

    def settings(self, job: Job) -> Settings:
        return replace(ADAMW, epochs=job.epochs_for(30, steps=1200), lr=4e-3, warmup=0.15)

    def phase(self, job: Job) -> Phase:
        def objective(clips: Tensor, durations: Tensor, targets: Tensor) -> dict[str, Tensor]:
            logits = job.model(clips, durations)  # targets are (N, C) probabilities, from mixup
            right = (logits.data.argmax(-1) == targets.data.argmax(-1)).astype(logits.dtype)
            loss = ops.cross_entropy(logits, targets, self.label_smoothing)
            return {"loss": loss, "accuracy": Tensor.wrap(right.mean())}

        # A large data set needs less augmentation: it is varied, and each clip is seen less often.
        strength = min(max((FEW_CLIPS / len(job.split.train)) ** 0.5, 0.3), 1)
        return replace(
            super().phase(job),
            objective=objective,
            measure=classification(job.model),
            augment=partial(self.augment, classes=len(job.labels), strength=strength),
            noise=1 + Retiming.noise + Reframing.noise,
        )

    def augment(self, batch: Batch, noise: Array, classes: int, strength: float = 1) -> Batch:
        """The labels come back as probabilities (N, C), so that they can be mixed."""
        clips, durations, labels = batch
        timing, framing = noise[:, 1 : 1 + Retiming.noise], noise[:, -Reframing.noise :]
        clips, durations = self.retiming(clips, durations, timing, strength)
        clips = self.reframing(clips, framing, strength)
        targets = (labels[:, None] == count_to(classes, labels)).astype(clips.dtype)
        return mixed((clips, durations, targets), strength * self.mixup * noise[:, 0] ** 3)
