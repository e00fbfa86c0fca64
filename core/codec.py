"""Typed records to and from msgpack, with arrays as raw buffers."""

import functools
from typing import Any, TypeVar

import msgspec
import numpy as np

from .errors import InputError
from .formats import Format, FormatError

# Of the messages between roles; files have their own. Raise it when a release changes their fields.
WIRE_FORMAT = 4

Record = TypeVar("Record")


@functools.lru_cache(64)
def _name(dtype: Any) -> str:
    return str(dtype.str)


@functools.lru_cache(64)
def _numeric(name: Any) -> Any:
    if not isinstance(name, str) or np.dtype(name).kind not in "biuf":
        raise ValueError(f"an array of {name!r} is not numeric")
    return np.dtype(name)


def _pack_array(array: Any) -> tuple[str, tuple[int, ...], memoryview | bytes]:
    return (
        _name(array.dtype),
        array.shape,
        array.data if array.flags.c_contiguous and array.ndim else array.tobytes(),
    )


def _unpack_array(_type: Any, packed: Any) -> Any:
    dtype, shape, data = packed
    # The copy is aligned and writable, which kernels expect, and no larger than the message.
    # NumPy's own copy would let go of the GIL, and getting it back takes longer than copying.
    return np.frombuffer(bytearray(memoryview(data)), _numeric(dtype)).reshape(shape)


_encoder = msgspec.msgpack.Encoder(enc_hook=_pack_array)
_header = msgspec.msgpack.Decoder(tuple[int, msgspec.Raw])


@functools.cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, dec_hook=_unpack_array)


def encode(record: object, version: int = WIRE_FORMAT) -> bytes:
    """A record as msgpack, preceded by the version of its format."""
    return _encoder.encode((version, record))


def decode(
    data: bytes | memoryview,
    kind: type[Record],
    name: str = "A message",
    stored: Format | None = None,
) -> Record:
    """The record in a message, or in a file of the `stored` format, with each field checked."""
    try:
        version, body = _header.decode(data)
        if stored and version != stored.version:
            stored.check(version, name)
            fields = stored.upgrade(msgspec.msgpack.decode(body), version)
            body = msgspec.Raw(msgspec.msgpack.encode(fields))
        elif not stored and version != WIRE_FORMAT:
            raise FormatError(f"{name} is from another yimpala. Install one version on all nodes.")
        record: Record = _decoder(kind).decode(body)  # type: ignore[arg-type]
    except FormatError:
        raise
    except Exception as error:  # whatever a record's own checks or a space's constructor raise
        raise InputError(f"{name} is damaged: {error}") from None
    return record


def unpacked(stored: Any) -> Any:
    """An array from its stored form, as a migration finds it."""
    kind, shape, data = stored
    return np.frombuffer(data, kind).reshape(shape)


def packed(array: Any) -> Any:
    """An array in its stored form, as a migration leaves it."""
    return array.dtype.str, array.shape, array.tobytes()
