"""The lock that lets only one process write to a run folder."""

import contextlib
import fcntl
import os
from pathlib import Path
from typing import BinaryIO

from ...core.errors import InputError, RunError


class FolderLock:
    """Keeps other processes out of a folder. The system releases it when this process dies."""

    def __init__(self, root: Path, name: Path) -> None:
        self._root, self._name = root, name
        self._held = contextlib.ExitStack()

    def __enter__(self) -> None:
        try:
            # While it is open, no other folder can get its number.
            self._folder = os.open(self._root, os.O_RDONLY)
            self._held.callback(os.close, self._folder)
            self._take()
        except OSError as error:
            self._held.close()
            if isinstance(error, BlockingIOError):
                raise InputError(f"{self._name} is in use by another yimpala process.") from None
            raise InputError(f"Cannot write to {self._name}: {error.strerror}.") from None

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def check(self) -> None:
        """Refuse to go on if the path has come to mean another run, as it can during a pause."""
        with contextlib.suppress(OSError):
            if self._holds_file():  # as nearly always. Each further look would give up the GIL.
                return
            if os.path.samestat(self._root.stat(), os.fstat(self._folder)):
                if not (self._root / ".lock").exists():  # swept away, but nobody has come since
                    self._take()
                if self._holds_file():
                    return
        raise RunError(
            f"{self._name} was moved, removed or taken over while this run was using it. "
            "The run stops, and writes nothing more there."
        )

    def in_use(self) -> bool:
        """Whether a process is training this run now."""
        try:
            with self._open(os.O_RDONLY) as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _take(self) -> None:
        self._file = self._held.enter_context(self._open(os.O_WRONLY | os.O_CREAT))
        fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._identity = os.fstat(self._file.fileno())

    def _open(self, flags: int) -> BinaryIO:
        """Open the lock file, without following a link or waiting on a pipe."""
        flags |= os.O_NOFOLLOW | os.O_NONBLOCK
        return os.fdopen(os.open(self._root / ".lock", flags, 0o666), "rb")

    def _holds_file(self) -> bool:
        """Whether the lock file in the folder is still the one that this process has locked."""
        with contextlib.suppress(FileNotFoundError):
            return os.path.samestat((self._root / ".lock").stat(), self._identity)
        return False
