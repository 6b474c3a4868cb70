"""`Task`, which words and sentences each implement, and what it needs of a trained model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Protocol, TypeAlias

from tinylip.lipreading.data import Dataset, Split
from tinylip.lipreading.tasks.results import Evaluation, Prediction
from tinylip.lipreading.video import Preprocessing
from tinylip.training.examples import Batch
from tinylip_kernels import Array

Span: TypeAlias = tuple[float, float]  # the start and the end of a part of a video, in seconds


class LipReader(Protocol):
    """A trained model, as a task sees it. `Run` is one, and describes these members."""

    labels: tuple[str, ...]
    preprocessing: Preprocessing
    temperature: float

    def logits(self, clips: list[Array]) -> Array: ...

    def logits_of(self, data: Dataset, indices: Array) -> Iterator[Array]: ...


class Task(ABC):
    """Turns labels into targets for the loss, and a model's logits into readings and scores."""

    reads: str  # for messages: "single words" or "sentences"

    def view(self, data: Dataset) -> Dataset:
        """The clips that this task reads."""
        return data

    def usable(self, data: Dataset, split: Split) -> Split:
        """The split without any clips that this task cannot learn from."""
        return split

    def preprocessing(self, data: Dataset, train: Array) -> Preprocessing:
        """How to make clips like these training clips from new video."""
        return data.preprocessing

    @abstractmethod
    def vocabulary(self, data: Dataset) -> tuple[str, ...]:
        """One label for each of the model's outputs."""

    def in_order(self, labels: tuple[str, ...]) -> bool:
        """Whether `vocabulary` could have put the labels in this order."""
        return True

    @abstractmethod
    def targets(self, data: Dataset, labels: tuple[str, ...]) -> Batch:
        """What the loss needs besides the logits, with one row for each clip of `data`."""

    def calibrate(self, model: LipReader, data: Dataset, indices: Array) -> float:
        """The temperature by which logits are divided, chosen on these validation clips."""
        return 1.0

    @abstractmethod
    def evaluate(
        self, model: LipReader, data: Dataset, indices: Array, **options: Any
    ) -> Evaluation:
        """Score these clips."""

    @abstractmethod
    def read(self, model: LipReader, video: str, span: Span | None, **options: Any) -> Prediction:
        """Read a video, or only the `span` of it."""
