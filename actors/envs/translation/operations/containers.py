"""Lists, deques and long tuples, and the rows that dicts and sets share with them."""

import collections
import functools
from collections.abc import Callable, Hashable, Sequence

from ..machine.code import Reg, Word, below, load, move_bytes, select, store
from ..machine.flow import branch, fail, require, switch
from ..machine.heap import (
    CAPACITY,
    CONTAINER,
    EXTRA,
    LENGTH,
    ROWS,
    admit,
    allocate,
    is_table,
    layout_of,
    load_value,
    row_kinds,
    site_here,
    store_value,
)
from ..machine.kinds import INT, NEVER, Const, Record, Site, Transient
from ..machine.values import NONE, Value, const, integer, record
from ..state.objects import CONTAINERS
from .numbers import index_of
from .registry import methods, primitive

deque = collections.deque


def is_container(value: Value) -> bool:
    """Whether a value is a container on the heap."""
    return type(value.kind) is Site and value.cls in CONTAINERS


def is_short_tuple(value: Value) -> bool:
    """Whether a value is a tuple whose fields are held apart."""
    return type(value.kind) is Record and issubclass(value.cls, tuple)


def row_width(container: Value) -> int:
    """The words of one row."""
    return sum(kind.width for kind in row_kinds(container.kind))


def row_at(container: Value, index: Word) -> Word:
    """The address of a row."""
    return load(container.word, ROWS) + index * (8 * row_width(container))


def _new_rows(site: Site, capacity: Word) -> Reg:
    layout = layout_of(row_kinds(site))
    return allocate(capacity * layout[0], layout, is_zeroed=len(layout) > 1 or is_table(site.cls))


def new_container(site: Site, length: Word, capacity: Word) -> Value:
    """A container whose rows are yet to be written."""
    admit(site.contents.cells["length"], integer(length).kind)
    block, rows = allocate(4, CONTAINER), _new_rows(site, capacity)
    for index, word in enumerate((length, capacity, rows, -1 if site.cls is deque else 0)):
        store(block, index, word)
    return Value(site, [block])


def sequence_of(cls: type, items: Sequence[Value], role: Hashable = None) -> Value:
    """A new list, deque or long tuple with these items."""
    site = site_here(cls, role)
    for item in items:
        admit(site.contents.cells["item"], item.kind)
    made = new_container(site, len(items), len(items) or 4)
    [kind], rows = row_kinds(site), load(made.word, ROWS)
    for index, item in enumerate(items):
        store_value(item, kind, rows, index * kind.width)
    return made


def length_of(value: Value) -> Word:
    """The length of a container or a short tuple."""
    if is_short_tuple(value):
        return len(value.kind.fields)
    known = value.kind.contents.cells["length"].read()
    return int(known.value) if type(known) is Const else load(value.word, LENGTH)


def item_at(sequence: Value, index: Word) -> Value:
    """An item of a sequence, at an index that is known to be in range."""
    if is_short_tuple(sequence):
        cases: dict[int, Callable[[], Value | None]] = {
            at: functools.partial(sequence.fields.__getitem__, at)
            for at in range(len(sequence.fields))
        }
        return switch(index, cases) if cases else fail(IndexError)
    [kind] = row_kinds(sequence.kind)
    if kind is NEVER:
        fail("an item was read that nothing has written")
    return load_value(kind, row_at(sequence, index))


def position(index: Value, length: Word) -> Word:
    """An index as counted from the start, which must be in range."""
    word = index_of(index)
    word = word + select(word < 0, length, 0)
    require(below(word, length), IndexError)
    return word


def slice_range(cut: Value, length: Word) -> tuple[Word, Word, Word]:
    """The first index, the step and the count of a slice, each of whose fields is of one family."""
    start, stop, step = (None if x.cls is type(None) else index_of(x) for x in cut.fields)
    step = 1 if step is None else step
    require((step > 0) | (step < 0), ValueError)
    is_back = step < 0
    low, high = 0 - is_back, length - is_back

    def clamped(word: Word) -> Word:
        word = word + select(word < 0, length, 0)
        return select(word < low, low, select(word > high, high, word))

    first = select(is_back, high, low) if start is None else clamped(start)
    last = select(is_back, low, high) if stop is None else clamped(stop)
    return first, step, range_length(first, last, step)


def range_length(start: Word, stop: Word, step: Word) -> Word:
    """The length of a range."""
    is_back = step < 0
    span, stride = select(is_back, start - stop, stop - start), select(is_back, 0 - step, step)
    return select(span > 0, span if stride == 1 else (span - 1) // stride + 1, 0)


def _changed(container: Value, is_resized: bool = True) -> None:
    contents = container.kind.contents
    contents.is_changed = True
    if is_resized:
        admit(contents.cells["length"], INT)


def add_row(container: Value) -> Word:
    """Lengthen a container by a row that is yet to be written. Returns its index."""
    _changed(container)
    block = container.word
    length = load(block, LENGTH)

    def grow() -> None:
        rows = _new_rows(container.kind, capacity := length * 2 + 4)
        move_bytes(rows, load(block, ROWS), length * (8 * row_width(container)))
        store(block, ROWS, rows)
        store(block, CAPACITY, capacity)
        if is_table(container.cls):
            store(block, EXTRA, 0)

    branch(length >= load(block, CAPACITY), grow)
    store(block, LENGTH, length + 1)
    return length


def append(sequence: Value, item: Value) -> None:
    """Add an item at the end, whatever the sequence's class and any `maxlen`."""
    kind = admit(sequence.kind.contents.cells["item"], item.kind)
    store_value(item, kind, row_at(sequence, add_row(sequence)))


@primitive(list.append, whole=(1,))
def push(sequence: Value, item: Value) -> None:
    """`list.append`, for any sequence."""
    append(sequence, item)


@primitive(whole=(2,))
def insert_at(sequence: Value, index: Value, item: Value) -> None:
    """Insert an item at an index from 0 to the length."""
    kind = admit(sequence.kind.contents.cells["item"], item.kind)
    after, size = add_row(sequence) - index.word, 8 * kind.width
    row = row_at(sequence, index.word)
    move_bytes(row + size, row, after * size)
    store_value(item, kind, row)


@primitive()
def remove_rows(container: Value, index: Value, count: Value) -> None:
    """Remove rows that are known to be there."""
    _changed(container)
    size, left = 8 * row_width(container), load(container.word, LENGTH) - count.word
    row = row_at(container, index.word)
    move_bytes(row, row + count.word * size, (left - index.word) * size)
    store(container.word, LENGTH, left)
    if is_table(container.cls):
        store(container.word, EXTRA, 0)


@primitive(whole=(2,))
def set_item(sequence: Value, index: Value, item: Value) -> None:
    """`sequence[index] = item`, for an integer."""
    _changed(sequence, is_resized=False)
    kind = admit(sequence.kind.contents.cells["item"], item.kind)
    store_value(item, kind, row_at(sequence, position(index, length_of(sequence))))


@primitive()
def checked_index(index: Value, length: Value) -> Value:
    """An index as counted from the start, which must be in range."""
    return integer(position(index, length.word))


@primitive(*methods("__len__", *CONTAINERS))
def _length(container: Value) -> Value:
    return integer(length_of(container))


@primitive()
def empty_like(sequence: Value) -> Value:
    """A new, empty sequence of the same class, which `push` can fill."""
    return sequence_of(tuple if issubclass(sequence.cls, tuple) else sequence.cls, [])


@primitive()
def new_deque(maxlen: Value) -> Value:
    """An empty deque."""
    made = sequence_of(deque, [])
    if maxlen.cls is not type(None):
        require(index_of(maxlen) >= 0, ValueError)
        store(made.word, EXTRA, index_of(maxlen))
    return made


@primitive(deque.maxlen)
def _maxlen(queue: Value) -> Value:
    most = load(queue.word, EXTRA)
    return branch(most < 0, lambda: NONE, lambda: integer(most))


@primitive()
def shallow_copy(container: Value) -> Value:
    """A copy of a container, with the same items."""
    site = container.kind
    site.contents.is_made = True
    length = length_of(container)
    made = new_container(site, length, length)
    move_bytes(load(made.word, ROWS), load(container.word, ROWS), length * 8 * row_width(made))
    if container.cls is deque:
        store(made.word, EXTRA, load(container.word, EXTRA))
    return made


@primitive()
def factory_of(table: Value) -> Value:
    """The `default_factory` of a defaultdict."""
    kind = table.kind.contents.cells["factory"].read()
    return Value(kind) if type(kind) is Const else const(NotImplemented)


class View(Transient):
    """The base of the classes that stand for views of a dict or an array."""


@primitive()
def view_of(cls: Value, thing: Value) -> Value:
    """A `View` of this class. Its methods get the thing back with `viewed`."""
    return record(cls.constant, [thing])


@primitive()
def viewed(view: Value) -> Value:
    """What `view_of` was given."""
    return view.fields[0]
