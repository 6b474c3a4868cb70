"""The worker process: it runs one engine, and answers the requests of a `WorkerProcess`."""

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
        gc.freeze()  # or each garbage collection would visit every imported object

    def load(self, pickled: bytes) -> tuple[dict[str, Array], float, str]:
        """Pick the fastest variant. Return its results, its first call's seconds, and its name."""
        vars(self).pop("runner", None)  # frees the last workload
        self.baseline = memory.reset_peak()
        workload: Workload = pickle.loads(pickled)
        variants = self.module.variants(workload, **self.options)
        trials = [self._try(name, build, len(variants) > 1) for name, build in variants.items()]
        _, variant, first_call, results, self.runner = min(trials, key=lambda trial: trial[0])
        if (without_dropout := workload.without_dropout()) is not workload:
            checked = self.module.variants(without_dropout, **self.options)[variant]()
            results = checked.read(checked.call())
        return results, first_call, variant

    def _try(self, name: str, build: Any, has_alternatives: bool) -> tuple[Any, ...]:
        started = perf_counter()
        self.runner = build()
        result = self.runner.call()
        if self.runner.wait:
            self.runner.wait()
        first_call = perf_counter() - started
        results = {key: array.copy() for key, array in self.runner.read(result).items()}
        seconds = min(self.time_calls(TRIAL_SECONDS, calls=2)) if has_alternatives else 0
        return seconds, name, first_call, results, self.runner

    def reset_peak_memory(self) -> None:
        """Leave the check, the compiler and the slower variants out of the peak memory."""
        memory.reset_peak()
        self.time_calls(0)  # so that page faults happen before the timing

    def time_calls(self, seconds: float, calls: int = 1) -> list[float]:
        """The time of each call that starts within `seconds`, and of at least `calls`."""
        (call, _, wait), ticks = self.runner, [perf_counter()]
        while ticks[-1] - ticks[0] < seconds or len(ticks) <= calls:
            call()
            if wait:
                wait()
            ticks.append(perf_counter())
        return [end - start for start, end in pairwise(ticks)]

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
