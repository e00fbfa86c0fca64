"""The metrics file: a JSON line for each stretch of updates."""

import os
from pathlib import Path
from typing import Any

import msgspec

from ...core.files import writing

# Each row covers about this share of the updates so far, but no more than these seconds. So a
# run of half a second has a curve, and the file of a long run grows by 10 MB a day.
_ROW_SHARE = 0.02
_ROW_SECONDS = 5.0


class MetricsLog:
    """Appends rows. On a resume, rows after the checkpoint are cut off first."""

    def __init__(self, path: Path, keep_bytes: int, version: int, seconds: float) -> None:
        self._path = path
        self.version, self._seconds = version, seconds  # of the last row
        with writing(path):
            self._file = path.open("ab", buffering=0)
            self.size = self._file.truncate(min(keep_bytes, self._file.tell()))

    def due(self, version: int, seconds: float) -> bool:
        """Whether this update should get a row."""
        waited = seconds - self._seconds
        return version - self.version >= version * _ROW_SHARE or waited >= _ROW_SECONDS

    def write(self, row: dict[str, Any]) -> None:
        """Add a row."""
        line = msgspec.json.encode(row) + b"\n"
        with writing(self._path):
            self._file.truncate(self.size)  # a full disk may have left half a row
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
        self.size += written
        self.version, self._seconds = row["updates"], row["train_seconds"]

    def sync(self) -> None:
        """Put the rows on disk, before a checkpoint counts on them."""
        with writing(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        """Close the file."""
        self._file.close()
