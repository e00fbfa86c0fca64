"""Packs an observation with images among its leaves into bytes, each leaf in its own dtype."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ...core.arrays import Bytes, rounded_up
from ...core.errors import RunError
from . import Space, leaves_of, may_be_large, width_of
from .images import holds_bytes, pixel_scale
from .reading import flattener, keys_of, writer


class Piece(msgspec.Struct, frozen=True):
    """Where one leaf of a packed observation lies, and how it is read."""

    key: str
    shape: tuple[int, ...]  # a Box's own, or else its flattened length
    dtype: Literal["uint8", "float32", "float64"]
    start: int  # its first place among the numbers of the flattened observation
    offset: int  # its first place among the bytes of a row
    is_image: bool
    pixel_scale: float | None  # in place of running statistics

    @property
    def columns(self) -> slice:
        """The leaf's place in the flattened observation."""
        return slice(self.start, self.start + math.prod(self.shape))

    @property
    def stop(self) -> int:
        """The offset of the byte after the leaf's last."""
        return self.offset + math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def of(self, rows: Bytes) -> NDArray[Any]:
        """A view of the leaf's numbers in one packed row, or in several."""
        return rows[..., self.offset : self.stop].view(self.dtype)


def pieces_of(space: Space, kinds: Sequence[str]) -> tuple[Piece, ...]:
    """Lay out a space's leaves. `kinds` has each one's kind of image, or "grid" for no image."""
    pieces: list[Piece] = []
    for (_, leaf), key, kind in zip(leaves_of(space), keys_of(space), kinds, strict=True):
        is_image = kind != "grid"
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
    """The bytes of a packed row with these pieces, rounded up so that numbers stay aligned."""
    return rounded_up(pieces[-1].stop, 8) if pieces else 0


def spans_of(space: Space, pieces: Sequence[Piece]) -> list[tuple[int, int]]:
    """Where each leaf starts and stops in a row, packed or merely flattened."""
    if pieces:
        return [(piece.offset, piece.stop) for piece in pieces]
    widths = (width_of(leaf.space) for leaf in leaves_of(space))
    return list(itertools.pairwise([0, *itertools.accumulate(widths)]))


def packed(flat: NDArray[Any], pieces: Sequence[Piece]) -> Bytes:
    """Pack flattened observations into rows of bytes."""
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
    size, writers = row_size(pieces), tuple((x, writer(x.space)) for x in leaves_of(space))

    def pack(obs: Any) -> Bytes:
        row = np.zeros(size, np.uint8)
        for (leaf, write), piece in zip(writers, pieces, strict=True):
            value, numbers = leaf.of(obs), piece.of(row)
            try:
                write(value, numbers)
                if piece.is_image:
                    _check_image(np.asarray(value), piece, numbers)
            except (LookupError, TypeError, ValueError, AssertionError, OverflowError):
                raise leaf.misfit(value) from None
            # Among bytes, nothing later would notice.
            if piece.dtype != "uint8" and not np.isfinite(numbers).all():
                raise error(f"Got an observation that is NaN or infinite, in {piece.key!r}.")
        return row

    return pack


def _check_image(image: NDArray[Any], piece: Piece, written: NDArray[Any]) -> None:
    """Raise `ValueError` if an image has its axes in another order, or did not fit in bytes."""
    permuted = image.ndim == len(piece.shape) and image.shape != piece.shape
    narrowed = piece.dtype == "uint8" and image.dtype not in (np.uint8, np.bool_)
    if permuted or (narrowed and not np.array_equal(written, image.ravel())):
        raise ValueError
