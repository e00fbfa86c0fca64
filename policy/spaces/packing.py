"""An observation with images among its parts, as one row of bytes. Each part keeps its own type."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ...core.arrays import Bytes
from ...core.errors import RunError
from . import Space, leaves_of, may_be_large
from .images import holds_bytes, pixel_scale
from .reading import flattener, keys_of, writer


class Piece(msgspec.Struct, frozen=True):
    """One leaf of such an observation."""

    key: str
    shape: tuple[int, ...]  # a Box's own, or else its flattened length
    dtype: Literal["uint8", "float32", "float64"]
    start: int  # among the numbers of the flattened observation
    offset: int  # among the bytes of a row
    is_image: bool
    pixel_scale: float | None  # in place of running statistics

    @property
    def columns(self) -> slice:
        """Of the flattened observation."""
        return slice(self.start, self.start + math.prod(self.shape))

    @property
    def stop(self) -> int:
        """The end of its bytes."""
        return self.offset + math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def of(self, rows: Bytes) -> NDArray[Any]:
        """A view of its numbers, in one row or in several."""
        return rows[..., self.offset : self.stop].view(self.dtype)


def pieces_of(space: Space, kinds: Sequence[str]) -> tuple[Piece, ...]:
    """Given what each leaf is: a kind of image, or "grid" for all that is no image."""
    pieces: list[Piece] = []
    for part, key, kind in zip(leaves_of(space), keys_of(space), kinds, strict=True):
        leaf, is_image = part.space, kind != "grid"
        shape = leaf.shape if isinstance(leaf, spaces.Box) else (spaces.flatdim(leaf),)
        dtype: Any = "float64" if may_be_large(leaf) else "float32"
        piece = Piece(
            key=key,
            shape=tuple(map(int, shape)),
            dtype="uint8" if is_image and holds_bytes(leaf) else dtype,
            start=pieces[-1].columns.stop if pieces else 0,
            offset=row_size(pieces),
            is_image=is_image,
            pixel_scale=pixel_scale(leaf) if kind == "pixels" else None,
        )
        pieces.append(piece)
    return tuple(pieces)


def row_size(pieces: Sequence[Piece]) -> int:
    """In bytes, so rounded that numbers stay aligned."""
    return -(-pieces[-1].stop // 8) * 8 if pieces else 0


def spans_of(space: Space, pieces: Sequence[Piece]) -> list[tuple[int, int]]:
    """Where each leaf starts and stops in a row, packed or merely flattened."""
    if pieces:
        return [(piece.offset, piece.stop) for piece in pieces]
    widths = (spaces.flatdim(part.space) for part in leaves_of(space))
    return list(itertools.pairwise([0, *itertools.accumulate(widths)]))


def packed(flat: NDArray[Any], pieces: Sequence[Piece]) -> Bytes:
    """Flattened observations as rows."""
    rows = np.zeros((len(flat), row_size(pieces)), np.uint8)
    for piece in pieces:
        piece.of(rows)[:] = flat[:, piece.columns]
    return rows


def reader(
    space: Space, pieces: Sequence[Piece], error: type[Exception] = RunError
) -> Callable[[Any], NDArray[Any]]:
    """A function from an observation to its row: packed, or with no `pieces` merely flattened."""
    if not pieces:
        return flattener(space)
    size, parts = row_size(pieces), [(part, writer(part.space)) for part in leaves_of(space)]

    def pack(obs: Any) -> Bytes:
        row = np.zeros(size, np.uint8)
        for (part, write), piece in zip(parts, pieces, strict=True):
            value, numbers = part.of(obs), piece.of(row)
            try:
                write(value, numbers)
                if piece.is_image:
                    _check_image(np.asarray(value), piece, numbers)
            except (LookupError, TypeError, ValueError, AssertionError, OverflowError):
                raise part.misfit(value) from None
            # Among bytes, nothing later would notice.
            if piece.dtype != "uint8" and not np.isfinite(numbers).all():
                raise error(f"Got an observation that is NaN or infinite, in {piece.key!r}.")
        return row

    return pack


def _check_image(image: NDArray[Any], piece: Piece, written: NDArray[Any]) -> None:
    turned = image.ndim == len(piece.shape) and image.shape != piece.shape
    narrowed = piece.dtype == "uint8" and image.dtype not in (np.uint8, np.bool_)
    if turned or (narrowed and not np.array_equal(written, image.ravel())):
        raise ValueError
