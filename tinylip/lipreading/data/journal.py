"""What `prepare` has done so far, so that it never does it twice.

Frames are only ever added to the end of the frames file, so data that is already open stays
valid. An entry counts only while its frames match their checksum, which catches every way
in which the journal and the frames can disagree: a kill, a power cut, a damaged disk.
"""

import json
import os
import sqlite3
import time
import zlib
from pathlib import Path
from typing import NamedTuple

from tinylip.lipreading.data.dataset import FRAMES
from tinylip.lipreading.data.extract import Extract, Span
from tinylip.lipreading.data.replacing import replacing
from tinylip.lipreading.data.walk import JOURNAL

COMMIT_SECONDS = 1.0
SCHEMA = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS done (key TEXT PRIMARY KEY, start, length, checksum, extract);
    CREATE TABLE IF NOT EXISTS thumbnails (key TEXT PRIMARY KEY, pixels);
    CREATE TEMPORARY TABLE used (key TEXT PRIMARY KEY);
"""


class Entry(NamedTuple):
    key: str
    start: int  # in frames
    length: int
    extract: Extract


class Journal:
    def __init__(self, folder: Path, frame_bytes: int) -> None:
        self.folder, self.frame_bytes = folder, frame_bytes
        try:
            self._connect()
        except sqlite3.DatabaseError:  # it only saves work, so a damaged one is deleted
            self.database.close()
            (folder / JOURNAL).unlink()
            self._connect()
        self.frames = (folder / FRAMES).open("a+b")
        self.committed = time.monotonic()

    def _connect(self) -> None:
        self.database = sqlite3.connect(self.folder / JOURNAL)
        self.database.executescript(SCHEMA)
        if self.database.execute("PRAGMA quick_check").fetchone() != ("ok",):
            raise sqlite3.DatabaseError

    def close(self) -> None:
        try:
            self.frames.close()
            self.database.commit()
        finally:
            self.database.close()

    def recall(self, key: str) -> Entry | None:
        query = "SELECT start, length, checksum, extract FROM done WHERE key = ?"
        if (row := self.database.execute(query, (key,)).fetchone()) is None:
            return None
        start, length, checksum, stored = row
        if zlib.crc32(self._read(start, length)) != checksum:
            return None
        cuts, *rest = json.loads(stored)
        cuts = [cut if isinstance(cut, str) else [Span(*span) for span in cut] for cut in cuts]
        self._use(key)
        return Entry(key, start, length, Extract(cuts, *rest))

    def add(self, key: str, extract: Extract, pixels: bytes, thumbnails: bytes) -> Entry:
        if earlier := self.recall(key):  # the same work was queued twice
            return earlier
        size = self.frames.seek(0, os.SEEK_END)
        padding = -size % self.frame_bytes  # completes a frame that was only half written
        self.frames.write(bytes(padding) + pixels)
        start = (size + padding) // self.frame_bytes
        entry = Entry(key, start, len(pixels) // self.frame_bytes, extract)
        if extract.final:
            row = key, entry.start, entry.length, zlib.crc32(pixels), json.dumps(extract)
            self.database.execute("REPLACE INTO done VALUES (?, ?, ?, ?, ?)", row)
            self.database.execute("REPLACE INTO thumbnails VALUES (?, ?)", (key, thumbnails))
            self._use(key)
        if time.monotonic() > self.committed + COMMIT_SECONDS:
            self.frames.flush()
            self.database.commit()
            self.committed = time.monotonic()
        return entry

    def thumbnails(self, key: str) -> bytes:
        query = "SELECT pixels FROM thumbnails WHERE key = ?"
        return bytes(self.database.execute(query, (key,)).fetchone()[0])

    def tidy(self) -> dict[int, int]:
        """Drop the frames of changed and deleted videos. Returns where the rest have moved."""
        self.database.execute("DELETE FROM done WHERE key NOT IN used")
        self.database.execute("DELETE FROM thumbnails WHERE key NOT IN used")
        (needed,) = self.database.execute("SELECT total(length) FROM done").fetchone()
        if self.frames.seek(0, os.SEEK_END) == needed * self.frame_bytes:
            return {}
        moves = {}
        query = "SELECT rowid, start, length FROM done WHERE length > 0"
        rows = self.database.execute(query).fetchall()
        with replacing(self.folder / FRAMES) as file:
            for _, start, length in rows:
                moves[start] = file.tell() // self.frame_bytes
                file.write(self._read(start, length))
            self.frames.close()
        # Only now: after a full disk, the entries must still describe the old file.
        updates = ((moves[start], row) for row, start, _ in rows)
        self.database.executemany("UPDATE done SET start = ? WHERE rowid = ?", updates)
        self.database.commit()
        return moves

    def _read(self, start: int, length: int) -> bytes:
        self.frames.seek(start * self.frame_bytes)
        return self.frames.read(length * self.frame_bytes)

    def _use(self, key: str) -> None:
        self.database.execute("INSERT OR IGNORE INTO used VALUES (?)", (key,))
