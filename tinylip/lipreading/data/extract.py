"""A worker's job: one recording in, its frames and the clips in them out."""

import hashlib
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinylip.errors import InputError
from tinylip.lipreading.data.footage.thumbnails import thumbnail
from tinylip.lipreading.data.source import Cut, Recording
from tinylip.lipreading.video import Mouth, Preprocessing
from tinylip.lipreading.video.files import frames_among, list_folder
from tinylip.lipreading.video.mouth import read_mouth

BACKGROUNDS = 4  # patches without the mouth, from each recording
BLOCK, BLOCKS = 1 << 16, 16  # a long video is identified by this many samples of its bytes


class Span(NamedTuple):
    """A clip within its recording's frames."""

    offset: int
    length: int
    checksum: int
    fingerprint: int


class Extract(NamedTuple):
    """The result of decoding one recording."""

    cuts: list[list[Span] | str]  # for each cut, its pieces, or why it cannot be used
    backgrounds: int = 0  # the last frames are patches without the mouth
    final: bool = True  # false after a fault that may pass, so that it is tried again
    file: int = 0  # a 63-bit hash of the source's bytes
    first: int = 0  # the number, in the whole video, of the first frame that was kept


Result = tuple[Extract, bytes, bytes]  # with the frames, and their thumbnails


def digest(*values: object) -> int:
    """A 64-bit hash that is the same on every machine."""
    return int.from_bytes(hashlib.blake2b(ascii(values).encode(), digest_size=8).digest())


def source_files(path: Path) -> list[Path]:
    return frames_among(list_folder(path)[1]) if path.is_dir() else [path]


def failure(recording: Recording, reason: str, final: bool) -> Result:
    return Extract([reason] * len(recording.cuts), final=final), b"", b""


def extract(recording: Recording, settings: Preprocessing) -> Result:
    """Decode and crop a recording. Whatever is wrong with it is reported, never raised."""
    start, end = min(c.start for c in recording.cuts), max(c.end for c in recording.cuts)
    thumbnails: dict[float, Any] = {}

    def watch(time: float, frame: Any) -> None:
        thumbnails[time] = thumbnail(frame)

    try:
        mouth = read_mouth(recording.path, settings, start, end, BACKGROUNDS, watch)
        content = _identify(recording.path)
    except InputError as error:
        return failure(recording, str(error), final=True)
    except OSError as error:
        return failure(recording, f"it cannot be read: {error.strerror}", final=False)

    cuts: list[list[Span] | str] = []
    for cut in recording.cuts:
        try:
            cuts.append(list(_spans(mouth, recording, cut, settings, content)))
        except InputError as error:
            cuts.append(str(error))
    lost = [
        f"during {cut.label!r}, {outcome}"
        for cut, outcome in zip(recording.cuts, cuts, strict=True)
        if isinstance(outcome, str)
    ]
    if lost and recording.cuts[-1].sentence:
        # A sentence needs all its words. If most are lost, the video is too damaged to trust.
        mostly = 2 * len(lost) > len(cuts)
        cuts = [lost[0]] * len(cuts) if mostly else [*cuts[:-1], lost[0]]
    if all(isinstance(cut, str) for cut in cuts):
        return Extract(cuts), b"", b""
    pixels: NDArray[np.uint8] = np.concatenate([mouth.clip, mouth.backgrounds])
    # The nearest frames, not blends: a copy at another rate then still shows the same pictures.
    times = (mouth.first + np.arange(len(mouth.clip))) / mouth.fps
    nearest = np.interp(times, list(thumbnails), np.arange(len(thumbnails))).round().astype(int)
    shown = np.array(list(thumbnails.values()))[nearest].tobytes()
    outcome = Extract(cuts, len(mouth.backgrounds), True, digest(content) >> 1, mouth.first)
    return outcome, pixels.tobytes(), shown


def _spans(
    mouth: Mouth, recording: Recording, cut: Cut, settings: Preprocessing, content: str
) -> Iterator[Span]:
    part = mouth.between(cut.start, cut.end)
    if recording.trim and cut.is_whole_video:
        part = part.trimmed(settings.rest)
    size = min(recording.piece or len(part.clip), len(part.clip))
    times = [round(1000 * time) for time in (cut.start, cut.end) if time < math.inf]
    for piece in range(len(part.clip) // size):
        checksum = zlib.crc32(part.clip[piece * size :][:size].tobytes())
        offset = part.first - mouth.first + piece * size
        yield Span(offset, size, checksum, digest(content, times, piece))


def _identify(path: Path) -> str:
    hasher = hashlib.blake2b(digest_size=16)
    for file in source_files(path):
        size = file.stat().st_size
        hasher.update(size.to_bytes(8))
        with file.open("rb") as stream:
            for position in range(0, size, max(BLOCK, size // BLOCKS)):
                stream.seek(position)
                hasher.update(stream.read(BLOCK))
    return hasher.hexdigest()
