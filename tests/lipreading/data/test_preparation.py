import errno
import os
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from tests.lipreading.footage import noise, talking_face, write_clips, write_frames, write_video
from tinylip.errors import InputError
from tinylip.lipreading import Preprocessing, find_word, load_data, open_data, prepare
from tinylip.lipreading.data import preparation, workers
from tinylip.lipreading.data.extract import extract
from tinylip.lipreading.data.journal import Journal
from tinylip.lipreading.data.source import Cut, Recording

NAMES = [
    f"{who}/{word}/{take}.mp4"
    for who in ("ann", "bob")
    for word in ("no", "yes")
    for take in (1, 2)
]


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("TINYLIP_CACHE", str(tmp_path / "cache"))
    return write_clips(tmp_path / "source", NAMES)


@pytest.fixture
def run(source, tmp_path):
    def run(out="out", **options):
        return prepare(source, tmp_path / out, **{"crop": "none", "workers": 1} | options)

    return run


@pytest.fixture
def decoded(monkeypatch):
    """The names of the videos that get decoded."""
    names = []

    def spy(recording, settings):
        names.append(recording.name)
        return extract(recording, settings)

    monkeypatch.setattr(workers, "extract", spy)
    return names


def contents(data):
    return {data.name(clip): data.clip(clip).tobytes() for clip in range(len(data))}


def test_prepared_clips_are_what_prediction_will_see(tmp_path):
    frames = talking_face(6)
    video = write_video(tmp_path / "in/yes/1.mp4", frames[:1] * 20 + frames + frames[-1:] * 20)
    data = prepare(tmp_path / "in", tmp_path / "out")
    np.testing.assert_array_equal(data.clip(0), find_word(video, data.preprocessing).clip)
    assert len(data.clip(0)) < 25
    assert Image.open(tmp_path / "out/contact-sheet.png").width > 500


def test_background_patches_miss_the_mouth_and_come_only_from_the_clips_asked_for(tmp_path):
    for word, grey in ("no", 50), ("yes", 100):
        frames = np.full((2, 90, 120), grey, np.uint8)
        frames[:, 41:49, 51:69] = 255
        write_frames(tmp_path / "in" / word / "1", frames)
    data = prepare(tmp_path / "in", tmp_path / "out", box=(50, 40, 20, 10))
    assert data.clip(1).max() == 255
    np.testing.assert_array_equal(data.backgrounds([1, 1]), np.full((4, 30, 60), 100))


def test_only_new_and_changed_videos_are_decoded_again(source, run, decoded, tmp_path):
    opened = run()
    before = contents(opened)
    decoded.clear()
    assert contents(run()) == before and decoded == []

    (source / NAMES[0]).unlink()
    write_video(source / NAMES[3], noise("changed", 6))
    write_clips(source, ["bob/yes/3.mp4"])
    updated = run()
    assert decoded == [NAMES[3], "bob/yes/3.mp4"]
    assert contents(updated) == contents(run("fresh"))
    assert (tmp_path / "out/frames.u8").stat().st_size == updated.lengths.sum() * 30 * 60
    assert contents(opened) == before  # a training that is under way keeps its data


def test_an_interrupted_run_goes_on_where_it_stopped(run, decoded, monkeypatch, tmp_path):
    spy = workers.extract

    def interrupt(recording, settings):
        if recording.name == NAMES[5]:
            raise KeyboardInterrupt
        return spy(recording, settings)

    monkeypatch.setattr(workers, "extract", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run()
    with pytest.raises(InputError, match="not fully prepared"):
        load_data(tmp_path / "out")
    with (tmp_path / "out/frames.u8").open("ab") as frames:
        frames.write(b"half a frame")
    monkeypatch.setattr(workers, "extract", spy)
    resumed = run()
    assert decoded == NAMES
    assert contents(resumed) == contents(run("fresh"))


@pytest.mark.parametrize("name", ["frames.u8", "clips.npy", "tinylip-journal.sqlite"])
def test_preparing_again_repairs_damage(run, tmp_path, name):
    before = contents(run())
    (tmp_path / "out" / name).write_bytes(b"damage" * 2000)
    assert contents(run()) == before


def test_a_full_disk_while_compacting_leaves_nothing_behind(source, run, decoded, monkeypatch):
    folder = run().path
    (source / NAMES[0]).unlink()
    before, read, reads = set(folder.iterdir()), Journal._read, []

    def fill_the_disk(*arguments):
        reads.extend(folder.glob("frames.u8.new"))
        if len(reads) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return read(*arguments)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*frames\.u8"):
        patch.setattr(Journal, "_read", fill_the_disk)
        run()
    assert set(folder.iterdir()) == before
    assert len(contents(open_data(folder))) == 8
    decoded.clear()
    assert list(contents(run())) == NAMES[1:] and decoded == []


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges")
@pytest.mark.parametrize("name", ["ann/no/loop.mp4", "ann/no/loop", "ann/loop", "loop"])
def test_a_link_to_itself_spoils_nothing_else(source, run, name):
    (source / name).symlink_to(source / name)
    data = run()
    assert list(contents(data)) == NAMES
    assert data.skipped == ((name, "it is a link that leads nowhere, or in a circle"),)


def test_missing_files_never_reach_a_worker(source, tmp_path, monkeypatch):
    pool = workers.Pool(2, Preprocessing())
    pool.submit(Recording(source / "gone.mp4", "gone.mp4", (Cut("yes"),)))
    assert pool.executor is None

    monkeypatch.delattr(preparation, "extract_all")
    (source / "list.csv").write_text("file,label\n" + "".join(f"{n}.mp4,a\n" for n in range(99)))
    with pytest.raises(InputError, match=r"(?s)Skipped 99.*no such file"):
        prepare(source / "list.csv", tmp_path / "out")


def crash_on_one(recording, settings):
    if recording.name == NAMES[-2]:
        os._exit(1)
    return extract(recording, settings)


def test_workers_give_the_same_clips_and_outlive_a_crash(run, monkeypatch):
    alone = contents(run("alone"))
    monkeypatch.setattr(workers, "extract", crash_on_one)
    data = run(workers=2)
    assert data.skipped == ((NAMES[-2], "it crashed the video decoder"),)
    del alone[NAMES[-2]]
    assert contents(data) == alone


def test_bad_files_are_summarised_and_never_used(source, run):
    for name in NAMES[:2]:
        (source / name).write_bytes(b"")
    (source / NAMES[2]).write_bytes(b"not a video")
    data = run()
    assert list(contents(data)) == NAMES[3:]
    assert data.summary().splitlines()[2:5] == [
        "Skipped 3:",
        "  ann/no/1.mp4: the file is empty (0 bytes)",
        "    likewise ann/no/2.mp4",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid such names")
def test_names_that_are_not_text_are_spelled_out(source, run):
    (source / NAMES[0]).rename(source / "ann/no" / os.fsdecode(b"caf\xe9\x1b.mp4"))
    assert r"ann/no/caf\udce9\x1b.mp4: its path holds bytes" in run().summary()


def test_a_source_with_nothing_usable_says_why(run):
    with pytest.raises(InputError, match=r'(?s)no clip that can be used.*`crop="none"`'):
        run(crop="face")
    assert len(run(crop="none")) == 8  # following that advice needs no --overwrite


def test_a_subset_decodes_only_its_own_videos(run, decoded):
    data = run(words=["YES"], speakers=["bob"])
    assert decoded == list(contents(data)) == NAMES[6:]
    with pytest.raises(InputError, match=r"no word 'maybe'\. It has: no, yes"):
        run(words=["maybe"])


def test_other_files_and_other_data_are_never_overwritten(source, run):
    for overwrite in False, True:
        with pytest.raises(InputError, match="already holds other files"):
            run(source, overwrite=overwrite)
    before = contents(run())
    with pytest.raises(InputError, match="`overwrite=True`"):
        run(height=20)
    assert contents(open_data(source.parent / "out")) == before
    assert run(height=20, overwrite=True).clip(7).shape == (4, 20, 60)


def test_data_prepared_inside_its_source_is_not_taken_for_clips(source, run):
    run(source / "prepared")
    data = run(source / "prepared")
    assert (len(data), data.skipped) == (8, ())


def test_raw_video_is_cached_for_each_setting(source, decoded, tmp_path):
    first = load_data(source, crop="none")
    assert first.path.is_relative_to(tmp_path / "cache")
    assert load_data(source, like=first.preprocessing).path == first.path
    assert decoded == NAMES
    small = load_data(source, like=Preprocessing(crop="none", height=8))
    assert (small.clip(0).shape, first.clip(0).shape) == ((4, 8, 60), (4, 30, 60))


def test_prepared_data_that_contradicts_a_run_is_refused(run):
    data = run()
    assert len(load_data(data.path, like=data.preprocessing, words=["no"])) == 4
    for wanted in {"like": Preprocessing()}, {"crop": "face"}:
        with pytest.raises(InputError, match="crop = none, but face is needed"):
            load_data(data.path, **wanted)


def test_a_renamed_copy_is_recognised_as_overlap(source, run, tmp_path):
    other = write_clips(tmp_path / "other", ["word/new.mp4"])
    shutil.copy(source / NAMES[2], other / "word/renamed.mp4")
    data = load_data(other, crop="none")
    assert [data.name(clip) for clip in data.find(run().fingerprints)] == ["word/renamed.mp4"]
