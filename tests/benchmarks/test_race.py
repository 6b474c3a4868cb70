"""The race checks before it times, survives a bad contestant, and reports what it found."""

import json
import os
import time
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("cloudpickle")

from benchmarks import goals, race
from benchmarks.engines import ENGINES, environment
from benchmarks.harness import machine, output, tables
from benchmarks.harness.agreement import DisagreementError, compare
from benchmarks.harness.arithmetic import multiply_adds
from benchmarks.harness.results import Entry, Report, Row
from benchmarks.harness.track import Track
from benchmarks.suites.models import classifying
from benchmarks.suites.random_models import MAX_MULTIPLY_ADDS, random_models
from benchmarks.workload import Workload, noise, perturbed
from tinylip import nn

pytestmark = pytest.mark.skipif(os.name != "posix", reason="idle engines are stopped by a signal")


@pytest.fixture(scope="module")
def track():
    with Track([ENGINES["reference"]], threads=1) as track:
        yield track


def dense(task="forward", **own):
    return Workload(perturbed(nn.Dense(5, 3)), noise(4, 5), task, own)


def test_a_wrong_kernel_is_refused_before_it_is_timed(track, tmp_path):
    calls = tmp_path / "calls"

    def forgets_the_bias(x, w, b):
        with calls.open("a") as file:
            file.write("called\n")
        return x @ w

    row = track.race("dense", dense(mine=forgets_the_bias), 0.01)
    assert row.entries["mine"].failure.startswith("refused: the output has a relative error")
    assert list(row.times) == ["reference"]
    assert calls.read_text() == "called\n"


def test_a_right_kernel_is_timed_in_a_process_that_stops_between_turns(track):
    def slow(dy, x, w, b):
        time.sleep(0.002)
        return dy @ w.T, x.T @ dy, dy.sum(axis=0)

    entry = track.race("dense", dense("backward", mine=slow), 0.03).entries["mine"]
    assert entry.error < 1e-6
    assert entry.median >= 0.002
    assert len(entry.turns) == 6
    stopped = os.WSTOPPED | os.WNOWAIT
    assert os.waitid(os.P_PID, track.workers["mine"].process.pid, stopped).si_code == os.CLD_STOPPED


def test_the_race_goes_on_after_a_kernel_raises_or_dies(track):
    raising = track.race("dense", dense(mine=lambda x, w, b: 1 / 0), 0.01)
    assert raising.entries["mine"].failure == "failed: ZeroDivisionError: division by zero"
    dying = track.race("dense", dense(mine=lambda x, w, b: os._exit(3)), 0.01)
    assert dying.entries["mine"].failure == "failed: its process ended with status 3"
    assert "mine" in track.race("dense", dense(mine=lambda x, w, b: x @ w + b), 0.01).times


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux")
def test_memory_is_that_of_each_workload_alone(track):
    def hungry(x, w, b):
        return x @ w + b * np.ones(50_000_000, np.uint8)[0]

    assert 48e6 < track.race("dense", dense(mine=hungry), 0.01).entries["mine"].memory < 60e6
    frugal = track.race("dense", dense(mine=lambda x, w, b: x @ w + b), 0.01)
    assert frugal.entries["mine"].memory < 5e6


@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: np.where(np.arange(y.size) == 7, np.float32("nan"), y),
        lambda y: y + np.float32(0.01) * (np.arange(y.size) == 7),
        lambda y: y * np.float32(1.001),
        lambda y: y[None],
        lambda y: y.astype(np.float64),
    ],
    ids=["one NaN", "one element", "scale", "shape", "dtype"],
)
def test_small_faults_are_disagreements(spoil):
    y = noise(100_000)
    assert compare(dense(), {"output": y * np.float32(1 + 1e-6)}, {"output": y}) < 1e-5
    with pytest.raises(DisagreementError):
        compare(dense(), {"output": spoil(y)}, {"output": y})


def test_a_step_with_one_gradient_off_by_a_hundredth_is_a_disagreement():
    step = classifying(nn.Sequential(nn.Dense(5, 3), nn.ReLU(), nn.Dense(3, 2)), (4, 5))
    right = {"loss": np.float32(0.7), "gradient of a": noise(9), "gradient of b": noise(3) / 10}
    with pytest.raises(DisagreementError, match="gradient of b"):
        compare(step, right | {"gradient of b": right["gradient of b"] * 1.01}, right)


def test_arithmetic_counts_each_pass_that_the_task_needs():
    conv = nn.Conv2D(2, 3, 3)
    once = 4 * 6 * 6 * (3 * 3 * 2 * 3)
    for task, passes in {"forward": 1, "weight gradient": 1, "backward": 2}.items():
        assert multiply_adds(Workload(conv, noise(4, 8, 8, 2), task)) == passes * once
    step = classifying(nn.Sequential(conv, nn.Flatten(), nn.Dense(108, 5)), (4, 8, 8, 2))
    assert multiply_adds(step) == 2 * once + 3 * (4 * 108 * 5)  # the input needs no gradient


def test_the_seed_decides_the_random_models():
    suite = random_models(1, 4)
    assert list(suite) == list(random_models(1, 6))[:4] != list(random_models(2, 4))
    assert all(0 < multiply_adds(build()) <= MAX_MULTIPLY_ADDS for build in suite.values())


def test_no_engine_inherits_the_callers_tuning(monkeypatch):
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "MALLOC_MMAP_MAX_", "ONEDNN_MAX_CPU_ISA":
        monkeypatch.setenv(name, "1")
        assert name not in environment(2, avx2=False)
    assert environment(2, avx2=True)["ONEDNN_MAX_CPU_ISA"] == "AVX2"


def report_of(**rows):
    def entries(ours, *peers):
        timed = zip(["tinylip", "torch", "jax"], [ours, *peers], strict=True)
        return {name: Entry(name != "tinylip", median=seconds) for name, seconds in timed}

    rows = [Row(name, entries(*times)) for name, times in rows.items()]
    described = machine.describe(False)
    return Report("steps", "command", described["cores"], False, 1e9, described, rows, 0)


def test_speed_ups_are_over_the_fastest_peer_and_losses_are_shown():
    report = report_of(cnn3d=(0.01, 0.08, 0.5), lstm=(0.004, 0.003, 0.002))
    assert report.speedups("tinylip") == {"cnn3d": 8, "lstm": 0.5}
    assert "speed-ups is 2.00×, and the lowest is 0.50× (lstm)" in tables.markdown(report)
    assert "| lstm | 4.00 ms | 2.00 ms (jax) | 0.50× |" in tables.headline(report)
    assert list(goals.misses(report)) == ["lstm: 0.50×, for a goal of 2×"]


def test_publishing_replaces_only_its_own_place_in_a_page(tmp_path):
    steps, kernels = (
        f"<!-- results: {name} -->\nold\n<!-- end of results -->\n" for name in ("steps", "kernels")
    )
    page = tmp_path / "docs" / "benchmarks.md"
    page.parent.mkdir()
    page.write_text(f"before\n{steps}between\n{kernels}")
    (tmp_path / "README.md").write_text("no place")
    assert output.publish(report_of(**{r"a|$\1$": (1, 2, 3)}), tmp_path) == [page]
    text = page.read_text("utf-8")
    assert text.startswith("before\n")
    assert text.endswith(f"between\n{kernels}")
    assert r"| a\|$\\1$ | 1.00 s | 2.00 s | 3.00 s | 2.00× |" in text
    assert (page.parent / "results" / "steps.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_races_a_users_file(tmp_path):
    example = Path(race.__file__).parent / "suites" / "example.py"
    options = ["-k", "3*", "-e", "reference", "-s", "0.01", "-t", "1", "--out", str(tmp_path)]
    assert race.main([str(example), *options]) == 0
    report = json.loads(next(tmp_path.glob("example*.json")).read_text())
    assert report["machine"]["versions"]["numpy"] == np.__version__
    assert report["rows"][0]["entries"]["im2col"]["share_of_peak"] > 0


def test_a_race_that_is_cut_short_has_saved_its_rows_so_far(tmp_path):
    suite = tmp_path / "mine.py"
    suite.write_text(
        "from benchmarks.workload import Workload, nn, noise\n"
        "def interrupted(): raise KeyboardInterrupt\n"
        "SUITE = {'relu': Workload(nn.ReLU(), noise(3), 'forward'), 'later': interrupted}"
    )
    with pytest.raises(KeyboardInterrupt):
        race.main([str(suite), "-e", "reference", "-s", "0.01", "--out", str(tmp_path)])
    (row,) = json.loads(next(tmp_path.glob("mine*.json")).read_text())["rows"]
    assert row["entries"]["reference"]["median"] > 0
    assert "the race did not finish" in next(tmp_path.glob("mine*.md")).read_text("utf-8")


@pytest.mark.parametrize("arguments", [["stepz"], ["-e", "keras"], ["-s", "0"], ["-t", "9999"]])
def test_a_bad_option_is_named(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        race.main(arguments)
    assert arguments[-1] in capsys.readouterr().err


def test_nudging_the_input_does_not_excuse_a_wrong_gradient(track):
    def scaled(factor):
        return lambda dy, x, w, b: factor * (dy * (x @ w + b > 0)) @ w.T

    model, own = (
        nn.Sequential(nn.Dense(5, 3), nn.ReLU()),
        {"mine": scaled(1.01), "right": scaled(1)},
    )
    row = track.race("kinked", Workload(model, noise(4, 5), "input gradient", own), 0.01)
    assert list(row.times) == ["reference", "right"]


def test_nothing_is_published_from_a_busy_machine(tmp_path, monkeypatch, capsys):
    suite = tmp_path / "mine.py"
    suite.write_text(
        "from benchmarks.workload import Workload, nn, noise\n"
        "SUITE = {'relu': Workload(nn.ReLU(), noise(3), 'forward')}"
    )
    monkeypatch.setattr(machine, "others_cpu_seconds", iter([0, 1e6]).__next__)
    monkeypatch.setattr(race, "ROOT", tmp_path)
    assert race.main([str(suite), "-e", "reference", "-s", "0.01", "--publish"]) == 1
    assert "The machine was busy" in capsys.readouterr().out
    assert not (tmp_path / "docs").exists()
