"""Reading one word from each clip."""

from collections import Counter
from dataclasses import dataclass, field, replace
from textwrap import fill
from typing import Any

import numpy as np

from tinylip.errors import InputError, count, listing
from tinylip.lipreading.data import Dataset
from tinylip.lipreading.data.source import in_order
from tinylip.lipreading.tasks.results import Evaluation, Mistake, Prediction
from tinylip.lipreading.tasks.task import LipReader, Span, Task
from tinylip.lipreading.video import Preprocessing, find_mouth, find_word
from tinylip.lipreading.video.stillness import moving_frames
from tinylip.training import metrics, plots
from tinylip.training.examples import Batch
from tinylip_kernels import Array

MOST_DRAWN = 2000  # words in a picture of the confusion matrix, which has words² cells
CALIBRATION_CLIPS, PAUSE_CLIPS = 5000, 200  # samples, each to estimate a single number


class Words(Task):
    """The model's outputs are (N, C): one logit for each word."""

    reads = "single words"

    def preprocessing(self, data: Dataset, train: Array) -> Preprocessing:
        """If few training clips have a pause around the word, cut all pauses from new video."""
        settings = data.preprocessing
        if np.ptp(data.lengths[train]) == 0:  # clips of a fixed length (LRW) include their pauses
            return settings
        clips = [data.clip(index) for index in train[:: -(-len(train) // PAUSE_CLIPS)]]
        paused = [len(clip[moving_frames(clip, settings.fps, 0)]) < len(clip) for clip in clips]
        return replace(settings, rest=0) if np.mean(paused) < 0.15 else settings

    def vocabulary(self, data: Dataset) -> tuple[str, ...]:
        return data.labels

    def in_order(self, labels: tuple[str, ...]) -> bool:
        return in_order(labels)

    def targets(self, data: Dataset, labels: tuple[str, ...]) -> Batch:
        return (data.targets_in(labels),)

    def calibrate(self, model: LipReader, data: Dataset, indices: Array) -> float:
        indices = indices[:: -(-len(indices) // CALIBRATION_CLIPS)]
        logits = np.concatenate(list(model.logits_of(data, indices)), dtype=np.float64)
        return metrics.fit_temperature(logits, data.targets_in(model.labels)[indices])

    def evaluate(
        self, model: LipReader, data: Dataset, indices: Array, **options: Any
    ) -> Evaluation:
        _refuse(options)
        targets = data.targets_in(model.labels)[indices]
        known, notes = targets >= 0, []
        unknown = listing(data.labels[n] for n in np.unique(data.targets[indices[~known]]))
        if not known.any():
            own = listing(model.labels)
            raise InputError(f"the model knows none of these words ({unknown}). It knows {own}")
        if unknown:
            left_out = count((~known).sum(), "clip")
            notes.append(f"Left out {left_out} of words that the model does not know: {unknown}.")
        predicted, confidence = [], []
        for logits in model.logits_of(data, indices[known]):
            predicted.append(logits.argmax(-1))
            confidence.append(np.exp(metrics.log_probabilities(logits, model.temperature).max(-1)))
        results = targets[known], np.concatenate(predicted), np.concatenate(confidence)
        return WordEvaluation(
            model.labels, *results, data=data, indices=indices[known], notes=tuple(notes)
        )

    def read(self, model: LipReader, video: str, span: Span | None, **options: Any) -> Prediction:
        _refuse(options)
        settings = model.preprocessing
        mouth = find_mouth(video, settings, *span) if span else find_word(video, settings)
        (logits,) = model.logits([mouth.clip]).astype(np.float64)
        chances = np.exp(metrics.log_probabilities(logits, model.temperature))
        order = np.argsort(-chances, kind="stable")
        ranking = tuple((model.labels[n], float(chances[n])) for n in order)
        if len(mouth.clip) == 1 and not span:
            note = "This is a single frame, so it shows no movement to read."
            return Prediction(video, ranking, mouth, (note,))
        return Prediction(video, ranking, mouth)


def _refuse(options: dict[str, Any]) -> None:
    if options:
        names = listing(f"`{name}`" for name in options)
        raise InputError(f"a model that reads single words has no use for {names}")


@dataclass(eq=False)
class WordEvaluation(Evaluation):
    """`targets` and `predicted` are indices into `labels`; `confidence` is a probability."""

    labels: tuple[str, ...] = field(repr=False)
    targets: Array = field(repr=False)
    predicted: Array = field(repr=False)
    confidence: Array = field(repr=False)

    @property
    def right(self) -> Array:
        return np.asarray(self.predicted == self.targets)

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """The accuracy's 95% interval."""
        return metrics.wilson_interval(int(self.right.sum()), self.clips)

    @property
    def chance(self) -> float:
        """The accuracy of guessing at random."""
        return 1 / len(self.labels)

    @property
    def majority(self) -> float:
        """The accuracy of always guessing the commonest word among these clips."""
        return float(np.bincount(self.targets).max() / self.clips)

    @property
    def confusion(self) -> Array:
        return metrics.confusion_matrix(self.targets, self.predicted, len(self.labels))

    @property
    def words(self) -> dict[str, dict[str, Any]]:
        """The clips, accuracy and interval of each word, and what it is most often taken for."""
        words, wrong = self._grouped(self.targets, self.labels), ~self.right
        pairs = Counter(zip(self.targets[wrong], self.predicted[wrong], strict=True))
        for (said, read), _ in reversed(pairs.most_common()):
            words[self.labels[said]]["taken_for"] = self.labels[read]
        return words

    @property
    def speakers(self) -> dict[str, dict[str, Any]]:
        """The same for each speaker who has a name."""
        speakers = self._grouped(self.data.speaker_ids[self.indices], self.data.speakers)
        return {name: figures for name, figures in speakers.items() if name}

    def _grouped(self, groups: Array, names: tuple[str, ...]) -> dict[str, dict[str, Any]]:
        counts = zip(np.bincount(groups).tolist(), np.bincount(groups, self.right), strict=True)
        return {
            name: {
                "clips": clips,
                "accuracy": int(right) / clips,
                "interval": list(metrics.wilson_interval(int(right), clips)),
            }
            for name, (clips, right) in zip(names, counts, strict=False)
            if clips
        }

    def figures(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "interval": list(self.interval),
            "chance": self.chance,
            "majority": self.majority,
            "calibration_error": metrics.calibration_error(self.confidence, self.right),
            "words": self.words,
            "speakers": self.speakers,
        }

    def headline(self) -> str:
        low, high = self.interval
        common = f", and always the commonest word {self.majority:.1%}"
        return (
            f"Accuracy {self.accuracy:.1%} on {count(self.clips, 'clip')} (95% interval {low:.1%} "
            f"to {high:.1%}). Chance is {self.chance:.1%}"
            f"{common if self.majority > 1.1 * self.chance else ''}. {self.scope()}"
        )

    def tables(self) -> dict[str, list[list[str]]]:
        def row(name: str, figures: dict[str, Any]) -> list[str]:
            interval = "{:.0%} to {:.0%}".format(*figures["interval"])
            return [name, f"{figures['clips']:,}", f"{figures['accuracy']:.1%}", interval]

        columns = ["clips", "accuracy", "95% interval"]
        words = [[*row(name, each), each.get("taken_for", "")] for name, each in self.words.items()]
        tables = {"Words": [["word", *columns, "most often taken for"], *words]}
        if speakers := [row(*each) for each in self.speakers.items()]:
            tables["Speakers"] = [["speaker", *columns], *speakers]
        return tables

    def pictures(self) -> dict[str, bytes]:
        if len(self.labels) > MOST_DRAWN:
            return {}
        title = f"{self.accuracy:.1%} of {count(self.clips, 'clip')}\n{fill(self.scope(), 48)}"
        return {"confusion.png": plots.confusion(self.confusion, self.labels, title)}

    def mistakes(self, most: int) -> list[Mistake]:
        wrong = np.flatnonzero(~self.right)
        worst = wrong[np.argsort(-self.confidence[wrong], kind="stable")[:most]]
        said, read = ([self.labels[n] for n in x[worst]] for x in (self.targets, self.predicted))
        confidence = self.confidence[worst].tolist()
        return list(map(Mistake, self.indices[worst].tolist(), said, read, confidence))
