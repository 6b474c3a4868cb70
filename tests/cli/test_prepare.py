import subprocess
import sys

import pytest

from tests.lipreading.footage import write_clips
from tinylip.cli import main
from tinylip.lipreading import Preprocessing, open_data


@pytest.fixture
def tinylip(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    write_clips(tmp_path / "clips", [f"{word}/{n}.mp4" for word in ("[red]", "b") for n in "123"])

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capfd.readouterr()

    return run


def test_prepare_applies_its_options_and_says_what_it_did(tinylip, tmp_path):
    (tmp_path / "clips/b/4.mp4").touch()
    status, out, _ = tinylip("prepare clips --out data --box 2,2,20,10 --size 10x20 --fps 50")
    assert status == 0
    assert "6 clips, 2 labels ([red], b)" in out and "b/4.mp4: the file is empty" in out
    assert "contact-sheet.png" in out
    expected = Preprocessing("fixed", height=10, width=20, fps=50, box=(2, 2, 20, 10))
    assert open_data("data").preprocessing == expected


def test_data_that_cannot_be_trained_on_is_prepared_with_a_warning(tinylip):
    status, out, _ = tinylip("prepare clips --out data --crop none --words b")
    assert status == 0 and "only one label, 'b'" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nowhere --out data", "nowhere: there is no such file"),
        ("clips/b/1.mp4 --out data", "not a folder of clips"),
        ("clips --out clips/b/1.mp4", "is a file"),
        ("clips --out clips/b/1.mp4/data", "Not a directory"),
        ("clips --out data --crop fixed", "needs --box"),
        ("clips --out data --box 1,2,3", "--box takes LEFT,TOP,WIDTH,HEIGHT"),
        ("clips --out data --size 9000x9000", "1 to 512 pixels"),
        ("clips --out data --speakers ann", "no speaker 'ann'"),
    ],
)
def test_a_mistake_ends_in_one_line_and_status_1(tinylip, arguments, cause):
    status, out, error = tinylip(f"prepare {arguments}")
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert error.startswith("Error: ") and cause in error


def test_an_unknown_choice_is_a_usage_error(tinylip):
    status, _, error = tinylip("prepare clips --out data --crop lips")
    assert status == 2 and "lips" in error


def test_the_command_starts_without_heavy_imports():
    code = "import sys, tinylip.cli; print({'cv2', 'numba', 'matplotlib'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
