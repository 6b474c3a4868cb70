"""How fast video becomes clips.

python benchmarks/prepare.py GRID_FOLDER     prepare it, then again with nothing changed
python benchmarks/prepare.py GRID_FOLDER --peer     also time a plain OpenCV script
python benchmarks/prepare.py VIDEO           find the mouth in one file
python benchmarks/prepare.py --clips 50000   time and memory on that many synthetic clips
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from tinylip.lipreading import find_mouth, open_data, split_data
from tinylip.lipreading.data.synthetic import DEMO_WORDS, SPEAKER_RANGE, Speaker, speak, write_video
from tinylip.lipreading.video.files import is_video


@contextmanager
def stopwatch(name: str) -> Iterator[None]:
    began, used = time.perf_counter(), sum(os.times()[:4])
    yield
    wall, processor = time.perf_counter() - began, sum(os.times()[:4]) - used
    print(f"{name:<44}{wall:8.2f} s{processor:8.2f} s of processor time")


def time_command(source: Path, out: Path, *options: str) -> None:
    command = [sys.executable, "-m", "tinylip", "prepare", str(source), "--out", str(out), *options]
    for name in "tinylip prepare", "again, with nothing changed":
        with stopwatch(name):
            subprocess.run(command, check=True, capture_output=True)


@cache
def plain_cascade() -> cv2.CascadeClassifier:
    cv2.setNumThreads(1)
    return cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_default.xml")


def plain_opencv(video: Path) -> np.ndarray | None:
    """The usual script: detect on five frames, and cut one fixed box out of every frame."""
    cascade = plain_cascade()
    capture, frames = cv2.VideoCapture(str(video), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), []
    while (read := capture.read())[0]:
        frames.append(cv2.cvtColor(read[1], cv2.COLOR_BGR2GRAY))
    looks = frames[:: max(len(frames) // 5, 1)][:5]
    faces = [face for look in looks for face in cascade.detectMultiScale(look, 1.2, 3, 0, (90, 90))]
    if not faces:
        return None
    x, y, side, _ = np.median(faces, axis=0).astype(int)
    box = np.s_[y + side * 2 // 3 : y + side * 11 // 12, x + side // 4 : x + side * 3 // 4]
    return np.array([cv2.resize(frame[box], (60, 30)) for frame in frames])


def private_megabytes() -> float:
    """Memory that is this process's own, and not the system's cache of a mapped file. Linux."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024


def at_scale(clips: int, scratch: Path) -> None:
    random = np.random.default_rng(0)
    speakers = [Speaker(*random.uniform(*SPEAKER_RANGE).tolist()) for _ in range(20)]
    for number in range(clips):
        word, speaker = DEMO_WORDS[number % len(DEMO_WORDS)], speakers[number // 6 % len(speakers)]
        write_video(scratch / "videos" / word / f"{number}.mp4", speak(word, speaker, random))
    time_command(scratch / "videos", scratch / "data", "--crop", "none")
    before = private_megabytes()
    with stopwatch("open and split"):
        data = open_data(scratch / "data")
        split_data(data)
    print(f"{clips - len(np.unique(data.footage_ids))} different takes were taken for copies")
    with stopwatch(f"read all {len(data):,} clips in random order"):
        size = sum(data.clip(index).nbytes for index in np.random.default_rng(0).permutation(clips))
    print(f"{size / 2**20:,.0f} MB of frames took {private_megabytes() - before:.0f} MB of memory")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("source", nargs="?", type=Path)
    what.add_argument("--clips", type=int)
    parser.add_argument("--peer", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.clips:
            at_scale(arguments.clips, Path(scratch))
        elif is_video(arguments.source):
            for name in "find_mouth, first call", "find_mouth":
                with stopwatch(name):
                    find_mouth(arguments.source)
        else:
            time_command(arguments.source, Path(scratch))
            if arguments.peer:
                videos = filter(is_video, arguments.source.rglob("*"))
                with stopwatch("plain OpenCV"), ProcessPoolExecutor(os.cpu_count()) as pool:
                    list(pool.map(plain_opencv, videos, chunksize=8))


if __name__ == "__main__":
    main()
