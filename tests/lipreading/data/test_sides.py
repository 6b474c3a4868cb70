"""A split that the user has laid out is honoured or refused, and never trained on."""

import pytest

from tinylip.errors import InputError
from tinylip.lipreading.data import layouts
from tinylip.lipreading.data.source import Part


def parts_of(path):
    return [each.cuts[0].part for each in layouts.open_source(path).scan()]


def folders(root, homes, clips=("no/1.mp4", "yes/1.mp4")):
    for home in homes:
        for clip in clips:
            (root / home / clip).parent.mkdir(parents=True, exist_ok=True)
            (root / home / clip).touch()
    return root


def table(root, heading, values, file="{}.mp4"):
    rows = [f"{file.format(n, value)},yes,{value}" for n, value in enumerate(values)]
    (root / "list.csv").write_text("\n".join([f"file,label,{heading}", *rows]))
    return root / "list.csv"


@pytest.mark.parametrize("name", ["eval", "Test set", "TEST_DATA", "2-testing", "testset"])
def test_the_test_side_has_many_spellings(tmp_path, name):
    assert parts_of(folders(tmp_path, [name, "Training set"])) == [Part.TEST] * 2 + [Part.TRAIN] * 2


def test_eval_validates_where_there_is_a_test_side(tmp_path):
    parts = parts_of(folders(tmp_path, ["eval", "test", "train"]))
    assert parts[::2] == [Part.VALIDATION, Part.TEST, Part.TRAIN]


@pytest.mark.parametrize(
    "homes",
    [
        ["train", "test", "extra"],
        ["ann", "bob", "test"],
        ["train", "holdout"],
        ["lipsTrain", "lipsTest"],
        ["trn", "tst"],
        ["train_2023x", "test_unseen"],
        ["ann/train", "ann/test", "ann/spare"],
        ["train/ann", "train/bob", "test"],
    ],
)
def test_folders_that_are_only_partly_a_split_are_refused(tmp_path, homes, monkeypatch):
    monkeypatch.setattr(layouts, "SAMPLE", 1)
    with pytest.raises(InputError, match="train, val or test"):
        parts_of(folders(tmp_path, homes))


def test_sides_inside_the_words_are_refused_with_a_third_folder(tmp_path):
    with pytest.raises(InputError, match="which side extra is on"):
        parts_of(folders(tmp_path, ["no", "yes"], ["train/1.mp4", "test/1.mp4", "extra/1.mp4"]))


def test_people_and_words_may_have_the_names_of_sides(tmp_path):
    words = [f"{word}/1.mp4" for word in ("bus", "car", "plane", "test", "train")]
    assert set(parts_of(folders(tmp_path, ["Ann", "Dev", "Val"], words))) == {Part.NONE}


def test_a_word_may_be_named_train_beside_a_real_split(tmp_path):
    parts = parts_of(folders(tmp_path, ["bus", "car", "train"], ["test/1.mp4", "train/1.mp4"]))
    assert parts == [Part.TEST, Part.TRAIN] * 3


def test_names_that_all_hint_at_one_side_set_nothing_apart(tmp_path):
    assert set(parts_of(table(tmp_path, "note", "12", "test day {1}/{0}.mp4"))) == {Part.NONE}
    assert set(parts_of(folders(tmp_path, ["test_subject_1", "test_subject_2"]))) == {Part.NONE}


def test_a_blank_split_column_leaves_the_sides_to_the_folders(tmp_path):
    (tmp_path / "list.csv").write_text("file,label,split\ntrain/1.mp4,no,\ntest/2.mp4,no,")
    assert parts_of(tmp_path / "list.csv") == [Part.TRAIN, Part.TEST]


def test_a_known_layout_may_lie_in_train_and_test_folders(tmp_path):
    folders(tmp_path, ["test/F01", "train/M01"], ["words/01/01/color_001.jpg"])
    assert parts_of(tmp_path) == [Part.TEST, Part.TRAIN]


@pytest.mark.parametrize("heading", ["set", "Subset", "partition", "used for", "group"])
def test_a_column_of_sides_is_honoured_under_any_heading(tmp_path, heading):
    parts = parts_of(table(tmp_path, heading, ["train", "Test", "", "val"]))
    assert parts == [Part.TRAIN, Part.TEST, Part.NONE, Part.VALIDATION]


def test_a_table_follows_the_folders_of_its_files(tmp_path):
    listed = table(tmp_path, "note", ["ain", "ain"], "tr{1}/{0}.mp4")
    listed.write_text(listed.read_text() + "\ntest/2.mp4,no,")
    assert parts_of(listed) == [Part.TRAIN, Part.TRAIN, Part.TEST]


@pytest.mark.parametrize(
    ("heading", "values", "cause"),
    [
        ("set", ["train", "spare"], "line 3: the split 'spare'"),
        ("set", ["train-clean-100", "test-other"], "'set' looks like a split"),
        ("partition", ["tr", "te"], "'partition' looks like a split"),
        ("set", ["", "holdout"], "'set' looks like a split"),
        ("use", ["train", "holdout"], "'use' looks like a split"),
        ("held_out", ["no", "yes"], "'held_out' looks like a split"),
        ("is_test", ["0", "1"], "'is_test' looks like a split"),
        ("fold1,fold2", ["train,test", "test,train"], "each look like a split"),
    ],
)
def test_an_unclear_column_is_refused(tmp_path, heading, values, cause):
    with pytest.raises(InputError, match=cause):
        parts_of(table(tmp_path, heading, values))


@pytest.mark.parametrize(
    ("heading", "values"),
    [("set", "12"), ("speaker", ["Val", "Dev"]), ("camera", ["dev1", "dev2"]), ("valid", "11")],
)
def test_other_columns_are_not_a_split(tmp_path, heading, values):
    assert set(parts_of(table(tmp_path, heading, values))) == {Part.NONE}
