import pytest

from tinylip.text import printable


@pytest.mark.parametrize("name", ["می\u200cخواهم", "take at 9.41\u202fPM.mov", "こんにちは"])
def test_real_words_and_file_names_are_shown_as_they_are(name):
    assert printable(name) == name


def test_control_codes_and_stray_bytes_are_spelled_out():
    assert printable("a\x1b[2J\n\udcff") == r"a\x1b[2J\n\udcff"
