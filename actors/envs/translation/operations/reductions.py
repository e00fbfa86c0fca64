"""Reduces arrays by a ufunc, in the order in which NumPy does, since that decides the rounding."""

from typing import Any

import numpy as np

from ..machine.code import (
    UntranslatableError,
    Word,
    pointer,
    scratch,
    select,
)
from ..machine.flow import branch, repeat, require
from ..machine.kinds import FLOATS, NUMBERS
from ..machine.values import Value, const, number
from .arrays import (
    Array,
    axis_of,
    each,
    is_inside,
    lined_up,
    new_array,
    read_entry,
    write_entry,
)
from .numbers import (
    cast,
    folded,
    nonzero,
)
from .registry import primitive
from .ufuncs import on_entries, run_loop

_PAIRWISE_FROM = 8  # NumPy adds fewer floats one by one


def _reduced_line(ufunc: Any, line: Array, cls: Any, is_innermost: Word) -> Value:
    """Reduce one axis. NumPy adds the innermost one in pairs, and any other from left to right."""
    [count], [stride] = line.shape, line.strides
    first = line.get(line.offset) if ufunc.identity is None else const(ufunc.identity)

    def one_by_one() -> Value:
        def step(at: Word, total: Word) -> list[Word]:
            entry = cast(line.get(line.offset + at * stride), cls)
            return [on_entries(ufunc, number(cls, total), entry).word]

        start = int(ufunc.identity is None)
        rest = repeat(count - start, lambda at, x: step(at + start, x), cast(first, cls).word)
        return number(cls, rest[0])

    def by_numpy() -> Value:
        total, start = scratch([0]), int(ufunc.identity is None)
        write_entry(line.dtype, total, 0, first)
        addresses = [total, line.address + start * stride, total]
        run_loop(ufunc, [line.dtype] * 3, addresses, [count - start], [0, stride, 0])
        return read_entry(line.dtype, pointer(total))

    if cls not in FLOATS or ufunc not in (np.add, np.minimum, np.maximum):
        return one_by_one()
    if ufunc is np.add:
        return branch(is_innermost & (count >= _PAIRWISE_FROM), by_numpy, one_by_one)
    found = one_by_one()  # which of 0.0 and -0.0 wins depends on NumPy's vector instructions
    return branch(is_innermost & (nonzero(found) ^ 1), by_numpy, lambda: found)


def _is_innermost(array: Array, axis: int) -> Word:
    """1 if no other axis of several entries varies faster in memory."""
    found: Word = 1
    for other, side in enumerate(array.shape):
        if other < axis:
            found &= is_inside(other, axis, [array]) ^ 1
        elif other > axis:
            found &= select(side > 1, is_inside(axis, other, [array]), 1)
    return found


def _reduced_whole(ufunc: Any, array: Array, cls: Any) -> Value:
    if ufunc.identity is None:
        require(array.size > 0, ValueError)
    if ufunc is np.add and cls in FLOATS and len(array.shape) > 1:
        is_at_once = array.is_contiguous() | (array.size <= np.getbufsize())
        require(is_at_once, "it sums a large array whose rows lie apart")
    return _reduced_line(ufunc, lined_up(array), cls, 1)


@primitive()
def reduce(function: Value, value: Value, axis: Value) -> Value:
    """`ufunc.reduce`, over one axis or over all."""
    ufunc, array = function.constant, Array.of(value)
    cls = type(folded(ufunc.reduce, np.ones(1, array.dtype)))
    if cls not in NUMBERS:
        raise UntranslatableError("it reduces an array of text")
    if axis.constant is None or len(array.shape) < 2:
        axis_of(axis.constant or 0, 1)
        return _reduced_whole(ufunc, array, cls)
    along = axis_of(axis.constant, len(array.shape))
    if ufunc.identity is None:
        require(array.shape[along] > 0, ValueError)
    shape, strides = list(array.shape), list(array.strides)
    line = array._replace(shape=[shape.pop(along)], strides=[strides.pop(along)])
    starts, is_innermost = array._replace(shape=shape, strides=strides), _is_innermost(array, along)
    out = new_array(shape, cls, like=[starts])

    def write(to: Word, at: Word) -> None:
        out.set(to, _reduced_line(ufunc, line._replace(offset=at), cls, is_innermost))

    each(shape, [out, starts], write)
    return out.value
