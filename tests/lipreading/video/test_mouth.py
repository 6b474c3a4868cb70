import json
import tracemalloc

import numpy as np
import pytest

from tests.lipreading.footage import (
    drawn_face,
    noise,
    placed,
    real_data,
    talking_face,
    write_frames,
    write_video,
)
from tinylip.errors import InputError
from tinylip.lipreading import Preprocessing, find_mouth, find_word

SOUND = [
    *("60fps.mp4", "HEVC-10BIT.MOV", "blank-frames.mp4", "browser-recording.webm", "dim.mp4"),
    *("phone-portrait.mp4", "second-face-enters.mp4", "tilted.mp4", "variable-rate.mp4"),
]
BROKEN = {
    "truncated.mp4": "truncated",
    "empty.mp4": "empty",
    "audio-only.mp4": "no video stream",
    "no-face.mp4": "no face",
}


def likeness(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_a_head_that_moves_leans_and_approaches_gives_a_steady_crop(tmp_path):
    time = np.linspace(0, 1, 30)
    path = np.stack([120 + 80 * time, 160 + 10 * np.sin(6 * time)], 1)
    frames = [
        placed(drawn_face(), at, 0.8 + 0.4 * t, 20 * t) for at, t in zip(path, time, strict=True)
    ]
    mouth = find_mouth(write_video(tmp_path / "a.mp4", frames))
    assert (mouth.clip.shape, mouth.clip.dtype) == ((30, 30, 60), np.uint8)
    assert np.abs(mouth.centres - path).max() < 4
    assert min(likeness(frame, mouth.clip[15]) for frame in mouth.clip) > 0.93


@pytest.mark.parametrize("leap", [20, 220])
def test_the_crop_follows_a_jolt_or_a_cut_at_once(tmp_path, leap):
    path = [(90, 160)] * 4 + [(90 + leap, 160)] * 4
    frames = [placed(drawn_face(), at, size=(400, 240)) for at in path]
    assert np.abs(find_mouth(write_video(tmp_path / "a.mp4", frames)).centres - path).max() < 3


def test_a_video_and_its_frames_give_the_same_greys(tmp_path):
    frames = talking_face(3)
    video = find_mouth(write_video(tmp_path / "a.mp4", frames)).clip
    images = find_mouth(write_frames(tmp_path / "frames", frames)).clip
    np.testing.assert_allclose(*(np.percentile(c, [10, 50, 90]) for c in (video, images)), atol=4)


def test_a_face_in_the_dark_is_found(tmp_path):
    mouth = find_mouth(write_frames(tmp_path, [frame // 8 for frame in talking_face(3)]))
    assert np.abs(mouth.centres - (160, 160)).max() < 4


def test_the_first_face_is_followed_when_a_larger_one_enters(tmp_path):
    first = placed(drawn_face(), (80, 160), 0.8, size=(400, 240))
    both = np.hstack([first[:, :180], placed(drawn_face(), (110, 170), 1.3, size=(220, 240))])
    mouth = find_mouth(write_video(tmp_path / "a.mp4", [first] * 3 + [both] * 9))
    assert np.abs(mouth.centres - (80, 160)).max() < 4


def test_of_two_faces_the_larger_is_followed(tmp_path):
    pair = [placed(drawn_face(), (100, 160), scale, size=(200, 240)) for scale in (0.8, 1.2)]
    mouth = find_mouth(write_video(tmp_path / "a.mp4", [np.hstack(pair)] * 3))
    assert np.abs(mouth.centres - (300, 160)).max() < 5


def test_a_short_gap_is_bridged(tmp_path):
    frames = talking_face(14)
    frames[5:8] = [np.zeros_like(frames[0])] * 3
    mouth = find_mouth(write_video(tmp_path / "a.mp4", frames))
    assert np.flatnonzero(~mouth.found).tolist() == [5, 6, 7]
    assert likeness(mouth.clip[6], mouth.clip[4]) > 0.8


@pytest.mark.parametrize(
    ("shown", "cause"),
    [([1] * 12 + [0] * 20 + [1] * 12, r"lost for 0\.8 s"), ([1] * 3 + [0] * 9, "only 3 of 12")],
)
def test_a_long_gap_is_refused(tmp_path, shown, cause):
    (face,) = talking_face(1)
    with pytest.raises(InputError, match=cause):
        find_mouth(write_video(tmp_path / "a.mp4", [face * each for each in shown]))


def test_a_video_of_the_mouth_alone_is_told_which_crop_to_use(tmp_path):
    with pytest.raises(InputError, match=r'no face.*`crop="none"`'):
        find_mouth(write_video(tmp_path / "a.mp4", noise(0)))


def test_memory_does_not_grow_with_the_full_frames(tmp_path):
    frame = placed(drawn_face(), (640, 480), 3, size=(1280, 720))
    video = write_video(tmp_path / "a.mp4", [frame] * 40)
    tracemalloc.start()
    find_mouth(video)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * frame.nbytes


def test_a_fixed_box_cuts_exactly_its_pixels(tmp_path):
    frames = noise(0, 2, (40, 50))
    settings = Preprocessing(crop="fixed", box=(7, 5, 20, 10), height=10, width=20)
    mouth = find_mouth(write_frames(tmp_path, frames), settings)
    np.testing.assert_array_equal(mouth.clip, frames[:, 5:15, 7:27])
    with pytest.raises(InputError, match="reaches outside its 50x40 frames"):
        find_mouth(tmp_path, Preprocessing(crop="fixed", box=(40, 5, 20, 10)))


def test_still_frames_around_a_word_are_dropped_and_the_word_is_not(tmp_path):
    word = np.array([drawn_face(opening)[121:151, 70:130] for opening in (0, 0.3, 1, 1, 0.5, 0)])
    padded = np.concatenate([word[:1].repeat(20, 0), word, word[-1:].repeat(30, 0)])
    padded += np.random.default_rng(0).integers(0, 4, padded.shape, np.uint8)
    write_frames(tmp_path / "padded", padded)
    found = find_word(tmp_path / "padded", Preprocessing(crop="none", rest=0))
    np.testing.assert_array_equal(found.clip, padded[20:26])
    assert found.first == 20
    assert len(find_word(tmp_path / "padded", Preprocessing(crop="none", rest=0.2)).clip) == 16
    for name, frames in ("word", word), ("still", word[:1].repeat(20, 0)):
        found = find_word(write_frames(tmp_path / name, frames), Preprocessing(crop="none", rest=0))
        np.testing.assert_array_equal(found.clip, frames)


def test_settings_survive_json():
    settings = Preprocessing(crop="fixed", box=(1, 2, 3, 4), box_frame=(9, 9), fps=15)
    assert Preprocessing.from_dict(json.loads(json.dumps(settings.to_dict()))) == settings


@pytest.mark.parametrize(
    "wrong",
    [{"crop": "lips"}, {"crop": "fixed"}, {"height": 0}, {"fps": float("nan")}, {"colour": True}],
)
def test_impossible_settings_are_refused(wrong):
    with pytest.raises(InputError):
        Preprocessing.from_dict(wrong)


@pytest.fixture(scope="module")
def plain():
    return find_mouth(real_data("awkward", "plain.mp4"))


@pytest.mark.parametrize("name", SOUND)
def test_real_video_gives_the_same_mouth_however_it_was_saved(plain, name):
    mouth = find_mouth(real_data("awkward", name))
    assert mouth.clip.shape == plain.clip.shape
    assert likeness(mouth.clip, plain.clip) > 0.98
    # The face alone would pass that. The movements must agree too, frame for frame.
    assert likeness(*(clip - clip.mean(axis=0) for clip in (mouth.clip, plain.clip))) > 0.85


@pytest.mark.parametrize(("name", "cause"), BROKEN.items())
def test_real_broken_files_each_get_their_own_message(name, cause, capfd):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        find_mouth(real_data("awkward", name))
    assert capfd.readouterr() == ("", "")
