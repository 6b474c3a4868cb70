"""What a race found. Times are in seconds and memory is in bytes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Entry:
    """One engine on one workload. It has either times or a `failure`."""

    peer: bool
    failure: str = ""
    variant: str = ""
    error: float | None = None
    first_call: float | None = None
    memory: int | None = None
    calls: int = 0
    median: float | None = None
    spread: float | None = None
    turns: list[float] = field(default_factory=list)

    def record(self, turns: list[list[float]]) -> None:
        """The spread is half the range between the quartiles, as a share of the median."""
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

    @property
    def fastest_peer(self) -> str | None:
        peers = [name for name in self.times if self.entries[name].peer]
        return min(peers, key=self.times.__getitem__, default=None)

    def speedup(self, engine: str) -> float | None:
        """How many times as fast as the fastest peer `engine` is."""
        if self.fastest_peer is None or engine not in self.times:
            return None
        return self.times[self.fastest_peer] / self.times[engine]

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Row:
        entries = {name: Entry(**entry) for name, entry in stored["entries"].items()}
        return cls(**stored | {"entries": entries})
