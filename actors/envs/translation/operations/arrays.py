"""Arrays: views of buffers, with as much of their shapes known now as stays the same."""

import functools
import itertools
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
from ..machine.kinds import FLOATS, NUMBERS, SHORT_TEXTS, Const, word_of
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
        return product(self.shape)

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

    def assign(self, offset: Word, value: Value) -> None:
        """Write a single number of the user's. NumPy lets none wrap into a signed integer."""
        is_checked = self.dtype.kind == "i" and value.cls in NUMBERS and value.cls not in FLOATS
        self.set(offset, cast(value, int) if is_checked else value)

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

    def is_contiguous(self) -> Word:
        """1 if its entries lie side by side, in C's order."""
        found: Word = 1
        steps = _strides(self.shape, self.dtype.itemsize)
        for side, stride, step in zip(self.shape, self.strides, steps, strict=True):
            found &= select(side > 1, same(stride, step), 1)
        return found

    def reshaped(self, shape: Shape) -> "Array":
        """The entries of a contiguous view, in another shape."""
        return self._replace(shape=shape, strides=_strides(shape, self.dtype.itemsize))

    def spacing(self, axis: int) -> Word:
        """The distance between neighbours along an axis, which is 0 if there are none."""
        stride = self.strides[axis]
        return select(self.shape[axis] > 1, select(stride < 0, 0 - stride, stride), 0)


def product(words: Sequence[Word]) -> Word:
    """The product of some words."""
    return functools.reduce(operator.mul, words, 1)


def _strides(shape: Shape, itemsize: int) -> list[Word]:
    return [product(shape[axis + 1 :]) * itemsize for axis in range(len(shape))]


def is_inside(first: int, second: int, views: Sequence[Array]) -> Word:
    """1 if an earlier axis varies faster in memory than a later one, in all views that can say."""
    is_any: Word = 0
    is_all: Word = 1
    for view in views:
        if view.strides[second] == view.dtype.itemsize and view.shape[second] != 1:
            if view.strides[first] != 0 and view.shape[first] != 1:
                return 0  # the usual case, which must be known now for loops to be fast
            continue
        ours, theirs = view.spacing(first), view.spacing(second)
        can_say = (ours > 0) & (theirs > 0)
        is_any, is_all = is_any | can_say, is_all & select(can_say, ours < theirs, 1)
    return is_any & is_all


def _strides_like(views: Sequence[Array], shape: Shape, itemsize: int) -> list[Word]:
    """The strides that NumPy gives a result, whose axes lie in memory as its operands' do.

    The layout decides in which order a later sum adds, and whether `ravel` makes a copy.
    """
    axes, strides = range(len(shape)), list[Word]([itemsize] * len(shape))
    swaps = {pair: is_inside(*pair, views) for pair in itertools.combinations(axes, 2)}
    for (first, second), is_swapped in swaps.items():
        strides[first] *= select(is_swapped, 1, shape[second])
        strides[second] *= select(is_swapped, shape[first], 1)
    for a, b, c in itertools.combinations(axes, 3):
        is_circle = same(swaps[a, b], swaps[b, c]) & (swaps[a, b] ^ swaps[a, c])
        if is_circle != 0:
            is_flat = (shape[a] < 2) | (shape[b] < 2) | (shape[c] < 2)
            require(is_circle ^ 1 | is_flat, "arrays with clashing orders of axes are combined")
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
        extension = "sext" if dtype.kind == "i" else "zext"
        word = code.write(f"{extension} i{8 * dtype.itemsize} {word} to i64")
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
        given = as_number(value) or fail(f"a {value.cls.__name__} is put in an array")
        word = cast(given, dtype.type).word
    if dtype.kind == "f":
        operand = f"float {as_single(word)}" if dtype.itemsize == 4 else f"double {as_double(word)}"
    elif dtype.itemsize < 8:
        narrow = f"i{8 * dtype.itemsize}"
        operand = f"{narrow} " + code.write(f"trunc i64 {word:d} to {narrow}")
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


def new_array(
    shape: Shape, dtype: Any, is_zeroed: bool = False, like: Sequence[Array] = ()
) -> Array:
    """An array in a new buffer: in C's order, or laid out `like` some views of that shape."""
    dtype = dtype_of(dtype)
    size: Word = 1
    for side in shape:
        require(side >= 0, ValueError)
        size = size * side
        if isinstance(size, Reg):  # or the product might wrap
            require(below(side | size, HEAP_BYTES), "an array is too large")
    block = allocate((size * dtype.itemsize + 7) >> 3, is_zeroed=is_zeroed)
    strides = _strides_like(like, shape, dtype.itemsize)
    return Array(Value(site_here(Buffer), [block]), dtype, 0, shape, strides)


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
    padded: list[Shape] = [[*[1] * (ndim - len(shape)), *shape] for shape in shapes]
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
    assert cls is not None, "the results must be of one class"
    out = new_array(shape, cls, like=views)
    each(shape, [out, *views], lambda to, *offsets: out.set(to, result(offsets)))
    return out


def copied(array: Array, dtype: Any = None, keeps_layout: bool = False) -> Array:
    """A copy, perhaps of another type. It is in C's order unless it `keeps_layout`."""
    like = [array] if keeps_layout else []
    out = new_array(array.shape, array.dtype if dtype is None else dtype, like=like)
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
    flat = branch(
        array.is_contiguous(),
        lambda: array.reshaped([array.size]).value,
        lambda: copied(array).reshaped([array.size]).value,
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
def empty_as(model: Value, dtype: Value, shape: Value | None = None) -> Value:
    """An array that is yet to be filled, with its axes in memory in the order of a model's."""
    like = Array.of(model)
    sides = like.shape if shape is None else shape_from(shape)
    return new_array(sides, dtype.constant, like=[like]).value


@primitive()
def converted(array: Value, dtype: Value, keeps_layout: Value) -> Value:
    """A copy of an array, of this type."""
    return copied(Array.of(array), dtype.constant, keeps_layout.constant).value


@primitive()
def in_memory_order(value: Value) -> Value:
    """`array.ravel("K")`, for reading only."""
    return lined_up(Array.of(value)).value


def lined_up(array: Array) -> Array:
    """An array's entries in one line, in the order in which NumPy goes through them."""
    if len(array.shape) == 1:
        return array
    line = branch(
        array.is_contiguous(),
        lambda: array.reshaped([array.size]).value,
        lambda: copied(array, keeps_layout=True).reshaped([array.size]).value,
    )
    return Array.of(line)
