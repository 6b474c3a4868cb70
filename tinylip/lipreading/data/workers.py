"""Extracting recordings on every core, in order, even if the decoder crashes on some."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, suppress
from typing import Any

from tinylip.lipreading.data.extract import Result, digest, extract, failure, source_files
from tinylip.lipreading.data.journal import Entry, Journal
from tinylip.lipreading.data.source import Recording
from tinylip.lipreading.video import Preprocessing

CROPPING_VERSION = 6  # raise it when a change to the code gives other crops from the same video
AHEAD = 8  # recordings queued for each worker


class Pool:
    """Processes, not threads: a third of the work holds the GIL, and a decoder can crash."""

    def __init__(self, processes: int, settings: Preprocessing) -> None:
        self.processes, self.settings = processes, settings  # with none, the caller does the work
        self.executor: Any = None

    def submit(self, recording: Recording) -> Future[Result]:
        future: Future[Result] = Future()
        # A missing file is reported here, which is far faster than sending it to a worker.
        if not self.processes or not os.path.exists(recording.path):  # noqa: PTH110 (long names)
            future.set_result(extract(recording, self.settings))
            return future
        if self.executor is None:
            # Unlike multiprocessing, loky neither forks threads nor runs the caller's script again.
            from loky import ProcessPoolExecutor

            single = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
            self.executor = ProcessPoolExecutor(
                self.processes, initializer=_start, initargs=(os.getpid(),), env=single
            )
        try:
            future = self.executor.submit(extract, recording, self.settings)
        except BrokenExecutor:
            self.close()
            future = self.submit(recording)
        return future

    def result(self, recording: Recording, future: Future[Result]) -> Result:
        with suppress(BrokenExecutor):
            return future.result()
        # A crash fails everything that was queued. Running each one alone finds the cause.
        with closing(Pool(1, self.settings)) as alone, suppress(BrokenExecutor):
            return alone.submit(recording).result()
        return failure(recording, "it crashed the video decoder", final=False)

    def close(self) -> None:
        if self.executor is not None:
            self.executor.shutdown(kill_workers=True)
            self.executor = None


def _start(parent: int) -> None:
    import cv2

    def end_with_parent() -> None:  # a parent that is killed cannot tell its workers to stop
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    cv2.setNumThreads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    if os.name == "posix":
        threading.Thread(target=end_with_parent, daemon=True).start()


def extract_all(
    recordings: Iterable[Recording], settings: Preprocessing, journal: Journal, workers: int
) -> Generator[tuple[Recording, Entry], None, None]:
    """Each recording's entry, from the journal unless the file or the settings have changed."""
    pool = Pool(workers if workers > 1 else 0, settings)
    queue: deque[tuple[Recording, str, Entry | Future[Result]]] = deque()

    def finish() -> tuple[Recording, Entry]:
        recording, key, work = queue.popleft()
        if isinstance(work, Entry):
            return recording, work
        return recording, journal.add(key, *pool.result(recording, work))

    try:
        for recording in recordings:
            key = _key(recording, settings)
            queue.append((recording, key, journal.recall(key) or pool.submit(recording)))
            if len(queue) > AHEAD * pool.processes:
                yield finish()
        while queue:
            yield finish()
    finally:
        pool.close()


def _key(recording: Recording, settings: Preprocessing) -> str:
    """Changes whenever the result could: with the files, the times or the settings."""
    try:
        stats = [(file.name, file.stat()) for file in source_files(recording.path)]
    except (OSError, ValueError):
        stats = []
    files = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    times = [(cut.start, cut.end) for cut in recording.cuts]
    job = CROPPING_VERSION, settings, recording.name, times, recording.piece, recording.trim
    return f"{digest(job, files):016x}"
