"""`load_data`: prepared data as it is, and raw video through a cache."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tinylip.errors import InputError
from tinylip.lipreading.data.dataset import VERSION, Dataset, is_prepared, open_data
from tinylip.lipreading.data.extract import digest
from tinylip.lipreading.data.layouts import open_source
from tinylip.lipreading.data.preparation import build, settings_for, subset
from tinylip.lipreading.data.source import sorted_names
from tinylip.lipreading.video import Preprocessing

# These describe the source videos, not the crops, so prepared data may differ from a run in them.
OF_THE_SOURCE = ("folder_fps", "rest")


def cache_folder() -> Path:
    """Where raw video is prepared: TINYLIP_CACHE, or the system's place for caches."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("TINYLIP_CACHE") or user_cache_path("tinylip", False)) / "data"


def is_cached(prepared: Path) -> bool:
    """Whether `load_data` made this folder. It goes by the name, as the cache may have moved."""
    return prepared.parent.name == "data" and bool(re.fullmatch(r".*-[0-9a-f]{16}", prepared.name))


def load_data(
    path: str | os.PathLike[str],
    like: Preprocessing | None = None,
    *,
    words: Iterable[str] | None = None,
    speakers: Iterable[str] | None = None,
    progress: bool = False,
    **settings: Any,
) -> Dataset:
    """Open prepared data, or prepare a source in the cache and open that.

    Args:
        like: a run's preprocessing, for clips that its model is to read.
        words, speakers, progress, settings: as for `prepare`. Settings override `like`.
            Prepared data that contradicts either is refused.
    """
    path = Path(path)
    given = {name: value for name, value in settings.items() if value is not None}
    words, speakers = sorted_names(words), sorted_names(speakers)
    if is_prepared(path):
        data = open_data(path)
        inherited = like.to_dict() if like else {}
        wanted = {name: value for name, value in inherited.items() if name not in OF_THE_SOURCE}
        if "crop" in given or "box" in given:
            wanted = {name: value for name, value in wanted.items() if "box" not in name}
        for name, value in (wanted | given).items():
            if (actual := getattr(data.preprocessing, name)) != value:
                raise InputError(
                    f"{path} was prepared with {name} = {actual}, but {value} is needed. "
                    f"Give the videos themselves ({data.source}), or prepare them again"
                )
        return data.select(words, speakers)

    source = open_source(path)
    if like:
        own = {name: value for name, value in source.defaults.items() if name == "folder_fps"}
        source = replace(source, defaults=like.to_dict() | own)
    chosen = settings_for(source, given)
    key = digest(VERSION, str(path.resolve()), chosen, words, speakers)
    out = cache_folder() / f"{path.resolve().stem[:40]}-{key:016x}"
    return build(path, subset(source, words, speakers), out, chosen, True, None, progress)
