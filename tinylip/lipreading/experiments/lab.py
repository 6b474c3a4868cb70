"""Where an experiment runs: its folder, the user's options, and the ordinary training code.

experiment.json   format, version, the experiment's name, and the options that it began with
runs/             one ordinary run for each seed and condition
results.md, results.json, *.png
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tinylip.errors import InputError, count, listing, with_argument
from tinylip.lipreading.data import Dataset, Split, is_prepared, load_data, open_data
from tinylip.lipreading.data.layouts import open_source
from tinylip.lipreading.experiments.report import JSON, Report
from tinylip.lipreading.folders import locked, read_versioned
from tinylip.lipreading.models.recipe import Recipe
from tinylip.lipreading.runs.run import SIDES, Run
from tinylip.lipreading.runs.training import Progress, say, train
from tinylip.lipreading.tasks.words import WordEvaluation
from tinylip.training.fit import History
from tinylip.training.plots import confusion
from tinylip.training.storage import write_json

FORMAT, VERSION = "tinylip experiment", 1
MANIFEST, RUNS = "experiment.json", "runs"


@dataclass(frozen=True)
class Trial:
    """What the tables need of one finished run. `history` is its main phase's."""

    history: History
    test: WordEvaluation
    parameters: int

    @staticmethod
    def of(run: Run) -> "Trial":
        assert isinstance(run.evaluation, WordEvaluation)
        history = [row for row in run.history if row["phase"] == run.recipe.name]
        if not history:
            raise InputError(f"{run.path} has lost its history. Delete that folder to train again")
        parameters = sum(x.size for x in run.model.parameters())
        return Trial(history, run.evaluation, parameters)

    @property
    def kept(self) -> dict[str, Any]:
        return next(row for row in self.history if row["kept"])

    @property
    def epoch_seconds(self) -> float:
        """The median, as the first epoch may include compiling the kernels."""
        return float(np.median([row["seconds"] for row in self.history]))

    def losses(self, side: str = "train") -> list[float]:
        return [row[side]["loss"] for row in self.history]


@dataclass
class Lab:
    """The options of `reproduce`. An experiment adds what it finds to `report`.

    Attributes:
        target, target_words: the data and the words to transfer to.
        words: by default the paper's, where it names them and the data is its own.
        speakers, crop, box: as for `load_data`.
        epochs: train each model for this many, in place of the experiment's own number.
    """

    out: Path
    seeds: range
    data: Path | None = None
    target: Path | None = None
    words: Sequence[str] | None = None
    target_words: Sequence[str] | None = None
    speakers: Sequence[str] | None = None
    crop: str | None = None
    box: tuple[int, ...] | None = None
    epochs: int | None = None
    device: str = "cpu"
    progress: Progress = False
    report: Report = field(default_factory=Report)

    def load(self, words: Sequence[str] | None = None) -> Dataset:
        """The main data. Of raw video, only `words` are prepared."""
        assert self.data is not None
        chosen: dict[str, Any] = {"speakers": self.speakers, "crop": self.crop, "box": self.box}
        return load_data(self.data, words=words, progress=bool(self.progress), **chosen)

    def describe(self, role: str, data: Dataset, split: Split | None = None) -> None:
        """State what the figures were measured on."""
        speakers = f" by {count(len(data.speakers), 'speaker')}" if any(data.speakers) else ""
        note = (
            f"{role}: {data.layout}, {count(len(data), 'clip')} of {len(data.labels)} words "
            f"({listing(data.labels, 10)}){speakers}. Chance is {1 / len(data.labels):.1%}."
        )
        if split:
            sizes = ", ".join(f"{len(getattr(split, side)):,} {side}" for side in SIDES)
            note += f" Split {split.description}: {sizes}."
        self.report.notes += [note, *(split.notes if split else ())]

    def train(
        self, name: str, seed: int, data: Dataset, split: Split, recipe: Recipe, **options: Any
    ) -> Run:
        """One ordinary run, which goes on where it stopped, or is only opened if it finished."""
        folder = self.out / RUNS / f"seed-{seed}" / name
        say(self.progress, f"\n{self.report.title}: seed {seed}, {name}")
        if self.epochs:
            options["epochs"] = self.epochs
        how: dict[str, Any] = {"device": self.device, "progress": self.progress, "resume": True}
        run = train(data, folder, recipe, seed=seed, split=split, **how, **options)
        if run.evaluation and run.evaluation.scope() not in self.report.scopes:
            self.report.scopes.append(run.evaluation.scope())
        return run


def layout_of(path: Path) -> str:
    """Which data set this is, without preparing it."""
    return open_data(path).layout if is_prepared(path) else open_source(path).layout


def contents_of(path: Path) -> tuple[list[str], list[str]]:
    """The words and the speakers of a data set, without preparing it."""
    if is_prepared(path):
        data = open_data(path)
        return list(data.labels), list(data.speakers)
    words, speakers = open_source(path).contents()
    return sorted(words), sorted(speakers)


def pooled_confusion(trials: Sequence[Trial], title: str) -> bytes:
    """One picture of the test clips of all the seeds and folds."""
    counts = np.sum([trial.test.confusion for trial in trials], axis=0)
    return confusion(counts, trials[0].test.labels, f"{title}\n{trials[0].test.scope()}")


def narrowed(split: Split, whole: Dataset, part: Dataset) -> Split:
    """The split of `whole`, for the clips of it that make up `part`."""
    sides = [part.find(whole.fingerprints[getattr(split, side)]) for side in SIDES]
    if not all(map(len, sides)):
        words = listing(part.labels)
        raise InputError(f"there are too few clips of {words} to train, validate and test on")
    return Split(sides[0], sides[1], sides[2], split.description)


@contextmanager
def claim(out: Path, name: str, options: dict[str, Any]) -> Iterator[None]:
    """Lock a folder that is new, empty, or this same experiment's. Nothing in it is removed."""
    with locked(out, MANIFEST):
        manifest = {"format": FORMAT, "version": VERSION, "experiment": name, "options": options}
        if (out / MANIFEST).exists():
            _check_same(out, json.loads(json.dumps(manifest)))
        write_json(out / MANIFEST, manifest)
        try:
            yield
        finally:
            # If it failed before any work, the folder may be used again with other options.
            if not any((out / made).exists() for made in (RUNS, JSON)):
                (out / MANIFEST).unlink()


def _check_same(out: Path, manifest: dict[str, Any]) -> None:
    """Refuse another experiment or other options. Each run checks its own clips."""
    stored = read_versioned(out / MANIFEST, FORMAT, VERSION)
    if not isinstance(options := stored.get("options"), dict):
        raise InputError(f"{out / MANIFEST} is damaged: it has no options")
    if (began := stored.get("experiment")) != manifest["experiment"]:
        raise InputError(f"{out} holds the experiment {began!r}. Give `out` another folder")
    for name, value in manifest["options"].items():
        if value != (old := options.get(name)):
            raise InputError(
                f"the experiment in {out} began {with_argument(name, old)}. Do the same to go on "
                "with it, or give `out` another folder"
            )
