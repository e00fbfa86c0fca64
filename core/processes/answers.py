"""Pickles a child's answers. Large bytes in one pass through a file that both processes have open.

A socket would carry a trajectory in many turns, at each of which the reader waits for the GIL.
"""

import io
import os
import pickle
from typing import Any

import cloudpickle

_LARGE_BYTES = 1 << 16
_FIRST_OFFSET = 1 << 12  # after the heartbeat


class _Writer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, file: int) -> None:
        super().__init__(stream)
        self._file, self._offset = file, _FIRST_OFFSET

    def persistent_id(self, thing: Any) -> tuple[int, int] | None:
        if type(thing) is not bytes or len(thing) < _LARGE_BYTES:
            return None
        try:
            is_written = os.pwrite(self._file, thing, self._offset) == len(thing)
        except OSError:  # a limit on files, which the socket does not have
            is_written = False
        self._offset += len(thing)
        return (len(thing), self._offset - len(thing)) if is_written else None


class _Reader(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, file: int) -> None:
        super().__init__(stream)
        self._file = file

    def persistent_load(self, place: tuple[int, int]) -> bytes:
        return os.pread(self._file, *place)


def pickled(answer: Any, file: int) -> bytes:
    """An answer as a message, which is valid until the next is made with this file."""
    _Writer(stream := io.BytesIO(), file).dump(answer)
    return stream.getvalue()


def unpickled(message: bytearray, file: int) -> Any:
    """The answer in the latest message."""
    return _Reader(io.BytesIO(message), file).load()
