"""Typed records to and from msgpack, with arrays as raw buffers."""

import functools
from typing import Any, TypeVar

import msgspec
import numpy as np

from .errors import InputError

# The version of every message and stored file. Raise it with any change to their fields.
FORMAT = 1

Record = TypeVar("Record")


def _pack_array(array: Any) -> tuple[str, tuple[int, ...], memoryview]:
    return array.dtype.str, array.shape, array.reshape(-1).view(np.uint8).data


def _unpack_array(_type: Any, packed: Any) -> Any:
    dtype, shape, data = packed
    if not isinstance(dtype, str) or np.dtype(dtype).kind not in "biuf":
        raise ValueError(f"an array of {dtype!r} is not numeric")
    # The copy is aligned and writable, which kernels expect, and no larger than the message.
    # NumPy's own copy would let go of the GIL, and getting it back takes longer than copying.
    return np.frombuffer(bytearray(memoryview(data)), dtype).reshape(shape)


_encoder = msgspec.msgpack.Encoder(enc_hook=_pack_array)
_header = msgspec.msgpack.Decoder(tuple[int, msgspec.Raw])


@functools.cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, dec_hook=_unpack_array)


def encode(record: object) -> bytes:
    """A record behind the format version."""
    return _encoder.encode((FORMAT, record))


def check_format(version: object, name: str) -> None:
    """Refuse what this release cannot read."""
    if version != FORMAT:
        raise NewerFormatError(
            f"{name} has format {version!r}, but this yimpala reads format {FORMAT}. "
            "Upgrade yimpala to open it."
        )


class NewerFormatError(InputError):
    """Data that is sound, but that a later release wrote."""


def decode(data: bytes | memoryview, kind: type[Record], name: str = "A message") -> Record:
    """The record in `data`, with every field's type checked."""
    try:
        version, body = _header.decode(data)
        check_format(version, name)
        record: Record = _decoder(kind).decode(body)  # type: ignore[arg-type]
    except NewerFormatError:
        raise
    except Exception as error:  # whatever a record's own checks or a space's constructor raise
        raise InputError(f"{name} is damaged: {error}") from None
    return record
