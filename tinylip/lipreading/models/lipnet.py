"""`lipnet`, which spells whole sentences. After LipNet (Assael et al., 2016), sized for a CPU."""

from dataclasses import dataclass, field, replace

import numpy as np

from tinylip import nn, ops
from tinylip.lipreading.augment import Reframing, count_to
from tinylip.lipreading.clips import ClipShape, padded, resized, standardised
from tinylip.lipreading.decoding import greedy
from tinylip.lipreading.models.frontend import HEIGHT, WIDTH, Frontend
from tinylip.lipreading.recipe import Job, Recipe
from tinylip.lipreading.sentences import Sentences, word_errors
from tinylip.tensor import Operand, Tensor, operands
from tinylip.training.examples import Batch, Examples
from tinylip.training.phase import Phase, Settings
from tinylip_kernels import Array

FEATURES, HIDDEN = 128, 96


class SentenceReader(nn.Module):
    """Features of each frame, two GRUs in both directions, and a letter or blank for each frame."""

    def __init__(self, height: int, width: int, classes: int) -> None:
        self.frontend = Frontend(height, width, FEATURES)
        self.speller = nn.Sequential(
            nn.Dropout(0.2),
            nn.GRU(FEATURES, HIDDEN, bidirectional=True),
            nn.Dropout(0.2),
            nn.GRU(2 * HIDDEN, HIDDEN, bidirectional=True),
            nn.Dropout(0.2),
            nn.Dense(2 * HIDDEN, classes),
        )

    def forward(self, clips: Operand, lengths: Operand | None = None) -> Tensor:
        """Logits (N, T, C) for any T. `lengths` (N,) counts the frames before the padding."""
        (clips,) = operands(clips)
        if lengths is None:
            motion = clips - clips.mean(axis=1, keepdims=True)
        else:
            counts = operands(clips, lengths)[1].reshape(-1, 1, 1, 1, 1)
            left = counts - Tensor.wrap(count_to(clips.shape[1], clips.data)[:, None, None, None])
            real = ops.relu(left) - ops.relu(left - 1)  # 1 or 0; a comparison would not export
            clips = clips * real
            motion = (clips - clips.sum(axis=1, keepdims=True) / counts) * real
        logits: Tensor = self.speller(self.frontend(clips, motion), lengths)
        return logits


@dataclass(frozen=True)
class LipNet(Recipe):
    name: str = "lipnet"
    reframing: Reframing = field(default_factory=Reframing)

    task = Sentences()
    input_names = "clips", "lengths"
    input_note = (
        "Resize the grey frames. Subtract the clip's mean and divide by its standard deviation. "
        "Put frames of zeros after a short clip. Its length is the number of frames before them."
    )

    def clip_shape(self, lengths: Array, height: int, width: int) -> ClipShape:
        return int(lengths.max()), min(height, HEIGHT), min(width, WIDTH)

    def inputs(self, clip: Array, clip_shape: ClipShape) -> Batch:
        """A longer clip keeps all its frames: sped up, it might be too short to spell."""
        frames, height, width = clip_shape
        pixels = padded(standardised(resized(clip, height, width)), max(frames, len(clip)), "start")
        return pixels[..., None], np.array(len(clip), np.int64)

    def batch(self, clips: list[Array], clip_shape: ClipShape) -> Batch:
        return super().batch(clips, (max(clip_shape[0], *map(len, clips)), *clip_shape[1:]))

    def build(self, clip_shape: ClipShape, classes: int) -> nn.Module:
        return SentenceReader(*clip_shape[1:], classes)

    def settings(self, job: Job) -> Settings:
        epochs = job.epochs_for(40, steps=2000, batch_size=8)
        return Settings(
            epochs, 8, "adamw", 4e-3, weight_decay=0.05, monitor="wer", patience=0, clip_norm=10
        )

    def phase(self, job: Job) -> Phase:
        def examples(indices: Array) -> Examples:
            frames = int(job.data.lengths[indices].max())  # every batch has the one shape
            return replace(job, clip_shape=(frames, *job.clip_shape[1:])).examples(indices)

        def objective(clips: Tensor, lengths: Tensor, *targets: Tensor) -> dict[str, Tensor]:
            letters, counts = targets
            return {
                "loss": ops.ctc_loss(job.model(clips, lengths), letters, lengths, counts).mean()
            }

        def measure(*batch: Tensor) -> dict[str, Tensor | float]:
            clips, lengths, letters, counts = batch
            logits, rates = job.model(clips, lengths), []
            for scores, frames, row, size in zip(
                *(x.numpy() for x in (logits, lengths, letters, counts)), strict=True
            ):
                said = "".join(job.labels[letter] for letter in row[:size])
                errors = word_errors(said, greedy(scores[:frames], job.labels))
                rates.append(errors / max(len(said.split()), 1))
            loss = ops.ctc_loss(logits, letters, lengths, counts).mean()
            return {"loss": loss, "wer": float(np.mean(rates))}

        sides = examples(job.split.train), examples(job.split.validation)
        settings, noise = job.chosen(self.settings(job)), Reframing.noise
        return Phase(
            self.name, job.model, objective, *sides, settings, measure, self.augment, noise
        )

    def augment(self, batch: Batch, noise: Array) -> Batch:
        return self.reframing(batch[0], noise), *batch[1:]


RECIPES = [LipNet()]
