"""The same footage is recognised in any form, and different takes are not taken for it."""

import shutil

import cv2
import numpy as np
import pytest

from tests.lipreading.footage import drawn_face, noise, placed, real_data, write_frames, write_video
from tinylip.errors import InputError
from tinylip.lipreading import open_data, prepare, split_data
from tinylip.lipreading.data import index
from tinylip.lipreading.data.footage import matches
from tinylip.lipreading.data.footage.overlap import Footage, footage_ids
from tinylip.lipreading.data.footage.thumbnails import thumbnail
from tinylip.lipreading.data.synthetic import DEMO_WORDS, Speaker, speak

SPEAKER = Speaker(skin=150, lip_shade=0.7, lip_thickness=0.05, size=1, pace=4)


def takes(count):
    """One speaker says one word again and again."""
    random = np.random.default_rng(0)
    return [speak(DEMO_WORDS[0], SPEAKER, random) for _ in range(count)]


def small_faces(count, frames):
    """Takes of one face, which sways by less than a pixel a frame and moves its lips a little."""
    random = np.random.default_rng(1)
    for _ in range(count):
        sway = random.normal(0, 0.3, (frames, 2)).cumsum(axis=0) + random.normal(0, 2, 2)
        openings = abs(np.sin(random.uniform(0, 3) + 0.5 * np.arange(frames)))
        faces = map(drawn_face, openings)
        yield np.array(
            [
                placed(f, np.add(xy, (80, 70)), 0.5, size=(160, 120))
                for f, xy in zip(faces, sway, strict=True)
            ]
        )


def frames_of(video):
    capture, frames = cv2.VideoCapture(str(video)), []
    while (read := capture.read())[0]:
        frames.append(cv2.cvtColor(read[1], cv2.COLOR_BGR2GRAY))
    return np.array(frames)


def at_rate(frames, fps):
    return frames[np.arange(len(frames) * fps // 25) * 25 // fps]


def scaled(frames, factor):
    return [cv2.resize(frame, None, fx=factor, fy=factor) for frame in frames]


COPIES = {
    "container": lambda to, frames: write_video(to.with_suffix(".mov"), frames),
    "codec": lambda to, frames: write_video(to.with_suffix(".avi"), frames, codec="MJPG"),
    "size": lambda to, frames: write_video(to.with_suffix(".mp4"), scaled(frames, 1.5)),
    "faster": lambda to, frames: write_video(to.with_suffix(".mp4"), at_rate(frames, 30), 30),
    "slower": lambda to, frames: write_video(to.with_suffix(".mp4"), at_rate(frames, 15), 15),
    "trimmed": lambda to, frames: write_video(to.with_suffix(".mp4"), frames[3:-2]),
    "frames": lambda to, frames: write_frames(to, frames, "{}.jpg"),
    "frames-at-30": lambda to, frames: write_frames(to, at_rate(frames, 30)),
}


def prepared(folder, source="in"):
    return prepare(folder / source, folder / "out", crop="none", workers=1)


def ids_by_number(data):
    found = {}
    for clip, footage in enumerate(data.footage_ids.tolist()):
        found.setdefault(data.name(clip).split("/")[-1].split("_")[0], set()).add(footage)
    return found


def ids_of(clips):
    lengths = np.array([len(clip) for clip in clips])
    rows = np.c_[lengths.cumsum() - lengths, lengths.cumsum()]
    places = np.c_[np.arange(len(clips)), rows, rows, rows]
    thumbnails = np.array([thumbnail(frame) for clip in clips for frame in clip])
    return footage_ids(Footage(places, thumbnails), np.zeros(len(clips), bool))


@pytest.fixture(scope="module")
def copied(tmp_path_factory):
    """24 takes. The first eight have one kind of copy each, and the ninth has every kind."""
    folder = tmp_path_factory.mktemp("copied")
    for number, take in enumerate(takes(24)):
        home = folder / "in" / "abc"[number % 3] / "xy"[number % 2]
        frames = frames_of(write_video(home / f"{number}_original.mp4", take))
        for place, (kind, write) in enumerate(COPIES.items()):
            if number in (place, len(COPIES)):
                write(folder / "in" / "abc"[place % 2] / home.name / f"{number}_{kind}", frames)
    return prepared(folder)


def test_every_kind_of_copy_joins_its_take_and_no_other(copied):
    ids = ids_by_number(copied)
    assert len(copied) == 40 and all(len(each) == 1 for each in ids.values())
    assert len(set(copied.footage_ids)) == 24


@pytest.mark.parametrize("scheme", ["auto", "unseen-speakers"])
def test_no_take_is_on_two_sides(copied, scheme):
    for seed in range(10):
        split = split_data(copied, scheme, seed)
        sides = split.train, split.validation, split.test
        numbers = [{copied.name(x).split("/")[-1].split("_")[0] for x in side} for side in sides]
        assert sum(map(len, numbers)) == len(set.union(*numbers))


def test_data_without_thumbnails_is_searched_by_its_crops(copied, tmp_path):
    folder = shutil.copytree(copied.path, tmp_path / "old")
    (folder / "thumbnails.u8").unlink()
    # The crops of another frame rate are blends, which may be missed.
    clips = [clip for clip in range(len(copied)) if not copied.name(clip).endswith("er.mp4")]
    ids = np.c_[open_data(folder).footage_ids, copied.footage_ids][clips]
    assert len(set(ids[:, 0])) == len(np.unique(ids, axis=0)) == 24


def test_an_unchanged_source_is_not_searched_again(copied, monkeypatch):
    monkeypatch.delattr(index.stored, "joined_ids")
    assert prepared(copied.path.parent).footage_ids.tolist() == copied.footage_ids.tolist()


def test_a_take_listed_whole_to_train_and_in_part_to_test_is_not_tested(tmp_path):
    rows = ["file,label,split,start,end"]
    for number in range(12):
        write_video(tmp_path / f"{number}.mp4", noise(number, 12))
        rows.append(f"{number}.mp4,{'ab'[number % 2]},{'train' if number < 10 else 'test'},,")
    shutil.copy(tmp_path / "1.mp4", tmp_path / "renamed.mp4")
    rows += ["0.mp4,a,test,0.1,0.3", "renamed.mp4,b,test,0.2,0.24"]
    (tmp_path / "list.csv").write_text("\n".join(rows))
    data = prepared(tmp_path, "list.csv")
    split = split_data(data)
    assert [data.name(clip) for clip in split.test] == ["10.mp4", "11.mp4"]
    assert any("Left out 2 held-out clips" in note for note in split.notes)

    (tmp_path / "list.csv").write_text("\n".join(rows[:11] + rows[13:]))
    with pytest.raises(InputError, match=r"(?s)nothing new to validate or test on.*renamed\.mp4"):
        split_data(prepared(tmp_path, "list.csv"))


def test_only_the_words_that_overlap_are_joined_across_a_copy(tmp_path):
    frames = np.concatenate(takes(3))[:40]
    write_video(tmp_path / "whole.mp4", frames)
    write_video(tmp_path / "end.avi", frames[20:], codec="MJPG")
    rows = "whole.mp4,a,0,0.8", "whole.mp4,b,0.8,1.6", "end.avi,b,0,0.8"
    (tmp_path / "list.csv").write_text("\n".join(["file,label,start,end", *rows]))
    assert prepared(tmp_path, "list.csv").footage_ids.tolist() == [0, 1, 1]


def test_a_word_is_found_deep_in_a_long_video():
    words = takes(60)
    ids = ids_of([np.concatenate(words[1:]), words[0], words[45]])
    assert ids.tolist() == [0, 1, 0]


@pytest.mark.parametrize("opening", ["blank", "still", "title"])
def test_a_shared_opening_does_not_join_takes(opening):
    title, *words = takes(31)
    shared = {"blank": 0 * title, "still": title[[0] * 30], "title": title}[opening]
    assert len(set(ids_of([np.concatenate([shared, word]) for word in words]))) == 30


@pytest.mark.parametrize("fps", [10, 15, 25])
@pytest.mark.parametrize("length", [4, 6, 7])
def test_short_clips_are_found_at_any_frame_rate(tmp_path, fps, length):
    for number, take in enumerate(small_faces(12, length)):
        frames = frames_of(write_video(tmp_path / f"in/a/{number}_original.mp4", take, fps))
        write_video(tmp_path / f"in/a/{number}_copy.avi", frames, fps, codec="MJPG")
        write_video(tmp_path / f"in/a/{number}_smaller.mp4", scaled(frames, 0.75), fps)
    data = prepared(tmp_path)
    assert all(len(each) == 1 for each in ids_by_number(data).values())
    assert len(set(data.footage_ids)) == 12


def overlaid(take, kind):
    take = take.copy()
    for number, frame in enumerate(take):
        if kind == "bar":
            frame[-4:, : 13 * number] = 255
        elif kind == "counter":
            cv2.putText(frame, f"00:{number:02}", (2, 22), 0, 0.8, 255, 2)
        else:
            frame[:] = frame * min(1, (number + 0.2) / 5, (len(take) - 0.8 - number) / 5)
    return take


@pytest.mark.parametrize("kind", ["bar", "counter", "fade"])
def test_a_shared_overlay_neither_joins_takes_nor_hides_a_copy(tmp_path, kind):
    clips = [overlaid(take, kind) for take in small_faces(30, 12)]
    copy = frames_of(write_video(tmp_path / "copy.avi", clips[7], codec="MJPG"))
    assert ids_of([*clips, copy]).tolist() == [*range(30), 7]


def test_a_copy_with_other_brightness_and_contrast_is_found():
    clips = list(small_faces(10, 8))
    copy = (clips[3] * (219 / 255) + 16).astype(np.uint8)  # the narrower range of television
    assert ids_of([*clips, copy]).tolist() == [*range(10), 3]


def test_a_long_copy_is_found_though_a_colour_became_another_grey():
    clips = list(small_faces(6, 40))
    copy = clips[2].copy()
    copy[:, :, :80] += 6
    assert ids_of([*clips, copy]).tolist() == [*range(6), 2]


def test_a_poor_copy_is_found_by_its_lead_over_other_takes(monkeypatch):
    clips, random = list(small_faces(12, 8)), np.random.default_rng(0)
    blocks = cv2.resize(random.normal(0, 0.9, (16, 16)), (160, 120), interpolation=0)
    clips.append((clips[0] + blocks).round().astype(np.uint8))
    assert ids_of(clips)[-1] == 0
    monkeypatch.setattr("tinylip.lipreading.data.footage.compare.MISFIT_PER_LEAD", 0)
    assert ids_of(clips)[-1] == 12


@pytest.mark.parametrize("length", [1, 2])
def test_a_brief_part_is_found_if_its_frames_are_unchanged(length):
    clips = list(small_faces(6, 12))
    assert ids_of([*clips, clips[4][5 : 5 + length]]).tolist() == [*range(6), 4]


def test_blank_and_still_takes_are_not_joined():
    picture, random = takes(1)[0][0] // 2, np.random.default_rng(0)
    stills = [picture + random.integers(0, 3, (8, 32, 64), np.uint8) for _ in range(100)]
    assert len(set(ids_of(stills + [np.zeros((8, 32, 64), np.uint8)] * 100))) == 200


def test_comparisons_grow_with_the_takes_and_not_with_their_square(monkeypatch):
    calls, compare = [], matches.compare
    monkeypatch.setattr(matches, "compare", lambda *pair: calls.append(1) or compare(*pair))
    assert len(set(ids_of(takes(300)))) == 300
    assert len(calls) < 2 * 300


@pytest.mark.slow
def test_real_sentences_are_told_from_each_other_and_found_in_their_copies(tmp_path):
    videos = sorted(real_data("grid", "s1").iterdir())[:32]
    for number, (video, write) in enumerate(zip(videos, [*COPIES.values()] * 4, strict=True)):
        write(tmp_path / "in/word" / f"{number}_copy", frames_of(video))
        shutil.copy(video, tmp_path / "in/word" / f"{number}_original{video.suffix}")
    data = prepare(tmp_path / "in", tmp_path / "out", workers=1)
    # These copies are the hardest kind: their colours became other greys than the original's.
    missed = sum(len(each) > 1 for each in ids_by_number(data).values())
    assert missed <= 1 and len(set(data.footage_ids)) == 32 + missed
