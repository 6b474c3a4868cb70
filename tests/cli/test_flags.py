import ast
import re
import shutil
from pathlib import Path

import pytest
import typer

import tinylip
from tests.lipreading.footage import noise, talking_face, write_video
from tinylip.cli import app
from tinylip.cli.flags import ARGUMENTS, with_flags

PACKAGE = Path(tinylip.__file__).parent
LIBRARY = [file for file in PACKAGE.rglob("*.py") if PACKAGE / "cli" not in file.parents]
COMMANDS = typer.main.get_command(app).commands
FLAGS = {flag for each in COMMANDS.values() for option in each.params for flag in option.opts}


def test_only_the_command_line_mentions_a_flag_or_a_command():
    pattern = rf"(?<![\w-])--[a-z{{]\w*|`tinylip ({'|'.join(COMMANDS)})|tinylip \w+ [A-Z]{{3}}"
    found = [
        f"{file.name}: {line.strip()}"
        for file in LIBRARY
        for line in file.read_text("utf-8").splitlines()
        if re.search(pattern, line)
    ]
    assert LIBRARY and not found


def test_every_flag_that_a_message_names_is_translated():
    named = set()
    for file in PACKAGE.glob("lipreading/**/*.py"):
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in docstrings:
                named |= set(re.findall(r"`(\w+)[`=]", str(node.value)))
    flags = {name for name in named if f"--{name.replace('_', '-')}" in FLAGS}
    assert flags and flags <= set(ARGUMENTS)
    assert {with_flags(f"`{name}`") for name in ARGUMENTS} <= FLAGS


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ('use `crop="none"`, or `box`', "use --crop none, or --box"),
        ("`test_only=True` and `lr=0.5`", "--test-only and --lr 0.5"),
        ('with `words=["a", "ç"]`', "with --words a,ç"),
        ("run `prepare()` again", "run `tinylip prepare` again"),
        ("`hello`/`out=x`.mp4", "`hello`/`out=x`.mp4"),
    ],
)
def test_arguments_become_flags_and_other_text_stays(message, shown):
    assert with_flags(message) == shown


def test_errors_and_warnings_name_flags(command, word_run, word_data, tmp_path):
    run = shutil.copytree(word_run.path, tmp_path / "run")
    _, _, err = command("train", word_data.path, "--out", run, "--resume", "--seed", 1)
    assert "began with --seed 0, so it cannot go on with --seed 1" in err
    _, out, err = command("evaluate", run, word_data.path, "--json")
    assert "--test-only leaves them out" in err and "--test-only leaves them out" in out


def test_the_reason_for_skipping_a_video_names_a_flag_in_every_command(command, tmp_path):
    clips = tmp_path / "clips"
    write_video(clips / "yes" / "face.mp4", talking_face(6))
    write_video(clips / "no" / "no-face.mp4", noise(6))
    _, out, _ = command("prepare", clips, "--out", tmp_path / "data")
    assert "use --crop none" in out
    assert "use --crop none" in command("info", tmp_path / "data")[1]
    assert "use --crop none" in command("train", tmp_path / "data", "--out", tmp_path / "run")[2]
