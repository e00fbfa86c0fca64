"""A buffer of transitions on disk. A checkpoint adds files for what is new, and lists its own."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.files import load_record, record_bytes, sync_folder, writing
from ...core.formats import FormatError
from ...replay.transitions import TransitionBuffer
from .folder import Checkpoint, RunFolder, Segment
from .migrations import CHECKPOINT_FORMAT, SEGMENT_FORMAT

_SEGMENT_BYTES = 2**26


class ReplayStore:
    """A file is named after its contents and never changes, so no checkpoint finds another's."""

    def __init__(self, folder: RunFolder, buffer: TransitionBuffer) -> None:
        self.buffer, self._folder = buffer, folder
        self._segments: list[Segment] = []
        self._saved = 0
        self._listed: dict[str, Sequence[Segment]] = {}  # by the names of checkpoints

    def load(self, segments: Sequence[Segment], warn: Callable[[str], None]) -> None:
        """Fill the buffer as a checkpoint had it. Training can go on without a damaged part."""
        reasons, lost = list[InputError](), 0
        for segment in segments:
            try:
                self._segments.append(segment)  # even if unreadable: it may be mended later
                self.buffer.add(self._read(segment))
            except FormatError:
                raise
            except InputError as error:
                reasons, lost = [*reasons[:1], error], lost + segment.rows
        self._saved = self.buffer.added
        if reasons:
            warn(f"Warning: {reasons[0]} The replay buffer goes on without {lost:,} of its steps.")

    def save(self, version: int) -> tuple[Segment, ...]:
        """Write what was added since the last time. Returns all that this checkpoint needs."""
        buffer, folder = self.buffer, self._folder.replay_folder
        most = max(_SEGMENT_BYTES // buffer.dtype.itemsize, 1)
        self._folder.lock.check()
        with writing(folder):
            folder.mkdir(exist_ok=True)
        for start in range(max(self._saved, buffer.added - buffer.capacity), buffer.added, most):
            rows = buffer.between(start, min(start + most, buffer.added))
            data = record_bytes(
                {name: rows[name] for name in rows.dtype.names or ()}, SEGMENT_FORMAT
            )
            segment = Segment(hashlib.sha256(data).hexdigest()[:24], len(rows))
            self._folder.write(folder / f"{segment.name}.msgpack", data)
            self._segments.append(segment)
            self._saved = start + len(rows)
        sync_folder(folder)
        spare = sum(segment.rows for segment in self._segments) - buffer.capacity
        while self._segments and self._segments[0].rows <= spare:
            spare -= self._segments.pop(0).rows
        self._listed[self._folder.checkpoint_file(version).name] = listed = tuple(self._segments)
        return listed

    def prune(self) -> None:
        """Remove the files that no checkpoint lists any more."""
        kept = self._folder.checkpoint_files()
        for file in kept:
            if file.name not in self._listed:  # it is from before a resume
                with contextlib.suppress(InputError):
                    self._listed[file.name] = load_record(
                        file, Checkpoint, CHECKPOINT_FORMAT
                    ).replay
        self._listed = {file.name: self._listed.get(file.name, ()) for file in kept}
        needed = {segment.name for listed in self._listed.values() for segment in listed}
        for file in self._folder.replay_folder.glob("*.msgpack*"):  # with the drafts of a kill
            if file.stem not in needed:
                self._folder.lock.check()
                with writing(file):
                    file.unlink()

    def _read(self, segment: Segment) -> NDArray[Any]:
        file = self._folder.replay_folder / f"{segment.name}.msgpack"
        columns = load_record(file, dict[str, NDArray[Any]], SEGMENT_FORMAT)
        rows = np.zeros(len(next(iter(columns.values()), ())), self.buffer.dtype)
        for name in rows.dtype.names or ():
            if name not in columns or columns[name].shape != rows[name].shape:
                raise InputError(f"{file} does not fit this run.")
            rows[name] = columns[name]
        return rows
