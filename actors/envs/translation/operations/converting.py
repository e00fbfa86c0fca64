"""Makes arrays of numbers and of nested sequences, with the type that NumPy would choose."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..machine.code import Reg, UntranslatableError, Word, load, same, scratch, select, store
from ..machine.flow import branch, fail, require, split, split_all, switch, times
from ..machine.heap import row_kinds
from ..machine.kinds import (
    NEVER,
    NUMBERS,
    SHORT_TEXTS,
    Const,
    Either,
    Kind,
    Record,
    Site,
    options_of,
)
from ..machine.values import Value, const, integer, record
from ..state.objects import SEQUENCES
from .arrays import Array, copied, dtype_of, each, is_array, new_array
from .containers import is_short_tuple, item_at, length_of, range_length
from .numbers import as_number, folded
from .registry import primitive

_DEEPEST = 6


def is_sequence(value: Value) -> bool:
    """Whether a value is a list, a tuple, a deque or a range."""
    return value.cls in SEQUENCES or value.cls is range or is_short_tuple(value)


def count_of(sequence: Value) -> Word:
    """The length of a sequence."""
    if sequence.cls is range:
        return range_length(*(field.word for field in sequence.fields))
    return length_of(sequence)


def member_of(sequence: Value, index: Word) -> Value:
    """An item of a sequence, at an index that is known to be in range."""
    if sequence.cls is range:
        start, _, step = (field.word for field in sequence.fields)
        return integer(start + index * step)
    return item_at(sequence, index)


def _for_items(sequence: Value, use: Callable[[Word, Value], None]) -> None:
    def one(index: Word, item: Value) -> None:
        split(item, functools.partial(use, index))

    if is_short_tuple(sequence):
        for index, field in enumerate(sequence.fields):
            one(index, field)
    else:
        times(count_of(sequence), lambda index: one(index, member_of(sequence, index)))


def _shape_of(value: Value, depth: int = 0) -> Value:
    """The shape of a nested sequence as a tuple, going by its first items."""
    if is_array(value):
        return record(tuple, list(map(integer, Array.of(value).shape)))
    if not is_sequence(value):
        return const(())
    if depth > _DEEPEST:
        fail("sequences are nested too deeply")
    count = count_of(value)

    def with_first() -> Value:
        inner = split(member_of(value, 0), lambda first: _shape_of(first, depth + 1))
        return split(inner, lambda rest: record(tuple, [integer(count), *rest.fields]))

    return branch(count > 0, with_first, lambda: const((0,)))


def _entry_dtype(kind: Any) -> Any:
    """The dtype of an array of one such value. None has none."""
    if kind.cls is np.ndarray:
        return kind.detail
    if number := as_number(Value(kind)):
        return np.dtype(number.cls)
    if kind.cls in SHORT_TEXTS:
        return np.dtype("U2" if kind.cls is np.str_ else "S8")
    if kind.cls is type(None):
        return None
    if type(kind) is Const and isinstance(kind.value, str | bytes):
        return np.array(kind.value).dtype
    raise UntranslatableError(f"it makes an array of {kind.cls.__name__} objects", "Keep a list")


def _dtypes_in(kind: Kind, is_sure: bool = True, depth: int = 0) -> Iterator[tuple[Any, bool]]:
    """Each dtype that a nested sequence may hold, and whether it is sure to."""
    is_sure = is_sure and type(kind) is not Either
    for option in options_of(kind) if depth <= _DEEPEST else ():
        if type(option) is Record and issubclass(option.cls, tuple):
            for field in option.fields:
                yield from _dtypes_in(field, is_sure, depth + 1)
        elif type(option) is Site and option.cls in SEQUENCES:
            length = option.contents.cells["length"].read()
            is_filled = type(length) is Const and length.value > 0
            yield from _dtypes_in(row_kinds(option)[0], is_sure and is_filled, depth + 1)
        elif option.cls is range:
            yield np.dtype(int), False
        elif option is not NEVER and (dtype := _entry_dtype(option)) is not None:
            yield dtype, is_sure


def _with_dtype(value: Value, use: Callable[[Any], Value]) -> Value:
    """Write `use` for each dtype that NumPy may choose, by the items that are there."""
    found = list(_dtypes_in(value.kind))
    sure = list({dtype: None for dtype, is_sure in found if is_sure})
    open_ones = [dtype for dtype in {x: None for x, _ in found} if dtype not in sure]
    results = {}
    for flags in itertools.product((0, 1), repeat=len(open_ones)):
        present = [*sure, *itertools.compress(open_ones, flags)] or [np.dtype(float)]
        results[sum(flag << at for at, flag in enumerate(flags))] = np.result_type(*present)
    if len(choices := list(dict.fromkeys(results.values()))) == 1:
        return use(choices[0])
    seen = scratch([0])

    def look(item: Value, depth: int) -> None:
        if is_sequence(item) and depth <= _DEEPEST:
            _for_items(item, lambda _, inner: look(inner, depth + 1))
        elif (dtype := _entry_dtype(item.kind)) is not None and dtype in open_ones:
            store(seen, 0, load(seen) | 1 << open_ones.index(dtype))

    look(value, 0)
    mask: Reg = load(seen)
    choice: Word = 0
    for flags_word, dtype in results.items():
        choice = select(same(mask, flags_word), choices.index(dtype), choice)
    return switch(choice, {at: functools.partial(use, x) for at, x in enumerate(choices)})


def _fill(out: Array, value: Value) -> None:
    ragged = "the rows of an array differ in length"
    if is_array(value):
        source = Array.of(value)
        require(len(source.shape) == len(out.shape), ragged)
        for ours, theirs in zip(out.shape, source.shape, strict=True):
            require(same(ours, theirs), ragged)
        each(out.shape, [out, source], lambda to, at: out.set(to, source.get(at)))
    elif is_sequence(value):
        require(same(count_of(value), out.shape[0]) if out.shape else 0, ragged)
        _for_items(value, lambda index, item: _fill(out.row(index), item))
    else:
        require(not out.shape, ragged)
        _entry_dtype(value.kind)
        out.assign(out.offset, value)


def to_array(value: Value, dtype: Any = None) -> Value:
    """`np.asarray`. Its result may be of several families."""
    if is_array(value):
        is_same = dtype is None or dtype_of(dtype) == value.kind.detail
        return value if is_same else copied(Array.of(value), dtype, keeps_layout=True).value

    def make(shape: Value, chosen: Any) -> Value:
        _fill(out := new_array([side.word for side in shape.fields], chosen), value)
        return out.value

    def of_shape(shape: Value) -> Value:
        return _with_dtype(value, lambda x: make(shape, x)) if dtype is None else make(shape, dtype)

    return split(_shape_of(value), of_shape)


def with_arrays(values: Sequence[Value], use: Callable[..., Value]) -> Value:
    """Write `use(*values)`, with an array in place of each sequence."""
    return split_all([to_array(x) if is_sequence(x) else x for x in values], use)


@primitive(np.asarray, np.asanyarray)
def _asarray(a: Value, dtype: Value | None = None) -> Value:
    return to_array(a, dtype and dtype.constant)


@primitive(np.result_type)
def _result_type(*given: Value) -> Value:
    def example(value: Value) -> Any:
        if is_array(value):
            return value.kind.detail
        return value.cls(1) if value.cls in NUMBERS else value.constant

    return const(folded(np.result_type, *map(example, given)))
