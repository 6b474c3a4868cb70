"""`lipnet`, which spells whole sentences. After LipNet (Assael et al., 2016), sized for a CPU."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tinylip import nn, ops
from tinylip.lipreading.augment import Reframing
from tinylip.lipreading.clips import ClipShape, padded, resized, standardised
from tinylip.lipreading.decoding import greedy
from tinylip.lipreading.models.frontend import HEIGHT, WIDTH, Frontend
from tinylip.lipreading.models.recipe import ADAMW, Job, Recipe
from tinylip.lipreading.models.splicing import Splicing, timings
from tinylip.lipreading.tasks.sentences import Sentences, word_errors
from tinylip.tensor import Operand, Tensor
from tinylip.training.examples import Batch, Examples
from tinylip.training.phase import Phase, Settings
from tinylip_kernels import Array

FEATURES, HIDDEN = 128, 128
WORD_LOSS_WEIGHT = 10  # that loss is a mean over frames, while CTC's is a sum over the sentence


class SentenceReader(nn.Module):
    """Features of each frame, two GRUs in both directions, and a letter or blank for each frame."""

    def __init__(self, height: int, width: int, classes: int) -> None:
        self.frontend = Frontend(height, width, FEATURES)
        self.context = nn.Sequential(
            nn.Dropout(0.2), nn.GRU(FEATURES, HIDDEN, bidirectional=True), nn.Dropout(0.2)
        )
        self.speller = nn.Sequential(
            nn.GRU(2 * HIDDEN, HIDDEN, bidirectional=True),
            nn.Dropout(0.2),
            nn.Dense(2 * HIDDEN, classes),
        )

    def forward(self, clips: Operand, lengths: Operand | None = None) -> Tensor:
        """Logits (N, T, C) for any T. `lengths` (N,) counts the frames before the padding."""
        logits: Tensor = self.speller(self.context(self.frontend(clips, lengths), lengths), lengths)
        return logits


class TrainingLoss(nn.Module):
    """CTC and, where words are timed, an auxiliary loss: classifying the word in each frame.

    CTC alone spends its first thousand steps finding out where the letters are. The second loss
    teaches the lower layers from the start. Its dense layer is dropped after training.
    """

    def __init__(self, reader: nn.Module, words: int) -> None:
        assert isinstance(reader, SentenceReader)
        self.reader = reader
        self.namer = nn.Dense(2 * HIDDEN, words + 1) if words else None

    def forward(self, *batch: Tensor) -> dict[str, Tensor]:
        clips, lengths, letters, counts, spoken = batch
        context = self.reader.context(self.reader.frontend(clips, lengths), lengths)
        loss = ops.ctc_loss(self.reader.speller(context, lengths), letters, lengths, counts).mean()
        if self.namer is None:
            return {"loss": loss}
        word_loss = ops.cross_entropy(self.namer(context), spoken, label_smoothing=0.05)
        return {"loss": loss + WORD_LOSS_WEIGHT * word_loss, "ctc": loss}


@dataclass(frozen=True)
class LipNet(Recipe):
    name: str = "lipnet"
    reframing: Reframing = field(default_factory=lambda: Reframing(shift=0.08, zoom=0.15))
    splicing: Splicing = field(default_factory=Splicing)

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
        epochs = job.epochs_for(50, steps=2000, batch_size=8)
        return replace(ADAMW, epochs=epochs, batch_size=8, lr=5e-3, clip_norm=20)

    def phase(self, job: Job) -> Phase:
        def examples(indices: Array) -> Examples:
            frames = int(job.data.lengths[indices].max())  # all batches get the same shape
            return replace(job, clip_shape=(frames, *job.clip_shape[1:])).examples(indices)

        plain, (timed, words) = examples(job.split.train), timings(job.data, job.split.train)
        train = Examples(len(plain), lambda rows: (*plain.read(rows), *(x[rows] for x in timed)))
        loss = TrainingLoss(job.model, words)
        return Phase(
            self.name,
            module=loss,
            objective=loss,
            train=train,
            validation=examples(job.split.validation),
            settings=job.chosen(self.settings(job)),
            measure=partial(_measure, job),
            augment=self.augment,
            noise=Splicing.noise + Reframing.noise,
        )

    def augment(self, batch: Batch, noise: Array) -> Batch:
        clips, *rest = self.splicing(batch, noise[:, : Splicing.noise])
        return self.reframing(clips, noise[:, Splicing.noise :]), *rest


def _measure(job: Job, *batch: Tensor) -> dict[str, Tensor | float]:
    """The CTC loss, and the mean of the sentences' word error rates under greedy decoding."""
    clips, lengths, letters, counts = batch
    logits, rates = job.model(clips, lengths), []
    arrays = (x.numpy() for x in (logits, lengths, letters, counts))
    for scores, frames, row, size in zip(*arrays, strict=True):
        said = "".join(job.labels[letter] for letter in row[:size])
        errors = word_errors(said, greedy(scores[:frames], job.labels))
        rates.append(errors / max(len(said.split()), 1))
    loss = ops.ctc_loss(logits, letters, lengths, counts).mean()
    return {"loss": loss, "wer": float(np.mean(rates))}
