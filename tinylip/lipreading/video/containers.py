"""Noticing an empty or truncated video file from its container format.

OpenCV plays a truncated file as far as it goes and reports no error. A header's frame count does
not help: it is wrong in many good files. But MP4, AVI and Matroska state their size in bytes.
"""

from pathlib import Path
from typing import BinaryIO

CUT_SHORT = "the file is truncated: it ends before the video does. Copy or record it again"
MP4_OPENINGS = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
MATROSKA_OPENING = b"\x1a\x45\xdf\xa3"
MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def structural_fault(path: Path) -> str | None:
    """Why the file cannot be a whole video, or None if nothing shows."""
    size = path.stat().st_size
    if size == 0:
        return "the file is empty (0 bytes)"
    with path.open("rb") as file:
        head = file.read(256)
        if head[4:8] in MP4_OPENINGS:
            return _mp4_fault(file, size)
    return CUT_SHORT if _stated_size(head) > size else None


def _mp4_fault(file: BinaryIO, size: int) -> str | None:
    """An MP4 or MOV file is a row of boxes, each opening with its length and its kind."""
    position, indexed = 0, False
    while position + 8 <= size:
        file.seek(position)
        header = file.read(16)
        length, kind = int.from_bytes(header[:4]), header[4:8]
        if length == 1:  # a 64-bit length follows
            length = int.from_bytes(header[8:])
        indexed |= kind == b"moov"
        if length < 8:  # 0 means "to the end of the file"
            break
        position += length
        if position > size and kind in (b"mdat", b"moov", b"moof"):  # phones append other data
            return CUT_SHORT
    return None if indexed else CUT_SHORT


def _stated_size(head: bytes) -> int:
    """The size that an AVI or Matroska file claims; 0 for live recordings, which claim none."""
    if head[:4] == b"RIFF":
        length = int.from_bytes(head[4:8], "little")
        return 0 if length == 2**32 - 1 else 8 + length
    if head[:4] == MATROSKA_OPENING and (rest := head.partition(MATROSKA_SEGMENT)[2]):
        width = 9 - rest[0].bit_length()  # the first set bit says how many bytes the number has
        unknown = 2 ** (7 * width) - 1
        length = int.from_bytes(rest[:width]) & unknown
        return 0 if length == unknown else len(head) - len(rest) + width + length
    return 0
