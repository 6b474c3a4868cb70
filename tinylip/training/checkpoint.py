"""A checkpoint: everything that training needs to resume as if it had never stopped."""

import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tinylip.errors import InputError
from tinylip.training.storage import load_arrays, save_arrays
from tinylip_kernels import Array

VERSION = 1
LONGEST_SECONDS = 60  # between checkpoints, however long an epoch is
OVERHEAD = 0.02  # with short epochs, saving takes at most this fraction of the time

Groups = dict[str, dict[str, Array]]  # such as "optimizer", each with its named arrays


@dataclass
class Position:
    """How far training has come, in plain numbers."""

    phase: int = 0
    epoch: int = 0  # finished in this phase
    step: int = 0  # finished in this epoch
    seconds: float = 0.0  # spent on this epoch
    stale: int = 0  # epochs without improvement
    history: list[dict[str, Any]] = field(default_factory=list)
    lr: float = 0.0  # as the user set it, who may lower it for a resumed run
    schedule: dict[str, Any] = field(default_factory=dict)
    random: dict[str, Any] = field(default_factory=dict)


class Checkpoint:
    """One file, which is replaced atomically. With no path, nothing is saved."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.saved_at, self.save_seconds = time.monotonic(), 0.0

    def due(self, epoch_ended: bool) -> bool:
        wait = (
            min(self.save_seconds / OVERHEAD, LONGEST_SECONDS) if epoch_ended else LONGEST_SECONDS
        )
        return self.path is not None and time.monotonic() - self.saved_at >= wait

    def save(self, position: Position, groups: Mapping[str, Mapping[str, Array]]) -> None:
        if self.path is None:
            return
        started = time.monotonic()
        flat = {f"{group}/{name}": x for group in groups for name, x in groups[group].items()}
        save_arrays(self.path, flat, {"version": VERSION, "position": asdict(position)})
        self.saved_at = time.monotonic()
        self.save_seconds = self.saved_at - started

    def load(self) -> tuple[Position, Groups]:
        """Where training stopped, or the very start."""
        if self.path is None or not self.path.exists():
            return Position(), {}
        flat, notes = load_arrays(self.path)
        if not isinstance(notes, dict) or "position" not in notes:
            raise InputError(f"{self.path} is not a checkpoint")
        if notes["version"] > VERSION:
            raise InputError(f"{self.path} was written by a newer tinylip. Upgrade to resume it")
        groups: Groups = {}
        for key, array in flat.items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = array
        return Position(**notes["position"]), groups


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Turn Ctrl-C, or a scheduler's SIGTERM, into a request to stop. A second one interrupts."""
    requested = threading.Event()

    def on_signal(*_: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    main = threading.current_thread() is threading.main_thread()  # only it may set handlers
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    old_handlers = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)
