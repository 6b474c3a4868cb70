"""Running stages within a time limit, and saving each line of their output as it comes."""

import os
import shlex
import shutil
import signal
import subprocess
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from time import monotonic
from typing import NamedTuple

from benchmarks import ROOT

LOG, VERDICTS = "gpu.log", "verdicts.txt"
GRACE_SECONDS = 5  # after an interrupt, so that pytest can print its failures
LINES_SHOWN = 12  # of each command's output
# The name to install, where it is not the name to import.
DISTRIBUTIONS = {"cupy": "cupy-cuda13x (or 12x)", "cv2": "opencv-python-headless", "PIL": "pillow"}


class Stage(NamedTuple):
    share: float  # of the time, relative to the other stages
    commands: dict[str, list[str]]  # by name; they run in parallel
    packages: tuple[str, ...] = ()  # that the commands import


def missing(packages: Iterable[str], programs: Iterable[str] = ()) -> list[str]:
    absent = [DISTRIBUTIONS.get(name, name) for name in packages if not find_spec(name)]
    return sorted({*absent, *(program for program in programs if not shutil.which(program))})


def run(stages: dict[str, Stage], seconds: float, out: Path) -> bool:
    """Return whether every stage passed. A stage that lacks a package or program is skipped."""
    deadline, verdicts = monotonic() + seconds, {}
    out.mkdir(parents=True, exist_ok=True)
    (out / LOG).write_bytes(b"")

    def record_verdict(name: str, verdict: str) -> None:
        verdicts[name] = f"{name:10}{verdict}\n"
        (out / VERDICTS).write_text("".join(verdicts.values()), "utf-8")
        print(verdicts[name], flush=True)

    (out / VERDICTS).write_bytes(b"")
    for name, stage in stages.items():
        if absent := missing(stage.packages, (command[0] for command in stage.commands.values())):
            record_verdict(name, f"NOT RUN: it needs {', '.join(absent)}")
    waiting = {name: stage for name, stage in stages.items() if name not in verdicts}
    shares, passes = sum(stage.share for stage in waiting.values()), 0
    for name, stage in waiting.items():
        started = monotonic()
        limit = max(deadline - started, 0) * stage.share / shares
        shares -= stage.share
        print(f"{name}, for up to {limit:.0f} s...", flush=True)
        verdict = _run_in_parallel(stage.commands, started + limit, out / LOG)
        record_verdict(name, f"{verdict} after {monotonic() - started:.0f} s")
        passes += verdict == "passed"
    print(*verdicts.values(), f"The whole output is in {out / LOG}", sep="")
    return passes == len(stages)


def _run_in_parallel(commands: dict[str, list[str]], deadline: float, log: Path) -> str:
    with ExitStack() as stack:
        jobs = []
        for name, command in commands.items():
            jobs.append(_Job(name, command, log))
            stack.callback(jobs[-1].close)
        if not all([job.ends_by(deadline) for job in jobs]):
            for job in jobs:
                job.signal(signal.SIGINT)
            for job in jobs:
                job.ends_by(deadline + GRACE_SECONDS)
            return "OUT OF TIME"
        return "FAILED" if any(job.process.returncode for job in jobs) else "passed"


class _Job:
    """A running command. Its lines go to the log with its name before them."""

    def __init__(self, name: str, command: list[str], log: Path) -> None:
        self._name, self._log = name, log
        self._last_lines: deque[str] = deque(maxlen=LINES_SHOWN)
        self._save(f"$ {shlex.join(command)}")
        # The checkout need not be installed.
        paths = [str(ROOT), str(ROOT / "kernels"), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,  # so that a signal also reaches the workers that it starts
        )
        self._reader = Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            for line in output:
                self._save(line.rstrip("\n"))

    def _save(self, line: str) -> None:
        self._last_lines.append(line := f"{self._name} | {line}")
        with self._log.open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")

    def ends_by(self, deadline: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(deadline - monotonic())
        return self.process.returncode is not None

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        self._reader.join(1)  # with a timeout: a worker stuck on the GPU may keep the pipe open
        self.process.poll()
        print(*self._last_lines, sep="\n")
