"""The race's handle on a worker. Between its turns the worker is stopped, threads and all."""

import os
import signal
import subprocess
import sys
from multiprocessing import Pipe
from typing import Any

from benchmarks import ROOT
from benchmarks.engines import Engine, environment


class EngineError(Exception):
    pass


def launch(command: list[str], threads: int, env: dict[str, str], **options: Any) -> Any:
    """Start Python on the first `threads` processors: XLA heeds no other limit."""
    paths = os.pathsep.join(map(str, [ROOT, ROOT / "kernels", *sys.path]))
    pinning = hasattr(os, "sched_setaffinity")
    if pinning:
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(allowed)[:threads])  # for the child to inherit
    try:
        env = env | {"PYTHONPATH": paths}
        return subprocess.Popen([sys.executable, *command], env=env, **options)
    finally:
        if pinning:
            os.sched_setaffinity(0, allowed)


class Lane:
    def __init__(self, engine: Engine, threads: int, avx2: bool) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = launch(
                ["-m", "benchmarks.harness.worker", str(theirs.fileno())],
                threads,
                environment(threads, avx2) | dict(engine.environment),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a kernel prints stays out of the report
                process_group=0,  # so that it is hung up, even while stopped, if the race is killed
            )
        self.connection.send(("start", (engine,)))

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def ask(self, method: str, *arguments: Any) -> Any:
        """Wake the worker for one call of a `Worker` method."""
        self.process.send_signal(signal.SIGCONT)
        self.connection.send((method, arguments))
        return self.answer()

    def answer(self) -> Any:
        try:
            succeeded, value = self.connection.recv()
        except (EOFError, ConnectionError):
            raise EngineError(f"its process ended with status {self.process.wait()}") from None
        # Thread pools spin for a while after their last job, which would slow the next engine.
        self.process.send_signal(signal.SIGSTOP)
        if not succeeded:
            raise EngineError(value)
        return value

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()
