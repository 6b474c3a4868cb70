"""Heimbach's experiments on video: a 3D CNN against an LSTM, from scratch and by transfer.

As in the thesis, the rate is constant, clips are not augmented, and training stops early.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import ceil
from typing import Any

from tinylip.errors import InputError, listing
from tinylip.lipreading.data import Dataset, Split, load_data, split_data
from tinylip.lipreading.experiments.figures import bars, loss_curves
from tinylip.lipreading.experiments.lab import Lab, Trial, layout_of, narrowed, pooled_confusion
from tinylip.lipreading.experiments.report import Row, number, published, share
from tinylip.lipreading.models import recipe_for
from tinylip.lipreading.models.heimbach import Thesis
from tinylip.lipreading.runs.run import Run
from tinylip.lipreading.runs.transfer import thinned

# The words to learn first, and those to transfer to. Other data is halved.
WORDS = {
    "LRW": (("economic", "westminster"), ("politicians", "temperatures")),
    "GRID": (("digits",), ("letters",)),
}
ACTIONS = "BodyWeightSquats", "HulaHoop"

RATES = {"cnn3d": 5e-4, "lstm": 2.5e-4}  # the thesis's
SMALL_RATE = 5e-3  # the thesis uses one rate for all small models, but does not state it
LAST_LAYER_RATE = 1e-2  # also not stated. At RATES, one linear layer would hardly learn
EPOCHS = {"cnn3d": 25, "lstm": 120, "cnn3d-small": 60, "lstm-small": 100}  # at most
STARTS = "scratch", "last", "all"  # no transfer, and the layers that are tuned after one

# Tables 5.2 and 5.3: the test accuracy in percent, and the seconds for an epoch of 2,000 clips.
SMALL_MODELS = {
    ("cnn3d-small", "sgd"): (100, 98.4),
    ("lstm-small", "sgd"): (98, 7.9),
    ("cnn3d-small", "rmsprop"): (100, 84.2),
    ("lstm-small", "rmsprop"): (98, 6.3),
    ("cnn3d-small", "adam"): (99, 106.8),
    ("lstm-small", "adam"): (99, 6.3),
}
FULL_MODELS = {("cnn3d", "adam"): (99, 2214.7), ("lstm", "adam"): (95, 27.4)}
# Tables 5.4 and 5.5: the test accuracy for each fraction, model and start.
SAME_DOMAIN = {
    1.0: {"cnn3d": (97, 53, 96), "lstm": (75, 82, 97)},
    0.1: {"cnn3d": (93, 50, 95), "lstm": (63, 82, 82)},
    0.05: {"cnn3d": (91, 50, 91), "lstm": (62, 48, 49)},
    0.01: {"cnn3d": (76, 44, 84), "lstm": (50, 32, 54)},
}
OTHER_DOMAIN = {1.0: {"cnn3d": (65, 49, 49), "lstm": (72, 67, 53)}}


@dataclass(frozen=True)
class Subset:
    """Some of a data set's words. The whole set is split first, so a sentence that trains the
    first model is never used to test the model that is transferred from it."""

    whole: Dataset
    data: Dataset

    def split(self, seed: int) -> Split:
        return narrowed(split_data(self.whole, seed=seed, test=0.2), self.whole, self.data)


def small_models(lab: Lab) -> None:
    trials = _from_scratch(lab, SMALL_MODELS)
    by_optimizer: dict[str, dict[str, list[list[float]]]] = {}
    by_model: dict[str, dict[str, list[list[float]]]] = {}
    for (model, optimizer), seeds in trials.items():
        curves = [trial.losses() for trial in seeds]
        by_optimizer.setdefault(optimizer, {})[model] = curves
        by_model.setdefault(model, {})[optimizer] = curves
    lab.report.pictures["loss-by-optimizer.png"] = loss_curves(by_optimizer, columns=3)
    lab.report.pictures["loss-by-model.png"] = loss_curves(by_model, columns=2)


def full_models(lab: Lab) -> None:
    panel = {}
    for (model, _), seeds in _from_scratch(lab, FULL_MODELS).items():
        panel[model] = [trial.losses() for trial in seeds]
        lab.report.pictures[f"confusion-{model}.png"] = pooled_confusion(seeds, model)
    lab.report.pictures["loss.png"] = loss_curves({"adam": panel}, columns=1)


def same_domain(lab: Lab) -> None:
    source, target = _vocabularies(lab, transfer=True)
    _transfer(lab, source, target, SAME_DOMAIN)


def other_domain(lab: Lab) -> None:
    assert lab.target is not None
    layout = layout_of(lab.target)  # reports a wrong path before the source is prepared
    source, _ = _vocabularies(lab, transfer=False)
    words = lab.target_words or (ACTIONS if layout == "UCF101" else None)
    data = load_data(lab.target, words=words, progress=bool(lab.progress))
    _transfer(lab, source, Subset(data, data), OTHER_DOMAIN)


def _vocabularies(lab: Lab, transfer: bool) -> tuple[Subset, Subset]:
    """The words to learn first and, for a transfer within the data, the new ones."""
    assert lab.data is not None
    layout = layout_of(lab.data)
    own = WORDS.get(layout, (None, None))
    first, second = lab.words or own[0], lab.target_words or own[1]
    if layout == "LRW":  # whose split is official, so its other words need not be prepared
        assert first and second
        whole = lab.load([*first, *(second if transfer else ())])
    else:
        whole = lab.load()
    if not transfer:
        source = Subset(whole, whole.select(first))
        return source, source

    if not (first or second):
        first = whole.labels[: len(whole.labels) // 2]
    old, new = (whole.select(words).labels if words else () for words in (first, second))
    old = old or tuple(label for label in whole.labels if label not in new)
    new = new or tuple(label for label in whole.labels if label not in old)
    if min(len(old), len(new)) < 2:
        raise InputError(
            f"a transfer needs two words to learn first and two new ones, and has {len(old)} and "
            f"{len(new)}. Give `words` and `target_words` from {listing(whole.labels)}"
        )
    source, target = (Subset(whole, whole.select(words)) for words in (old, new))
    if shared := [word for word in new if word in old]:
        raise InputError(f"the `target_words` must be new, but `words` has {listing(shared)} too")
    return source, target


def _train(
    lab: Lab, name: str, seed: int, words: Subset, model: str, lr: float, **options: Any
) -> Run:
    if len(words.data.labels) < 2:
        raise InputError(f"the experiment needs two words or more, not {words.data.labels[0]!r}")
    recipe = recipe_for(model)
    assert isinstance(recipe, Thesis)
    # A target's runs get twice the epochs: with a fraction of its clips, each is a step or two.
    epochs = EPOCHS[model] * (2 if "fraction" in options else 1)
    options |= {"epochs": epochs, "patience": ceil(epochs / 5), "monitor": "loss"}
    options |= {"lr": lr, "schedule": "constant"}
    return lab.train(name, seed, words.data, words.split(seed), replace(recipe, shift=0), **options)


def _first_run(lab: Lab, seed: int, words: Subset, model: str, optimizer: str = "adam") -> Run:
    lr = RATES.get(model, SMALL_RATE)
    return _train(lab, f"{model}-{optimizer}", seed, words, model, lr, optimizer=optimizer)


def _from_scratch(
    lab: Lab, thesis: Mapping[tuple[str, str], tuple[int, float]]
) -> dict[tuple[str, str], list[Trial]]:
    """Train each model with each optimizer, and tabulate their accuracy and their time."""
    words, _ = _vocabularies(lab, transfer=False)
    lab.describe("Data", words.data, words.split(lab.seeds[0]))
    lab.report.notes.append(
        "Published: two words of LRW, 2,000 training clips, on the author's own computer. "
        "The times here are by the clock, so other work on the machine lengthens them."
    )
    trials = {x: [Trial.of(_first_run(lab, seed, words, *x)) for seed in lab.seeds] for x in thesis}
    rows: list[Row] = []
    times = {}
    for (model, optimizer), seeds in trials.items():
        accuracy, seconds = thesis[model, optimizer]
        epoch = number(trial.epoch_seconds for trial in seeds)
        times[f"{model}, {optimizer}"] = epoch.mean
        rows.append(
            {
                "model": model,
                "optimizer": optimizer,
                "parameters": seeds[0].parameters,
                "test accuracy": share(trial.test.accuracy for trial in seeds),
                "published": published(accuracy),
                "best epoch": number((trial.kept["epoch"] for trial in seeds), ".0f"),
                "seconds": number((sum(x["seconds"] for x in t.history) for t in seeds), ".1f"),
                "seconds an epoch": epoch,
                "published seconds an epoch": seconds,
            }
        )
    lab.report.tables["Accuracy and time"] = rows
    lab.report.pictures["time.png"] = bars(times, "seconds an epoch", ".3g")
    return trials


def _transfer(
    lab: Lab, source: Subset, target: Subset, thesis: Mapping[float, Mapping[str, Sequence[int]]]
) -> None:
    """Learn the target's words from scratch, and starting from a model of the source's."""
    split = target.split(lab.seeds[0])
    lab.describe("Source", source.data, source.split(lab.seeds[0]))
    lab.describe("Target", target.data, split)
    lab.report.notes.append("Published: from two words of LRW to two others, or to two of UCF101.")
    sizes: dict[int, float] = {}
    for fraction in thesis:
        size = len(thinned(split, target.data, fraction, lab.seeds[0]).train)
        if (same := sizes.setdefault(size, fraction)) != fraction:
            lab.report.notes.append(f"{fraction:.0%} is left out: it is the clips of {same:.0%}.")

    trials: dict[tuple[float, str, str], list[Trial]] = {}
    for seed, model in product(lab.seeds, RATES):
        first_run = _first_run(lab, seed, source, model)
        for fraction, start in product(sizes.values(), STARTS):
            how: dict[str, Any] = {"init": first_run, "tune": start}
            if start == "scratch":  # the same input, so that only the weights differ
                how = {"frames": first_run.clip_shape[0]}
            name = f"{model}-{start}-{round(100 * fraction)}"
            lr = LAST_LAYER_RATE if start == "last" else RATES[model]
            run = _train(lab, name, seed, target, model, lr, fraction=fraction, **how)
            trials.setdefault((fraction, model, start), []).append(Trial.of(run))

    rows: list[Row] = []
    panels: dict[str, dict[str, list[list[float]]]] = {}
    for (size, fraction), start in product(sizes.items(), STARTS):
        row: dict[str, Any] = {"share of the clips": f"{fraction:.0%}"}
        row |= {"clips a word": number([size / len(target.data.labels)], ".0f"), "start": start}
        for model in RATES:
            seeds = trials[fraction, model, start]
            row[model] = share(trial.test.accuracy for trial in seeds)
            row[f"{model}, published"] = published(thesis[fraction][model][STARTS.index(start)])
            panel = panels.setdefault(f"{model}, {fraction:.0%} of the clips", {})
            panel[start] = [trial.losses("validation") for trial in seeds]
        rows.append(row)
    lab.report.tables["Test accuracy"] = rows
    lab.report.pictures["loss.png"] = loss_curves(panels, len(RATES), "validation loss")
