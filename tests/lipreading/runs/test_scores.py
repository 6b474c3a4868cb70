"""A score is of today's files, and says what the model had met before."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.lipreading.footage import noise, write_video
from tinylip.errors import InputError
from tinylip.lipreading import (
    Split,
    evaluate,
    load_data,
    load_run,
    open_data,
    report,
    split_data,
    train,
)

QUICK = {"model": "cnn3d-toy", "epochs": 1}


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.setenv("TINYLIP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tinylip.training.plots.curves", lambda *_: b"")
    monkeypatch.setattr("tinylip.training.plots.confusion", lambda _, __, title: title.encode())


def write_takes(root, numbers=range(12), suffix=".mp4", codec="mp4v", frames=slice(None)):
    for number in numbers:
        file = root / "ab"[number % 2] / f"{number}{suffix}"
        write_video(file, noise(number, 12)[frames], codec=codec)
    return root


@pytest.fixture
def run(tmp_path):
    return train(write_takes(tmp_path / "clips"), tmp_path / "run", crop="none", **QUICK)


def test_re_encoded_parts_are_noticed_even_when_the_training_data_is_gone(run, tmp_path):
    other = write_takes(tmp_path / "other", range(16), ".avi", "MJPG", slice(2, 10))
    shutil.rmtree(tmp_path / "clips")
    shutil.rmtree(tmp_path / "cache")
    result = evaluate(run.path, other)
    assert result.overlap == 10 and "10 clips seen in training" in result.headline()


def test_a_run_without_footage_looks_at_its_own_data_or_says_that_it_cannot(run, tmp_path):
    (run.path / "footage.safetensors").unlink()
    other = write_takes(tmp_path / "other", range(16), ".avi", "MJPG")
    assert evaluate(run.path, other).overlap == 10
    shutil.rmtree(run.origin["path"])
    assert "would go unnoticed" in evaluate(run.path, other).notes[0]


def test_stored_footage_still_recognises_its_copies(tmp_path):
    """Synthetic, and written by the first release that kept footage. Never regenerate it."""
    stored = Path(__file__).parents[1] / "stored_footage"
    assert open_data(stored / "data").footage_ids.tolist() == [0, 1, 2, 0, 4, 5, 6]
    for number in range(8):
        write_video(tmp_path / "in/a" / f"{number}.avi", noise(number, 4), codec="MJPG")
    assert evaluate(stored / "run", tmp_path / "in").overlap == 4


def test_overlap_in_time_is_noticed_and_the_rest_of_the_video_is_not(tmp_path):
    write_takes(tmp_path)

    def listed(name, start, end):
        rows = [f"{'ab'[n % 2]}/{n}.mp4,{'ab'[n % 2]},{start},{end}" for n in range(12)]
        (tmp_path / name).write_text("\n".join(["file,label,start,end", *rows]))
        return tmp_path / name

    run = train(listed("train.csv", 0.08, 0.16), crop="none", **QUICK)
    assert evaluate(run, listed("moved.csv", 0.081, 0.16)).overlap == 10
    assert evaluate(run, listed("whole.csv", "", "")).overlap == 10
    assert evaluate(run, listed("later.csv", 0.16, 0.4)).overlap == 0


def test_copies_of_what_the_first_run_learned_never_test_the_second(run, tmp_path):
    other = write_takes(tmp_path / "other", range(40), ".avi", "MJPG")
    data = load_data(other, crop="none")
    split = Split(np.arange(14, 20), np.arange(34, 40), np.r_[0:14, 20:34], "mine")
    second = train(data, init=run.path, split=split, epochs=1)
    assert len(second.split["test"]) == 28 - 10
    assert evaluate(second, tmp_path / "clips").overlap == 10


def test_a_split_of_ones_own_that_leaks_is_refused(tmp_path):
    write_takes(write_takes(tmp_path / "clips"), [0], ".mov")
    data = load_data(tmp_path / "clips", crop="none")
    with pytest.raises(InputError, match=r"a/0\.mp4 \(train\) and a/0\.mov \(test\)"):
        train(data, split=Split(np.arange(1, 11), np.r_[11, 12], np.r_[0], "mine"), **QUICK)


def test_clips_that_are_all_held_out_are_not_trained_on(tmp_path):
    write_takes(tmp_path / "clips/val")
    write_takes(tmp_path / "clips/test", range(12, 24))
    with pytest.raises(InputError, match="every clip is set aside"):
        split_data(load_data(tmp_path / "clips", crop="none"))


def test_relabelled_test_clips_are_scored_by_their_new_labels(run, tmp_path):
    before = run.evaluation
    for clip, target in zip(before.indices, before.targets, strict=True):
        file = tmp_path / "clips" / before.data.name(clip)
        file.rename(tmp_path / "clips" / "ba"[target] / file.name)
    after = evaluate(run.path)
    assert {after.data.name(clip) for clip in after.indices} == {
        "ba"[target] + before.data.name(clip)[1:]
        for clip, target in zip(before.indices, before.targets, strict=True)
    }
    shutil.rmtree(tmp_path / "clips")
    with pytest.raises(InputError, match="no longer at"):
        evaluate(run.path)


def test_a_score_on_known_speakers_says_so_wherever_it_is_shown(command, word_data, tmp_path):
    folder = tmp_path / "run"
    quick = "--model", "cnn3d-toy", "--epochs", 1
    shown = [command("train", word_data.path, "--out", folder, *quick)[1]]
    shown += [command("evaluate", folder, *options)[1] for options in ([], ["--json"])]
    shown += [(folder / name).read_text() for name in ("evaluation.json", "confusion.png")]
    assert all("Speaker dependent" in text for text in [*shown, report(folder)])

    manifest = json.loads((folder / "run.json").read_text())
    del manifest["speakers"]  # as in the first release
    (folder / "run.json").write_text(json.dumps(manifest))
    assert "Speaker dependent" in evaluate(folder).headline()


def test_a_score_tells_new_speakers_from_known_and_unnamed_ones(word_data, run):
    unseen = train(word_data, split="unseen-speakers", **QUICK)
    assert unseen.evaluation.headline().endswith("Unseen speakers.")
    assert "Partly speaker dependent" in evaluate(unseen, word_data).headline()
    assert "Speakers unnamed" in evaluate(load_run(run.path)).headline()
