"""`Run`: a trained model with all that it needs to read video. Saving it, and loading it."""

import json
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf, prod
from pathlib import Path
from typing import Any

from tinylip import nn
from tinylip.autograd import no_grad
from tinylip.errors import InputError, count, listing
from tinylip.lipreading.clips import ClipShape
from tinylip.lipreading.data import Dataset
from tinylip.lipreading.data.footage.overlap import Footage
from tinylip.lipreading.models import recipe_for
from tinylip.lipreading.models.own import PREFIX, OwnModule
from tinylip.lipreading.models.recipe import Recipe
from tinylip.lipreading.runs import files
from tinylip.lipreading.runs.files import FOOTAGE, HISTORY, MANIFEST, SPLIT, WEIGHTS, read_manifest
from tinylip.lipreading.runs.options import StoredOptions, checked_options
from tinylip.lipreading.tasks.results import Evaluation
from tinylip.lipreading.video import Preprocessing
from tinylip.random import preserved
from tinylip.tensor import Tensor
from tinylip.training.examples import Batch, Examples
from tinylip.training.fit import History, arrays_of
from tinylip.training.storage import load_arrays, save_arrays, write_json
from tinylip_kernels import Array
from tinylip_kernels.backends import to_device

ORIGIN = {"path": str, "source": str, "rest": float, "split": str, "identity": int}
SIDES = "train", "validation", "test"
# The entries of run.json that change the model's answers. A checksum guards them against edits.
GUARDED = "model", "clip_shape", "labels", "preprocessing", "temperature"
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
        temperature: logits are divided by it, to calibrate the probabilities.
        evaluation: the results on the test clips, straight after training.
        speakers: those that it was trained on, or None if an early release did not note them.
        footage: thumbnails of the clips that it learned from. Read it with `seen_footage`.
    """

    recipe: Recipe = field(repr=False)
    model: nn.Module = field(repr=False)
    clip_shape: ClipShape
    labels: tuple[str, ...] = field(repr=False)
    preprocessing: Preprocessing = field(repr=False)
    longest_clip: int
    options: StoredOptions = field(repr=False)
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
        """`footage`, loaded on first use. None if the run was stored without it."""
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
            "format": files.FORMAT,
            "version": files.VERSION,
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
        """Write what `load_run` reads into a folder that `files.claim` has locked."""
        checksums = {
            WEIGHTS: save_arrays(folder / WEIGHTS, arrays_of(self.model)),
            SPLIT: save_arrays(folder / SPLIT, self.split),
            MANIFEST: _checksum(self.manifest()),
        }
        if footage := self.seen_footage():
            checksums[FOOTAGE] = save_arrays(folder / FOOTAGE, footage._asdict())
        write_json(folder / HISTORY, self.history)
        write_json(folder / MANIFEST, self.manifest() | {"finished": True, "checksums": checksums})
        (folder / files.CHECKPOINT).unlink(missing_ok=True)


def _checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps([manifest[key] for key in GUARDED], sort_keys=True).encode())


def load_run(
    run: Run | str | os.PathLike[str],
    device: str | None = None,
    recipe: Recipe | None = None,
    model: nn.Module | None = None,
) -> Run:
    """Open a run folder. Damaged, foreign, unfinished and newer ones raise InputError.

    A run holds no code. So for a model of your own, give its `recipe`, or as `model` a module
    like the one that was trained. That module receives the weights.
    """
    if not isinstance(device, str | None):
        raise TypeError("the second argument is the device: pass a module as model=")
    own = recipe if model is None else model
    if not isinstance(run, Run):
        run = _read(Path(run), None if own is None else recipe_for(own))
    if device:
        run.model.to(device)
    return run


@preserved()  # building the model draws initial weights
def _read(path: Path, recipe: Recipe | None) -> Run:
    manifest = read_manifest(path)
    if manifest.get("finished") is False:
        raise InputError(f"{path} has not finished training. To go on, train with `resume=True`")
    try:
        recipe = recipe or recipe_for(manifest["model"])
        if isinstance(recipe, OwnModule) and not manifest["model"].startswith(PREFIX):
            raise ValueError(f"it holds the model {manifest['model']!r}, not a module of your own")
        if isinstance(recipe, OwnModule) and manifest["model"] != recipe.name:
            trained, given = (
                name.removeprefix(PREFIX) for name in (manifest["model"], recipe.name)
            )
            raise ValueError(f"its module was of the class {trained}, not {given}")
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
        if not isinstance(speakers := manifest.get("speakers"), list | None):
            raise ValueError("the speakers are not a list of names")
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
        stored = manifest["checksums"].get(MANIFEST)
        if not (recipe.task.in_order(labels) if stored is None else stored == _checksum(manifest)):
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
    """The file is optional: the model works without it."""
    try:
        rows = json.loads(file.read_bytes()) if file.exists() else []
        keys = "phase", "epoch", "lr", "train", "validation", "kept", "seconds"
        return [{key: row[key] for key in keys} for row in rows]
    except (LookupError, RecursionError, TypeError, ValueError):
        raise ValueError(f"{file.name} is damaged. Delete it to use the model without") from None
