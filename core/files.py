"""Stored files: written whole or not at all, and checked when read."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from .codec import Record, decode, encode
from .errors import InputError, RunError
from .formats import Format

MAX_RECORD_BYTES = 2**30


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a message that names the file."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None


def check_target(path: Path, *suffixes: str) -> str:
    """Before the work is done, refuse a file of the wrong kind or place. Returns its suffix."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(
            f"Cannot write {path}: it must be a file in a folder that you can write to."
        )
    return path.suffix.lower()


def write_whole(path: Path, data: bytes) -> None:
    """Replace a file in one step, so that a crash or a full disk leaves the old one."""
    draft = path.with_name(f".{path.name}.tmp")
    with writing(path):
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def read_whole(path: Path, limit: int) -> bytes:
    """The bytes of a file of at most `limit` bytes."""
    try:
        with path.open("rb") as file:
            # A pipe or a device has no size to check, so the read is bounded as well.
            size = os.fstat(file.fileno()).st_size
            data = b"" if size > limit else file.read(size or limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if max(size, len(data)) > limit:
        raise InputError(f"{path} is too large: the limit is {limit:,} bytes.")
    return data


def save_record(path: Path, record: object, stored: Format) -> None:
    """Store a record as `[sha256, message]` in msgpack."""
    message = encode(record, stored.version)
    write_whole(path, msgspec.msgpack.encode((hashlib.sha256(message).digest(), message)))


def load_record(path: Path, kind: type[Record], stored: Format) -> Record:
    """Read what `save_record` stored. Refuses a damaged, oversized or newer file by name."""
    data = read_whole(path, MAX_RECORD_BYTES)
    try:
        digest, message = msgspec.msgpack.decode(data, type=tuple[bytes, memoryview])
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if hashlib.sha256(message).digest() != digest:
        raise InputError(f"{path} is damaged: its checksum does not match.")
    return decode(message, kind, str(path), stored)
