import json
import shutil

import pytest


def test_raw_video_is_trained_on_scored_and_read(command, word_videos, tmp_path):
    run = tmp_path / "run"
    options = "--model", "lstm-small", "--crop", "none", "--epochs", 2, "--speakers", "speaker01"
    status, out, err = command("train", word_videos, "--out", run, *options)
    assert status == 0 and "Accuracy" in out and "lstm-small 2/2" in err
    names = {file.name for file in run.iterdir()}
    assert {"run.json", "weights.safetensors", "curves.png", "confusion.png"} <= names
    assert "checkpoint.safetensors" not in names

    status, out, _ = command("evaluate", run, "--json")
    assert status == 0 and json.loads(out) == json.loads((run / "evaluation.json").read_text())
    video = next(word_videos.rglob("*.mp4"))
    status, out, _ = command("predict", run, video, "--json")
    (row,) = json.loads(out)
    assert status == 0 and row["file"] == str(video) and 0 < row["probability"] < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "resnet"], "there is no model 'resnet'"),
        (["--lr", "nan"], "lr must be a number above 0"),
        (["--fraction", "0"], "fraction must be above 0"),
        (["--frames", "99999999"], "--frames must be"),
        (["--tune", "last"], "--tune needs --init"),
        (["--init", "nowhere"], "there is no run at nowhere"),
        (["--resume", "--overwrite"], "Choose one"),
        (["--words", "ah-ee-oo"], "only one label"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_folder(
    command, word_data, tmp_path, options, message
):
    status, _, err = command("train", word_data.path, "--out", tmp_path / "run", *options)
    assert status == 1 and message in err
    assert not (tmp_path / "run").exists()


def test_a_users_folder_is_never_written_to(command, word_data, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    status, _, err = command("train", word_data.path, "--out", tmp_path, "--overwrite")
    assert status == 1 and "already holds other files" in err
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.txt"]


def test_runs_kept_among_the_clips_do_not_become_a_word(command, word_videos, tmp_path):
    clips = shutil.copytree(word_videos / "speaker01", tmp_path / "clips")
    options = "--model", "lstm-small", "--crop", "none", "--epochs", 1
    for name in "first", "second":
        status, _, err = command("train", clips, "--out", clips / "runs" / name, *options)
        assert status == 0 and "30 clips, 6 labels" in err and "Skipped" not in err
