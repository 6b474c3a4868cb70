"""A trained model with all that it needs to read video, and its folder on disk.

    run.json                format, version, model, labels, preprocessing, options, checksums
    weights.safetensors     the weights that training kept
    split.safetensors       the fingerprints of the clips on each side of the split
    footage.safetensors     what the clips that it learned from show, to recognise their copies
    history.json            each epoch's figures
    evaluation.json, curves.png, confusion.png      the results, for people
    checkpoint.safetensors  only until training has finished

Nothing in them can run code. run.json is written first, and again last to say "finished".
"""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from math import inf, prod
from pathlib import Path
from typing import Any

from tinylip import nn
from tinylip.autograd import no_grad
from tinylip.errors import InputError, listing
from tinylip.lipreading.clips import ClipShape
from tinylip.lipreading.data import Dataset
from tinylip.lipreading.data.dataset import count
from tinylip.lipreading.data.footage.overlap import Footage
from tinylip.lipreading.models import recipe_for
from tinylip.lipreading.options import checked_options
from tinylip.lipreading.recipe import Recipe
from tinylip.lipreading.tasks import Evaluation
from tinylip.lipreading.video import Preprocessing
from tinylip.random import preserved
from tinylip.tensor import Tensor
from tinylip.training.examples import Batch, Examples
from tinylip.training.fit import History, arrays_of
from tinylip.training.storage import PARTIAL, load_arrays, save_arrays, write_json
from tinylip_kernels import Array
from tinylip_kernels.backends import to_device

FORMAT, VERSION = "tinylip run", 1
MANIFEST, WEIGHTS, SPLIT = "run.json", "weights.safetensors", "split.safetensors"
HISTORY, EVALUATION, CHECKPOINT = "history.json", "evaluation.json", "checkpoint.safetensors"
FOOTAGE, CURVES, REPORT, LOCK = "footage.safetensors", "curves.png", "report.html", ".lock"
RESULTS = CHECKPOINT, WEIGHTS, SPLIT, FOOTAGE, HISTORY, EVALUATION, CURVES, "confusion.png", REPORT
ORIGIN = {"path": str, "source": str, "rest": float, "split": str, "identity": int}
SIDES = "train", "validation", "test"
ANSWERS = "model", "clip_shape", "labels", "preprocessing", "temperature"  # depend on these
MOST_PIXELS = 1 << 26  # in one input clip


@dataclass(eq=False)
class Run:
    """A model, its words, and the way that its clips are made.

    Attributes:
        longest_clip: the frames in the longest training clip.
        options: what `train` was asked for.
        origin: where the data was, and how it was split.
        split: fingerprints of the "train", "validation" and "test" clips, and of those
            "inherited" from the run that this one started from.
        temperature: logits are divided by it, to make probabilities that are as sure as they
            are right.
        evaluation: the results on the test clips, straight after training.
        speakers: those that it was trained on, or None if an early release did not note them.
        footage: of the clips that it learned from. A loaded run reads it in `seen_footage`.
    """

    recipe: Recipe = field(repr=False)
    model: nn.Module = field(repr=False)
    clip_shape: ClipShape
    labels: tuple[str, ...] = field(repr=False)
    preprocessing: Preprocessing = field(repr=False)
    longest_clip: int
    options: dict[str, Any] = field(repr=False)
    origin: dict[str, Any] = field(repr=False)
    split: dict[str, Array] = field(repr=False)
    temperature: float = 1.0
    history: History = field(default_factory=list, repr=False)
    path: Path | None = None
    evaluation: Evaluation | None = field(default=None, repr=False)
    speakers: tuple[str, ...] | None = field(default=None, repr=False)
    footage: Footage | None = field(default=None, repr=False)

    @property
    def device(self) -> str:
        return self.model.parameters()[0].device

    def logits(self, clips: list[Array]) -> Array:
        """The model's outputs for uint8 clips (T, H, W) of any length, before calibration."""
        return self._forward(self.recipe.batch(clips, self.clip_shape))

    def logits_of(self, data: Dataset, indices: Array, batch_size: int = 32) -> Iterator[Array]:
        """The same for clips of a data set, a batch at a time."""

        def read(rows: Array) -> Batch:
            return self.recipe.batch([data.clip(i) for i in indices[rows]], self.clip_shape)

        return map(self._forward, Examples(len(indices), read).in_order(batch_size))

    def _forward(self, batch: Batch) -> Array:
        device = self.device
        with no_grad():
            logits = self.model.eval()(*(Tensor.wrap(to_device(x, device)) for x in batch))
        return to_device(logits.data, "cpu")

    def seen_footage(self) -> Footage | None:
        """None if the run was stored without it."""
        if self.footage is None and self.path and (self.path / FOOTAGE).exists():
            checksum = read_manifest(self.path).get("checksums", {}).get(FOOTAGE)
            if checksum is not None:
                self.footage = Footage(**load_arrays(self.path / FOOTAGE, checksum)[0])
        return self.footage

    def facts(self) -> dict[str, str]:
        """A description for people."""
        size, video = sum(x.size for x in self.model.parameters()), self.preprocessing
        sides = (f"{len(self.split[side]):,} {side}" for side in SIDES)
        seconds = sum(row["seconds"] for row in self.history)
        return {
            "model": f"{self.recipe.name}, {size:,} parameters",
            "input": "{} frames of {}x{}".format(*self.clip_shape),
            "video": f"crop {video.crop}, {video.fps:g} frames a second",
            "labels": f"{len(self.labels):,}: {listing(self.labels, 60)}",
            "data": str(self.origin["source"]),
            "split": f"{self.origin['split']}: {', '.join(sides)}",
            "options": ", ".join(f"{name} {value}" for name, value in self.options.items()),
            "training": f"{count(len(self.history), 'epoch')} in {seconds:.0f} s",
        }

    def manifest(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "finished": False,
            "model": self.recipe.name,
            "clip_shape": list(self.clip_shape),
            "labels": list(self.labels),
            "preprocessing": self.preprocessing.to_dict(),
            "longest_clip": self.longest_clip,
            "temperature": float(self.temperature),
            "options": self.options,
            "data": self.origin,
            "speakers": self.speakers,
        }

    def save(self, folder: Path) -> None:
        """Write what `load_run` reads into a folder that has been claimed."""
        checksums = {
            WEIGHTS: save_arrays(folder / WEIGHTS, arrays_of(self.model)),
            SPLIT: save_arrays(folder / SPLIT, self.split),
            MANIFEST: _checksum(self.manifest()),
        }
        if footage := self.seen_footage():
            checksums[FOOTAGE] = save_arrays(folder / FOOTAGE, footage._asdict())
        write_json(folder / HISTORY, self.history)
        write_json(folder / MANIFEST, self.manifest() | {"finished": True, "checksums": checksums})
        (folder / CHECKPOINT).unlink(missing_ok=True)


def _checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps([manifest[key] for key in ANSWERS], sort_keys=True).encode())


def load_run(
    run: Run | str | os.PathLike[str], device: str | None = None, recipe: Recipe | None = None
) -> Run:
    """Open a run folder. Damaged, foreign, unfinished and newer ones raise InputError.

    `recipe` is needed only for a model of your own, which tinylip cannot know by its name.
    """
    if not isinstance(run, Run):
        run = _read(Path(run), recipe)
    if device:
        run.model.to(device)
    return run


@preserved()  # building the model draws initial weights
def _read(path: Path, recipe: Recipe | None) -> Run:
    manifest = read_manifest(path)
    if manifest.get("finished") is False:
        raise InputError(
            f"{path} has not finished training. If it has stopped, go on with --resume"
        )
    try:
        recipe = recipe or recipe_for(manifest["model"])
        frames, height, width = map(int, manifest["clip_shape"])
        shape, labels = (frames, height, width), tuple(manifest["labels"])
        if min(shape) < 1 or prod(shape) > MOST_PIXELS:
            raise ValueError(f"no clip has the shape {shape}")
        if not all(isinstance(label, str) for label in labels):
            raise ValueError("a label is not text")
        if not 0 < (temperature := float(manifest["temperature"])) < inf:
            raise ValueError(f"the temperature is {temperature}")
        weights, _ = load_arrays(path / WEIGHTS, manifest["checksums"][WEIGHTS])
        model = recipe.build(shape, len(labels))
        model.load_state_dict(weights)
        speakers = manifest.get("speakers")
        run = Run(
            recipe=recipe,
            model=model.eval(),
            clip_shape=shape,
            labels=labels,
            preprocessing=Preprocessing.from_dict(manifest["preprocessing"]),
            longest_clip=int(manifest["longest_clip"]),
            options=checked_options(manifest["options"]),
            origin={key: kind(manifest["data"][key]) for key, kind in ORIGIN.items()},
            split=load_arrays(path / SPLIT, manifest["checksums"][SPLIT])[0],
            temperature=temperature,
            history=_read_history(path / HISTORY),
            path=path,
            speakers=None if speakers is None else tuple(map(str, speakers)),
        )
        # Early releases wrote no checksum of the manifest, but always sorted the labels.
        checksum = manifest["checksums"].get(MANIFEST)
        if not (
            recipe.task.in_order(labels) if checksum is None else checksum == _checksum(manifest)
        ):
            raise ValueError(
                f"the labels or settings in {MANIFEST} have been edited, and no longer belong to "
                "the weights. Restore that file, or train again"
            )
        return run
    except LookupError as error:
        raise InputError(f"the run in {path} is damaged: {MANIFEST} lacks {error}") from None
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"the run in {path} cannot be used: {error}") from None


def _read_history(file: Path) -> History:
    """The model can do without it, so the file may have been deleted."""
    try:
        rows = json.loads(file.read_bytes()) if file.exists() else []
        keys = "phase", "epoch", "lr", "train", "validation", "kept", "seconds"
        return [{key: row[key] for key in keys} for row in rows]
    except (LookupError, RecursionError, TypeError, ValueError):
        raise ValueError(f"{file.name} is damaged. Delete it to use the model without") from None


def read_manifest(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise InputError(f"there is no run at {path}")
    if not path.is_dir():
        raise InputError(f"{path} is a file. A run is the folder that `tinylip train` writes")
    if not (path / MANIFEST).is_file():
        raise InputError(f"{path} is not a run: it has no {MANIFEST}")
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
    except (ValueError, RecursionError):
        raise InputError(f"the run in {path} is damaged: {MANIFEST} is not valid JSON") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise InputError(f"{path} is not a run: tinylip did not write its {MANIFEST}")
    if not isinstance(version := manifest.get("version"), int) or version < 1:
        raise InputError(f"the run in {path} is damaged: it states no format version")
    if version > VERSION:
        raise InputError(
            f"{path} has format version {version}, and this tinylip reads up to {VERSION}. "
            "Upgrade tinylip to use it"
        )
    return manifest


@contextmanager
def claim(out: Path, resume: bool, overwrite: bool) -> Iterator[dict[str, Any] | None]:
    """Hold a run's folder, and give the manifest of the run to resume, if any."""
    if (out / MANIFEST).exists():
        read_manifest(out)  # a foreign or newer one is not ours to lock or replace
    with hold(out, MANIFEST):
        manifest = read_manifest(out) if (out / MANIFEST).exists() else None
        if manifest and not (resume or overwrite):
            going_on = "" if manifest.get("finished") else "--resume to go on with it, or "
            raise InputError(
                f"{out} already holds a run. Add {going_on}--overwrite to replace it, "
                "or give --out another folder"
            )
        yield manifest if resume else None


@contextmanager
def hold(out: Path, manifest: str) -> Iterator[None]:
    """Hold, for this process alone, a folder that is new, is empty or has a file of that name.

    Nothing in it is changed. If it is new and stays empty, it is removed again.
    """
    from filelock import FileLock, Timeout

    def contents() -> list[Path]:
        ours = f".{manifest}{PARTIAL}", LOCK, ".DS_Store"
        return [entry for entry in out.iterdir() if entry.name not in ours]

    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a new or empty folder")
    if out.exists() and contents() and not (out / manifest).exists():
        raise InputError(f"{out} already holds other files. Give --out a new or empty folder")
    new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / LOCK, timeout=0).acquire()
    except Timeout:
        raise InputError(f"another process is training in {out}") from None
    with lock:
        try:
            yield
        finally:
            if new and not contents():
                with suppress(OSError):
                    (out / LOCK).unlink()
                    out.rmdir()
