import shutil
from collections import Counter

import numpy as np
import pytest

from tests.lipreading.footage import noise, write_frames
from tinylip.errors import InputError
from tinylip.lipreading import prepare, split_data


def build(folder, names):
    for name in names:
        write_frames(folder / "in" / name, noise(name, 1, (2, 4)))
    return prepare(folder / "in", folder / "out", crop="none", workers=1)


def sides(split):
    return split.train, split.validation, split.test


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    names = [
        f"{who}/{word}/{take}" for who in "abcd" for word in ("no", "yes") for take in range(10)
    ]
    return build(tmp_path_factory.mktemp("words"), names)


@pytest.fixture(scope="module")
def sentences(tmp_path_factory):
    """Thirty videos of two words each. One word occurs in a single video."""
    folder, rows = tmp_path_factory.mktemp("sentences"), ["file,label,start,end"]
    for video in range(30):
        write_frames(folder / str(video), noise(video, 2, (2, 4)))
        rows += [
            f"{video},word{video % 3},0,0.04",
            f"{video},{'end' if video else 'rare'},0.04,0.08",
        ]
    (folder / "list.csv").write_text("\n".join(rows))
    return prepare(folder / "list.csv", folder / "out", crop="none", workers=1)


@pytest.mark.parametrize("seed", range(5))
def test_each_speaker_and_word_is_divided_eight_one_one(words, seed):
    split = split_data(words, seed=seed)
    assert sorted(np.concatenate(sides(split))) == list(range(80))
    for clips, share in zip(sides(split), (8, 1, 1), strict=True):
        pairs = Counter(zip(words.targets[clips], words.speaker_ids[clips], strict=True))
        assert list(pairs.values()) == [share] * 8


def test_the_seed_decides_the_split(words):
    first, again, other = (split_data(words, seed=seed).test.tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("seed", range(20))
def test_a_video_is_on_one_side_and_every_word_is_trained_on(sentences, seed):
    split = split_data(sentences, seed=seed)
    videos = [{sentences.name(clip).split()[0] for clip in side} for side in sides(split)]
    assert sum(map(len, videos)) == 30
    assert set(sentences.targets[split.train]) == set(range(5))


def test_unseen_speakers_are_on_one_side_only(words):
    heard = [set(words.speaker_ids[side]) for side in sides(split_data(words, "unseen-speakers"))]
    assert list(map(len, heard)) == [2, 1, 1]


def test_leaving_one_out_tests_and_validates_on_each_speaker_once(words):
    folds = [split_data(words, test_speaker=name) for name in words.speakers]
    assert [set(words.speaker_ids[fold.test]) for fold in folds] == [{0}, {1}, {2}, {3}]
    assert sorted(np.concatenate([fold.validation for fold in folds])) == list(range(80))


def test_a_split_by_speaker_needs_speakers(sentences):
    with pytest.raises(InputError, match="at least 3 speakers, and the data names 0"):
        split_data(sentences, "unseen-speakers")


@pytest.mark.parametrize("scheme", ["auto", "unseen-speakers"])
def test_copies_of_a_clip_never_cross_the_split(tmp_path, scheme):
    build(tmp_path, [f"{who}/{word}/{take}" for who in "abc" for word in "xy" for take in (1, 2)])
    for who in "abc":
        shutil.copytree(tmp_path / "in/a/x/1", tmp_path / "in" / who / "x/copy")
    data = build(tmp_path, [])
    for seed in range(10):
        prints = [set(data.fingerprints[side]) for side in sides(split_data(data, scheme, seed))]
        assert sum(map(len, prints)) == 12


def test_one_class_is_refused(words):
    with pytest.raises(InputError, match="only one label, 'no'"):
        split_data(words.select(["no"]))


def test_a_class_with_a_single_clip_is_named(tmp_path):
    data = build(tmp_path, ["yes/1", "yes/2", "yes/3", "no/1", "maybe/1"])
    assert (
        "single clip, so it cannot be both trained and tested: maybe, no"
        in split_data(data).notes[0]
    )
    with pytest.raises(InputError, match=r"(?s)too few.*single clip"):
        split_data(data.select(["no", "maybe"]))


def test_sentences_that_never_repeat_point_to_the_sentence_model(tmp_path):
    with pytest.raises(InputError, match=r'(?s)too few.*`model="lipnet"`'):
        split_data(build(tmp_path, ["good morning/1", "good night/1", "see you/1"]))


def test_a_clip_that_lies_under_two_labels_is_named(tmp_path, words):
    write_frames(tmp_path / "in/yes/copy", noise("no/1", 1, (2, 4)))
    data = build(tmp_path, [f"{word}/{take}" for word in ("no", "yes") for take in range(5)])
    assert "The same footage has two labels: no/1 (no) = yes/copy (yes)." in split_data(data).notes
    assert not split_data(words).notes


@pytest.mark.parametrize("copies", [2, 9])
def test_copies_are_counted_and_a_large_group_is_pointed_out(tmp_path, copies):
    for copy in range(copies):
        write_frames(tmp_path / f"in/no/copy{copy}", noise("no/1", 1, (2, 4)))
    data = build(tmp_path, [f"{word}/{take}" for word in ("no", "yes") for take in range(5)])
    found, *others = split_data(data).notes
    assert f"{copies} clips with the same footage as another, such as no/1 = no/copy0." in found
    large = ["10 clips count as one recording: no/1, no/copy0, no/copy1 and 7 more"]
    assert [note.split(".")[0] for note in others] == (large if copies == 9 else [])
