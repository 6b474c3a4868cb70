"""What a race found. Times are in seconds and memory is in bytes."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np


@dataclass
class Entry:
    """One engine on one workload. It has either times or a `failure`."""

    peer: bool
    device: str = "cpu"
    failure: str = ""
    variant: str = ""
    error: float | None = None  # relative to the judge's results
    first_call: float | None = None
    memory: int | None = None
    calls: int = 0
    median: float | None = None
    spread: float | None = None  # half the interquartile range, as a fraction of the median
    turns: list[float] = field(default_factory=list)  # the median of each turn

    def record(self, turns: list[list[float]]) -> None:
        """`turns` holds the time of each call in each of the engine's turns."""
        times = np.concatenate(turns)
        low, self.median, high = map(float, np.percentile(times, [25, 50, 75]))
        self.spread = (high - low) / 2 / self.median if len(times) > 2 else None
        self.calls, self.turns = len(times), [float(np.median(turn)) for turn in turns]


@dataclass
class Row:
    name: str
    entries: dict[str, Entry]
    multiply_adds: int = 0
    judge: str = ""  # the engine that the others were checked against

    @property
    def times(self) -> dict[str, float]:
        return {name: entry.median for name, entry in self.entries.items() if entry.median}

    def baseline(self, engine: str) -> str | None:
        """The fastest peer that ran on the same device as `engine`."""
        device, entries = self.entries[engine].device, self.entries
        peers = [n for n in self.times if entries[n].peer and entries[n].device == device]
        return min(peers, key=self.times.__getitem__, default=None)

    def speedup(self, engine: str) -> float | None:
        """The baseline's time divided by this engine's."""
        baseline = engine in self.times and self.baseline(engine)
        return self.times[baseline] / self.times[engine] if baseline else None


@dataclass
class Report:
    """One suite's rows. `peak` is the measured multiply-adds a second, on all `threads`.

    `disturbance` is the share of the machine that other programs used meanwhile. It is None until
    the suite is finished.
    """

    suite: str
    command: str
    threads: int
    avx2: bool
    peak: float
    machine: dict[str, Any]
    rows: list[Row] = field(default_factory=list)
    disturbance: float | None = None

    @property
    def finished(self) -> bool:
        return self.disturbance is not None

    @property
    def label(self) -> str:
        """Such as "steps-1-thread-avx2". It names the report's files, and its place in the docs."""
        label = self.suite
        if self.threads < self.machine["cores"]:
            label += f"-{self.threads}-thread{'s' * (self.threads > 1)}"
        return f"{label}-avx2" if self.avx2 else label

    @property
    def engines(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.entries))

    @property
    def contenders(self) -> list[str]:
        """The engines that have a speed-up to show: ours, and the user's own kernels."""
        ours = {n for row in self.rows for n, entry in row.entries.items() if not entry.peer}
        return [name for name in self.engines if name in ours and self.speedups(name)]

    @property
    def has_baselines(self) -> bool:
        """Whether most rows have a peer, so that a chart or a mean of speed-ups is useful."""
        return any(2 * len(self.speedups(name)) > len(self.rows) for name in self.contenders)

    def speedups(self, engine: str) -> dict[str, float]:
        return {row.name: ratio for row in self.rows if (ratio := row.speedup(engine))}

    def share_of_peak(self, row: Row, engine: str) -> float | None:
        if row.multiply_adds and engine in row.times and row.entries[engine].device == "cpu":
            return row.multiply_adds / row.times[engine] / self.peak
        return None

    def to_dict(self) -> dict[str, Any]:
        stored = asdict(self)
        for row, plain in zip(self.rows, stored["rows"], strict=True):
            for name, entry in plain["entries"].items():
                entry["speedup"] = None if entry["peer"] else row.speedup(name)
                entry["share_of_peak"] = self.share_of_peak(row, name)
        return stored
