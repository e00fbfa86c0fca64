"""Arrays: views of buffers, with as much of their shapes known now as stays the same."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..machine.code import (
    Reg,
    UntranslatableError,
    Word,
    as_double,
    below,
    code,
    of_double,
    pointer,
    same,
    select,
)
from ..machine.flow import branch, fail, require, split_fields, times
from ..machine.heap import HEAP_BYTES, Buffer, allocate, site_here
from ..machine.kinds import SHORT_TEXTS, Const, word_of
from ..machine.values import Value, integer, number, record
from ..state.objects import is_supported, plain_strides
from .containers import is_short_tuple
from .numbers import as_number, as_single, cast, folded, index_of, of_single
from .registry import primitive

Shape = Sequence[Word]


class Array(NamedTuple):
    """A view. Its offset and strides count bytes."""

    buffer: Value
    dtype: np.dtype[Any]
    offset: Word
    shape: Shape
    strides: Shape

    @classmethod
    def of(cls, value: Value) -> "Array":
        """The view that a value is."""
        buffer, offset, *geometry = value.fields
        words, ndim = [field.word for field in geometry], len(geometry) // 2
        return cls(buffer, value.kind.detail, offset.word, words[:ndim], words[ndim:])

    @property
    def value(self) -> Value:
        """The view as a value."""
        words = self.offset, *self.shape, *plain_strides(self.shape, self.strides)
        return record(np.ndarray, [self.buffer, *map(integer, words)], self.dtype)

    @property
    def size(self) -> Word:
        """The number of its entries."""
        return math.prod(self.shape)  # type: ignore[arg-type]

    @property
    def address(self) -> Word:
        """Where its first entry lies."""
        return self.buffer.word + self.offset

    def get(self, offset: Word) -> Value:
        """The entry at an offset in the buffer."""
        return read_entry(self.dtype, pointer(self.buffer.word, offset))

    def set(self, offset: Word, value: Value) -> None:
        """Write a number at an offset in the buffer."""
        write_entry(self.dtype, self.buffer.word, offset, value)

    def row(self, index: Word) -> "Array":
        """The view at an index of the first axis."""
        offset = self.offset + index * self.strides[0]
        return Array(self.buffer, self.dtype, offset, self.shape[1:], self.strides[1:])

    def broadcast(self, shape: Shape) -> "Array":
        """A view of this shape, in which axes of length 1 repeat."""
        extra, strides = len(shape) - len(self.shape), list[Word]()
        for side in self.shape[: max(-extra, 0)]:
            require(same(side, 1), ValueError)
        for side, stride, wanted in zip(self.shape[::-1], self.strides[::-1], shape[::-1]):  # noqa: B905
            if side is not wanted:
                require(same(side, wanted) | same(side, 1), ValueError)
                stride = select(same(side, 1), 0, stride)
            strides.insert(0, stride)
        return self._replace(shape=shape, strides=[0] * extra + strides)

    def is_evenly_spaced(self, step: Word) -> Word:
        """1 if its entries lie in C's order, so many bytes apart."""
        is_even: Word = 1
        for side, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            is_even, step = is_even & _either(side <= 1, same(stride, step)), step * side
        return is_even

    def reshaped(self, shape: Shape, step: Word) -> "Array":
        """The same entries in another shape, if they are evenly spaced by this step."""
        return self._replace(shape=shape, strides=_strides(shape, step))


def _either(a: Word, b: Word) -> Word:
    return 1 if 1 in (a, b) else a | b


def _strides(shape: Shape, step: Word) -> list[Word]:
    strides: list[Word] = []
    for side in shape[::-1]:
        strides, step = [step, *strides], step * side
    return strides


def is_array(value: Value) -> bool:
    """Whether a value is a NumPy array."""
    return value.cls is np.ndarray


def read_entry(dtype: np.dtype[Any], place: str) -> Value:
    """The entry that a pointer leads to."""
    if dtype.kind == "f":
        is_single = dtype.itemsize == 4
        text = f"load {'float' if is_single else 'double'}, ptr {place}, align 1"
        return number(dtype.type, (of_single if is_single else of_double)(text))
    word = code.write(f"load i{8 * dtype.itemsize}, ptr {place}, align 1")
    if dtype.itemsize < 8:
        word = code.write(
            f"{'s' if dtype.kind == 'i' else 'z'}ext i{8 * dtype.itemsize} {word} to i64"
        )
    elif dtype.kind == "u":
        require(Reg(word) >= 0, "an integer needs more than 63 bits")
    return number(dtype.type, Reg(word))


def write_entry(dtype: np.dtype[Any], base: Word, offset: Word, value: Value) -> None:
    """Write a number, or a short text, as an array of this type holds it."""
    if dtype.kind in "SU" and type(value.kind) is Const:
        word: Word = word_of(folded(np.array, value.constant, dtype)[()])
    elif dtype.kind in "SU" or value.cls in SHORT_TEXTS:
        if value.cls is not dtype.type:
            fail("it converts between text and numbers in an array")
        word = value.word
    else:
        word = cast(
            as_number(value) or fail(f"a {value.cls.__name__} is put in an array"), dtype.type
        ).word
    if dtype.kind == "f":
        operand = f"float {as_single(word)}" if dtype.itemsize == 4 else f"double {as_double(word)}"
    elif dtype.itemsize < 8:
        operand = f"i{8 * dtype.itemsize} " + code.write(
            f"trunc i64 {word:d} to i{8 * dtype.itemsize}"
        )
    else:
        operand = f"i64 {word:d}"
    code.lines.append(f"store {operand}, ptr {pointer(base, offset)}, align 1")


def dtype_of(given: Any) -> np.dtype[Any]:
    """A dtype whose entries fit a word."""
    if not is_supported(dtype := folded(np.dtype, given)):
        raise UntranslatableError(
            f"it makes an array of the type {dtype}", "Use float32, float64, integers or bool"
        )
    return dtype  # type: ignore[no-any-return]


def new_array(shape: Shape, dtype: Any, is_zeroed: bool = False) -> Array:
    """An array in a new buffer, in C's order."""
    dtype, size = dtype_of(dtype), 1
    for side in shape:
        require(side >= 0, ValueError)
        size = size * side  # type: ignore[assignment]
        if isinstance(size, Reg):  # or the product might wrap
            require(below(side | size, HEAP_BYTES), "an array is too large")
    block = allocate((size * dtype.itemsize + 7) >> 3, is_zeroed=is_zeroed)
    return Array(
        Value(site_here(Buffer), [block]), dtype, 0, shape, _strides(shape, dtype.itemsize)
    )


def each(shape: Shape, arrays: Sequence[Array], body: Callable[..., object]) -> None:
    """Write loops over a shape, in C's order. `body` is given an offset for each array."""
    if not shape:
        body(*(array.offset for array in arrays))
    else:
        times(shape[0], lambda at: each(shape[1:], [array.row(at) for array in arrays], body))


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape to which several broadcast, if they do."""

    def wider(a: Word, b: Word) -> Word:
        known = [side for side in (a, b) if not isinstance(side, Reg) and side != 1]
        return known[0] if known else select(same(a, 1), b, a) if b != 1 else a

    ndim = max(map(len, shapes), default=0)
    padded = [[1] * (ndim - len(shape)) + list(shape) for shape in shapes]
    return [functools.reduce(wider, sides) for sides in zip(*padded, strict=True)]


def map_entries(
    function: Callable[..., Value], operands: Sequence[Value], shape: Shape | None = None
) -> Array:
    """The array of a function's results for the entries of arrays, and for single numbers."""
    given = {at: Array.of(x) for at, x in enumerate(operands) if is_array(x)}
    shape = common_shape([array.shape for array in given.values()]) if shape is None else shape
    views = [array.broadcast(shape) for array in given.values()]

    def result(offsets: Sequence[Word]) -> Value:
        entries = dict(zip(given, map(Array.get, views, offsets), strict=True))
        return function(*[entries.get(at, operand) for at, operand in enumerate(operands)])

    take_back = code.mark()
    cls = result([0] * len(views)).cls
    take_back()
    out = new_array(shape, cls)
    each(shape, [out, *views], lambda to, *offsets: out.set(to, result(offsets)))
    return out


def copied(array: Array, dtype: Any = None) -> Array:
    """A copy in C's order, perhaps of another type."""
    out = new_array(array.shape, array.dtype if dtype is None else dtype)
    each(array.shape, [out, array], lambda to, at: out.set(to, array.get(at)))
    return out


def apart_from(target: Array, source: Array) -> Array:
    """A source as it is now, even while the target is written."""
    if target.buffer.kind.contents is not source.buffer.kind.contents:
        return source
    is_shared = same(target.buffer.word, source.buffer.word)
    return Array.of(branch(is_shared, lambda: copied(source).value, lambda: source.value))


def flattened(array: Array) -> Array:
    """`array.ravel()`: a view if the entries lie side by side, and otherwise a copy."""
    size, step = array.size, array.dtype.itemsize
    flat = branch(
        array.is_evenly_spaced(step),
        lambda: array.reshaped([size], step).value,
        lambda: copied(array).reshaped([size], step).value,
    )
    return Array.of(flat)


def shape_from(given: Value) -> Shape:
    """The words of an integer, or of a short tuple of integers."""
    if is_short_tuple(given):
        return [index_of(field) for field in given.fields]
    if given.cls in (list, tuple, np.ndarray):
        raise UntranslatableError("the number of an array's axes may change", "Give a tuple")
    return [index_of(given)]


def axis_of(axis: int, ndim: int) -> int:
    """An axis as counted from the first."""
    return axis % ndim if -ndim <= axis < ndim else fail(np.exceptions.AxisError)


@primitive()
def zeros(shape: Value, dtype: Value) -> Value:
    """`np.zeros`, for a shape that is an integer or a short tuple."""
    return split_fields(shape, lambda x: new_array(shape_from(x), dtype.constant, True).value)


@primitive()
def converted(array: Value, dtype: Value) -> Value:
    """A copy of an array, of this type."""
    return copied(Array.of(array), dtype.constant).value


@primitive(np.ndarray.ravel)
def _ravel(array: Value) -> Value:
    return flattened(Array.of(array)).value


@primitive()
def reshape(value: Value, wanted: Value) -> Value:
    """An array in another shape, in which a constant -1 stands for the rest."""
    array = Array.of(value)

    def to(given: Value) -> Value:
        shape, size = list(shape_from(given)), array.size
        if -1 in shape:
            rest = math.prod(side for side in shape if side != -1)  # type: ignore[misc]
            require(rest > 0, ValueError)
            shape[shape.index(-1)] = size // rest
        is_valid = functools.reduce(operator.and_, (side >= 0 for side in shape), 1)
        require(is_valid, "a shape has a side below 0")
        require(same(math.prod(shape), size), ValueError)  # type: ignore[arg-type]
        long = [x for side, x in zip(array.shape, array.strides, strict=True) if side != 1]
        step = long[-1] if long else array.dtype.itemsize
        return branch(
            array.is_evenly_spaced(step),
            lambda: array.reshaped(shape, step).value,
            lambda: copied(array).reshaped(shape, array.dtype.itemsize).value,
        )

    return split_fields(wanted, to)


@primitive()
def transposed(value: Value, axes: Value) -> Value:
    """A view with an array's axes in this order."""
    array = Array.of(value)
    order = [axis_of(axis, len(array.shape)) for axis in axes.constant]
    require(sorted(order) == list(range(len(array.shape))), ValueError)
    shape, strides = ([sides[axis] for axis in order] for sides in (array.shape, array.strides))
    return array._replace(shape=shape, strides=strides).value


@primitive()
def broadcast(array: Value, shape: Value) -> Value:
    """A view of an array in a shape to which it broadcasts."""
    return split_fields(shape, lambda x: Array.of(array).broadcast(shape_from(x)).value)


@primitive(np.ndarray.shape)
def _shape(array: Value) -> Value:
    return record(tuple, list(map(integer, Array.of(array).shape)))


@primitive(np.ndarray.size)
def _size(array: Value) -> Value:
    return integer(Array.of(array).size)


@primitive(np.ndarray.ndim)
def _ndim(array: Value) -> Value:
    return integer(len(Array.of(array).shape))


@primitive(np.ndarray.dtype, np.generic.dtype)
def _dtype(array: Value) -> Value:
    return Value(Const(array.kind.detail if is_array(array) else np.dtype(array.cls)))


@primitive(np.ndarray.__len__)
def _length(array: Value) -> Value:
    shape = Array.of(array).shape
    return integer(shape[0]) if shape else fail(TypeError)
