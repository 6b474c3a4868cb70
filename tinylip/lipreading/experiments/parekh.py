"""The experiments of Parekh et al.: an autoencoder's features against a lip detector's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, product
from os.path import commonprefix
from pathlib import Path

from tinylip.lipreading.data import Dataset, Split, label_key, split_data
from tinylip.lipreading.data.layouts import MIRACL
from tinylip.lipreading.experiments.figures import bars, loss_curves
from tinylip.lipreading.experiments.lab import Lab, Trial, contents_of, layout_of, pooled_confusion
from tinylip.lipreading.experiments.report import Row, number, published, share
from tinylip.lipreading.models import recipe_for
from tinylip.lipreading.models.parekh import TwoPhase
from tinylip.training.plots import short

BASELINE, AUTOENCODER = "cnn-lstm", "cae-lstm"
LRW_FRAME = 42, 72
LRW_WORDS = 9, 27  # simple, and confusing
GRID_SPEAKERS = 5

# The accuracy in percent on the training, validation and test clips.
Published = Mapping[str, tuple[float | None, float | None, float]]
LRW_9: Published = {BASELINE: (None, None, 79.45), AUTOENCODER: (None, None, 85.61)}
LRW_27: Published = {AUTOENCODER: (86.75, 73.74, 77.42)}
MIRACL_DEPENDENT: Published = {AUTOENCODER: (98.85, 97, 98)}
MIRACL_INDEPENDENT: Published = {AUTOENCODER: (92.29, 59.01, 63.22)}
GRID_5: Published = {AUTOENCODER: (86.7, 86.37, 84.8)}


def lrw(lab: Lab) -> None:
    assert lab.data is not None
    lab.report.notes.append("Published: 9 and 27 words of LRW, which the paper does not name.")
    vocabularies: list[tuple[Sequence[str] | None, Published]] = [(lab.words, LRW_9)]
    if not lab.words and layout_of(lab.data) == "LRW":
        every, _ = contents_of(lab.data)
        simple, confusing = simple_words(every, LRW_WORDS[0]), confusing_words(every, LRW_WORDS[1])
        if len(confusing) > len(simple) > 1:
            vocabularies = [(simple, LRW_9), (confusing, LRW_27)]
    for words, paper in vocabularies:
        data = lab.load(words)
        splits = {seed: [split_data(data, seed=seed)] for seed in lab.seeds}
        _compare(lab, data, splits, paper, f"{len(data.labels)}-words", LRW_FRAME)


def simple_words(words: Sequence[str], most: int) -> list[str]:
    """The paper's rule: each starts with a different letter. The longest of each is taken."""
    by_length = sorted(words, key=lambda word: (-len(word), word))
    longest = {label_key(word)[0]: word for word in reversed(by_length)}
    return sorted([word for word in by_length if word in longest.values()][:most])


def confusing_words(words: Sequence[str], most: int) -> list[str]:
    """Like the paper's chance and change: the neighbours that share the longest beginnings."""
    ordered = sorted(words, key=label_key)

    def alike(pair: tuple[str, str]) -> int:
        return len(commonprefix(list(map(label_key, pair))))  # noqa: RUF071, as these are not paths

    pairs = sorted(pairwise(ordered), key=alike, reverse=True)
    return sorted(list(dict.fromkeys(word for pair in pairs for word in pair))[:most])


def miracl_dependent(lab: Lab) -> None:
    data = _miracl(lab)
    lab.report.notes.append("Published: the words of MIRACL-VC1, cut from its full frames.")
    splits = {seed: [split_data(data, "speaker-dependent", seed)] for seed in lab.seeds}
    _compare(lab, data, splits, MIRACL_DEPENDENT)


def miracl_independent(lab: Lab) -> None:
    """Each speaker is left out in turn. Every fold pre-trains an encoder of its own."""
    data = _miracl(lab)
    lab.report.notes.append("Published: the words of MIRACL-VC1, as the mean of 15 folds.")
    splits = {
        seed: [split_data(data, seed=seed, test_speaker=name) for name in data.speakers]
        for seed in lab.seeds
    }
    trials = _compare(lab, data, splits, MIRACL_INDEPENDENT)
    rows: list[Row] = []
    accuracies = {}
    for fold, speaker in enumerate(data.speakers):
        results = {
            model: share(trial.test.accuracy for trial in each[fold :: len(data.speakers)])
            for model, each in trials.items()
        }
        rows.append({"fold": fold + 1, "test speaker": speaker, **results})
        accuracies[f"{fold + 1}: {short(speaker)}"] = results[AUTOENCODER].mean
    lab.report.tables["Test accuracy of each fold"] = rows
    lab.report.pictures["speakers.png"] = bars(accuracies, f"{AUTOENCODER}: test accuracy", ".0%")


def grid(lab: Lab) -> None:
    assert lab.data is not None
    if not lab.speakers and layout_of(lab.data) == "GRID":
        _, everyone = contents_of(lab.data)
        if len(everyone) > GRID_SPEAKERS:
            lab.speakers = sorted(everyone, key=lambda name: (len(name), name))[:GRID_SPEAKERS]
    data = lab.load(lab.words)
    lab.report.notes.append("Published: five speakers of GRID, some 30,000 words.")
    splits = {
        seed: [split_data(data, "speaker-dependent", seed, validation=0.05, test=0.05)]
        for seed in lab.seeds
    }
    _compare(lab, data, splits, GRID_5)


def _miracl(lab: Lab) -> Dataset:
    """The whole of MIRACL-VC1 has phrases too, which the paper leaves out."""
    assert lab.data is not None
    spoken = contents_of(lab.data)[0] if layout_of(lab.data) == "MIRACL-VC1" else ()
    return lab.load(lab.words or (["words"] if set(spoken) & set(MIRACL["words"]) else None))


def models_for(lab: Lab, data: Dataset) -> list[str]:
    """The paper's baseline learns from patches away from the mouth, which a bare crop lacks."""
    if data.preprocessing.crop != "none":
        return [AUTOENCODER, BASELINE]
    lab.report.notes.append(f"{BASELINE} is left out: the video has no more than the mouth.")
    return [AUTOENCODER]


def _compare(
    lab: Lab,
    data: Dataset,
    splits: Mapping[int, Sequence[Split]],
    paper: Published,
    name: str = "",
    frame_size: tuple[int, int] = TwoPhase.frame_size,
) -> dict[str, list[Trial]]:
    """Train both models on each split of each seed, and add their table and figures."""
    first, *other_folds = splits[lab.seeds[0]]
    lab.describe("Data, in the first fold" if other_folds else "Data", data, first)
    trials: dict[str, list[Trial]] = {model: [] for model in models_for(lab, data)}
    for seed, model in product(lab.seeds, trials):
        recipe = recipe_for(model)
        assert isinstance(recipe, TwoPhase)
        recipe = replace(recipe, frame_size=frame_size)
        for fold, split in enumerate(splits[seed], 1):
            folder = Path(name, f"fold-{fold}" if other_folds else "", model).as_posix()
            trials[model].append(Trial.of(lab.train(folder, seed, data, split, recipe)))

    rows: list[Row] = []
    panels = {}
    suffix = name and f"-{name}"
    for model, each in trials.items():
        rows.append(_row(model, each, paper))
        panels[model] = {side: [x.losses(side) for x in each] for side in ("train", "validation")}
        lab.report.pictures[f"confusion-{model}{suffix}.png"] = pooled_confusion(each, model)
    lab.report.tables["Accuracy" + (name and f", {name.replace('-', ' ')}")] = rows
    lab.report.pictures[f"loss{suffix}.png"] = loss_curves(panels, len(panels), "loss")
    return trials


def _row(model: str, trials: Sequence[Trial], paper: Published) -> Row:
    train, validation, test = map(published, paper.get(model, (None, None, None)))
    return {
        "model": model,
        "train": share(trial.kept["train"]["accuracy"] for trial in trials),
        "validation": share(trial.kept["validation"]["accuracy"] for trial in trials),
        "test": share(trial.test.accuracy for trial in trials),
        "test clips": sum(trial.test.clips for trial in trials),
        "published train": train,
        "published validation": validation,
        "published test": test,
        "seconds an epoch": number(trial.epoch_seconds for trial in trials),
    }
