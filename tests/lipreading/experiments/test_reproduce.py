"""Every experiment, briefly, on synthetic data. They check the protocol, not the accuracy."""

import json

import cv2
import numpy as np
import pytest

from tests.lipreading.footage import noise, write_video
from tinylip.errors import InputError
from tinylip.lipreading import load_run, prepare
from tinylip.lipreading.experiments import EXPERIMENTS, Report, features, reproduce
from tinylip.lipreading.experiments.lab import claim
from tinylip.lipreading.experiments.parekh import confusing_words, simple_words
from tinylip.lipreading.experiments.report import published, share
from tinylip.lipreading.experiments.toy import toy_examples
from tinylip.training.fit import Loop, arrays_of

BRIEFLY = {"seeds": 1, "epochs": 1}


def run_in(out, name, seed=0):
    return load_run(out / "runs" / f"seed-{seed}" / name)


def column(report, name):
    return [row[name] for row in next(iter(report.tables.values()))]


def lrw_folder(root, words, frames=3):
    for word in words:
        for side, number in ("train", 1), ("train", 2), ("val", 1), ("test", 1):
            name = f"{word}/{side}/{word}_{number:05}.mp4"
            small = noise(name, frames, (8, 8))
            write_video(root / name, small.repeat(32, axis=1).repeat(32, axis=2))
    return root


def test_the_toy_clips_are_eight_patterns_of_which_the_thesis_s_stands_alone():
    clips, labels = toy_examples().arrays
    assert len(np.unique(clips, axis=0)) == 8
    np.testing.assert_array_equal(clips[labels == 1, ..., 0] > 0, [[np.eye(2), np.eye(2)]])


def test_the_toy_experiment_has_18_conditions(command, tmp_path, undrawn):
    status, out, _ = command("reproduce", "heimbach-1.1", "--out", tmp_path, "--epochs", 3)
    assert status == 0 and "rnn-toy" in out
    (rows,) = json.loads((tmp_path / "results.json").read_text())["tables"].values()
    assert len({(row["optimizer"], row["rate"], row["model"]) for row in rows}) == 18
    assert all(len(set(row["last loss"]["values"])) == 3 for row in rows)


def test_the_small_models_each_get_three_optimizers(word_data, tmp_path, undrawn):
    report = reproduce(
        "heimbach-1.2", tmp_path, word_data.path, words=word_data.labels[:2], **BRIEFLY
    )
    assert column(report, "parameters") == 3 * [10_658, 17_634]
    for optimizer in "sgd", "rmsprop", "adam":
        assert run_in(tmp_path, f"lstm-small-{optimizer}").options["optimizer"] == optimizer


def test_the_tables_and_figures_are_those_of_the_saved_runs(word_data, tmp_path):
    reproduce("heimbach-1.3", tmp_path, word_data.path, seed=4, seeds=2, epochs=2)
    results = json.loads((tmp_path / "results.json").read_text())
    text = (tmp_path / "results.md").read_text("utf-8")
    for row in results["tables"]["Accuracy and time"]:
        files = sorted(tmp_path.glob(f"runs/seed-[45]/{row['model']}-adam/evaluation.json"))
        accuracies = [json.loads(file.read_text())["accuracy"] for file in files]
        assert row["test accuracy"]["values"] == accuracies
        assert f"| {share(accuracies)} |" in text
    assert len(results["figures"]) == 4
    for name in results["figures"]:
        assert f"]({name})" in text
        assert cv2.imread(str(tmp_path / name)).std() > 0


def test_an_experiment_goes_on_where_it_stopped(word_data, tmp_path, monkeypatch, undrawn):
    epochs, end_epoch, limit = [], Loop._end_epoch, 3

    def counted(loop):
        if len(epochs) == limit:
            raise KeyboardInterrupt
        epochs.append(loop.phase.name)
        return end_epoch(loop)

    monkeypatch.setattr(Loop, "_end_epoch", counted)
    with pytest.raises(KeyboardInterrupt):
        reproduce("heimbach-1.3", tmp_path, word_data.path, seeds=1, epochs=2)
    limit = None
    first = reproduce("heimbach-1.3", tmp_path, word_data.path, seeds=1, epochs=2)
    assert epochs.count("cnn3d") == 2
    epochs.clear()
    more = reproduce("heimbach-1.3", tmp_path, word_data.path, seeds=2, epochs=2)
    assert len(epochs) == 4  # the new seed's alone
    for old, new in zip(*(column(x, "test accuracy") for x in (first, more)), strict=True):
        assert new.values[:1] == old.values

    with pytest.raises(InputError, match="began with `epochs=2`"):
        reproduce("heimbach-1.3", tmp_path, word_data.path)
    with pytest.raises(InputError, match=r"holds the experiment 'heimbach-1\.3'"):
        reproduce("heimbach-1.2", tmp_path, word_data.path, epochs=2)


def test_a_transfer_learns_new_words_from_each_start(word_data, tmp_path, undrawn):
    report = reproduce("heimbach-2.1", tmp_path, word_data.path, **BRIEFLY)
    assert column(report, "start") == 2 * ["scratch", "last", "all"]
    assert "5% is left out: it is the clips of 10%." in report.notes
    source, last, few = (run_in(tmp_path, f"cnn3d-{x}") for x in ("adam", "last-100", "all-10"))
    assert (source.labels, last.labels) == (word_data.labels[:3], word_data.labels[3:])
    assert len(few.split["train"]) == 3
    for run, frozen in (last, True), (few, False):
        kernels = (arrays_of(x.model)["layers.0.weight"] for x in (source, run))
        assert np.array_equal(*kernels) == frozen
        scratch = run_in(tmp_path, "cnn3d-scratch-100")
        np.testing.assert_array_equal(run.split["test"], scratch.split["test"])


@pytest.mark.slow
def test_lrw_and_ucf101_give_the_thesis_s_words_actions_and_sizes(tmp_path, undrawn):
    lrw = lrw_folder(tmp_path / "lrw", ["ABOUT", "ECONOMIC", "WESTMINSTER"], frames=29)
    for action in "Archery", "BodyWeightSquats", "HulaHoop":
        for group in range(1, 5):
            name = f"ucf/{action}/v_{action}_g{group:02}_c01.avi"
            write_video(tmp_path / name, noise(name, 60, (24, 32)))
    out = tmp_path / "out"
    report = reproduce("heimbach-2.2", out, lrw, target=tmp_path / "ucf", **BRIEFLY)
    assert column(report, "lstm, published") == list(map(published, (72, 67, 53)))
    for model, parameters in ("cnn3d", 96_218), ("lstm", 122_626):
        source, heir = run_in(out, f"{model}-adam"), run_in(out, f"{model}-all-100")
        assert (source.labels, source.origin["split"]) == (("ECONOMIC", "WESTMINSTER"), "official")
        assert (heir.labels, heir.origin["split"]) == (("BodyWeightSquats", "HulaHoop"), "by scene")
        assert sum(len(heir.split[side]) for side in ("train", "validation", "test")) == 16
        assert sum(x.size for x in heir.model.parameters()) == parameters


@pytest.mark.slow
def test_lrw_gives_a_simple_and_a_confusing_vocabulary(tmp_path, monkeypatch, undrawn):
    monkeypatch.setattr("tinylip.lipreading.experiments.parekh.LRW_WORDS", (2, 4))
    lrw = lrw_folder(tmp_path / "lrw", ["ABOUT", "CHANCE", "CHANGE", "MILLION", "MILLIONS"])
    report = reproduce("parekh-lrw", tmp_path / "out", lrw, **BRIEFLY)
    assert list(report.tables) == ["Accuracy, 2 words", "Accuracy, 4 words"]
    assert list(map(str, column(report, "published test"))) == ["85.61%", "79.45%"]
    assert run_in(tmp_path / "out", "2-words/cnn-lstm").labels == ("CHANCE", "MILLIONS")
    confusing = run_in(tmp_path / "out", "4-words/cae-lstm")
    assert confusing.labels == ("CHANCE", "CHANGE", "MILLION", "MILLIONS")
    assert confusing.clip_shape[1:] == (42, 72)


def test_simple_words_start_differently_and_confusing_ones_alike():
    words = ["about", "chance", "change", "china", "million", "millions", "zoo"]
    assert simple_words(words, 3) == ["about", "chance", "millions"]
    assert confusing_words(words, 4) == ["chance", "change", "million", "millions"]


def test_each_speaker_is_tested_once_by_a_model_that_never_saw_them(word_data, tmp_path, undrawn):
    report = reproduce("parekh-miracl-independent", tmp_path, word_data.path, **BRIEFLY)
    folds = report.tables["Test accuracy of each fold"]
    assert report.markdown().count("|\n\nUnseen speakers.") == len(report.tables)
    assert tuple(row["test speaker"] for row in folds) == word_data.speakers
    assert column(report, "test clips") == [len(word_data)]
    assert column(report, "test")[0].values == tuple(row["cae-lstm"].mean for row in folds)
    for row in folds:
        run = run_in(tmp_path, f"fold-{row['fold']}/cae-lstm")
        own = word_data.select(speakers=[row["test speaker"]]).fingerprints
        assert set(run.split["test"]) == set(own)
        assert not set(own) & {*run.split["train"], *run.split["validation"]}


@pytest.mark.parametrize("name", ["parekh-grid", "parekh-miracl-dependent", "parekh-lrw"])
def test_any_prepared_data_serves(name, word_data, tmp_path, undrawn):
    report = reproduce(name, tmp_path, word_data.path, words=word_data.labels[:2], **BRIEFLY)
    assert column(report, "model") == ["cae-lstm"]
    assert any(note.startswith("cnn-lstm is left out") for note in report.notes)


def test_dead_filters_are_counted_for_both_encoders(tmp_path, monkeypatch):
    data = prepare(
        lrw_folder(tmp_path / "lrw", "AB"), tmp_path / "data", height=8, width=16, workers=1
    )
    pretrained = features._pretrained

    def silenced(lab, data, model, seed):
        network, *rest = pretrained(lab, data, model, seed)
        network[0][0].bias.data[: 5 if model == "cnn-lstm" else 2] = -1e6
        return network, *rest

    monkeypatch.setattr(features, "_pretrained", silenced)
    report = reproduce("parekh-features", tmp_path / "out", data.path, **BRIEFLY)
    assert [figure.mean for figure in column(report, "dead")] == [2, 5]
    for name in "reconstructions", "features-cae-lstm", "features-cnn-lstm":
        assert cv2.imread(str(tmp_path / "out" / f"{name}.png")).std() > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["heimbach-3"], "no experiment 'heimbach-3'. Choose from heimbach-1.1"),
        (["parekh-grid"], "parekh-grid needs --data"),
        (["parekh-grid", "--data", "nowhere"], "nowhere: there is no such file"),
        (["heimbach-1.1", "--data", "DATA"], "has no use for --data"),
        (["heimbach-2.2", "--data", "DATA"], "needs --target"),
        (["heimbach-1.3", "--data", "DATA", "--words", "zebra"], "has no word 'zebra'"),
        (["heimbach-1.3", "--data", "DATA", "--words", "ONE"], "needs two words or more"),
        (["heimbach-2.1", "--data", "DATA", "--target-words", "ONE"], "and two new ones"),
        (["heimbach-2.1", "--data", "DATA", "--words", "TWO", "--target-words", "TWO"], "be new"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(arguments, message, command, word_data, tmp_path):
    given = {
        "DATA": word_data.path,
        "ONE": word_data.labels[0],
        "TWO": ",".join(word_data.labels[:2]),
    }
    arguments = [given.get(argument, argument) for argument in arguments]
    status, _, error = command("reproduce", *arguments, "--out", tmp_path / "out")
    assert (status, message in error) == (1, True), error
    assert not (tmp_path / "out").exists()


def test_other_files_and_a_busy_folder_are_left_alone(tmp_path):
    (tmp_path / "results.md").write_text("mine")
    with pytest.raises(InputError, match="already holds other files"):
        reproduce("heimbach-1.1", tmp_path)
    for foreign in "[]", '{"experiment": "mine"}':
        (tmp_path / "experiment.json").write_text(foreign)
        with pytest.raises(InputError, match="tinylip did not write it"):
            reproduce("heimbach-1.1", tmp_path)
        assert (tmp_path / "experiment.json").read_text() == foreign
        (tmp_path / "results.md").unlink(missing_ok=True)
    with claim(tmp_path / "busy", "heimbach-1.1", {}), pytest.raises(InputError, match="another"):
        reproduce("heimbach-1.1", tmp_path / "busy")


def test_a_name_in_a_table_stays_text():
    report = Report("t", ["<b>"], {"table": [{"speaker": "a|b\n*c* [d](e)", "test": None}]})
    text = report.markdown()
    assert not set("<*[") & set(text)
    assert {line.count("|") for line in text.splitlines() if "|" in line} == {3}


def test_the_help_names_every_experiment(command):
    _, out, _ = command("reproduce", "--help")
    assert all(name.partition("-")[2] in out for name in EXPERIMENTS)
