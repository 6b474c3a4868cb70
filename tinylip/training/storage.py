"""Atomic writes: a file is never left half written. There is no pickle, so reading runs no code."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tinylip.errors import InputError
from tinylip_kernels import Array
from tinylip_kernels.backends import to_device

PARTIAL = ".partial"  # ends the name of a file while it is being written


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` in one step. A kill, a power cut or a full disk leaves the old file intact."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # or the new name could reach the disk before its bytes do
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, f"{json.dumps(value, indent=1)}\n".encode())


def save_arrays(path: Path, arrays: Mapping[str, Array], notes: Any = None) -> int:
    """Write a safetensors file, with anything that JSON can hold. Returns their checksum."""
    host = {name: np.asarray(to_device(x, "cpu"), order="C") for name, x in arrays.items()}
    checksum = _checksum(host, notes)
    # One entry, because safetensors orders several at random, and equal runs should be equal files.
    metadata = {"tinylip": json.dumps({"checksum": checksum, "notes": notes})}
    write_atomically(path, safetensors.numpy.save(host, metadata))
    return checksum


def load_arrays(path: Path, checksum: int | None = None) -> tuple[dict[str, Array], Any]:
    """What `save_arrays` wrote. With a `checksum`, an intact file from another run is refused."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            stored = json.loads(file.metadata()["tinylip"])
        notes, found = stored["notes"], _checksum(arrays, stored["notes"])
        intact = found == stored["checksum"]
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, RecursionError):
        intact = False
    if not intact:
        raise InputError(f"{path} is damaged, or was not written by tinylip")
    if checksum not in (None, found):
        raise InputError(f"{path} belongs to another run")
    return arrays, notes


def _checksum(arrays: Mapping[str, Array], notes: Any) -> int:
    checksum = zlib.crc32(json.dumps(notes).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, zlib.crc32(name.encode(), checksum))
    return checksum
