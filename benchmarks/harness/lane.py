"""Starting an engine's worker process, and sending it requests."""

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
    """Start Python on the first `threads` cores: CPU affinity is the only limit that XLA obeys."""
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


class WorkerProcess:
    """Runs worker.py for one engine. Between requests the process is stopped with SIGSTOP."""

    def __init__(self, engine: Engine, threads: int, avx2: bool) -> None:
        self.connection, child_end = Pipe()
        with child_end:
            self.process = launch(
                ["-m", "benchmarks.harness.worker", str(child_end.fileno())],
                threads,
                environment(threads, avx2) | dict(engine.environment),
                pass_fds=[child_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a kernel prints stays out of the report
                process_group=0,  # so that killing the race sends it SIGHUP, even while stopped
            )
        try:
            self.ask("start", engine)
        except BaseException:
            self.close()
            raise

    def ask(self, method: str, *arguments: Any) -> Any:
        """Wake the process for one call of a `Worker` method, and return its result."""
        self.process.send_signal(signal.SIGCONT)
        try:
            self.connection.send((method, arguments))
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
