"""What training shows on standard error: a line for each epoch and, on a terminal, a bar."""

import sys
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Self

LINE_SECONDS = 1.0  # epochs that follow each other faster than this are not all printed


class Display:
    """The progress of one training phase, which starts at step `done` of `total`."""

    def __init__(self, name: str, epochs: int, done: int, total: int, shown: bool) -> None:
        self.name, self.epochs, self.shown = name, epochs, shown
        self.done, self.total, self.printed_at = done, total, time.monotonic()
        # (time, step) at the first report. Estimating from there leaves out the time to compile.
        self.first: tuple[float, int] | None = None
        self.bar: Any = None

    def __enter__(self) -> Self:
        if self.shown and sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            self.bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
                progress.TextColumn("left"),
                console=Console(stderr=True, soft_wrap=True),
                transient=True,
                refresh_per_second=2,
            )
            self.task = self.bar.add_task(self.name, total=self.total, completed=self.done)
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar:
            self.bar.stop()

    def advance(self, done: int, epoch: int, loss: float) -> None:
        self.done, self.first = done, self.first or (time.monotonic(), done)
        if self.bar:
            text = f"{self.name}: epoch {epoch}/{self.epochs}, loss {loss:.3f}"
            self.bar.update(self.task, completed=done, description=text)

    def epoch(self, row: Mapping[str, Any], last: bool) -> None:
        now = time.monotonic()
        if not (last or row["epoch"] == 1 or now - self.printed_at >= LINE_SECONDS):
            return
        self.printed_at = now
        parts = [f"{self.name} {row['epoch']:>{len(str(self.epochs))}}/{self.epochs}"]
        for side in "train", "validation":
            if metrics := [_metric(*each) for each in row[side].items()]:
                parts.append(f"{side} {', '.join(metrics)}")
        parts.append(f"{row['seconds']:.1f} s")
        if not last and self.first and self.done > self.first[1]:
            left = (now - self.first[0]) * (self.total - self.done) / (self.done - self.first[1])
            parts[-1] += f", {timedelta(seconds=round(left))} left"
        self.say(" | ".join(parts))

    def say(self, text: str) -> None:
        if self.shown:
            print(text, file=sys.stderr, flush=True)  # Rich moves this above the bar


def _metric(name: str, value: float) -> str:
    return f"{name} {value:.1%}" if name in ("accuracy", "wer", "cer") else f"{name} {value:.3f}"
