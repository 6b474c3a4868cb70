"""The two models of Parekh et al. (2018): an LSTM reads the frozen features of each frame.

They differ only in how the encoder learns those features (see `pretraining.py`). The paper gives
five blocks that start at 64 filters, 100 features, an LSTM of 512 and Xavier initialisation.
The kernels, the later widths, the normalisation of the features and the settings are ours.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tinylip import nn, ops
from tinylip.autograd import no_grad
from tinylip.lipreading.augment import count_to, sampled
from tinylip.lipreading.clips import ClipShape, resampled, resized, standardised, usual_length
from tinylip.lipreading.models.pretraining import FEATURES, lip_detection, reconstruction
from tinylip.lipreading.models.recipe import ADAMW, Job, Recipe
from tinylip.tensor import Operand, Tensor, operands
from tinylip.training.examples import Batch, Examples
from tinylip.training.phase import Phase, Settings, classification
from tinylip_kernels import Array
from tinylip_kernels.backends import to_device

FILTERS = 64, 72, 80, 88, 96
HIDDEN = 512
MOST_FRAMES = 29
SHIFT = 0.05  # of a frame's height, up and down
SAMPLED_CLIPS = 4000  # enough to estimate the features' mean and covariance


def frame_encoder(height: int, width: int) -> nn.Sequential:
    """From frames (N, H, W, 1) to features (N, 100)."""
    layers: list[nn.Module] = []
    channels = 1
    for filters in FILTERS:
        # A stride of 2 in the first block saves three quarters of the work in every block.
        kernel, stride = (5, 2) if channels == 1 else (3, 1)
        layers += [nn.Conv2D(channels, filters, kernel, stride, kernel // 2), nn.ReLU()]
        layers.append(nn.MaxPool2D(2, ceil_mode=True))
        height, width, channels = -(-height // (2 * stride)), -(-width // (2 * stride)), filters
    return nn.Sequential(*layers, nn.Flatten(), nn.Dense(height * width * channels, FEATURES))


class Normaliser(nn.Module):
    """Removes the speaker's appearance from a clip's features (N, T, F), and whitens them.

    What stays the same throughout a clip is mostly the face, and what changes is the word. So a
    share of the clip's mean is removed. The buffers come from the training clips, through `fit`.
    """

    def __init__(self) -> None:
        self.centre = nn.Buffer(np.zeros(FEATURES, np.float32))
        self.removed = nn.Buffer(np.zeros(1, np.float32))
        self.mixing = nn.Buffer(np.eye(FEATURES, dtype=np.float32))

    def forward(self, features: Tensor) -> Tensor:
        centred = features - self.centre
        return ops.dense(centred - self.removed * centred.mean(-2, keepdims=True), self.mixing)

    def fit(self, features: Array, new_speakers: bool) -> None:
        """For known speakers, keep half of the clip's mean, and partly whiten (ZCA).

        Both hurt on new speakers, who share only the largest movements of the mouth.
        """
        removed, whitening = (1.0, 0.0) if new_speakers else (0.5, 0.4)
        centre = features.mean(axis=(0, 1), dtype=np.float64)
        centred = features - centre
        frames = (centred - removed * centred.mean(1, keepdims=True)).reshape(-1, FEATURES)
        variances, directions = np.linalg.eigh(frames.T @ frames / len(frames))
        # The floor keeps directions that hold only noise from being amplified without limit.
        gains = (variances + 0.01 * variances.max() + 1e-12) ** -whitening
        gains *= 0.5 / np.sqrt(np.mean(variances * gains**2) + 1e-12)  # a deviation of 0.5 overall
        fitted = {"centre": centre, "removed": np.array([removed])}
        fitted["mixing"] = (directions * gains) @ directions.T
        self.load_state_dict({name: x.astype(np.float32) for name, x in fitted.items()})


class Reader(nn.Module):
    """From a clip's features (N, T, 100) and its duration (N,) to logits."""

    def __init__(self, classes: int) -> None:
        self.lstm = nn.LSTM(FEATURES + 1, HIDDEN, return_sequences=False)
        recurrent = self.lstm.directions[0].w_hh
        recurrent.assign(nn.init.xavier(recurrent.shape))
        self.classifier = nn.Dense(HIDDEN, classes)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        clips, frames, _ = features.shape
        if self.training:
            signs = ops.dropout(Tensor.wrap(np.ones_like(features.data)), 0.5, True) - 1  # ±1
            features = ops.dropout(features + 0.25 * signs, 0.2, True)
        # Resampling hides how long the word took, which the paper's black padding shows.
        duration = 4 * ops.log(lengths / frames).reshape(-1, 1, 1)
        steps = ops.concatenate([features, duration.broadcast_to((clips, frames, 1))], axis=-1)
        return self.classifier.forward(ops.dropout(self.lstm(steps), 0.4, self.training))


class FeatureLSTM(nn.Module):
    """Takes clips (N, T, H, W, 1) and, if they were resampled to T, their own lengths (N,)."""

    def __init__(self, height: int, width: int, classes: int) -> None:
        self.encoder = frame_encoder(height, width)
        self.normaliser = Normaliser()
        self.reader = Reader(classes)

    def encode(self, clips: Tensor) -> Tensor:
        features: Tensor = self.encoder(clips.reshape(-1, *clips.shape[2:]))
        return features.reshape(-1, clips.shape[1], FEATURES)

    def forward(self, clips: Operand, lengths: Operand | None = None) -> Tensor:
        (clips,) = operands(clips)
        if clips.ndim != 5:
            raise ValueError(f"the clips must be (N, T, H, W, 1), not {clips.shape}")
        if lengths is None:
            lengths = Tensor.wrap(np.full_like(clips.data, clips.shape[1], shape=len(clips)))
        _, lengths = operands(clips, lengths)
        return self.reader.forward(self.normaliser(self.encode(clips)), lengths)


@dataclass(frozen=True)
class TwoPhase(Recipe):
    """`pretrain(job, encoder)` teaches the encoder, which is then frozen while the LSTM learns."""

    name: str
    pretrain: Callable[[Job, nn.Module], Phase]
    frame_size: tuple[int, int] = (28, 72)

    input_names = ("clips", "lengths")
    input_note = (
        "Resize the grey frames. Subtract the clip's mean and divide by its standard deviation. "
        "Resample it in time, and give the number of frames that it had as its float32 length."
    )

    def clip_shape(self, lengths: Array, height: int, width: int) -> ClipShape:
        frames = min(max(usual_length(lengths, share=0.65), 2), MOST_FRAMES)
        thumbnail = 2 * width <= self.frame_size[1]  # enlarging it would add work, and no detail
        return (frames, height, width) if thumbnail else (frames, *self.frame_size)

    def build(self, clip_shape: ClipShape, classes: int) -> nn.Module:
        return FeatureLSTM(*clip_shape[1:], classes)

    def inputs(self, clip: Array, clip_shape: ClipShape) -> Batch:
        frames, height, width = clip_shape
        pixels = resampled(standardised(resized(clip, height, width)), frames)
        return pixels[..., None], np.array(len(clip), np.float32)

    def settings(self, job: Job) -> Settings:
        epochs = 10 if _has_new_speakers(job) else 15  # shifted clips take longer to learn
        lr = 3e-4 if job.tune == "all" else 3e-3  # the normaliser cannot follow a fast encoder
        return replace(ADAMW, epochs=job.epochs_for(epochs, 40 * epochs), lr=lr, clip_norm=1.0)

    def pretraining(self, job: Job) -> list[Callable[[], Phase]]:
        assert isinstance(job.model, FeatureLSTM)
        return [partial(self.pretrain, job, job.model.encoder)]

    def phase(self, job: Job) -> Phase:
        model = job.model
        assert isinstance(model, FeatureLSTM)
        if job.tune is None:
            model.encoder.freeze()
        train, validation = map(job.examples, (job.split.train, job.split.validation))
        module: nn.Module = model
        augment, noise = warp_time, 4
        if not any(x.requires_grad for x in model.encoder.parameters()):
            # Without shifts, a crop one pixel off loses 15 points of accuracy on known speakers.
            shifts = (0.0,) if _has_new_speakers(job) else (-SHIFT, 0.0, SHIFT)
            train = _precomputed(partial(_shifted_features, model, shifts), train, job)
            if job.tune is None:
                features = train.arrays[0][:: -(-len(train) // SAMPLED_CLIPS)]
                features = to_device(features, "cpu").reshape(-1, *features.shape[2:])
                model.normaliser.fit(features, _has_new_speakers(job))
            train = _precomputed(model.normaliser, train, job)
            validation = _precomputed(lambda x: model.normaliser(model.encode(x)), validation, job)
            module, augment, noise = model.reader, shift_and_warp, 4 + (len(shifts) > 1)
        objective = classification(module, label_smoothing=0.1)
        settings = job.chosen(self.settings(job))
        return Phase(
            self.name, module, objective, train, validation, settings, augment=augment, noise=noise
        )


def _shifted_features(model: FeatureLSTM, shifts: tuple[float, ...], clips: Tensor) -> Tensor:
    """(N, shifts, T, F): the features of each clip, with its frames moved down by each share."""
    frames = clips.data.reshape(-1, *clips.shape[2:])
    rows = count_to(clips.shape[2], frames) * np.ones_like(frames, shape=(len(frames), 1))
    moved = (sampled(frames, rows - x * clips.shape[2]) if x else frames for x in shifts)
    return ops.stack([model.encode(Tensor.wrap(x.reshape(clips.shape))) for x in moved], axis=1)


def _precomputed(layers: Callable[[Tensor], Tensor], examples: Examples, job: Job) -> Examples:
    """Frozen layers give the same result in every epoch, so it is computed once and kept."""
    with no_grad():
        return examples.map(lambda x, *rest: (layers(Tensor.wrap(x)).data, *rest), job.device)


def _has_new_speakers(job: Job) -> bool:
    speakers = job.data.speaker_ids
    return not np.isin(speakers[job.split.validation], speakers[job.split.train]).any()


def shift_and_warp(batch: Batch, noise: Array) -> Batch:
    """Interpolate between the precomputed shifts (N, shifts, T, F), and then `warp_time`."""
    features, *rest = batch
    blend = sampled(features, noise[:, -1:] * (features.shape[1] - 1))[:, 0]
    return warp_time((blend, *rest), noise[:, :4])


def warp_time(batch: Batch, noise: Array) -> Batch:
    """Time warping: move each word's start and end, vary its pace and change its duration."""
    clips, lengths, labels = batch
    start, end, bend, stretch = (2 * noise - 1).T[:, :, None]  # each (N, 1), from -1 to 1
    frames = clips.shape[1]
    share = (count_to(frames, noise) + 0.5) / frames  # of the clip, at each new frame
    share = share + 0.3 * bend * share * (1 - share)
    share = share + 0.1 * (start * (1 - share) + end * share)
    return sampled(clips, share * frames - 0.5), lengths * np.exp(0.15 * stretch[:, 0]), labels


CAE_LSTM, CNN_LSTM = TwoPhase("cae-lstm", reconstruction), TwoPhase("cnn-lstm", lip_detection)
