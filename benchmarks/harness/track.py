"""A race: check every engine against a judge, then time those that agree in alternating turns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import median
from typing import Self

import cloudpickle

from benchmarks.engines import ENGINES, OWN, Engine
from benchmarks.harness.agreement import DisagreementError, compare, has_kinks
from benchmarks.harness.arithmetic import multiply_adds
from benchmarks.harness.lane import EngineError, Lane
from benchmarks.harness.results import Entry, Row
from benchmarks.workload import Workload, noise
from tinylip_kernels import Array

ROUNDS, NUDGES = 6, 3
HOPELESS = 2  # an engine this many times slower than the best peer gets no time beyond its share


class Track:
    """Keeps a process for each engine, from its first workload to the end of the `with` block."""

    def __init__(self, engines: Sequence[Engine], threads: int, avx2: bool = False) -> None:
        self.engines, self.threads, self.avx2 = list(engines), threads, avx2
        self.lanes: dict[str, Lane] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self.lanes:
            self.lanes.popitem()[1].close()

    def race(self, name: str, workload: Workload, seconds: float) -> Row:
        """Time each engine for about `seconds`."""
        if clash := workload.own.keys() & ENGINES.keys():
            raise ValueError(f"{clash.pop()!r} is an engine's name: give your kernel another")
        engines = [engine for engine in self.engines if not workload.has(*engine.sits_out)]
        engines += [Engine(own, OWN, options={"name": own}, peer=False) for own in workload.own]
        row = first = self._check(name, workload, engines)
        # One near tie in a small, late layer can exceed any useful tolerance. Nudging the input
        # breaks the tie, whereas a fault in a kernel stays.
        for seed in range(NUDGES if has_kinks(workload) else 0):
            if any(e.failure.startswith("refused: the gradient") for e in row.entries.values()):
                nudged = workload.x * (1 + 1e-3 * noise(*workload.x.shape, seed=seed + 1))
                row = self._check(name, replace(workload, x=nudged), engines)
        for engine, entry in row.entries.items():
            entry.first_call = first.entries[engine].first_call
        self._time(row, seconds)
        return row

    def _check(self, title: str, workload: Workload, engines: list[Engine]) -> Row:
        """The judge is the first peer that can do the workload, or else the NumPy reference."""
        entries = {engine.name: Entry(engine.peer, engine.device) for engine in engines}
        row, pickled = Row(title, entries, multiply_adds(workload)), cloudpickle.dumps(workload)
        results: dict[str, dict[str, Array]] = {}
        for engine in engines:
            with _noting_failure(row.entries[engine.name]) as entry:
                loaded = self._lane(engine).ask("load", pickled)
                results[engine.name], entry.first_call, entry.variant = loaded
        slack = {engine.name: engine.slack for engine in engines}
        judges = (name for name in results if row.entries[name].peer and slack[name] == 1)
        row.judge = next(judges, "reference")
        expected = results.pop(row.judge, None)
        for name, got in results.items():
            with _noting_failure(row.entries[name]) as entry:
                expected = expected or self._lane(ENGINES["reference"]).ask("load", pickled)[0]
                entry.error = compare(workload, got, expected, slack[name])
        return row

    def _time(self, row: Row, seconds: float) -> None:
        turns: dict[str, list[list[float]]] = {
            n: [] for n, e in row.entries.items() if not e.failure
        }
        order = list(turns)
        for _ in range(ROUNDS):
            for name in order:
                if row.entries[name].failure or _out_of_contention(row, turns, name, seconds):
                    continue
                with _noting_failure(row.entries[name]):
                    if not turns[name]:
                        self.lanes[name].ask("settle")
                    times = self.lanes[name].ask("turn", seconds / ROUNDS)
                    turns[name].append(times[1:] or times)  # the first call refills the caches
            order.reverse()  # so that a drift in the machine's speed favours nobody
        for name in order:
            if not row.entries[name].failure:
                row.entries[name].record(turns[name])
                if row.entries[name].device == "cpu":
                    row.entries[name].memory = self.lanes[name].ask("peak_memory")

    def _lane(self, engine: Engine) -> Lane:
        if engine.name in self.lanes and not self.lanes[engine.name].alive:
            self.lanes.pop(engine.name).close()
        if engine.name not in self.lanes:
            lane = self.lanes[engine.name] = Lane(engine, self.threads, self.avx2)
            try:
                lane.answer()
            except EngineError:
                self.lanes.pop(engine.name).close()
                raise
        return self.lanes[engine.name]


def _out_of_contention(
    row: Row, turns: dict[str, list[list[float]]], name: str, seconds: float
) -> bool:
    best = {engine: min(map(median, done)) for engine, done in turns.items() if done}
    to_beat = min((best[engine] for engine in best if row.entries[engine].peer), default=0)
    return sum(map(sum, turns[name])) > seconds and best[name] > HOPELESS * to_beat > 0


@contextmanager
def _noting_failure(entry: Entry) -> Iterator[Entry]:
    try:
        yield entry
    except DisagreementError as error:
        entry.failure = f"refused: {error}"
    except EngineError as error:
        entry.failure = f"failed: {error}"
