import json
import shutil

import cv2
import numpy as np
import pytest

from tests.lipreading.footage import talking_face, write_clips, write_frames, write_video
from tinylip.errors import InputError
from tinylip.lipreading import Preprocessing, evaluate, find_mouth, predict, prepare, train
from tinylip.lipreading.reports.subtitles import write_subtitled
from tinylip.lipreading.tasks.results import Prediction
from tinylip.lipreading.tasks.sentences import SentenceEvaluation


@pytest.fixture(scope="module")
def videos(word_videos, tmp_path_factory):
    """The synthetic words as sentences of three one-letter words: ah-ee-oo is "A E O"."""
    root = tmp_path_factory.mktemp("sentence-videos")
    for folder in word_videos.glob("*/*"):
        shutil.copytree(folder, root / folder.parent.name / " ".join(folder.name[::3].upper()))
    return root


@pytest.fixture(scope="module")
def run(videos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentences")
    data = prepare(videos, folder / "data", crop="none", height=8, width=16, workers=1)
    return train(data, folder / "run", "lipnet", epochs=20)


@pytest.fixture
def video(videos):
    return videos / "speaker01" / "E O A" / "take01.mp4"


def frames_of(file):
    capture = cv2.VideoCapture(str(file))
    return [capture.retrieve()[1] for _ in iter(capture.grab, False)]


def test_lipnet_learns_to_spell_unseen_clips(run):
    assert run.labels == ("<blank>", " ", "a", "e", "o")
    assert run.history[-1]["validation"]["wer"] < run.history[0]["validation"]["wer"]
    assert run.evaluation.wer < 0.15


def test_padding_and_neighbours_in_a_batch_change_nothing(run):
    random = np.random.default_rng(0)
    short, long = (random.integers(256, size=(n, 8, 16), dtype=np.uint8) for n in (5, 60))
    together = run.logits([short, long])
    assert together.shape[1] == 60
    np.testing.assert_allclose(run.logits([short])[0, :5], together[0, :5], atol=1e-4)


def test_error_rates_count_substitutions_deletions_and_insertions(word_data):
    said, read = ["a b c d", "ab", "x y"], ["a x d", "ab c", "x y"]
    clips = {"data": word_data, "indices": np.arange(3)}
    result = SentenceEvaluation(said, read, [1.0] * 3, "greedy", **clips)
    assert (result.wer, result.cer, result.accuracy) == (3 / 7, 5 / 12, 1 / 3)
    assert result.interval[0] < result.wer < result.interval[1]
    assert [mistake.read for mistake in result.mistakes(5)] == ["a x d", "ab c"]


def test_evaluate_prints_the_error_rates_of_each_way_to_decode(run, command, tmp_path):
    (tmp_path / "one.txt").write_text("a\n")
    status, printed, _ = command("evaluate", run.path, "--json")
    assert status == 0
    assert json.loads(printed)["wer"] == run.evaluation.wer
    assert "greedy" in command("evaluate", run.path, "--beam", 1)[1]
    _, printed, _ = command("evaluate", run.path, "--json", "--grammar", tmp_path / "one.txt")
    assert json.loads(printed)["wer"] == pytest.approx(2 / 3)  # "a" is one word in three


def test_predict_prints_the_sentence(run, video, command):
    status, printed, _ = command("predict", run.path, video)
    assert (status, printed.startswith(f"{video}: e o a ")) == (0, True)
    (row,) = json.loads(command("predict", run.path, video, "--json")[1])
    assert row["label"] == "e o a"
    assert 0.3 < row["probability"] <= 1


def test_a_grammar_is_kept_even_where_the_lips_say_otherwise(run, video):
    forced = predict(run, video, grammar=[["a"], ["e"], ["o"]])
    assert forced.label == "a e o"
    assert forced.probability < 0.1
    with pytest.raises(InputError, match="too few to spell"):
        predict(run, video, end=0.1, grammar=[["a"], ["e"], ["o"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"beam": 0}, "`beam` must be"), ({"beam": 1, "vocabulary": ["a"]}, "greedy")],
)
def test_impossible_decoding_is_refused(run, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(run, **options)


def test_a_word_model_refuses_a_grammar(word_run, command):
    status, _, errors = command("evaluate", word_run.path, "--grammar", "grid")
    assert (status, "no use for --grammar" in errors) == (1, True)


def test_clips_too_short_to_spell_are_left_out_or_refused(tmp_path):
    def prepared(name, takes):
        names = [f"{word}/{n}.mp4" for word, count in takes.items() for n in range(count)]
        videos = write_clips(tmp_path / name, names, frames=4)
        return prepare(videos, tmp_path / f"{name}-data", crop="none", height=4, width=4, workers=1)

    few = train(prepared("few", {"no": 7, "yes": 7, "good": 3}), None, "lipnet", epochs=1)
    assert len(few.split["train"]) + len(few.split["validation"]) <= 14
    with pytest.raises(InputError, match=r"has 4 and needs 5.*`fps`"):
        train(prepared("most", {"no": 3, "good": 4}), None, "lipnet", epochs=1)


def test_predict_out_writes_every_frame_and_never_over_its_input(run, video, command, tmp_path):
    out = tmp_path / "new" / "take: 100%d é.mp4"
    assert command("predict", run.path, video, "--out", out)[0] == 0
    assert list(out.parent.iterdir()) == [out]
    assert len(frames_of(out.rename(tmp_path / "plain.mp4"))) == len(frames_of(video))
    for arguments, message in [
        (["--out", video, "--overwrite"], "the video to read"),
        (["--out", tmp_path / "plain.mp4"], "already exists"),
        (["--out", tmp_path / "words.txt"], "must end in"),
        ([video, "--out", out], "one video"),
    ]:
        status, _, errors = command("predict", run.path, video, *arguments)
        assert (status, message in errors) == (1, True)


@pytest.mark.parametrize("source", ["face.mp4", "frames"])
def test_the_box_surrounds_the_mouth_while_the_words_show(tmp_path, source):
    if source == "frames":
        write_frames(tmp_path / source, talking_face(10))
    else:
        write_video(tmp_path / source, talking_face(20), fps=50)
    mouth = find_mouth(tmp_path / source).between(0.2)
    reading = Prediction(str(tmp_path / source), (("très bien", 1.0),), mouth)
    write_subtitled(reading, Preprocessing(), tmp_path / "out.avi")
    frames = np.array(frames_of(tmp_path / "out.avi"), int)
    green = frames[..., 1] - frames[..., 2] > 40
    assert green.any(axis=(1, 2)).tolist() == [False] * 5 + [True] * 5
    assert np.argwhere(green[-1]).mean(axis=0) == pytest.approx((160, 160), abs=8)
    assert frames[0, -20:, :].max() < 220 < frames[-1, -20:, :].max()
