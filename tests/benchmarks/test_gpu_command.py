"""The parts of `python -m benchmarks.gpu` that need no GPU."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest

from benchmarks import ROOT
from benchmarks.gpu.__main__ import SECONDS
from benchmarks.gpu.runner import GRACE_SECONDS, LOG, VERDICTS, Stage, run
from benchmarks.gpu.stages import stages

pytestmark = pytest.mark.skipif(os.name != "posix", reason="stages are stopped by a signal")

STAGES = stages(Path(), None)
INTERRUPTIBLE = "import signal, time; signal.signal(signal.SIGINT, signal.default_int_handler)\n"


def python(code, share=1, packages=()):
    return Stage(share, {"job": [sys.executable, "-c", code]}, packages)


def verdicts(out):
    return [" ".join(line.split()) for line in (out / VERDICTS).read_text().splitlines()]


def test_parity_and_the_race_come_first_and_all_ends_within_ten_minutes():
    assert list(STAGES)[:2] == ["parity", "race"]
    assert SECONDS + GRACE_SECONDS < 600


def test_the_sanitizers_ignore_calls_that_an_older_driver_refuses():
    commands = STAGES["sanitizer"].commands.values()
    assert {command[command.index("--report-api-errors") + 1] for command in commands} == {"no"}


def test_a_stage_that_fails_or_hangs_is_reported_and_the_rest_still_run(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.gpu.runner.GRACE_SECONDS", 0.1)
    pair = {"good": [sys.executable, "-c", "pass"], "bad": [sys.executable, "-c", "exit('broken')"]}
    deaf = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(60)"
    chosen = {"fails": Stage(100, pair), "hangs": python(deaf), "works": python("print(7)", 300)}
    assert not run(chosen, 60, tmp_path)
    outcomes = [verdict.partition(" after")[0] for verdict in verdicts(tmp_path)]
    assert outcomes == ["fails FAILED", "hangs OUT OF TIME", "works passed"]
    assert {"bad | broken", "job | 7"} <= {*(tmp_path / LOG).read_text().splitlines()}


def test_a_stage_that_is_out_of_time_may_still_say_what_it_found(tmp_path):
    code = f"{INTERRUPTIBLE}try: time.sleep(60)\nfinally: print('so far')"
    assert not run({"slow": python(code)}, 1, tmp_path)
    assert "job | so far\n" in (tmp_path / LOG).read_text()


def test_results_are_on_disk_while_their_stage_still_runs(tmp_path):
    waits = (
        f"import pathlib, time; out = pathlib.Path({str(tmp_path)!r}); print(6 * 7)\n"
        f"assert 'passed' in (out / {VERDICTS!r}).read_text()\n"
        f"while f'| {{6 * 7}}' not in (out / {LOG!r}).read_text(): time.sleep(0.01)"
    )
    assert run({"first": python("pass"), "second": python(waits)}, 20, tmp_path)


def test_what_is_missing_is_named_before_anything_runs(tmp_path, capsys):
    chosen = {
        "works": python("pass", packages=("numpy",)),
        "package": python("pass", packages=("numpy", "no_such_package")),
        "program": Stage(1, {"job": ["no-such-program"]}),
    }
    assert not run(chosen, 100, tmp_path)
    assert verdicts(tmp_path)[:2] == [
        "package NOT RUN: it needs no_such_package",
        "program NOT RUN: it needs no-such-program",
    ]
    assert "works, for up to 100 s" in capsys.readouterr().out  # it gets their time too


def test_from_a_checkout_that_is_not_installed_it_starts_and_refuses_to_go_on_without_a_gpu(
    tmp_path,
):
    (tmp_path / "cupy.py").write_text("raise ImportError('made up')")
    # With -S, NumPy's folder is on the path, but an editable install in it is not followed.
    path = os.pathsep.join([str(tmp_path), str(Path(np.__file__).parents[1])])
    command = [sys.executable, "-S", "-m", "benchmarks.gpu", "--out", tmp_path]
    environment = os.environ | {"PYTHONPATH": path}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("CUDA needs CuPy, which does not load (made up)")


@pytest.fixture(scope="module")
def dependencies():
    """The project's own requirements, by the names that they are imported under."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    required = {re.match(r"[\w-]+", line)[0].lower() for line in project["dependencies"]}
    providers = packages_distributions().items()
    return {module for module, names in providers if required & {*map(str.lower, names)}}


REHEARSALS = {
    "parity": "import pytest; sys.exit(pytest.main(['-q', 'tests/cuda', '-k', 'test_study']))",
    "race": (
        "from benchmarks import race; from benchmarks.engines import ours\n"
        "race.parse(['-t', '1']); ours.start(device='cuda'); race.STEPS['lstm-small']()"
    ),
    "training": (
        "from benchmarks.gpu import training\n"
        "training.MODEL, training.ON_SYNTHETIC_CLIPS = 'cnn3d-toy', {'epochs': 1}\n"
        "try: training.main()\n"
        "except SystemExit as verdict: assert 'did not learn' in verdict.code"
    ),
}


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs the emulator")
@pytest.mark.parametrize("name", REHEARSALS)
def test_a_stage_needs_no_package_that_it_does_not_name(name, dependencies, tmp_path):
    pytest.importorskip("cloudpickle")
    # pytest and rich bring pygments with them.
    hidden = dependencies - {*STAGES[name].packages, "pygments"}
    assert {"loky", "platformdirs"} <= hidden
    for module in hidden:
        (tmp_path / f"{module}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    code = (
        f"import sys, benchmarks; sys.path.insert(0, {str(tmp_path)!r})\n"
        "from tests.cuda import emulator\n"
        f"with emulator.installed(): exec({REHEARSALS[name]!r})"
    )
    environment = {key: value for key, value in os.environ.items() if "NUM_THREADS" not in key}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # a hidden package may have a plugin
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
