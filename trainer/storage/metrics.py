"""The metrics file: a JSON line for each stretch of updates."""

import codecs
import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from ...core.errors import InputError
from ...core.files import check_regular, writing
from ..progress.records import Row

# Each row covers about this share of the updates so far, but no more than these seconds. So a
# run of half a second has a curve, and the file of a long run grows by 10 MB a day.
_ROW_SHARE = 0.02
_ROW_SECONDS = 5.0


def _regular_versions() -> Iterator[int]:
    """The versions that always get a row, each about `_ROW_SHARE` beyond the one before."""
    version = 0
    while version < 2**40:
        yield (version := math.ceil(max(version / (1 - _ROW_SHARE), 1) - 1e-9))


# These get a row whatever the clock says, so what rests on them alone is the same on any machine.
REGULAR_VERSIONS = frozenset(_regular_versions())


def lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each line with its number, one at a time. A last one that was cut short is left out."""
    check_regular(path)
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                line = line.removeprefix(codecs.BOM_UTF8)
                if line.strip() and (line.endswith(b"\n") or _version_of(line) is not None):
                    yield number, line
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def parse(path: Path, number: int, line: bytes, kind: type[Row]) -> Row:
    """Decode a line of the metrics file as a row of this kind."""
    try:
        return msgspec.json.decode(line, type=kind)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Line {number} of {path} is not a metrics row: {error}.") from None


class _Position(msgspec.Struct):
    updates: int


def _version_of(line: bytes) -> int | None:
    """The version that a line of the metrics file is of, or None if the line is not whole."""
    with contextlib.suppress(ValueError, RecursionError):
        return msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8), type=_Position).updates
    return None


def _end_of(file: BinaryIO, version: int) -> int:
    """The offset after the last whole row up to this version, however an editor saved the file."""
    end = position = file.seek(0)
    for line in file:
        position += len(line)
        if (updates := _version_of(line)) is not None:
            if updates > version:
                break
            end = position
    return end


class MetricsLog:
    """Appends rows. Its first write or sync cuts off any rows after the checkpoint's version."""

    def __init__(self, path: Path, version: int, seconds: float) -> None:
        self._path, self._size, self._opened = path, 0, contextlib.ExitStack()
        self.version, self._seconds = version, seconds  # of the last row

    @functools.cached_property
    def _file(self) -> BinaryIO:
        """The file, opened on first use, without its rows after the checkpoint's version."""
        file = self._opened.enter_context(self._path.open("ab", buffering=0))
        with self._path.open("rb") as old:
            self._size = file.truncate(_end_of(old, self.version))
            old.seek(max(self._size - 1, 0))
            if self._size and old.read(1) != b"\n":
                self._size += file.write(b"\n")
        return file

    def due(self, version: int, seconds: float) -> bool:
        """Whether this update should get a row."""
        waited = seconds - self._seconds
        return version in REGULAR_VERSIONS or waited >= _ROW_SECONDS

    def write(self, row: Row) -> None:
        """Add a row."""
        line = msgspec.json.encode(row) + b"\n"
        with writing(self._path):
            self._file.truncate(self._size)  # a full disk may have left half a row
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
        self._size += written
        self.version, self._seconds = row.updates, row.train_seconds

    def sync(self) -> None:
        """Put the rows on disk, before a checkpoint counts on them."""
        with writing(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        """Close the file."""
        self._opened.close()
