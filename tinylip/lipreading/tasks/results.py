"""What `predict` and `evaluate` return."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from tinylip.errors import count
from tinylip.lipreading.data import Dataset
from tinylip.lipreading.video import Mouth
from tinylip_kernels import Array


@dataclass(frozen=True)
class Prediction:
    """What was read from one video.

    Attributes:
        ranking: the likeliest readings with their probabilities, best first.
        mouth: the crops that the model was given.
        notes: reasons to doubt the reading.
    """

    file: str
    ranking: tuple[tuple[str, float], ...]
    mouth: Mouth = field(repr=False)
    notes: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return self.ranking[0][0]

    @property
    def probability(self) -> float:
        return self.ranking[0][1]

    @property
    def seconds(self) -> tuple[float, float]:
        """The start and end of the part of the video that was read."""
        mouth = self.mouth
        return mouth.first / mouth.fps, (mouth.first + len(mouth.clip)) / mouth.fps

    def to_dict(self) -> dict[str, Any]:
        ranking = [{"label": label, "probability": p} for label, p in self.ranking]
        more = {"top": ranking, "seconds": list(self.seconds), "warnings": list(self.notes)}
        return {"file": self.file, **ranking[0], **more}


@dataclass(frozen=True)
class Mistake:
    """A clip that was misread: its index in the data, and how sure the model was."""

    index: int
    said: str
    read: str
    probability: float


@dataclass(eq=False, kw_only=True)
class Evaluation(ABC):
    """A model's results on some clips.

    Attributes:
        indices: the clips of `data` that were scored.
        overlap: how many of them the model was trained or validated on, even in a copy.
        known_speakers: how many of them are by a speaker that it was trained on; None if the
            speakers have no names.
        notes: warnings about the figures, such as clips that were left out.
    """

    data: Dataset = field(repr=False)
    indices: Array = field(repr=False)
    overlap: int = 0
    known_speakers: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def clips(self) -> int:
        return len(self.indices)

    def to_dict(self) -> dict[str, Any]:
        return self.figures() | {
            "clips": self.clips,
            "overlap": self.overlap,
            "known_speakers": self.known_speakers,
            "scope": self.scope(),
            "warnings": list(self.notes),
        }

    def scope(self) -> str:
        """Whether the speakers and the footage were new to the model. Shown with every score."""
        if self.known_speakers is None:
            speakers = "Speakers unnamed, so possibly speaker dependent"
        elif self.known_speakers == 0:
            speakers = "Unseen speakers"
        elif self.known_speakers == self.clips:
            speakers = "Speaker dependent: trained on the same speakers"
        else:
            share = f"{self.known_speakers:,} of the {self.clips:,} clips"
            speakers = f"Partly speaker dependent: trained on the speakers of {share}"
        seen = f" Inflated: {count(self.overlap, 'clip')} seen in training." if self.overlap else ""
        return f"{speakers}.{seen}"

    @abstractmethod
    def figures(self) -> dict[str, Any]:
        """The results, as JSON can hold them."""

    @abstractmethod
    def headline(self) -> str:
        """The main result and its `scope`, on one line."""

    @abstractmethod
    def mistakes(self, most: int) -> list[Mistake]:
        """The worst mistakes first."""

    def tables(self) -> dict[str, list[list[str]]]:
        """Details for people to read, by title. A table's first row names its columns."""
        return {}

    def pictures(self) -> dict[str, bytes]:
        """PNG files, by name."""
        return {}
