"""A race: check that the engines' results agree, then time the engines in alternating turns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import median
from typing import Self

import cloudpickle

from benchmarks.engines import ENGINES, OWN, Engine
from benchmarks.harness.agreement import DisagreementError, compare, has_kinks
from benchmarks.harness.arithmetic import multiply_adds
from benchmarks.harness.lane import EngineError, WorkerProcess
from benchmarks.harness.results import Entry, Row
from benchmarks.workload import Workload, noise
from tinylip_kernels import Array

ROUNDS = 6  # each engine has one turn in each
RETRIES = 3  # of a failed check of the gradients, each on a slightly different input
FAR_SLOWER = 2  # an engine this many times slower than the best peer gets no extra time


class Track:
    """Runs races. It keeps a worker process for each engine until the `with` block ends."""

    def __init__(self, engines: Sequence[Engine], threads: int, avx2: bool = False) -> None:
        self.engines, self.threads, self.avx2 = list(engines), threads, avx2
        self.workers: dict[str, WorkerProcess] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self.workers:
            self.workers.popitem()[1].close()

    def race(self, name: str, workload: Workload, seconds: float) -> Row:
        """Time each engine for about `seconds`."""
        if clash := workload.own.keys() & ENGINES.keys():
            raise ValueError(f"{clash.pop()!r} is an engine's name: give your kernel another")
        engines = [engine for engine in self.engines if not workload.has(*engine.skipped_layers)]
        engines += [Engine(own, OWN, options={"name": own}, peer=False) for own in workload.own]
        row = first = self._check(name, workload, engines)
        # One near tie at a ReLU or max pool of a small layer can exceed any useful tolerance.
        # A slightly different input breaks the tie, whereas a bug in a kernel still shows.
        for seed in range(RETRIES if has_kinks(workload) else 0):
            if any(e.failure.startswith("refused: the gradient") for e in row.entries.values()):
                nudged = workload.x * (1 + 1e-3 * noise(*workload.x.shape, seed=seed + 1))
                row = self._check(name, replace(workload, x=nudged), engines)
        for engine, entry in row.entries.items():
            entry.first_call = first.entries[engine].first_call
        self._time(row, seconds)
        return row

    def _check(self, title: str, workload: Workload, engines: list[Engine]) -> Row:
        """Compare with the judge: the first peer that runs the workload, or else the reference."""
        entries = {engine.name: Entry(engine.peer, engine.device) for engine in engines}
        row, pickled = Row(title, entries, multiply_adds(workload)), cloudpickle.dumps(workload)
        results: dict[str, dict[str, Array]] = {}
        for engine in engines:
            with _recording_failure(row.entries[engine.name]) as entry:
                loaded = self._worker(engine).ask("load", pickled)
                results[engine.name], entry.first_call, entry.variant = loaded
        factors = {engine.name: engine.tolerance_factor for engine in engines}
        judges = (name for name in results if row.entries[name].peer and factors[name] == 1)
        row.judge = next(judges, "reference")
        expected = results.pop(row.judge, None)
        for name, got in results.items():
            with _recording_failure(row.entries[name]) as entry:
                expected = expected or self._worker(ENGINES["reference"]).ask("load", pickled)[0]
                entry.error = compare(workload, got, expected, factors[name])
        return row

    def _time(self, row: Row, seconds: float) -> None:
        order = [name for name, entry in row.entries.items() if not entry.failure]
        turns: dict[str, list[list[float]]] = {name: [] for name in order}  # each call's seconds
        for _ in range(ROUNDS):
            for name in order:
                if row.entries[name].failure or _is_too_slow(row, turns, name, seconds):
                    continue
                with _recording_failure(row.entries[name]):
                    if not turns[name]:
                        self.workers[name].ask("reset_peak_memory")
                    times = self.workers[name].ask("time_calls", seconds / ROUNDS)
                    turns[name].append(times[1:] or times)  # the first call refills the caches
            order.reverse()  # so that a drift in the machine's speed favours no engine
        for name in order:
            if not row.entries[name].failure:
                row.entries[name].record(turns[name])
                if row.entries[name].device == "cpu":
                    row.entries[name].memory = self.workers[name].ask("peak_memory")

    def _worker(self, engine: Engine) -> WorkerProcess:
        """The engine's process. One that has died is replaced."""
        if engine.name in self.workers and self.workers[engine.name].process.poll() is not None:
            self.workers.pop(engine.name).close()
        if engine.name not in self.workers:
            self.workers[engine.name] = WorkerProcess(engine, self.threads, self.avx2)
        return self.workers[engine.name]


def _is_too_slow(row: Row, turns: dict[str, list[list[float]]], name: str, seconds: float) -> bool:
    """Whether this engine has used up its `seconds`, and is far slower than the best peer."""
    best = {engine: min(map(median, done)) for engine, done in turns.items() if done}
    best_peer = min((best[engine] for engine in best if row.entries[engine].peer), default=0)
    return sum(map(sum, turns[name])) > seconds and best[name] > FAR_SLOWER * best_peer > 0


@contextmanager
def _recording_failure(entry: Entry) -> Iterator[Entry]:
    try:
        yield entry
    except DisagreementError as error:
        entry.failure = f"refused: {error}"
    except EngineError as error:
        entry.failure = f"failed: {error}"
