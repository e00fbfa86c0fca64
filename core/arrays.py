"""The arrays that kernels take: names for their types, and ways to make them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
# Flattened, a row each: uint8 for bytes, float64 for what may be large, and float32 otherwise.
Observations = NDArray[Any]

# Up to this size, arrays are made without letting go of the GIL.
_SMALL_BYTES = 2**19


def ceil_div(total: int, size: int) -> int:
    """The number of pieces of this size that it takes to hold a total."""
    return -(-total // size)


def rounded_up(count: int, multiple: int) -> int:
    """The least multiple of a number that is at least `count`."""
    return ceil_div(count, multiple) * multiple


def aligned(rows: int, columns: int, dtype: Any = np.float32) -> NDArray[Any]:
    """A matrix of zeros that starts on a cache line."""
    size = rows * columns * np.dtype(dtype).itemsize
    spare = np.zeros(size + 64, np.uint8)
    start = -spare.ctypes.data % 64
    return np.reshape(spare[start : start + size].view(dtype), (rows, columns))


def joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate contiguous arrays into a new one.

    NumPy would let go of the GIL, and getting it back takes longer than copying a small batch.
    """
    first = arrays[0]
    if sum(array.nbytes for array in arrays) > _SMALL_BYTES:
        return np.concatenate(arrays)
    shape = sum(map(len, arrays)), *first.shape[1:]
    data = bytearray().join(array.data for array in arrays)
    return np.frombuffer(data, first.dtype).reshape(shape)


def split_into(flat: Floats, shapes: Sequence[tuple[int, ...]]) -> list[Floats]:
    """Split the start of a flat vector into views of tensors with these shapes."""
    pieces = np.split(flat, list(itertools.accumulate(map(math.prod, shapes))))
    return [piece.reshape(shape or 1) for piece, shape in zip(pieces, shapes, strict=False)]


def zeros(rows: int, columns: int) -> Floats:
    """A float32 matrix of zeros. Unlike `np.zeros`, it keeps the GIL for a small one."""
    if 4 * rows * columns > _SMALL_BYTES:
        return np.zeros((rows, columns), np.float32)
    return np.frombuffer(bytearray(4 * rows * columns), np.float32).reshape(rows, columns)
