import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

from tinylip.errors import InputError
from tinylip.lipreading import Preprocessing, open_data

# Written by the first release. It must open in every later one, so never regenerate it.
VERSION_1 = Path(__file__).parent / "version-1"


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(VERSION_1, tmp_path / "data"))


def edit_manifest(folder, **changes):
    file = folder / "tinylip-data.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_version_1_still_opens():
    data = open_data(VERSION_1)
    assert data.preprocessing == Preprocessing(crop="none", height=2, width=4)
    assert (data.labels, data.targets.tolist()) == (("no", "yes"), [0, 1, 1])
    assert (data.speakers, data.speaker_ids.tolist()) == (("ann", "bob"), [0, 0, 1])
    assert len(set(data.groups)) == len(set(data.footage_ids)) == 3
    assert data.name(2) == "bob/yes/1"
    np.testing.assert_array_equal(data.clip(2), np.arange(200, 224).reshape(3, 2, 4))


def test_clips_are_read_only_views_of_the_file():
    clip = open_data(VERSION_1).clip(0)
    assert not clip.flags.owndata and not clip.flags.writeable


def test_a_selection_numbers_its_labels_anew():
    data = open_data(VERSION_1).select(words=["Yes"])
    assert (data.labels, data.targets.tolist(), data.lengths.tolist()) == (("yes",), [0, 0], [2, 3])
    with pytest.raises(InputError, match="none of those speakers"):
        open_data(VERSION_1).select(["no"], ["bob"])


@pytest.mark.parametrize("name", ["tinylip-data.json", "frames.u8", "clips.npy", "names.txt"])
@pytest.mark.parametrize("harm", ["cut", "delete"])
def test_a_damaged_file_is_refused(folder, name, harm):
    file = folder / name
    file.write_bytes(file.read_bytes()[:-9]) if harm == "cut" else file.unlink()
    with pytest.raises(InputError, match=r"damaged|not fully prepared"):
        open_data(folder)


def test_changed_pixels_are_caught_when_they_are_read(folder):
    (folder / "frames.u8").write_bytes((folder / "frames.u8").read_bytes()[:-1] + b"\0")
    with pytest.raises(InputError, match="pixels of bob/yes/1 have changed"):
        open_data(folder).clip(2)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 2}, "version 2.*Upgrade"),
        ({"format": "another tool"}, "tinylip did not write"),
        ({"labels": []}, "damaged"),
        ({"labels": ["yes", "no"]}, "have been edited"),
        ({"frames": 1}, "damaged"),
        ({"preprocessing": 3}, "damaged"),
    ],
)
def test_a_newer_foreign_or_edited_manifest_is_refused(folder, changes, cause):
    edit_manifest(folder, **changes)
    with pytest.raises(InputError, match=cause):
        open_data(folder)


def test_a_pickle_is_never_loaded(folder):
    np.save(folder / "clips.npy", np.array([{}], object), allow_pickle=True)
    names = ("clips.npy", "names.txt")
    edit_manifest(folder, checksums={n: zlib.crc32((folder / n).read_bytes()) for n in names})
    with pytest.raises(InputError, match=r"damaged.*Python objects"):
        open_data(folder)
