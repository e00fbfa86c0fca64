"""Blocks of a matrix product whose sums stay in vector registers, written as LLVM IR.

Numba's vectoriser handles one loop at a time and would keep these sums in memory.
"""

import itertools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4

# A block is ROWS by DEPTH vectors of sums, or ROWS by DOTS for dot products, which load more.
# AVX2 has 16 registers; AVX-512 and NEON have 32.
ROWS = 4
DEPTH, DOTS = (2, 3) if LANES == 8 else (4, 4)

_FLOAT, _INT, _LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_FLOAT, LANES)


class _Matrix:
    """A float32 array inside generated code."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self._builder, self._data = builder, array.data
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self._strides = cgutils.unpack_tuple(builder, array.strides)

    def rows(self, first: Any, count: int) -> list[Any]:
        """Row numbers from `first`. Past the end the last repeats, so edges need no own code."""
        builder = self._builder
        last = builder.sub(self.shape[0], _LONG(1))
        wanted = (builder.add(first, _LONG(offset)) for offset in range(count))
        return [builder.select(builder.icmp_signed("<", row, last), row, last) for row in wanted]

    def at(self, row: Any, column: Any, kind: Any = _VECTOR) -> Any:
        """A pointer to the vector, or the number, that starts here."""
        builder = self._builder
        offset = builder.add(*map(builder.mul, (row, column), self._strides))
        byte = builder.gep(builder.bitcast(self._data, cgutils.voidptr_t), [offset])
        return builder.bitcast(byte, kind.as_pointer())

    def add(self, row: Any, column: Any, vector: Any) -> None:
        """Add a vector to a row from `column` on, as far as it lies inside the matrix."""
        builder = self._builder

        def add_at(offset: int, value: Any) -> None:
            place = self.at(row, builder.add(column, _LONG(offset)), value.type)
            builder.store(builder.fadd(builder.load(place, align=4), value), place, align=4)

        def inside(offset: int) -> Any:
            return builder.icmp_signed("<", builder.add(column, _LONG(offset)), self.shape[1])

        with (
            builder.if_then(builder.icmp_signed("<", row, self.shape[0])),
            builder.if_else(inside(vector.type.count - 1), likely=True) as (whole, edge),
        ):
            with whole:
                add_at(0, vector)
            with edge:
                for offset in range(vector.type.count - 1):
                    with builder.if_then(inside(offset)):
                        add_at(offset, builder.extract_element(vector, _INT(offset)))


def _shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    picks = list(lanes)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, len(picks)), picks))


def _splat(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return _shuffle(builder, vector, vector, [0] * LANES)


def _sums(builder: Any, count: int) -> tuple[list[Any], Callable[[list[Any], list[Any]], None]]:
    """Sums that start at 0, and a function that adds each a * b to its own."""
    sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(count)]

    def accumulate(lefts: list[Any], rights: list[Any]) -> None:
        for total, (a, b) in zip(sums, itertools.product(lefts, rights), strict=True):
            product = builder.fmul(a, b, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)

    return sums, accumulate


def _totals(builder: Any, four: list[Any]) -> Any:
    """The sum of each of four vectors' lanes, as one vector. Shuffles cost least within groups
    of four lanes, so the groups are added last.
    """

    def neighbours(a: Any, b: Any) -> Any:
        evens = [g + i for g in range(0, LANES, 4) for i in (0, 2, LANES, LANES + 2)]
        return builder.fadd(*(_shuffle(builder, a, b, (i + k for i in evens)) for k in (0, 1)))

    total = neighbours(neighbours(*four[:2]), neighbours(*four[2:]))
    while (half := total.type.count // 2) >= 4:
        halves = (_shuffle(builder, total, total, range(i, i + half)) for i in (0, half))
        total = builder.fadd(*halves)
    return total


def product_block(vectors: int) -> Any:
    """`block(a, b, out, row, column)`: sets ROWS rows by `vectors` vectors of out = a @ b."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        a, b, out = (_Matrix(context, builder, signature.args[i], values[i]) for i in range(3))
        rows = a.rows(values[3], ROWS)
        columns = [builder.add(values[4], _LONG(v * LANES)) for v in range(vectors)]
        sums, accumulate = _sums(builder, ROWS * vectors)
        with cgutils.for_range(builder, a.shape[1]) as loop:
            accumulate(
                [_splat(builder, builder.load(a.at(row, loop.index, _FLOAT))) for row in rows],
                [builder.load(b.at(loop.index, column), align=4) for column in columns],
            )
        for total, place in zip(sums, itertools.product(rows, columns), strict=True):
            builder.store(builder.load(total), out.at(*place), align=4)

    def block(_typing: Any, a: Any, b: Any, out: Any, row: Any, column: Any) -> Any:
        return types.void(a, b, out, types.int64, types.int64), generate

    return intrinsic(block)


def _dot_block(_typing: Any, a: Any, b: Any, out: Any, a_row: Any, b_row: Any, n: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        a, b, out = (_Matrix(context, builder, signature.args[i], values[i]) for i in range(3))
        a_row, b_row, n = values[3:]
        # In this order only one of b's vectors needs a register at a time.
        sides = ((b, b.rows(b_row, ROWS)), (a, a.rows(a_row, DOTS)))
        sums, accumulate = _sums(builder, DOTS * ROWS)

        def vectors(column: Any) -> list[list[Any]]:
            return [[builder.load(m.at(r, column), align=4) for r in rows] for m, rows in sides]

        whole = builder.and_(n, _LONG(-LANES))
        with cgutils.for_range_slice(builder, _LONG(0), whole, _LONG(LANES)) as (column, _):
            accumulate(*vectors(column))
        with builder.if_then(builder.icmp_signed("<", whole, n)):
            left = _splat(builder, builder.trunc(builder.sub(n, whole), _INT))
            inside = builder.icmp_signed("<", left.type(list(range(LANES))), left)
            zero = _VECTOR(None)
            accumulate(
                *([builder.select(inside, v, zero) for v in side] for side in vectors(whole))
            )

        for j in range(DOTS):
            four = [builder.load(total) for total in sums[j::DOTS]]
            out.add(builder.add(a_row, _LONG(j)), b_row, _totals(builder, four))

    return types.void(a, b, out, types.int64, types.int64, types.int64), generate


# `dot_block(a, b, out, a_row, b_row, n)`: DOTS by ROWS entries of out += a @ b.T, over n columns.
dot_block = intrinsic(_dot_block)
