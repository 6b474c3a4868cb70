"""All that needs a real GPU, in under ten minutes: check the kernels, train, then race.

    python -m benchmarks.gpu [STAGE ...] [--data PREPARED] [--out FOLDER]

Each stage runs in processes of its own, with a time limit, and a failure does not stop the rest.
Their output goes to FOLDER/gpu.log, and the race's table and chart to FOLDER.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import tinylip as tl
from tinylip_kernels.cuda import CudaUnavailableError, use_gpu

ROOT = Path(__file__).resolve().parents[1]
PYTHON = sys.executable
PYTEST = ["-q", "--tb=short", "-m", "cuda and not emulated"]
GRAPH_TESTS = ["tests/cuda/test_capture.py", "tests/cuda/test_fit.py"]
RACERS = "tinylip-cuda,torch-cuda-eager,torch-cuda,torch-cuda-tf32"
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
# CuPy's pool would hide an overrun inside one of its blocks, and hand out used memory as new.
UNPOOLED = "import cupy, pytest, sys; cupy.cuda.set_allocator(None); sys.exit(pytest.main())"

Command = list[str]


class Stage(NamedTuple):
    seconds: int
    commands: list[Command]  # they run side by side


def stages(out: Path, data: Path | None) -> dict[str, Stage]:
    pytest = [PYTHON, "-m", "pytest", *PYTEST, *(["-n", "auto"] if find_spec("xdist") else [])]
    kernel_tests = [PYTHON, "-c", UNPOOLED, *PYTEST, "tests/cuda/test_kernels.py"]
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--tool"]
    race = [PYTHON, "-m", "benchmarks.race", "steps", "--out", str(out)]
    return {
        "parity": Stage(110, [[*pytest, "tests/cuda", *(f"--ignore={x}" for x in GRAPH_TESTS)]]),
        "sanitizer": Stage(100, [[*sanitizer, tool, *kernel_tests] for tool in SANITIZERS]),
        "graphs": Stage(80, [[*pytest, *GRAPH_TESTS]]),
        "training": Stage(90, [_calling(train, str(data or ""))]),
        "race": Stage(150, [[*race, "-e", RACERS]]),
        "profile": Stage(40, [_calling(profile, "cnn3d", "lstm")]),
        "ladder": Stage(20, [[PYTHON, "kernels/ladders/conv_cuda/ladder.py"]]),
    }


def train(data: str, model: str = "cnn3d", epochs: int = 12) -> None:
    """Train on the GPU, on synthetic mouths if there is no data, and score the run on the CPU."""
    from tinylip import lipreading
    from tinylip.lipreading.data import render_words

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        clips = data or lipreading.prepare(
            render_words(folder / "videos"), folder / "data", crop="none"
        )
        lipreading.train(clips, folder / "run", model, epochs=epochs, device="cuda", progress=True)
        on_gpu = json.loads((folder / "run" / "evaluation.json").read_text())
        with tl.use_backend("reference"):  # which needs no compiling
            on_cpu = lipreading.evaluate(folder / "run").figures()
    print(
        f"{model} on {data or 'synthetic clips'}: {on_gpu['accuracy']:.1%} on the GPU and "
        f"{on_cpu['accuracy']:.1%} on the CPU, where chance is {on_gpu['chance']:.1%}"
    )
    if on_gpu["interval"][0] <= on_gpu["chance"]:
        sys.exit("The model did not learn.")
    if abs(on_gpu["accuracy"] - on_cpu["accuracy"]) > 0.01:
        sys.exit("The devices disagree.")


def profile(*models: str, replays: int = 20) -> None:
    """Where a step's time goes. PyTorch's profiler sees every kernel in the process, ours too."""
    import torch.profiler

    from benchmarks.engines.ours import runner
    from benchmarks.suites.models import STEPS

    torch.cuda.init()
    for name in models:
        step = runner(STEPS[name](), "cuda", graph=True).call
        for _ in range(3):  # run, record, replay
            step().item()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as seen:
            for _ in range(replays):
                loss = step()
            loss.item()  # waits for the GPU
        launches = [x for x in seen.events() if x.device_type == torch.profiler.DeviceType.CUDA]
        if not launches:
            sys.exit("The profiler saw no kernels.")
        launches.sort(key=lambda launch: launch.time_range.start)
        print(f"\n{name}: the last step's launches in order, in microseconds")
        for launch in launches[-(len(launches) // replays) :]:
            print(f"{launch.time_range.elapsed_us():9.1f}  {launch.name[:70]}")


def _calling(function: Callable[..., None], *arguments: str) -> Command:
    name = function.__name__
    return [
        PYTHON,
        "-c",
        f"import sys, benchmarks.gpu as gpu; gpu.{name}(*sys.argv[1:])",
        *arguments,
    ]


def execute(command: Command, seconds: float) -> tuple[bool, str]:
    """Whether the command succeeded in time, and its output. The checkout need not be installed."""
    paths = [str(ROOT), str(ROOT / "kernels"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
    # With a session of its own, so that a time-out also ends the workers that it started.
    how: dict[str, Any] = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "start_new_session": True,
    }
    try:
        process = subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **how)
    except FileNotFoundError:
        return False, f"{command[0]} is not installed\n"
    try:
        output, _ = process.communicate(timeout=seconds)
        return process.returncode == 0, output
    except subprocess.TimeoutExpired:
        pass
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return False, f"{process.communicate()[0]}\nStopped after {seconds} s\n"


def run(chosen: dict[str, Stage], log: Path) -> bool:
    log.write_text("")
    verdicts = []
    for name, (seconds, commands) in chosen.items():
        print(f"{name}...", flush=True)
        started = monotonic()
        with ThreadPoolExecutor() as pool:
            results = list(pool.map(execute, commands, [seconds] * len(commands)))
        for command, (_, output) in zip(commands, results, strict=True):
            with log.open("a") as file:
                file.write(f"==== {name}: {' '.join(command)}\n{output}\n")
            print(*output.splitlines()[-12:], sep="\n")
        verdicts.append((name, all(passed for passed, _ in results), monotonic() - started))
    print()
    for name, passed, taken in verdicts:
        print(f"{name:10}{'passed' if passed else 'FAILED':8}{taken:4.0f} s")
    print(f"The whole output is in {log}")
    return all(passed for _, passed, _ in verdicts)


def main(arguments: list[str] | None = None) -> None:
    names = list(stages(Path(), None))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stage", nargs="*", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--data", type=Path, help="clips to train on; synthetic ones by default")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu")
    given = parser.parse_args(arguments)
    if unknown := set(given.stage) - set(names):
        parser.error(f"there is no stage {', '.join(sorted(unknown))}")
    try:
        use_gpu(0)  # without one, the tests would pass on the emulator
    except CudaUnavailableError as error:
        sys.exit(str(error))
    given.out.mkdir(parents=True, exist_ok=True)
    every = stages(given.out.resolve(), given.data and given.data.resolve())
    if not run({name: every[name] for name in given.stage or names}, given.out / "gpu.log"):
        sys.exit(1)


if __name__ == "__main__":
    main()
