"""Two ranks on this machine, under a real mpiexec."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.training.problem import train
from tinylip.lipreading import load_run

ROOT = Path(__file__).parents[2]
MPIEXEC = shutil.which(
    "mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
)
pytestmark = pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="needs MPI")


def two_ranks(*arguments):
    command = [MPIEXEC, "-n", "2", sys.executable, "-m", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'kernels'}"}
    return subprocess.run(command, capture_output=True, text=True, timeout=240, env=environment)


def assert_follows(history, expected):
    assert len(history) == len(expected)
    for row, alone in zip(history, expected, strict=True):
        for side in "train", "validation":
            assert row[side] == pytest.approx(alone[side], rel=1e-4)


def test_two_ranks_follow_one_and_resume_exactly(tmp_path):
    job = two_ranks("tests.training.problem", tmp_path)
    assert job.returncode == 0, job.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    for size in 8, 1:
        assert_follows(results[str(size)], train(43, False, settings={"batch_size": size})[1])
    assert results["ranks agree"] and results["resumed exactly"]


def test_a_failed_rank_ends_the_job(tmp_path):
    job = two_ranks("tests.training.problem", tmp_path, "fail")
    assert job.returncode != 0 and "ZeroDivisionError" in job.stderr
    assert job.stderr.count("Traceback") == 1


def test_the_command_writes_one_run_like_a_single_process_s(command, word_data, tmp_path):
    options = word_data.path, "--model", "lstm-small", "--epochs", 3, "--batch-size", 25, "--out"
    command("train", *options, tmp_path / "alone")
    job = two_ranks("tinylip", "train", *options, tmp_path / "together")
    assert job.returncode == 0 and job.stdout.count("Accuracy") == 1, job.stderr
    assert_follows(*(load_run(tmp_path / name).history for name in ("together", "alone")))
