"""Every example runs and reaches its result. Every exercise starts unsolved, and has a solution."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
RESULTS = {
    "lip_saliency.py": r"(?s)accuracy on new clips: (100|9\d)%.*\n +[6-9] +[\d.]+% +█{40}",
    "newton.py": r"minimum at \[1. 1.\]",
    "spirals.py": r"accuracy on new points: (100|9[5-9])",
    "vanishing_gradients.py": r"(?s)RNN +\de-[12]\d .*bias 3 +\de[-+]0[01] ",
    "watch_backward.py": r"∂L/∂w so far",
}
grader = runpy.run_path(str(EXAMPLES / "grade.py"))


@pytest.mark.parametrize(
    "name", sorted({path.name for path in EXAMPLES.glob("*.py")} - {"grade.py"})
)
def test_an_example_reaches_its_result(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert re.search(RESULTS.get(name, r"\S"), capsys.readouterr().out)


@pytest.mark.parametrize("path", grader["EXERCISES"].values(), ids=lambda path: path.name)
def test_an_exercise_fails_until_it_is_solved(path):
    unsolved = grader["grade"](path)
    assert not unsolved
    assert unsolved.fault.rule.file == str(path)
    assert (solved := grader["grade"](path, solution=True)), solved


def test_the_grader_sums_up(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["grade.py"])
    assert grader["main"]() == 1
    assert re.search(r"(?s)01_swish.py +to write.*has a bug.*0 of 11", capsys.readouterr().out)
    monkeypatch.setattr("sys.argv", ["grade.py", "3", "--solutions"])
    assert grader["main"]() == 0
