"""How many re-encoded copies are recognised, and how many different takes are mistaken for copies.

python benchmarks/copies.py VIDEOS           each video or folder of frames is a take
python benchmarks/copies.py GRID --words     each labelled word is cut out as a video of its own
python benchmarks/copies.py --clips 50000    the time to search that many synthetic clips

Some takes are copied in each of several ways, by the `ffmpeg` on the PATH. Each kind of copy is
then sought among all the takes. Another --seed copies other takes.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tinylip.lipreading.data.extract import extract, source_files
from tinylip.lipreading.data.footage.overlap import Footage, footage_ids
from tinylip.lipreading.data.footage.thumbnails import SIDE, Thumbnails, thumbnail
from tinylip.lipreading.data.layouts import open_source
from tinylip.lipreading.data.source import Cut, Recording
from tinylip.lipreading.data.synthetic import DEMO_WORDS, SPEAKER_RANGE, Speaker, speak
from tinylip.lipreading.video import Preprocessing

COPIES = {  # a name for each kind, its file, and its options
    "H.264": ("h264.mkv", "-c:v libx264"),
    "MPEG-4": ("mpeg4.avi", "-c:v mpeg4"),
    "half size": ("half.mp4", "-vf scale=trunc(iw/4)*2:trunc(ih/4)*2"),
    "30 frames a second": ("30.mp4", "-r 30"),
    "15 frames a second": ("15.mp4", "-r 15"),
    "H.264 at CRF 33": ("crf33.mp4", "-crf 33"),
}
SHORTEST = 4  # frames. Briefer takes stay in the crowd, but are not copied


class Take(NamedTuple):
    path: Path
    start: int  # its first frame in that video
    thumbnails: Thumbnails


def read(path: Path, fps: float) -> Thumbnails:
    """A video's thumbnails, as `prepare` makes them. There are none if it cannot be read."""
    recording = Recording(path, path.name, (Cut(""),))
    *_, pixels = extract(recording, Preprocessing(crop="none", fps=fps, folder_fps=fps))
    return np.frombuffer(pixels, np.uint8).reshape(-1, SIDE, SIDE)


def takes_of(recordings: Sequence[Recording], words: bool, fps: float) -> Iterator[Take]:
    for recording in recordings:
        frames = read(recording.path, fps)
        cuts = [cut for cut in recording.cuts if not cut.sentence] if words else [Cut("")]
        for cut in cuts:
            start, stop = (round(min(time * fps, len(frames))) for time in (cut.start, cut.end))
            if stop > start:
                yield Take(recording.path, start, frames[start:stop])


def ffmpeg(*arguments: object) -> None:
    command = ["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)]
    subprocess.run(command, check=True)


def copied(take: Take, fps: float, scratch: Path) -> list[Thumbnails]:
    """The take as an H.264 video of its own, and then each kind of copy of that video."""
    source: list[object] = ["-i", take.path]
    if take.path.is_dir():
        frames = Path(tempfile.mkdtemp(dir=scratch))
        pictures = [np.asarray(cv2.imread(str(file))) for file in source_files(take.path)]
        for number, picture in enumerate(pictures):  # a video's frames have one size
            size = pictures[0].shape[1::-1]
            cv2.imwrite(str(frames / f"{number}.png"), cv2.resize(picture, size))
        source = ["-framerate", fps, "-i", frames / "%d.png"]
    trim = f"fps={fps},trim=start_frame={take.start}:end_frame={take.start + len(take.thumbnails)}"
    even = "scale=ceil(iw/2)*2:ceil(ih/2)*2,format=yuv420p"
    original = scratch / "original.mp4"
    ffmpeg(*source, "-an", "-vf", f"{trim},setpts=PTS-STARTPTS,{even}", "-threads", 1, original)
    outputs = [
        (*options.split(), "-threads", 1, scratch / name) for name, options in COPIES.values()
    ]
    ffmpeg("-i", original, *(argument for output in outputs for argument in output))
    return [read(original, fps)] + [read(scratch / name, fps) for name, _ in COPIES.values()]


def ids_of(takes: Sequence[Thumbnails]) -> NDArray[np.int64]:
    lengths = np.array([len(take) for take in takes])
    rows = np.c_[lengths.cumsum() - lengths, lengths.cumsum()]
    places = np.c_[np.arange(len(takes)), rows, rows, rows]  # each clip is a whole file
    return footage_ids(Footage(places, np.concatenate(takes)), np.zeros(len(takes), bool))


def joins(ids: NDArray[np.int64]) -> str:
    joined, largest = len(ids) - len(np.unique(ids)), np.bincount(ids).max()
    return f"{joined:,} of {len(ids):,} takes joined to another, largest group {largest}"


def search_alone(name: str, takes: Sequence[Thumbnails]) -> None:
    began = time.process_time()
    ids = ids_of(takes)
    print(f"{name}: {joins(ids)}; {time.process_time() - began:.1f} s of processor time")


def measure(folder: Path, words: bool, sample: int, seed: int) -> None:
    source = open_source(folder)
    fps = source.defaults.get("fps", Preprocessing().fps)
    recordings = [found for found in source.scan() if isinstance(found, Recording)]
    takes = list(takes_of(recordings, words, fps))
    crowd = [take.thumbnails for take in takes]
    search_alone("without copies", crowd)

    long_enough = [number for number, frames in enumerate(crowd) if len(frames) >= SHORTEST]
    chosen = np.random.default_rng(seed).permutation(long_enough)[:sample]
    with tempfile.TemporaryDirectory() as scratch:
        versions = [copied(takes[number], fps, Path(scratch)) for number in chosen]
    originals, *kinds = zip(*versions, strict=True)
    for number, original in zip(chosen, originals, strict=True):
        crowd[number] = original
    trials = {name: [copies] for name, copies in zip(COPIES, kinds, strict=True)}
    for name, sought in (trials | {"all of these at once": kinds}).items():
        ids = ids_of(crowd + [copy for copies in sought for copy in copies])
        found = ids[len(crowd) :].reshape(len(sought), -1) == ids[chosen]
        print(f"{name:<22}{found.sum():>5} of {found.size} found; {joins(ids[: len(crowd)])}")


def at_scale(clips: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    speakers = [Speaker(*random.uniform(*SPEAKER_RANGE).tolist()) for _ in range(20)]
    takes: list[Thumbnails] = []
    for number in range(clips):
        word, speaker = DEMO_WORDS[number % len(DEMO_WORDS)], speakers[number // 6 % len(speakers)]
        takes.append(np.array([thumbnail(frame) for frame in speak(word, speaker, random)]))
    search_alone("synthetic words", takes)
    picture = takes[0][0] // 2
    noises = (random.integers(0, 5, take.shape, np.uint8) for take in takes)
    stills = [(picture + noise).astype(np.uint8) for noise in noises]
    search_alone("one still picture with noise", stills)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("source", nargs="?", type=Path)
    what.add_argument("--clips", type=int)
    parser.add_argument("--words", action="store_true")
    parser.add_argument("--sample", type=int, default=200, help="how many takes to copy")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.clips:
        at_scale(arguments.clips, arguments.seed)
    elif shutil.which("ffmpeg"):
        measure(arguments.source, arguments.words, arguments.sample, arguments.seed)
    else:
        parser.error("the copies are made by ffmpeg, which is not on the PATH")


if __name__ == "__main__":
    main()
