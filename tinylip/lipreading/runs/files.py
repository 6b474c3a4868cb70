"""A run's folder: the names of its files, its manifest, and locking it for training.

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
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tinylip.errors import InputError
from tinylip.training.storage import PARTIAL, write_json

FORMAT, VERSION = "tinylip run", 1
MANIFEST, WEIGHTS, SPLIT = "run.json", "weights.safetensors", "split.safetensors"
HISTORY, EVALUATION, CHECKPOINT = "history.json", "evaluation.json", "checkpoint.safetensors"
FOOTAGE, CURVES, REPORT, LOCK = "footage.safetensors", "curves.png", "report.html", ".lock"
RESULTS = CHECKPOINT, WEIGHTS, SPLIT, FOOTAGE, HISTORY, EVALUATION, CURVES, "confusion.png", REPORT


def read_manifest(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise InputError(f"there is no run at {path}")
    if not path.is_dir():
        raise InputError(f"{path} is a file. A run is the folder that `train()` writes")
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


@contextmanager
def locked(out: Path, manifest: str) -> Iterator[None]:
    """Lock a folder for this process. It must be new, be empty or have a `manifest` file.

    Nothing in it is changed. If it is new and stays empty, it is removed again.
    """
    from filelock import FileLock, Timeout

    def contents() -> list[Path]:
        ours = f".{manifest}{PARTIAL}", LOCK, ".DS_Store"
        return [entry for entry in out.iterdir() if entry.name not in ours]

    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give `out` a new or empty folder")
    if out.exists() and contents() and not (out / manifest).exists():
        raise InputError(f"{out} already holds other files. Give `out` a new or empty folder")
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


def begin(folder: Path, manifest: dict[str, Any], afresh: bool) -> None:
    """Write the manifest of a run that starts training. `afresh` removes an older run's results."""
    if afresh:  # first, or a kill could leave the old checkpoint beside the new manifest
        (folder / CHECKPOINT).unlink(missing_ok=True)
    write_json(folder / MANIFEST, manifest)
    for name in RESULTS if afresh else ():
        (folder / name).unlink(missing_ok=True)
