"""The commands that users type, each timed from the start of a new process to its end."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from subprocess import PIPE

from benchmarks.engines import environment
from benchmarks.harness import stopwatch
from benchmarks.harness.lane import EngineError, launch
from benchmarks.harness.results import Entry, Row
from benchmarks.harness.track import Track
from benchmarks.suites.models import classifying
from tinylip.lipreading import build_model, load_run
from tinylip.lipreading.data import render_words
from tinylip.lipreading.video.files import is_video

MODEL, BATCH, EPOCHS = "cnn3d", 32, 4
Arguments = list[str | Path | int]


class Interfaces:
    """Works on the videos in `source` or, without any, on synthetic clips of a mouth."""

    def __init__(self, track: Track, seconds: float, source: Path | None, scratch: Path) -> None:
        self.track, self.seconds, self.source, self.scratch = track, seconds, source, scratch
        self.crop = "face" if source else "none"

    def rows(self, wanted: Callable[[str], bool]) -> Iterator[Row]:
        measures: dict[str, Callable[[], dict[str, Entry]]] = {
            "import": self._imports,
            "gradcheck": lambda: self._command("gradcheck"),
            "prepare": lambda: {"tinylip": self._prepared[1]},
            f"train, {EPOCHS} epochs": lambda: {"tinylip": self._trained[1]},
            "train, one epoch": self._epoch,
            "evaluate": lambda: self._command("evaluate", self._trained[0]),
            "predict": lambda: self._command("predict", self._trained[0], self._video),
        }
        for name in filter(wanted, measures):
            try:
                yield Row(name, measures[name]())
            except EngineError as error:
                yield Row(name, {"tinylip": Entry(False, failure=f"failed: {error}")})

    def _command(self, *arguments: str | Path) -> dict[str, Entry]:
        return {"tinylip": self._measure(["-m", "tinylip", *arguments], repeat=True)}

    def _imports(self) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        for name in "tinylip", "torch", "jax":
            if any(engine.name == name for engine in self.track.engines):
                entry = self._measure(["-c", f"import {name}"], repeat=True)
                entries[name] = replace(entry, peer=name != "tinylip")
        return entries

    @cached_property
    def _videos(self) -> Path:
        return self.source or render_words(self.scratch / "videos")

    @cached_property
    def _video(self) -> Path:
        if video := min(filter(is_video, self._videos.rglob("*")), default=None):
            return video
        raise EngineError(f"there is no video file in {self._videos}")

    @cached_property
    def _prepared(self) -> tuple[Path, Entry]:
        out = self.scratch / "data"
        return out, self._measure(
            ["-m", "tinylip", "prepare", self._videos, "--out", out, "--crop", self.crop]
        )

    @cached_property
    def _trained(self) -> tuple[Path, Entry]:
        out = self.scratch / "run"
        options: Arguments = [
            "--model",
            MODEL,
            "--batch-size",
            BATCH,
            "--epochs",
            EPOCHS,
            "--patience",
            0,
        ]
        return out, self._measure(
            ["-m", "tinylip", "train", self._prepared[0], "--out", out, *options]
        )

    def _epoch(self) -> dict[str, Entry]:
        """A whole epoch, with its batching and validation, beside each engine's steps alone."""
        run, epoch = load_run(self._trained[0]), Entry(peer=False)
        epoch.record([[row["seconds"]] for row in run.history[1:]])  # the first loads the kernels
        model = build_model(MODEL, run.clip_shape, len(run.labels))
        workload = classifying(model, (BATCH, *run.clip_shape, 1))
        steps, entries = len(run.split["train"]) / BATCH, {"tinylip": epoch}
        for name, entry in self.track.race("steps", workload, self.seconds).entries.items():
            bare = Entry(entry.peer, entry.device, entry.failure, spread=entry.spread)
            bare.median = entry.median and entry.median * steps
            entries["bare steps" if name == "tinylip" else name] = bare
        return entries

    def _measure(self, arguments: Arguments, repeat: bool = False) -> Entry:
        """When repeating, the first run is left out: it warms the caches on disk."""
        entry, runs = Entry(peer=False), [self._run(arguments)]
        while repeat and (len(runs) < 2 or sum(seconds for seconds, _ in runs[1:]) < self.seconds):
            runs.append(self._run(arguments))
        entry.record([[seconds] for seconds, _ in runs[repeat:]])
        entry.memory = runs[-1][1]
        return entry

    def _run(self, arguments: Arguments) -> tuple[float, int]:
        threads, avx2 = self.track.threads, self.track.avx2
        command = ["-S", "-P", stopwatch.__file__, sys.executable, *map(str, arguments)]
        process = launch(
            command, threads, environment(threads, avx2), stdout=PIPE, stderr=PIPE, text=True
        )
        output, errors = process.communicate()
        if process.returncode:
            raise EngineError(errors.strip().rpartition("\n")[2])
        seconds, memory = output.split()
        return float(seconds), int(memory)
