"""What prepared data, runs and experiments share: each is a folder with a manifest in JSON."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tinylip.errors import InputError
from tinylip.training.storage import PARTIAL

LOCK = ".lock"


def read_versioned(file: Path, format_name: str, newest: int) -> dict[str, Any]:
    """A manifest. It must state this format, and a version up to `newest`."""
    try:
        manifest = json.loads(file.read_bytes())
    except (ValueError, RecursionError):
        raise InputError(f"{file} is damaged: it is not valid JSON") from None
    if not isinstance(manifest, dict) or manifest.get("format") != format_name:
        raise InputError(f"{file} is another program's file: tinylip did not write it")
    if not isinstance(version := manifest.get("version"), int) or version < 1:
        raise InputError(f"{file} is damaged: it states no format version")
    if version > newest:
        raise InputError(
            f"{file.parent} has format version {version}, and this tinylip reads up to {newest}. "
            "Upgrade tinylip to use it"
        )
    return manifest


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
