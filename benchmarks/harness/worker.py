"""One engine in a process of its own, doing what the race asks of it."""

import gc
import pickle
import sys
import traceback
from importlib import import_module
from itertools import pairwise
from multiprocessing.connection import Connection
from time import perf_counter
from typing import Any

from benchmarks.engines import Engine, Runner
from benchmarks.harness import memory
from benchmarks.workload import Workload
from tinylip_kernels import Array

TRIAL_SECONDS = 0.02  # for each variant of an engine, after its first call


class Worker:
    runner: Runner

    def start(self, engine: Engine) -> None:
        self.module, self.options = import_module(engine.module), engine.options
        self.module.start(**self.options)
        gc.freeze()  # or each collection would walk all that was imported

    def load(self, pickled: bytes) -> tuple[dict[str, Array], float, str]:
        """Make ready to race. Returns the results, the first call's seconds, and the variant."""
        vars(self).pop("runner", None)
        self.baseline = memory.settle()
        workload: Workload = pickle.loads(pickled)
        variants = self.module.variants(workload, **self.options)
        trials = [self._try(name, build, len(variants) > 1) for name, build in variants.items()]
        _, variant, first_call, results, self.runner = min(trials, key=lambda trial: trial[0])
        if (repeatable := workload.repeatable()) is not workload:
            checked = self.module.variants(repeatable, **self.options)[variant]()
            results = checked.read(checked.call())
        return results, first_call, variant

    def _try(self, name: str, build: Any, contested: bool) -> tuple[Any, ...]:
        started = perf_counter()
        self.runner = build()
        result = self.runner.call()
        if self.runner.wait:
            self.runner.wait()
        first_call = perf_counter() - started
        results = {key: array.copy() for key, array in self.runner.read(result).items()}
        seconds = min(self.turn(TRIAL_SECONDS, calls=2)) if contested else 0
        return seconds, name, first_call, results, self.runner

    def settle(self) -> None:
        """Leave the check, the compiler and the slower variants out of the peak memory."""
        memory.settle()
        self.turn(0)  # faults the pages back in, off the clock

    def turn(self, seconds: float, calls: int = 1) -> list[float]:
        """The time of each call that starts within `seconds`, and of at least `calls`."""
        (call, _, wait), marks = self.runner, [perf_counter()]
        while marks[-1] - marks[0] < seconds or len(marks) <= calls:
            call()
            if wait:
                wait()
            marks.append(perf_counter())
        return [end - start for start, end in pairwise(marks)]

    def peak_memory(self) -> int | None:
        return memory.peak_above(self.baseline)


def serve(connection: Connection) -> None:
    worker = Worker()
    while True:
        method, arguments = connection.recv()
        try:
            connection.send((True, getattr(worker, method)(*arguments)))
        except Exception as error:  # one engine's failure is a result, and the race goes on
            if not isinstance(error, NotImplementedError):
                traceback.print_exc()
            connection.send((False, f"{type(error).__name__}: {error}".splitlines()[0]))


if __name__ == "__main__":
    try:
        serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):  # the race is over
        sys.exit()
