"""Each step of the CPU ladders agrees with the reference, and a wrong one is never timed."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from ladders.climb import Problem, Step, check

LADDERS = Path(__file__).parents[2] / "kernels" / "ladders"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps"), [("conv_cpu.py", 13), ("lstm_cpu.py", 7)])
def test_every_step_is_checked_and_timed(name, steps, monkeypatch, capsys):
    monkeypatch.syspath_prepend(LADDERS)
    monkeypatch.setattr("sys.argv", [name, "0.001"])
    runpy.run_path(str(LADDERS / name), run_name="__main__")
    assert sum(line[:1].isdigit() for line in capsys.readouterr().out.splitlines()) == steps


@pytest.mark.parametrize("result", [[1.0, 2.01], [1.0, np.nan], [[1.0, 2.0]]])
def test_a_wrong_step_fails_its_check(result):
    with pytest.raises(AssertionError, match="planted"):
        check(Step("planted", lambda: np.array(result)), Problem((), np.array([1.0, 2.0]), 1))
