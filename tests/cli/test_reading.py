"""evaluate, predict, report, export, info and demo."""

import json
import shutil
from dataclasses import replace
from functools import partial
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest
import safetensors.numpy

from tests.lipreading.footage import noise, write_frames, write_video
from tinylip.lipreading import (
    data,
    evaluate,
    find_mouth,
    load_data,
    load_run,
    predict,
    prepare,
    train,
)


def test_the_test_split_is_scored_with_an_interval_by_word_and_by_speaker(command, word_run):
    status, out, err = command("evaluate", word_run.path, "--json")
    result = json.loads(out)
    assert status == 0 and result["clips"] == len(word_run.split["test"]) and "Warning" not in err
    assert result["chance"] == 1 / 6 < result["interval"][0] < result["accuracy"]
    for groups in result["words"], result["speakers"]:
        right = sum(each["clips"] * each["accuracy"] for each in groups.values())
        assert right == pytest.approx(result["accuracy"] * result["clips"])
    _, out, _ = command("evaluate", word_run.path)
    assert all(text in out for text in ("ah-ee-oo", "speaker01", "95% interval", "Chance is 16.7%"))


def test_clips_that_were_trained_on_are_noticed_under_any_name(
    command, word_run, word_videos, tmp_path
):
    shutil.copytree(word_videos / "speaker02", tmp_path / "new")
    (tmp_path / "new/ah-ee-oo").rename(tmp_path / "new/AH-EE-OO")
    (tmp_path / "new/oo-ee-ah").rename(tmp_path / "new/hello")
    status, out, err = command("evaluate", word_run.path, tmp_path / "new", "--json")
    result = json.loads(out)
    assert status == 0 and result["clips"] == 25 and result["overlap"] > 15
    assert "flatters" in err and "5 clips of words that the model does not know: hello" in err
    _, out, err = command("evaluate", word_run.path, tmp_path / "new", "--json", "--test-only")
    assert json.loads(out)["clips"] == 25 - result["overlap"] and "no longer in the data" in err


def test_the_test_split_scores_the_same_from_its_videos(command, word_run, word_videos, tmp_path):
    run = load_run(word_run.path)
    run.preprocessing = replace(run.preprocessing, rest=0)  # as when few training clips pause
    videos = shutil.copytree(word_videos / "speaker01", tmp_path / "moved")
    for file in videos.rglob("*.mp4"):
        clip = find_mouth(file, run.preprocessing).clip
        write_video(file, [*[clip[0]] * 15, *clip])
    run.split["test"] = load_data(videos, run.preprocessing).fingerprints
    run.origin |= {"path": str(tmp_path / "gone"), "source": str(videos)}
    run.save(tmp_path)
    _, own, _ = command("evaluate", tmp_path, "--json")
    assert command("evaluate", tmp_path, videos, "--test-only", "--json")[1] == own
    assert evaluate(run, videos, test_only=True).to_dict() == json.loads(own)
    assert evaluate(run, videos).data.lengths.sum() < evaluate(run).data.lengths.sum()


def test_the_test_split_is_found_again_when_the_prepared_data_is_gone(command, word_run):
    run = load_run(word_run.path)
    run.origin["path"] += "-deleted"
    assert evaluate(run).to_dict() == word_run.evaluation.to_dict()
    run.origin["source"] += "-deleted"
    with pytest.raises(ValueError, match="no longer at"):
        evaluate(run)


def test_predict_sees_exactly_what_evaluate_saw(word_run, word_videos):
    result = word_run.evaluation
    for index, place, sure in zip(result.indices, result.predicted, result.confidence, strict=True):
        prediction = predict(word_run, word_videos / result.data.name(index), top=99)
        assert prediction.label == word_run.labels[place]
        assert prediction.probability == pytest.approx(sure, abs=1e-4)
        assert sum(chance for _, chance in prediction.ranking) == pytest.approx(1)


def test_still_frames_around_the_word_are_left_out(word_run, word_data, tmp_path):
    clip = word_data.clip(word_data.find(word_run.split["train"])[0])
    for name, frames in ("bare", clip), ("padded", [clip[0]] * 50 + list(clip) + [clip[-1]] * 40):
        (tmp_path / name).mkdir()
        for number, frame in enumerate(frames):
            cv2.imwrite(str(tmp_path / name / f"{number}.png"), frame)
    bare, padded = (predict(word_run, tmp_path / name) for name in ("bare", "padded"))
    assert padded.label == bare.label and padded.seconds[0] > 1.7 and not padded.notes
    picked = predict(word_run, tmp_path / "padded", start=2, end=2 + len(clip) / 25)
    assert np.array_equal(picked.mouth.clip, clip) and picked.label == bare.label
    assert "reads single words" in predict(word_run, tmp_path / "padded", start=0).notes[0]


def test_one_bad_video_does_not_stop_the_rest(command, word_run, word_videos, tmp_path):
    (tmp_path / "empty.mp4").touch()
    good, picture = next(word_videos.rglob("*.mp4")), tmp_path / "seen.png"
    arguments = "predict", word_run.path, tmp_path / "empty.mp4", good, "--picture", picture
    status, out, err = command(*arguments, "--json")
    bad, read = json.loads(out)
    assert status == 1 and "empty.mp4" in err and bad["label"] is None
    assert read["label"] in word_run.labels and cv2.imread(str(picture)).std() > 0
    assert "already exists" in command(*arguments)[2]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


def test_the_report_is_offline_and_labels_stay_text(command, word_videos, tmp_path):
    labels = "<svg onload=alert(1)>", r"$\frac{$ [red] 唇"
    for label, word in zip(labels, data.DEMO_WORDS, strict=False):
        shutil.copytree(word_videos / "speaker01" / word, tmp_path / "clips" / label)
    clips = prepare(tmp_path / "clips", tmp_path / "data", crop="none", workers=1)
    run = train(clips, tmp_path / "<i>run", "rnn-toy", epochs=1, lr=1e-9)
    assert command("report", run.path, clips.path)[0] == 0
    page = Page((run.path / "report.html").read_text(encoding="utf-8"))
    tags = [tag for tag, _ in page.tags]
    assert all(label in page.text for label in labels) and not {"svg", "i", "link"} & set(tags)
    assert tags.count("figure") == (~evaluate(run, clips).right).sum() > 0
    assert all(x["src"].startswith("data:") for _, x in page.tags if "src" in x)
    assert labels[1] in command("evaluate", run.path, clips.path)[1]

    shutil.rmtree(tmp_path / "data")
    shutil.rmtree(tmp_path / "clips")
    assert command("report", run.path)[0] == 0
    assert "cannot be shown" in (run.path / "report.html").read_text(encoding="utf-8")


def test_export_writes_a_new_file_only(command, word_run, tmp_path):
    file = tmp_path / "model.safetensors"
    assert command("export", word_run.path, "--out", file)[0] == 0
    assert safetensors.numpy.load_file(file)["0.weight"].shape == (16, 1, 3, 3, 3)
    assert "already exists" in command("export", word_run.path, "--out", file)[2]
    own = word_run.path / "weights.safetensors"
    assert "part of the run" in command("export", word_run.path, "--out", own, "--overwrite")[2]


def test_info_describes_the_machine_a_run_and_data(command, word_run, word_data):
    assert np.__version__ in command("info")[1] and "lstm-small" in command("info")[1]
    assert "16 frames of 8x16" in command("info", word_run.path)[1]
    assert "90 clips" in command("info", word_data.path)[1]


def test_the_demo_says_that_its_clips_are_synthetic(command, monkeypatch):
    monkeypatch.setattr(data, "render_words", partial(data.render_words, speakers=3, repetitions=1))
    status, out, _ = command("demo", "--epochs", 1)
    assert status == 0 and out.count("Accuracy") == 2
    assert "These clips are synthetic" in out and "tinylip train my-words" in out


def test_a_stray_picture_is_not_silently_read_as_a_word(command, word_run, tmp_path, monkeypatch):
    monkeypatch.chdir(write_frames(tmp_path, noise(0, frames=1)))
    status, _, err = command("predict", word_run.path, "")
    assert status == 1 and "name is empty" in err
    assert "single frame" in command("predict", word_run.path, tmp_path)[2]
