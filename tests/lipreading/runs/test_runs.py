import json
import multiprocessing
import os
import pickle
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import tinylip as tl
from tests.training.problem import at_step, ctrl_c
from tinylip.errors import InputError
from tinylip.lipreading import load_run, train
from tinylip.lipreading.data import DEMO_WORDS
from tinylip.lipreading.runs import files
from tinylip.training.checkpoint import Checkpoint
from tinylip.training.step import Step

STORED = Path(__file__).parents[1] / "stored_runs"
QUICK = {"model": "cnn3d-toy", "epochs": 3}


@pytest.fixture
def folder(word_run, tmp_path):
    return Path(shutil.copytree(word_run.path, tmp_path / "run"))


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr("tinylip.training.plots.curves", lambda *_: b"")
    monkeypatch.setattr("tinylip.training.plots.confusion", lambda *_: b"")


def test_a_run_reads_the_same_after_loading(word_run, word_data):
    clips, state = [word_data.clip(0), word_data.clip(40)], tl.random.get_state()
    loaded = load_run(word_run.path)
    assert np.array_equal(loaded.logits(clips), word_run.logits(clips))
    assert loaded.facts() == word_run.facts() and loaded.temperature == word_run.temperature
    assert loaded.preprocessing == word_run.preprocessing and tl.random.get_state() == state


@pytest.mark.parametrize("version", range(1, files.VERSION + 1))
def test_a_stored_run_of_each_format_version_still_reads_its_clips(version):
    """The runs were trained on synthetic clips. Never renew them: they stand for users' runs."""
    folders = sorted((STORED / f"version-{version}").iterdir())
    assert folders
    for folder in folders:
        run, expected = load_run(folder), json.loads((folder / "expected.json").read_text())
        clips = [(np.arange(n * 128) ** 2 % 251).astype("u1").reshape(n, 8, 16) for n in (5, 40)]
        np.testing.assert_allclose(run.logits(clips), expected["logits"], atol=1e-3)


def changing(**fields):
    return lambda content: json.dumps(json.loads(content) | fields).encode()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("run.json", lambda content: content[:50], "not valid JSON"),
        ("run.json", lambda _: b"[1]", "tinylip did not write"),
        ("run.json", None, "it has no run.json"),
        ("run.json", changing(version=99), "format version 99.*Upgrade"),
        ("run.json", changing(finished=False), "has not finished training"),
        ("run.json", changing(model="os.system"), "there is no model"),
        ("run.json", changing(labels=["one", "two"]), "does not fit"),
        ("run.json", changing(clip_shape=[10**6] * 3), "no clip has the shape"),
        ("run.json", changing(temperature=0), "the temperature is 0"),
        ("run.json", changing(preprocessing=3), "preprocessing settings are damaged"),
        ("run.json", changing(checksums={}), "lacks 'weights.safetensors'"),
        ("run.json", changing(checksums={"weights.safetensors": 1}), "belongs to another run"),
        ("run.json", changing(labels=DEMO_WORDS[::-1]), "have been edited"),
        ("run.json", changing(temperature=7), "have been edited"),
        ("run.json", changing(options={"seed": "x"}), "option seed cannot be 'x'"),
        ("run.json", changing(options={"words": 3}), "option words cannot be 3"),
        ("weights.safetensors", lambda content: content[:-9], "is damaged"),
        ("weights.safetensors", lambda content: content[:-4] + b"flip", "is damaged"),
        ("weights.safetensors", lambda _: pickle.dumps({"a": 1}), "not written by tinylip"),
        ("weights.safetensors", None, "weights.safetensors is missing"),
        ("split.safetensors", lambda _: b"", "is damaged"),
        ("history.json", lambda _: b"[{}]", "history.json is damaged"),
    ],
)
def test_a_damaged_foreign_or_newer_run_is_refused(folder, name, damage, message):
    if damage:
        (folder / name).write_bytes(damage((folder / name).read_bytes()))
    else:
        (folder / name).unlink()
    with pytest.raises(InputError, match=message):
        load_run(folder)


def test_reordered_labels_are_refused_in_a_run_of_the_first_release(tmp_path):
    file = Path(shutil.copytree(STORED / "version-1/lstm", tmp_path / "run"), "run.json")
    file.write_bytes(changing(labels=load_run(file.parent).labels[::-1])(file.read_bytes()))
    with pytest.raises(InputError, match="have been edited"):
        load_run(file.parent)


def test_an_edited_option_is_refused_on_resuming(folder, word_data):
    file, options = folder / "run.json", {"seed": "x", "split": "auto", "fraction": 1.0}
    file.write_bytes(changing(options=options, finished=False)(file.read_bytes()))
    with pytest.raises(InputError, match="option seed cannot be 'x'"):
        train(word_data, folder, resume=True)


def test_a_run_is_replaced_only_when_asked_and_other_files_stay(folder, word_data, no_pictures):
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds a run"):
        train(word_data, folder, **QUICK)
    with pytest.raises(InputError, match="epochs must be"):
        train(word_data, folder, overwrite=True, epochs=0)
    assert load_run(folder).recipe.name == "cnn3d"
    train(word_data, folder, overwrite=True, **QUICK)
    assert load_run(folder).recipe.name == "cnn3d-toy" and (folder / "notes.txt").exists()


def test_two_trainings_cannot_write_one_run(word_data, tmp_path):
    with files.claim(tmp_path, False, False), pytest.raises(InputError, match="another process"):
        train(word_data, tmp_path, resume=True, **QUICK)


def test_resuming_needs_the_same_options_and_clips(folder, word_data):
    before = (folder / "weights.safetensors").stat().st_mtime_ns
    assert train(word_data, folder, resume=True).evaluation.accuracy > 0.5
    with pytest.raises(InputError, match="with `seed=0`, so it cannot go on with `seed=1`"):
        train(word_data, folder, resume=True, seed=1)
    with pytest.raises(InputError, match="not the clips"):
        train(word_data.select(speakers=["speaker01"]), folder, resume=True)
    assert (folder / "weights.safetensors").stat().st_mtime_ns == before


def test_ctrl_c_saves_and_the_command_that_it_prints_goes_on(
    command, word_data, tmp_path, monkeypatch, no_pictures
):
    options = word_data.path, "--model", "cnn3d-toy", "--epochs", 3, "--seed", 7, "--out"
    command("train", *options, tmp_path / "whole")
    stop, update = at_step(3, ctrl_c), Step._update
    monkeypatch.setattr(Step, "_update", lambda self: (stop(), update(self)))
    status, _, err = command("train", *options, tmp_path / "stopped")
    assert status == 130 and "Progress is saved" in err
    status, _, err = command(*err.split("tinylip ")[-1].split())
    assert status == 0 and "Going on from" in err
    assert same_files(tmp_path / "whole", tmp_path / "stopped")


def same_files(first, second):
    names = "weights.safetensors", "split.safetensors", "run.json", "evaluation.json"
    return all((first / name).read_bytes() == (second / name).read_bytes() for name in names)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks, to spare twenty imports")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_run_killed_twenty_times_ends_bit_identical(
    word_data, tmp_path, monkeypatch, no_pictures
):
    monkeypatch.setattr(Checkpoint, "due", lambda *_, **__: True)
    monkeypatch.setattr("tinylip.training.fit.LOOK_SECONDS", -1)  # so many kills land in a save
    options = {"model": "cnn3d", "epochs": 12, "batch_size": 8, "patience": 0, "resume": True}
    train(word_data, tmp_path / "whole", **options)

    context, update = multiprocessing.get_context("fork"), Step._update
    for delay in np.random.default_rng(0).uniform(0, 0.015, 20):
        reader, writer = context.Pipe(False)

        def child(writer=writer):
            Step._update = lambda self: (update(self), writer.send(None))
            train(word_data, tmp_path / "killed", **options)

        process = context.Process(target=child)
        process.start()
        writer.close()
        reader.recv()
        time.sleep(delay)
        process.kill()
        process.join()
    assert not files.read_manifest(tmp_path / "killed")["finished"]
    train(word_data, tmp_path / "killed", **options)
    assert same_files(tmp_path / "whole", tmp_path / "killed")
