"""Which files are videos or frames, and in what order."""

import os
import re
from pathlib import Path

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"}
    | {".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)
IMAGE_SUFFIXES = frozenset(
    {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
SYSTEM_NAMES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"})


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def why_missing(path: Path) -> str:
    if os.path.islink(path):  # noqa: PTH114 (Path.is_symlink raises on overlong names)
        return "it is a link that leads nowhere, or in a circle"
    return "there is no such file or folder"


def natural_order(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts frame2 before frame10."""
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if odd % 2 else piece for odd, piece in enumerate(pieces)], name


def list_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """The subfolders and the files, in natural order, without what operating systems leave."""
    folders: list[Path] = []
    files: list[Path] = []
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: natural_order(entry.name)):
            if not entry.name.startswith(".") and entry.name.lower() not in SYSTEM_NAMES:
                (folders if _is_folder(entry) else files).append(folder / entry.name)
    return folders, files


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads in a circle, or to a closed folder, spoils only itself
        return False


def frames_among(files: list[Path]) -> list[Path]:
    """The images that make up a clip. Depth cameras store depth_NNN.png beside them."""
    return [
        file
        for file in files
        if file.suffix.lower() in IMAGE_SUFFIXES and not file.name.lower().startswith("depth")
    ]
