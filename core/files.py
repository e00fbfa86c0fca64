"""Stored files: written whole or not at all, and checked when read."""

import errno
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, chdir, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from .codec import Record, decode, encode
from .errors import InputError, RunError
from .formats import Fields, Format

MAX_RECORD_BYTES = 2**30


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a message that names the file."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None


def restoring_cwd() -> AbstractContextManager[Any]:
    """A context that returns to the working folder at its end. A simulator may change it."""
    return chdir(Path.cwd())


def check_target(path: Path, *suffixes: str) -> str:
    """Before the work is done, refuse a file of the wrong kind or place. Returns its suffix."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(
            f"Cannot write {path}: it must be a file in a folder that you can write to."
        )
    return path.suffix.lower()


def write_whole(path: Path, data: bytes, check: Callable[[], None] = lambda: None) -> None:
    """Replace a file in one step, so that a crash or a full disk leaves the old one.

    `check` may still call it off, at the last moment.
    """
    draft = path.with_name(f".{path.name}.tmp")
    with writing(path):
        try:
            draft.unlink(missing_ok=True)  # or a link by that name would be followed
            with draft.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            check()
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def sync_folder(path: Path) -> None:
    """Put the names of a folder's files on disk."""
    with writing(path):
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def check_regular(path: Path) -> None:
    """Refuse a pipe or a device in place of a stored file. It could be waited on for ever."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is no regular file.")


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


def record_bytes(record: object, stored: Format) -> bytes:
    """A record as a file holds it: `[sha256, message]` in msgpack."""
    message = encode(record, stored.version)
    return msgspec.msgpack.encode((hashlib.sha256(message).digest(), message))


def load_record(path: Path, kind: type[Record], stored: Format) -> Record:
    """Read what `record_bytes` made. Refuses a damaged, oversized or newer file by name."""
    check_regular(path)
    data = read_whole(path, MAX_RECORD_BYTES)
    try:
        digest, message = msgspec.msgpack.decode(data, type=tuple[bytes, memoryview])
    except ValueError as error:
        raise InputError(f"{path} is damaged, or is not yimpala's: {error}") from None
    if hashlib.sha256(message).digest() != digest:
        raise InputError(f"{path} is damaged: its checksum does not match.")
    return decode(message, kind, str(path), stored)


def json_text(value: Any, indent: int | None = None) -> str:
    """Strict JSON: NaN becomes null, and a file name that is not UTF-8 is escaped."""
    plain = json.loads(json.dumps(msgspec.to_builtins(value)), parse_constant=lambda _: None)
    return json.dumps(plain, indent=indent)


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file."""
    check_regular(path)
    try:
        value = json.loads(read_whole(path, MAX_RECORD_BYTES))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} is damaged: it holds no JSON object.")
    return value


def load_json_record(
    path: Path, kind: type[Record], stored: Format, complete: Callable[[Fields], Fields] = dict
) -> Record:
    """Read a JSON file with a `format` key as a checked record. `complete` may add fields."""
    fields = stored.read(read_json(path), str(path))
    try:
        return msgspec.convert(complete(fields), kind, str_keys=True)
    except (msgspec.DecodeError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. If it fills up, the error says so and gives the remedy."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            try:
                yield Path(folder)
            except Exception as error:  # a program that could not write fails in its own way
                if shutil.disk_usage(folder).free < 2**16:
                    raise OSError(errno.ENOSPC, "") from error
                raise
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        place = tempfile.gettempdir()
        raise RunError(f"The temporary folder {place} is full. Set TMPDIR to another.") from None


def readable(name: str | os.PathLike[str]) -> str:
    """A file's name as text that can be shown and stored, even if it is not UTF-8."""
    return os.fsencode(name).decode(errors="replace")
