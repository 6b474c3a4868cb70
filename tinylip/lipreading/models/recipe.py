"""`Recipe` declares a model: its layers, its inputs and how it is trained."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any, ClassVar, Literal

import numpy as np

from tinylip import nn
from tinylip.lipreading.clips import Align, ClipShape, padded, resized, standardised, usual_length
from tinylip.lipreading.data import Dataset, Split
from tinylip.lipreading.tasks.task import Task
from tinylip.lipreading.tasks.words import Words
from tinylip.nn.recurrent import Recurrent
from tinylip.training.examples import Batch, Examples
from tinylip.training.phase import Phase, Settings, classification
from tinylip_kernels import Array

Tune = Literal["all", "last"]
# The learning rate falls to zero, so the last epoch is kept. With few validation clips, an earlier
# epoch would score higher only by luck.
ADAMW = Settings(optimizer="adamw", weight_decay=0.05, monitor="last", patience=0)


class Recipe(ABC):
    """Only `name` and `build` are required. The rest describe a plain word classifier.

    A run stores only the name, the clip shape and the labels. So `build` and `inputs` must depend
    on nothing else, and must not change between releases.
    """

    name: str
    task: ClassVar[Task] = Words()
    align: ClassVar[Align] = "centre"  # where `inputs` puts a short clip among the padding
    input_names: ClassVar[tuple[str, ...]] = ("clips",)
    input_note: str = (  # tells users of an exported model what `inputs` does
        "Resize the grey frames. Subtract the clip's mean and divide by its standard deviation. "
        "Centre a short clip among frames of zeros, and resample a long one in time."
    )

    @abstractmethod
    def build(self, clip_shape: ClipShape, classes: int) -> nn.Module:
        """New layers that take a batch of `inputs` and return logits. The classifier comes last."""

    def clip_shape(self, lengths: Array, height: int, width: int) -> ClipShape:
        """The input's size, given the training clips' lengths and the size of their frames."""
        return usual_length(lengths), height, width

    def inputs(self, clip: Array, clip_shape: ClipShape) -> Batch:
        """The model's arguments for one uint8 clip of any size, without the batch axis."""
        frames, height, width = clip_shape
        return (padded(standardised(resized(clip, height, width)), frames, self.align)[..., None],)

    def settings(self, job: Job) -> Settings:
        """The main phase's defaults, which the user's options override."""
        return Settings(epochs=job.epochs_for(30, steps=800), monitor="accuracy")

    def pretraining(self, job: Job) -> list[Callable[[], Phase]]:
        """Phases that come first, unless training starts from another run. See `fit`."""
        return []

    def phase(self, job: Job) -> Phase:
        """The main phase."""
        train, validation = map(job.examples, (job.split.train, job.split.validation))
        settings = job.chosen(self.settings(job))
        return Phase(self.name, job.model, classification(job.model), train, validation, settings)

    def layers(self, model: nn.Module) -> list[nn.Module]:
        """The layers that have weights, from input to output: what `tune="last"` counts."""
        layers: dict[str, nn.Module] = {}
        for path, module in model.named_modules().items():
            owns_weights = any(isinstance(x, nn.Parameter) for x in vars(module).values())
            inside_one = any(path.startswith(f"{outer}.") for outer in layers)
            if (owns_weights or isinstance(module, Recurrent)) and not inside_one:
                layers[path] = module
        return list(layers.values())

    def batch(self, clips: list[Array], clip_shape: ClipShape) -> Batch:
        """The `inputs` of several clips, stacked."""
        columns = zip(*(self.inputs(clip, clip_shape) for clip in clips), strict=True)
        return tuple(np.stack(column) for column in columns)


@dataclass(frozen=True)
class Job:
    """All that a recipe may use to set up its phases. It must not read the test clips.

    Attributes:
        tune: None when training from scratch. Otherwise the model holds another run's weights, and
            the layers that must not change are already frozen.
        overrides: the fields of `Settings` that the user chose.
    """

    recipe: Recipe
    model: nn.Module
    clip_shape: ClipShape
    labels: tuple[str, ...]
    data: Dataset
    split: Split
    seed: int = 0
    device: str = "cpu"
    tune: Tune | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)

    def examples(self, indices: Array) -> Examples:
        """These clips as batches of (*inputs, *targets)."""
        targets = self.recipe.task.targets(self.data, self.labels)

        def read(rows: Array) -> Batch:
            chosen = indices[rows]
            inputs = self.recipe.batch([self.data.clip(i) for i in chosen], self.clip_shape)
            return (*inputs, *(column[chosen] for column in targets))

        return Examples(len(indices), read)

    def epochs_for(self, epochs: int, steps: int, batch_size: int = 32) -> int:
        """At least `epochs`, and enough of them to take `steps` steps on a small data set."""
        batch_size = max(self.overrides.get("batch_size", batch_size), 1)
        return max(epochs, ceil(steps / ceil(len(self.split.train) / batch_size)))

    def chosen(self, defaults: Settings) -> Settings:
        """The main phase's settings, with the user's choices."""
        return replace(defaults, **self.overrides)

    def capped(self, defaults: Settings) -> Settings:
        """A pre-training phase's settings. It takes no more epochs than the user asked for."""
        return replace(defaults, epochs=min(defaults.epochs, self.overrides.get("epochs", 10**9)))
