"""A run's folder: the names of its files, its manifest, and claiming it for training.

    run.json                format, version, model, labels, preprocessing, options, checksums
    weights.safetensors     the weights that training kept
    split.safetensors       the fingerprints of the clips on each side of the split
    footage.safetensors     what the clips that it learned from show, to recognise their copies
    history.json            each epoch's figures
    evaluation.json, curves.png, confusion.png      the results, for people
    checkpoint.safetensors  only until training has finished

Nothing in them can run code. run.json is written first, and again last to say "finished".
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tinylip.errors import InputError
from tinylip.lipreading.folders import locked, read_versioned
from tinylip.training.storage import write_json

FORMAT, VERSION = "tinylip run", 1
MANIFEST, WEIGHTS, SPLIT = "run.json", "weights.safetensors", "split.safetensors"
HISTORY, EVALUATION, CHECKPOINT = "history.json", "evaluation.json", "checkpoint.safetensors"
FOOTAGE, CURVES, REPORT = "footage.safetensors", "curves.png", "report.html"
RESULTS = CHECKPOINT, WEIGHTS, SPLIT, FOOTAGE, HISTORY, EVALUATION, CURVES, "confusion.png", REPORT


def read_manifest(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise InputError(f"there is no run at {path}")
    if not path.is_dir():
        raise InputError(f"{path} is a file. A run is the folder that `train()` writes")
    if not (path / MANIFEST).is_file():
        raise InputError(f"{path} is not a run: it has no {MANIFEST}")
    return read_versioned(path / MANIFEST, FORMAT, VERSION)


@contextmanager
def claim(out: Path, resume: bool, overwrite: bool) -> Iterator[dict[str, Any] | None]:
    """Lock a run's folder, and give the manifest of the run to resume, if any."""
    if (out / MANIFEST).exists():
        read_manifest(out)  # refuses a foreign or newer run, before its folder is touched
    with locked(out, MANIFEST):
        manifest = read_manifest(out) if (out / MANIFEST).exists() else None
        if manifest and not (resume or overwrite):
            going_on = "" if manifest.get("finished") else "`resume=True` to go on with it, or "
            raise InputError(
                f"{out} already holds a run. Add {going_on}`overwrite=True` to replace it, "
                "or give `out` another folder"
            )
        yield manifest if resume else None


def begin(folder: Path, manifest: dict[str, Any], afresh: bool) -> None:
    """Write the manifest of a run that starts training. `afresh` removes an older run's results."""
    if afresh:  # first, or a kill could leave the old checkpoint beside the new manifest
        (folder / CHECKPOINT).unlink(missing_ok=True)
    write_json(folder / MANIFEST, manifest)
    for name in RESULTS if afresh else ():
        (folder / name).unlink(missing_ok=True)
