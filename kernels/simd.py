"""Blocks of a matrix product whose sums stay in vector registers, written as LLVM IR.

Numba's vectoriser handles one loop at a time and would keep these sums in memory.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from .intrinsics import statement

CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in CPU_FEATURES else 8 if "+avx" in CPU_FEATURES else 4

# A block is so many rows by so many vectors of sums, or 4 by DOTS for dot products, which load
# more. It takes 8 sums to keep the multipliers busy. AVX2 has 16 registers; AVX-512 and NEON 32.
ROWS = 4
WIDE_VECTORS, NARROW_VECTORS, DOTS = (3, 2, 3) if LANES == 8 else (4, 1, 4)
NARROW_ROWS = 8 // NARROW_VECTORS

# What becomes of a block's sums: an activation, or a product with its slope at the given units.
LINEAR, TANH, RELU, TANH_SLOPE, RELU_SLOPE = range(5)

_FLOAT, _INT, _LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_FUSED = ["contract"]


class Matrix:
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


def splat(builder: Any, value: Any) -> Any:
    """A vector with this number in each lane."""
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return _shuffle(builder, vector, vector, [0] * LANES)


def new_sums(builder: Any, count: int) -> tuple[list[Any], Callable[[list[Any], list[Any]], None]]:
    """Sums that start at 0, and a function that adds each a * b to its own."""
    sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(count)]

    def accumulate(lefts: list[Any], rights: list[Any]) -> None:
        for total, (a, b) in zip(sums, itertools.product(lefts, rights), strict=True):
            product = builder.fmul(a, b, flags=_FUSED)
            builder.store(builder.fadd(builder.load(total), product, flags=_FUSED), total)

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


def _tanh(builder: Any, x: Any) -> Any:
    """tanh of a vector, by a minimax rational fit on [0, 8], within 5e-7. NaN stays NaN."""

    def constant(value: float) -> Any:
        return _VECTOR([value] * LANES)

    def polynomial(*coefficients: float) -> Any:
        total = constant(coefficients[0])
        for coefficient in coefficients[1:]:
            total = builder.fadd(
                builder.fmul(total, z, flags=_FUSED), constant(coefficient), flags=_FUSED
            )
        return total

    for test, bound in ((">", constant(8)), ("<", constant(-8))):
        x = builder.select(builder.fcmp_ordered(test, x, bound), bound, x)
    z = builder.fmul(x, x)
    p = polynomial(1.52091151e-8, 2.18796571e-5, 3.57069537e-3, 0.134437406, 1)
    q = polynomial(8.51385223e-7, 3.40981023e-4, 2.61610165e-2, 0.467770685, 1)
    return builder.fdiv(builder.fmul(x, p), q)


def finished(builder: Any, finish: int, x: Any, unit: Callable[[], Any]) -> Any:
    """Apply an activation to a vector of sums, or multiply by its slope at what `unit` loads."""
    zero = _VECTOR(None)
    if finish == TANH:
        return _tanh(builder, x)
    if finish == RELU:
        return builder.select(builder.fcmp_ordered("<", x, zero), zero, x)
    if finish == RELU_SLOPE:
        return builder.select(builder.fcmp_ordered(">", unit(), zero), x, zero)
    square = builder.fmul(value := unit(), value, flags=_FUSED)
    return builder.fmul(x, builder.fsub(_VECTOR([1.0] * LANES), square, flags=_FUSED))


def product_block(height: int, vectors: int, finishes: tuple[int, ...]) -> Any:
    """`block(a, b, out, row, column, inner, biases, keep, finish, units)` for kernels.

    It sets `height` rows by `vectors` vectors of out = finish(a @ b + biases), over `inner` columns
    of a. `biases` may be None, and `keep` adds what out holds.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        typed = list(zip(signature.args, values, strict=True))
        a, b, out, units = (Matrix(context, builder, *x) for x in (*typed[:3], typed[-1]))
        first_row, first_column, inner, given_biases, keep, finish = values[3:-1]
        rows, biases_type = a.rows(first_row, height), signature.args[6]
        columns = [builder.add(first_column, _LONG(v * LANES)) for v in range(vectors)]
        sums, accumulate = new_sums(builder, height * vectors)
        places = list(zip(sums, itertools.product(rows, columns), strict=True))
        with builder.if_then(keep):
            for total, place in places:
                builder.store(builder.load(out.at(*place), align=4), total)
        if biases_type != types.none:
            biases = context.make_array(biases_type)(context, builder, given_biases).data
            for total, (row, _) in places:
                bias = splat(builder, builder.load(builder.gep(biases, [row])))
                builder.store(builder.fadd(builder.load(total), bias, flags=["nsz"]), total)
        with cgutils.for_range(builder, inner) as loop:
            accumulate(
                [splat(builder, builder.load(a.at(row, loop.index, _FLOAT))) for row in rows],
                [builder.load(b.at(loop.index, column), align=4) for column in columns],
            )
        for kind in finishes:
            with builder.if_then(builder.icmp_signed("==", finish, _LONG(kind))):
                for total, place in places:
                    unit = functools.partial(lambda at: builder.load(units.at(*at), align=4), place)
                    builder.store(finished(builder, kind, builder.load(total), unit), total)
        for total, place in places:
            builder.store(builder.load(total), out.at(*place), align=4)

    return statement(generate)


def _dot_block(context: Any, builder: Any, signature: Any, values: Any) -> None:
    a, b, out = (Matrix(context, builder, signature.args[i], values[i]) for i in range(3))
    a_row, b_row, n = values[3:]
    # In this order only one of b's vectors needs a register at a time.
    sides = ((b, b.rows(b_row, 4)), (a, a.rows(a_row, DOTS)))
    sums, accumulate = new_sums(builder, DOTS * 4)
    with cgutils.for_range_slice(builder, _LONG(0), n, _LONG(LANES)) as (column, _):
        accumulate(*([builder.load(m.at(r, column), align=4) for r in rows] for m, rows in sides))
    for j in range(DOTS):
        four = [builder.load(total) for total in sums[j::DOTS]]
        out.add(builder.add(a_row, _LONG(j)), b_row, _totals(builder, four))


def _sum_block(context: Any, builder: Any, signature: Any, values: Any) -> None:
    a, out = (Matrix(context, builder, signature.args[i], values[i]) for i in range(2))
    first, n = values[2:]
    sums, accumulate = new_sums(builder, 4)
    with cgutils.for_range_slice(builder, _LONG(0), n, _LONG(LANES)) as (column, _):
        vectors = [builder.load(a.at(row, column), align=4) for row in a.rows(first, 4)]
        accumulate(vectors, [_VECTOR([1.0] * LANES)])
    out.add(_LONG(0), first, _totals(builder, [builder.load(total) for total in sums]))


def _transpose_block(context: Any, builder: Any, signature: Any, values: Any) -> None:
    a, out = (Matrix(context, builder, signature.args[i], values[i]) for i in range(2))
    row, column = values[2:]
    vectors = [
        builder.load(a.at(builder.add(row, _LONG(r)), column), align=4) for r in range(LANES)
    ]
    for step in (1 << bit for bit in range(LANES.bit_length() - 1)):
        picks = [i + LANES - step if i & step else i for i in range(LANES)]
        for r in (r for r in range(LANES) if not r & step):
            pair = vectors[r], vectors[r + step]
            vectors[r] = _shuffle(builder, *pair, picks)
            vectors[r + step] = _shuffle(builder, *pair, (i + step for i in picks))
    for r, vector in enumerate(vectors):
        builder.store(vector, out.at(builder.add(column, _LONG(r)), row), align=4)


# Each of these takes whole vectors of columns.
# `dot_block(a, b, out, a_row, b_row, n)`: DOTS by 4 entries of out += a @ b.T, over n columns.
dot_block = statement(_dot_block)
# `sum_block(a, out, row, n)`: adds the sums of 4 rows of a, over n columns, to out[0].
sum_block = statement(_sum_block)
# `transpose_block(a, out, row, column)`: LANES by LANES entries of out = a.T.
transpose_block = statement(_transpose_block)
