"""Matrix products with an image's patches, which are read and written in place in the image.

A convolution is `patches @ filters`, and its two gradients are products too. Their vectors run
along the channels, so one sample keeps them as full as many do.
"""

import itertools
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..core.arrays import Floats, Ints
from .intrinsics import statement
from .jit import kernel
from .simd import LANES, RELU, Matrix, finished, new_sums, splat

# A product has a multiple of so many columns, on every processor.
COLUMNS = 16
_ROWS, _WIDE = (8, 2 * COLUMNS) if LANES == 16 else (6, COLUMNS)
_FLOAT, _LONG = ir.FloatType(), ir.IntType(64)
_VECTOR = ir.VectorType(_FLOAT, LANES)


class Patches(NamedTuple):
    """The matrix whose entry [i, j] is `numbers[rows[i] + columns[j]]`.

    To be added to, each COLUMNS of its columns must be neighbours in `numbers`.
    """

    numbers: Floats
    rows: Ints
    columns: Ints


class _Gathered(Matrix):
    """`Patches` inside generated code."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        fields = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        numbers, *self._tables = (context.make_array(k)(context, builder, v) for k, v in fields)
        self._builder, self._data = builder, numbers.data
        self.shape = [table.nitems for table in self._tables]

    def at(self, row: Any, column: Any, kind: Any = _VECTOR) -> Any:
        builder, place = self._builder, self._data
        for table, index in zip(self._tables, (row, column), strict=True):
            place = builder.gep(place, [builder.load(builder.gep(table.data, [index]))])
        return builder.bitcast(place, kind.as_pointer())


def _block(width: int) -> Any:
    """Make `block(a, b, out, row, column, biases)`, for _ROWS by `width` entries of `multiply`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        a, b, out = (
            (Matrix if isinstance(kind, types.Array) else _Gathered)(context, builder, kind, value)
            for kind, value in zip(signature.args[:3], values, strict=False)
        )
        first_row, first_column, given_biases = values[3:]
        rows = a.rows(first_row, _ROWS)
        columns = [builder.add(first_column, _LONG(start)) for start in range(0, width, LANES)]
        sums, accumulate = new_sums(builder, _ROWS * len(columns))
        with cgutils.for_range(builder, a.shape[1]) as loop:
            accumulate(
                [splat(builder, builder.load(a.at(row, loop.index, _FLOAT))) for row in rows],
                [builder.load(b.at(loop.index, column), align=4) for column in columns],
            )
        adds = (biases_type := signature.args[-1]) == types.none
        biases = out if adds else Matrix(context, builder, biases_type, given_biases)
        for total, (r, column) in zip(sums, itertools.product(range(_ROWS), columns), strict=True):
            row = builder.add(first_row, _LONG(r))
            # One by one, since patches overlap.
            with builder.if_then(builder.icmp_signed("<", row, a.shape[0]), likely=True):
                added = builder.load(biases.at(row if adds else _LONG(0), column), align=4)
                value = builder.fadd(builder.load(total), added)
                value = value if adds else finished(builder, RELU, value, lambda: None)
                builder.store(value, out.at(row, column), align=4)

    return statement(generate)


_wide, _narrow = _block(_WIDE), _block(COLUMNS)


@kernel
def multiply(a: Any, b: Floats, out: Any, rows: int, biases: Floats | None) -> None:
    """out += a @ b or, given a row of biases, out = relu(a @ b + biases).

    `a` has so many `rows`. It and `out` are arrays or `Patches`.
    """
    wide = b.shape[1] // _WIDE * _WIDE
    for column in range(0, wide, _WIDE):
        for row in range(0, rows, _ROWS):
            _wide(a, b, out, row, column, biases)
    if _WIDE > COLUMNS and wide < b.shape[1]:
        for row in range(0, rows, _ROWS):
            _narrow(a, b, out, row, wide, biases)
