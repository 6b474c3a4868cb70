"""The parts of `python -m benchmarks.gpu` that need no GPU."""

import sys

import numpy as np
import pytest

import tinylip as tl
from benchmarks import gpu
from benchmarks.engines import ours
from benchmarks.suites.models import classifying
from tinylip import nn

from .conftest import has_gpu


def python(code):
    return [sys.executable, "-c", code]


def test_a_stage_that_fails_or_hangs_is_reported_and_the_rest_still_run(tmp_path, capsys):
    stages = {
        "fails": gpu.Stage(30, [python("pass"), python("raise SystemExit('broken')")]),
        "hangs": gpu.Stage(0.2, [python("import time; time.sleep(60)")]),
        "absent": gpu.Stage(30, [[str(tmp_path / "no-such-tool")]]),
        "works": gpu.Stage(30, [python("print('fine')")]),
    }
    assert not gpu.run(stages, tmp_path / "log")
    verdicts = [line.split()[1] for line in capsys.readouterr().out.splitlines()[-5:-1]]
    assert verdicts == ["FAILED", "FAILED", "FAILED", "passed"]
    log = (tmp_path / "log").read_text()
    assert all(text in log for text in ["broken\n", "Stopped after", "not installed", "fine\n"])


def test_the_time_limits_add_up_to_under_ten_minutes(tmp_path):
    assert sum(stage.seconds for stage in gpu.stages(tmp_path, None).values()) < 600


def test_with_no_gpu_it_refuses_and_does_not_pass_on_the_emulator():
    if has_gpu():
        pytest.skip("there is a GPU")
    with pytest.raises(SystemExit, match=r"CUDA needs|driver"):
        gpu.main([])


@pytest.mark.cuda
def test_our_side_of_the_race_gives_the_same_results_replayed():
    with tl.use_backend("reference"):
        workload = classifying(nn.Sequential(nn.LSTM(3, 4, False), nn.Dense(4, 2)), (2, 3, 3))
        results = []
        for runner in ours.runner(workload), ours.runner(workload, "cuda", graph=True):
            *_, last = (runner.call() for _ in range(3))
            results.append(runner.read(last))
    for name, expected in results[0].items():
        np.testing.assert_allclose(results[1][name], expected, atol=1e-5)
