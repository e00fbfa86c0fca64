"""A replay buffer on disk. A checkpoint adds files for what is new, and lists its own."""

import contextlib
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ...core.errors import InputError, RunError
from ...core.files import load_record, record_bytes, sync_folder, writing
from ...core.formats import FormatError
from ...replay.buffer import ReplayBuffer
from ...replay.columns import row_bytes
from .checkpoint import Checkpoint, SegmentFile
from .migrations import CHECKPOINT_FORMAT, SEGMENT_FORMAT
from .writer import RunWriter

_SEGMENT_BYTES = 2**26
_OWN_FILE = re.compile(r"[0-9a-f]{24}\.msgpack|\.[0-9a-f]{24}\.msgpack\.tmp")


def aside_folder(folder: RunWriter, env_steps: int) -> Path:
    """The folder for the replay buffer that was set aside at this step."""
    return folder.replay_folder / f"until-{env_steps}"


class ReplayStore:
    """Saves and loads a buffer as files that are named after their contents, and never change."""

    def __init__(self, folder: RunWriter, buffer: ReplayBuffer) -> None:
        self.buffer, self._folder = buffer, folder
        self._segments: list[SegmentFile] = []
        self._saved = 0
        self._listed: dict[str, Sequence[SegmentFile]] = {}  # by the names of checkpoints

    def load(self, segments: Sequence[SegmentFile], warn: Callable[[str], None]) -> None:
        """Fill the buffer as a checkpoint had it. Training can go on without a damaged part."""
        reasons, lost, files = list[InputError](), 0, self._files()
        for segment in segments:
            try:
                self._segments.append(segment)  # even if unreadable: it may be mended later
                usual = self._folder.replay_folder / f"{segment.name}.msgpack"
                self._add_to_buffer(files.get(segment.name, usual))
            except FormatError:
                raise
            except InputError as error:
                reasons, lost = [*reasons[:1], error], lost + segment.rows
        self._saved = self.buffer.added
        if reasons:
            warn(f"Warning: {reasons[0]} The replay buffer goes on without {lost:,} of its steps.")

    def save(self, version: int) -> tuple[SegmentFile, ...]:
        """Write what was added since the last time. Returns all that this checkpoint needs."""
        buffer, folder = self.buffer, self._folder.replay_folder
        most = max(_SEGMENT_BYTES // (2 * row_bytes(buffer.sizes)), 1)
        self._folder.lock.check()
        with writing(folder):
            folder.mkdir(exist_ok=True)
        while (start := max(self._saved, buffer.added - buffer.capacity)) < buffer.added:
            stop = buffer.stretch_end(min(start + most, buffer.added))
            data = record_bytes(buffer.stored_steps(start, stop), SEGMENT_FORMAT)
            segment = SegmentFile(hashlib.sha256(data).hexdigest()[:24], stop - start)
            self._folder.write(folder / f"{segment.name}.msgpack", data)
            self._segments.append(segment)
            self._saved = stop
        sync_folder(folder)
        spare = sum(segment.rows for segment in self._segments) - buffer.capacity
        while self._segments and self._segments[0].rows <= spare:
            spare -= self._segments.pop(0).rows
        self._listed[self._folder.checkpoint_file(version).name] = listed = tuple(self._segments)
        return listed

    def prune(self, set_aside: Mapping[int, Sequence[SegmentFile]]) -> None:
        """Move the files of buffers that are set aside or taken back, and delete unneeded ones."""
        kept, folder = self._folder.checkpoint_files(), self._folder.replay_folder
        for file in kept:
            if file.name not in self._listed:  # it is from before a resume
                with contextlib.suppress(InputError):
                    checkpoint = load_record(file, Checkpoint, CHECKPOINT_FORMAT)
                    self._listed[file.name] = checkpoint.replay
        self._listed = {file.name: self._listed.get(file.name, ()) for file in kept}
        needed = {segment.name for listed in self._listed.values() for segment in listed}
        places = {
            x.name: aside_folder(self._folder, at) for at, own in set_aside.items() for x in own
        }
        places |= {segment.name: folder for segment in self._segments}
        for name, file in self._files().items():
            self._folder.lock.check()
            with writing(file):
                if places.get(name, file.parent) != file.parent:
                    places[name].mkdir(exist_ok=True)
                    file.replace(places[name] / file.name)
                elif file.parent == folder and name not in needed:
                    file.unlink()
        for emptied in folder.glob("until-*"):
            with contextlib.suppress(OSError):
                emptied.rmdir()

    def _files(self) -> dict[str, Path]:
        """The buffer's files by their names, with any drafts that a kill has left. No others."""
        folder = self._folder.replay_folder
        files = (*folder.glob("until-*/*"), *folder.glob("*"))
        return {x.name.removesuffix(".msgpack"): x for x in files if _OWN_FILE.fullmatch(x.name)}

    def _add_to_buffer(self, file: Path) -> None:
        found: object = load_record(file, self.buffer.stored_type, SEGMENT_FORMAT)
        try:
            self.buffer.add(found)
        except (ValueError, RunError):
            raise InputError(f"{file} does not fit this run.") from None
