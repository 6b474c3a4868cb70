from itertools import count

import cv2
import numpy as np
import pytest

from tests.lipreading.footage import (
    drawn_face,
    noise,
    placed,
    ramp,
    real_data,
    write_clips,
    write_frames,
    write_video,
)
from tinylip.errors import InputError
from tinylip.lipreading import prepare, split_data
from tinylip.lipreading.data.grid import spell
from tinylip.lipreading.data.source import Part


@pytest.fixture
def root(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def read(root, tmp_path):
    return lambda **options: prepare(
        root, tmp_path / "out", workers=1, **{"crop": "none"} | options
    )


def contents(data):
    return [
        (data.name(clip), data.labels[data.targets[clip]], data.speakers[data.speaker_ids[clip]])
        for clip in range(len(data))
    ]


def test_word_folders_hold_videos_or_frames_among_litter(root, read):
    write_clips(root, ["yes/10.mp4", "yes/9.MOV", "__MACOSX/yes/9.mp4", "yes/._9.mp4", "stray.mp4"])
    write_frames(root / "no/take", noise(0))
    for litter in "yes/.DS_Store", "yes/Thumbs.db", "yes/notes.txt", "yes/take.xyz":
        (root / litter).write_text("litter")
    (root / "maybe").mkdir()
    data = read()
    assert contents(data) == [
        ("no/take", "no", ""),
        ("yes/9.MOV", "yes", ""),
        ("yes/10.mp4", "yes", ""),
    ]
    assert {skip.name for skip in data.skipped} == {"stray.mp4", "maybe", "yes/take.xyz"}


def test_labels_that_differ_in_case_or_unicode_form_are_one_word(root, read):
    write_clips(
        root, ["ann/Caf\u00e9/1.mp4", "bob/cafe\u0301/1.mp4", "cy/CAF\u00c9/1.mp4", "cy/tea/1.mp4"]
    )
    data = read()
    assert (data.labels, data.speakers) == (("Caf\u00e9", "tea"), ("ann", "bob", "cy"))
    assert data.targets_in(["coffee", "CAFE\u0301"]).tolist() == [1, 1, 1, -1]


@pytest.mark.parametrize("pattern", ["{side}/{word}/1.mp4", "{word}/{side}/1.mp4"])
def test_folders_named_train_and_test_are_a_split_and_not_speakers(root, read, pattern):
    write_clips(root, [pattern.format(side=s, word=w) for s in ("train", "test") for w in "ab"])
    data = read()
    assert (data.labels, data.speakers) == (("a", "b"), ("",))
    assert (data.parts == Part.TEST).tolist() == ["test" in name for name, _, _ in contents(data)]


def test_train_and_test_can_be_words(root, read):
    write_clips(root, ["train/1.mp4", "test/1.mp4"])
    assert read().labels == ("test", "train")


def test_a_link_that_leads_in_a_circle_is_not_followed(root, read):
    write_clips(root, ["a/1.mp4"])
    (root / "a/loop").symlink_to(root)
    assert len(read()) == 1


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "holds no videos"),
        (["1.mp4"], "no labels"),
        (["a/b/c/1.mp4", "d/b/c/1.mp4"], "3 folders deep"),
    ],
)
def test_a_folder_without_a_layout_is_told_what_is_expected(root, read, names, cause):
    root.mkdir()
    write_clips(root, names)
    with pytest.raises(InputError, match=rf"{cause}.*WORD/clip\.mp4"):
        read()


widths = count(16)  # videos with the same bytes would count as copies


def write_grid(root, speaker, names, filed_under=None, word_frames=4):
    for name in names:
        write_video(
            root / speaker / f"{name}.avi", ramp(40, 5, (16, 2 * next(widths))), codec="FFV1"
        )
        times = [0, *range(5000, 5000 + 7000 * word_frames, 1000 * word_frames), 40000]
        rows = zip(times, times[1:], ["sil", *spell(name), "sp"], strict=False)
        file = root / "alignments" / (filed_under or speaker) / f"{name}.align"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes("".join(f"{a} {b} {word}\r\n" for a, b, word in rows).encode())


def test_grid_gives_the_frames_inside_each_word_and_whole_sentences(root, read):
    write_grid(root, "s1", ["bbaf2n"])
    data = read()
    assert [label for _, label, _ in contents(data)] == ["bin", "blue", "at", "f", "two", "now"]
    assert ((data.clip(1)[:, 0, 0] - 20) / 5).tolist() == [9, 10, 11, 12]
    assert contents(data.sentences()) == [("s1/bbaf2n.avi", "bin blue at f two now", "s1")]
    assert data.sentences().lengths.tolist() == [40]
    assert data.sentences().words_of(0)[:2] == [("bin", 5, 9), ("blue", 9, 13)]
    assert data.words_of(1) == []
    assert data.select(words=["digits"]).labels == ("two",)


def test_grid_alignments_filed_under_the_wrong_speaker_are_paired_by_name(root, read):
    write_grid(root, "s1", ["bbaf2n", "lgbzzp", "swwa1s"], filed_under="s2", word_frames=3)
    write_grid(root, "s2", ["bbaf2n", "pric9a", "srih4n"], filed_under="s1", word_frames=5)
    data = read()
    assert set(zip(data.speaker_ids, data.lengths, strict=True)) == {(0, 3), (1, 5)}
    assert (len(data), len(set(data.groups))) == (36, 5)  # the shared sentence is one group


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no alignment"),
        ("", "does not hold the sentence"),
        ("0 1000 lay\n1000 green", "line 2"),
        ("2000 1000 lay", "run backwards"),
    ],
)
def test_a_grid_video_with_a_faulty_alignment_is_skipped(root, read, text, cause):
    write_grid(root, "s1", ["bbaf2n", "lgbzzp"])
    file = root / "alignments/s1/lgbzzp.align"
    file.unlink() if text is None else file.write_text(text)
    ((name, reason),) = read().skipped
    assert name == "s1/lgbzzp.avi" and cause in reason


def test_grid_without_alignments_gives_sentences_and_says_so(root, read):
    write_clips(root, ["s3/bbaf2n.mp4"])
    data = read()
    assert data.labels == ("bin blue at f two now",)
    assert "no .align files" in data.summary()


def test_words_that_kept_their_grid_names_are_labelled_by_folder(root, read):
    write_clips(root, ["s1/blue/bbaf2n.mp4", "s1/green/lgbzzp.mp4"])
    assert read().labels == ("blue", "green")


def test_miracl_names_its_words_and_phrases_and_keeps_its_frames(root, read):
    for folder in "F01/words/01/01", "F01/phrases/04/01", "M08/words/10/02":
        write_frames(root / folder, noise(folder, 7), "color_{:03}.jpg")
        write_frames(root / folder, noise(0, 7), "depth_{:03}.png")
    data = read()
    assert [row[1:] for row in contents(data)] == [
        ("thank you", "F01"),
        ("begin", "F01"),
        ("web", "M08"),
    ]
    assert (data.preprocessing.fps, set(data.lengths)) == (15, {7})
    assert read(words=["words"]).labels == ("begin", "web")


def test_generated_lrw_gets_its_mouth_box_and_its_official_split(root, read):
    face = drawn_face(1)
    for shade, name in enumerate(
        f"{w}/{s}/{w}_00001" for w in ("ABOUT", "WORLD") for s in ("train", "val", "test")
    ):
        write_video(root / f"{name}.mp4", [placed(face + shade, (127, 163), size=(256, 256))] * 29)
        (root / f"{name}.txt").write_text("Duration: 0.45 seconds\n")
    data = read(crop=None)
    assert (data.layout, data.labels, data.skipped) == ("LRW", ("ABOUT", "WORLD"), ())
    assert data.clip(0).shape == (29, 30, 60)
    expected = cv2.resize(face[112:160, 52:148], (60, 30), interpolation=cv2.INTER_AREA)
    assert np.corrcoef(data.clip(0)[0].ravel(), expected.ravel())[0, 1] > 0.98
    split = split_data(data)
    for side, clips in ("train", split.train), ("val", split.validation), ("test", split.test):
        assert [data.name(clip).split("/")[1] for clip in clips] == [side, side]


def test_ucf101_is_cut_into_pieces_and_split_by_its_lists_and_groups(root, read):
    names = [
        f"{folder}/v_{action}_g{group:02}_c{clip:02}.avi"
        for folder, action in [("HandstandPushups", "HandStandPushups"), ("HulaHoop", "HulaHoop")]
        for group in (1, 8, 9)
        for clip in (1, 2)
    ]
    write_clips(root / "UCF-101", names, frames=65)
    lists = root / "ucfTrainTestlist"
    lists.mkdir()
    (lists / "testlist01.txt").write_text("".join(f"{n}\r\n" for n in names if "g01" in n))
    (lists / "trainlist01.txt").write_text("".join(f"{n} 1\r\n" for n in names if "g01" not in n))
    data = read(crop=None)
    assert (data.lengths.tolist(), len(data.labels)) == ([29] * 24, 2)
    split = split_data(data)
    assert ["g01" in data.name(clip) for clip in split.test] == [True] * 8
    scenes = [
        {data.name(c).split("_c0")[0] for c in side} for side in (split.train, split.validation)
    ]
    assert len(scenes[0]) == len(scenes[1]) == 2 and not scenes[0] & scenes[1]


@pytest.mark.parametrize(
    ("folder", "layout", "clips"),
    [
        ("grid", "GRID", 24),
        ("other-talkers", "GRID", 4),
        ("miracl", "MIRACL-VC1", 2),
        ("ucf101", "UCF101", 9),
    ],
)
def test_real_untouched_files_prepare(tmp_path, folder, layout, clips):
    data = prepare(real_data("native", folder), tmp_path)
    assert (data.layout, len(data)) == (layout, clips)
    assert all(data.clip(clip).std(axis=(1, 2)).min() > 5 for clip in range(clips))  # none is grey
