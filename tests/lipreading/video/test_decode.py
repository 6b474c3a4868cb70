import os

import numpy as np
import pytest
from PIL import Image

from tests.lipreading.footage import noise, ramp, write_frames, write_video
from tinylip.errors import InputError
from tinylip.lipreading import Preprocessing, find_mouth
from tinylip.lipreading.video.decode import Frames
from tinylip.lipreading.video.mouth import read_mouth

WHOLE = Preprocessing(crop="none", height=16, width=32)


def brightness(mouth):
    return mouth.clip.mean(axis=(1, 2))


@pytest.mark.parametrize("fps", [10, 25, 29.97, 60, 120])
def test_any_frame_rate_is_resampled_by_time(tmp_path, fps):
    video = write_video(tmp_path / "a.avi", ramp(round(fps), 200 / fps), fps, "FFV1")
    seen = brightness(find_mouth(video, WHOLE))
    assert len(seen) == 25
    np.testing.assert_allclose(seen[:22], 20 + 8 * np.arange(22), atol=1)


@pytest.mark.parametrize("claim", [0, 3, 2**31 - 1])
def test_the_frame_count_in_a_header_is_not_believed(tmp_path, claim):
    video = write_video(tmp_path / "a.avi", noise(0, 10), codec="MJPG")
    content = bytearray(video.read_bytes())
    for chunk, offset in (b"avih", 24), (b"strh", 40):
        at = content.index(chunk) + offset
        assert int.from_bytes(content[at : at + 4], "little") == 10
        content[at : at + 4] = claim.to_bytes(4, "little")
    video.write_bytes(content)
    assert len(find_mouth(video, WHOLE).clip) == 10


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_a_truncated_file_is_refused_quietly(tmp_path, name, capfd):
    video = write_video(tmp_path / name, noise(0, 80))
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match="truncated"):
        find_mouth(video, WHOLE)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no such file"), (b"", "empty"), (b"words" * 99, "not a video")]
)
def test_what_is_not_a_video_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.mp4: .*{cause}"):
        find_mouth(tmp_path / "a.mp4")


@pytest.mark.skipif(os.name != "posix", reason="Windows forbids some of these names")
@pytest.mark.parametrize("name", ["take:1.mp4", "100%d.mp4", "my take.MP4", "привет 你好.mp4"])
def test_awkward_relative_names_open(tmp_path, monkeypatch, name):
    write_video(tmp_path / name, noise(0))
    monkeypatch.chdir(tmp_path)
    assert len(find_mouth(name, WHOLE).clip) == 4


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_metadata_is_applied(tmp_path, degrees):
    frame = np.zeros((32, 32), np.uint8)
    frame[:16, :16] = 255
    video = write_video(tmp_path / "a.mp4", [frame] * 2)
    content = bytearray(video.read_bytes())
    cos, sin = {90: (0, 1), 180: (-1, 0), 270: (0, -1)}[degrees]
    at = content.index(b"tkhd") + 44  # the track's display matrix, in 16.16 fixed point
    content[at : at + 20] = (np.array([cos, sin, 0, -sin, cos]) << 16).astype(">i4").tobytes()
    video.write_bytes(content)
    seen = find_mouth(video, Preprocessing(crop="none", height=2, width=2)).clip[0] > 128
    np.testing.assert_array_equal(seen, np.rot90([[True, False], [False, False]], -degrees // 90))


def test_a_part_far_into_a_video_has_the_same_frames_as_the_whole(tmp_path):
    video = write_video(tmp_path / "a.mp4", noise(0, 200))
    part = read_mouth(video, WHOLE, 6.0, 6.4).between(6.0, 6.4)
    np.testing.assert_array_equal(part.clip, find_mouth(video, WHOLE).clip[150:160])


def test_frames_can_be_had_in_colour(tmp_path):
    for path in write_video(tmp_path / "a.mp4", noise(0)), write_frames(tmp_path / "b", noise(0)):
        frames = Frames(path, Preprocessing(), 0, np.inf, colour=True)
        assert [pixels.shape for _, pixels in frames] == [(16, 32, 3)] * 4


def test_a_part_after_the_end_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"ends at 0\.16 s"):
        read_mouth(write_video(tmp_path / "a.mp4", noise(0)), WHOLE, 5, 6).between(5, 6)


def test_frames_are_ordered_by_number_and_litter_is_ignored(tmp_path):
    write_frames(tmp_path, ramp(12, 10), "frame{}.PNG")
    for litter in ".DS_Store", "._frame1.png", "Thumbs.db", "depth_001.png":
        (tmp_path / litter).write_bytes(b"litter")
    np.testing.assert_array_equal(brightness(find_mouth(tmp_path, WHOLE)), 20 + 10 * np.arange(12))


def test_frames_of_varying_height_keep_one_scale(tmp_path):
    tall = np.zeros((16, 32), np.uint8)
    tall[6:10] = 255
    write_frames(tmp_path, [tall, tall[4:12]])
    first, second = find_mouth(tmp_path, WHOLE).clip
    np.testing.assert_array_equal(first, second)


def test_sixteen_bit_frames_are_scaled(tmp_path):
    write_frames(tmp_path, [np.full((16, 32), 100 * 256, np.uint16)])
    assert brightness(find_mouth(tmp_path, WHOLE)) == [100]


def test_half_a_frame_is_refused(tmp_path):
    frame = write_frames(tmp_path, noise(0, 2, (64, 64)), "{}.jpg") / "2.jpg"
    frame.write_bytes(frame.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"2\.jpg is damaged"):
        find_mouth(tmp_path, WHOLE)


def test_frames_past_the_size_limit_are_refused(tmp_path):
    (tmp_path / "frames").mkdir()
    Image.new("1", (9000, 10)).save(tmp_path / "frames/1.png")
    video = write_video(tmp_path / "a.avi", ramp(1, 0, (16, 8200)), codec="MJPG")
    for path in video, tmp_path / "frames":
        with pytest.raises(InputError, match="limit of 8192 pixels"):
            find_mouth(path)


def test_a_clip_past_the_length_limit_is_refused_but_its_parts_are_not(tmp_path):
    video = write_video(tmp_path / "a.mp4", ramp(700, 0), fps=1)
    with pytest.raises(InputError, match="limit of 10 minutes"):
        find_mouth(video)
    assert len(read_mouth(video, WHOLE, 650, 651).between(650, 651).clip) == 25


def test_a_photograph_is_not_read_as_a_clip(tmp_path):
    write_frames(tmp_path, noise(0))
    with pytest.raises(InputError, match="single image"):
        find_mouth(tmp_path / "1.png", WHOLE)


def test_a_folder_of_videos_is_told_from_a_folder_of_frames(tmp_path):
    write_video(tmp_path / "take.avi", noise(0), codec="MJPG")
    with pytest.raises(InputError, match=r"folder of videos.*take\.avi"):
        find_mouth(tmp_path, WHOLE)
