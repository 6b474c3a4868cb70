import math

import pytest

from tests.lipreading.footage import ramp, write_video
from tinylip.errors import InputError
from tinylip.lipreading import prepare
from tinylip.lipreading.data.source import Part, Recording, Skip
from tinylip.lipreading.data.table import read_table

HEADER = "file,label,speaker,start,end\n"
CLEAN = HEADER + "clips/a.mp4,yes,Ann,0.5,1.25\nclips/é.mp4,thank you,Bob,,\n"
SPREADSHEETS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("0.5;1.", "0,5;1,"),
    "quoted decimal commas": CLEAN.replace("0.5,1.25", '"0,5","1,25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "other headings": CLEAN.replace(HEADER, "File Name, WORD ,Speaker,Start (s),End_Time\n"),
    "title and blank rows": "My clips, May\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
    "separator line": "sep=,\n" + CLEAN,
    "repeated header": CLEAN + HEADER,
    "short rows": CLEAN.replace("Bob,,", "Bob"),
    "Windows paths": CLEAN.replace("clips/", ".\\Clips\\"),
    "another machine's paths": CLEAN.replace("clips/", "C:\\Users\\me\\clips\\"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "clock times": CLEAN.replace("0.5,1.25", "0:00.5,00:00:01.250"),
    "milliseconds": CLEAN.replace("start,end", "start_ms,end_ms").replace("0.5,1.25", "500,1250"),
}


@pytest.fixture
def read(tmp_path):
    (tmp_path / "clips").mkdir()
    for name in "a.mp4", "é.mp4":
        (tmp_path / "clips" / name).touch()

    def entries(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return list(read_table(tmp_path / "list.csv").scan())

    return entries


@pytest.mark.parametrize("text", [CLEAN, *SPREADSHEETS.values()], ids=["clean", *SPREADSHEETS])
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, read, text):
    assert [(entry.path, *entry.cuts[0][:4]) for entry in read(text)] == [
        (tmp_path.resolve() / "clips/a.mp4", "yes", "Ann", 0.5, 1.25),
        (tmp_path.resolve() / "clips/é.mp4", "thank you", "Bob", 0, math.inf),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("a.mp4,yes\n", "no header"),
        (HEADER, "no clips"),
        (HEADER + "a.mp4,,Ann\n", "line 2: the row has no label"),
        (HEADER + "a.mp4,yes,Ann,0,5,1,25\n", "line 2 has more cells"),
        (HEADER + "a.mp4,yes,Ann,soon,1\n", "line 2: the start 'soon' is not a time"),
        (HEADER + "a.mp4,yes,Ann,-1,1\n", "not a time"),
        (HEADER + "a.mp4,yes,Ann,2,1\n", "not after the start"),
        (HEADER + 'a.mp4,yes,Ann,"1,234","1,236"\n', "thousands separators"),
        (HEADER + 'a.mp4,"yes\nb.mp4,no\n', "quote that is not closed"),
        ("file,label,start_frame,end_frame\na.mp4,yes,1,9\n", "'start_frame' is not understood"),
        ("file,label,start,duration\na.mp4,yes,1,9\n", "'duration' is not understood"),
        ("file,label,label\na.mp4,yes,no\n", "two columns named label"),
        ("file,label,split\na.mp4,yes,holdout\n", "'holdout' is not train, val or test"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(read, text, cause):
    with pytest.raises(InputError, match=rf"list\.csv: .*{cause}"):
        read(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_told_how_to_save(read, encoding):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read(CLEAN, encoding)


def test_incomplete_and_repeated_rows_are_reported(read):
    kept, *skips = read("file,label,split\na.mp4,yes,Test\nTotal\na.mp4,yes,test\n")
    assert kept.cuts[0].part == Part.TEST
    assert skips == [Skip("line 3", "the row has no label"), Skip("line 4", "it repeats line 2")]


def test_a_bare_name_from_another_machine_is_not_guessed(tmp_path, read):
    (tmp_path / "1.mp4").touch()
    (entry,) = read("file,label\nD:\\no\\1.mp4,no\n")
    assert not entry.path.exists()


@pytest.mark.parametrize(("videos", "groups"), [(1, 2), (3, 3)])
def test_clips_stay_with_their_video_unless_there_are_too_few_videos(read, videos, groups):
    rows = ("{}.mp4,yes,,0,1\n", "{}.mp4,no,,0.5,1.5\n", "{}.mp4,no,,2,3\n")
    entries = read(HEADER + "".join(row.format(video) for video in range(videos) for row in rows))
    assert all(isinstance(entry, Recording) for entry in entries)
    assert len({cut.group for entry in entries for cut in entry.cuts}) == groups


def test_rows_are_cut_from_their_video_and_bad_ones_are_skipped(tmp_path):
    write_video(tmp_path / "a.avi", ramp(200, 1), codec="FFV1")
    rows = "a.avi,one,,0.2,0.4\na.avi,two,,7,7.12\na.avi,late,,9,10\ngone.avi,lost,,,\n"
    (tmp_path / "list.csv").write_text(HEADER + rows)
    data = prepare(tmp_path / "list.csv", tmp_path / "out", crop="none")
    frames = [(data.clip(clip)[:, 0, 0] - 20).tolist() for clip in range(len(data))]
    assert frames == [[5, 6, 7, 8, 9], [175, 176, 177]]
    assert "ends at 8.00 s" in data.skipped[0].reason and "no such file" in data.skipped[1].reason
