"""A replay buffer on disk. A checkpoint adds files for what is new, and lists its own."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence

from ...core.errors import InputError, RunError
from ...core.files import load_record, record_bytes, sync_folder, writing
from ...core.formats import FormatError
from ...replay import transitions
from ...replay.columns import row_bytes
from .folder import Checkpoint, RunFolder, Segment
from .migrations import CHECKPOINT_FORMAT, SEGMENT_FORMAT

_SEGMENT_BYTES = 2**26


class ReplayStore:
    """A file is named after its contents and never changes, so no checkpoint finds another's."""

    def __init__(self, folder: RunFolder, buffer: transitions.TransitionBuffer) -> None:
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
                self._read(segment)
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
        most = max(_SEGMENT_BYTES // (2 * row_bytes(buffer.sizes)), 1)
        self._folder.lock.check()
        with writing(folder):
            folder.mkdir(exist_ok=True)
        while (start := max(self._saved, buffer.added - buffer.capacity)) < buffer.added:
            stop = buffer.stretch_end(min(start + most, buffer.added))
            data = record_bytes(buffer.segment(start, stop), SEGMENT_FORMAT)
            segment = Segment(hashlib.sha256(data).hexdigest()[:24], stop - start)
            self._folder.write(folder / f"{segment.name}.msgpack", data)
            self._segments.append(segment)
            self._saved = stop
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

    def _read(self, segment: Segment) -> None:
        file = self._folder.replay_folder / f"{segment.name}.msgpack"
        found = load_record(file, transitions.Segment, SEGMENT_FORMAT)
        try:
            self.buffer.add(found)
        except (ValueError, RunError):
            raise InputError(f"{file} does not fit this run.") from None
