"""Replacing a file in one step, so a process that has it open keeps the old one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

UNFINISHED = ".new"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. If writing fails, it is removed."""
    fresh = path.with_name(path.name + UNFINISHED)
    try:
        with fresh.open("wb") as file:
            yield file
        fresh.replace(path)
    except OSError as error:  # a full disk names no file
        raise OSError(error.errno, error.strerror, error.filename or str(path)) from None
    finally:
        fresh.unlink(missing_ok=True)


def write_if_changed(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        with replacing(path) as file:
            file.write(content)
