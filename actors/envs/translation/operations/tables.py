"""Dicts and sets: rows in the order of their keys' arrival, with an index of chained hashes.

A row's first link leads to the latest row whose hash ends at this one, and its second to the row
before it with such a hash. Both count from 1. Rows are indexed when a search needs them.
"""

import collections
import dataclasses
import functools
import operator
from collections.abc import Sequence

from ..machine.code import (
    Reg,
    UntranslatableError,
    Word,
    as_double,
    code,
    load,
    same,
    scratch,
    select,
    store,
)
from ..machine.flow import Label, branch, fail, loop, only, repeat, require, split, split_all, times
from ..machine.heap import (
    CAPACITY,
    EXTRA,
    admit,
    hint_for,
    load_value,
    row_kinds,
    site_here,
    store_value,
)
from ..machine.kinds import (
    FLOATS,
    NEVER,
    SHORT_TEXTS,
    Const,
    Kind,
    Site,
    is_present,
    join,
    leaves_in,
    option_in,
    options_of,
    word_of,
)
from ..machine.values import Value, boolean, const, integer, narrowed, record, tag_of
from ..state.objects import CONTAINERS, SETS, Deferred, Opaque, is_frozen_dataclass
from .containers import (
    add_row,
    is_short_tuple,
    item_at,
    length_of,
    new_container,
    row_at,
)
from .fields import load_field
from .numbers import as_number, binary, cast, compare_doubles, intrinsic
from .registry import primitive
from .texts import UNREADABLE, texts_equal

_FEW_ROWS = 8  # are searched without the index
_MIX = 0x9E3779B97F4A7C15 - 2**64


def is_symbol(kind: Kind) -> bool:
    """Whether a kind is a constant that equals nothing but itself."""
    if type(kind) is not Const or as_number(Value(kind)):
        return False
    return kind.cls in (str, bytes) or kind.cls.__eq__ is object.__eq__ or kind.value is None


def symbols_equal(a: Value, b: Value) -> Word | None:
    """Whether two values are equal, if their tags can tell that. Otherwise None."""
    if not all(map(is_symbol, (*options_of(a.kind), *options_of(b.kind)))):
        return None
    if not any(option_in(b.kind, option.family) for option in options_of(a.kind)):
        return 0
    return same(tag_of(a), tag_of(b))


def _check_key(key: Value) -> None:
    if key.cls in (Deferred, Opaque):
        raise UntranslatableError(*UNREADABLE)
    if key.cls.__hash__ is None:
        fail(TypeError)
    is_plain = type(key.kind) is Site and key.cls not in CONTAINERS
    has_own_equality = is_plain and key.cls.__eq__ is not object.__eq__
    if key.cls is frozenset or (has_own_equality and not is_frozen_dataclass(key.cls)):
        raise UntranslatableError(f"it uses a {key.cls.__name__} as a key", "Use a tuple")


def _compared_fields(key: Value) -> Value:
    """The tuple by which a frozen dataclass is hashed and compared."""
    names = [field.name for field in dataclasses.fields(key.cls) if field.compare]
    if any(x.cls is key.cls for name in names for _, x in leaves_in(load_field(key, name).kind)):
        raise UntranslatableError(f"it uses a nested {key.cls.__name__} as a key", "Use a tuple")
    return record(tuple, [only(load_field(key, x), is_present, AttributeError) for x in names])


def _hash(key: Value) -> Word:
    if all(map(is_symbol, options_of(key.kind))):
        return 0 if key.kind is NEVER else tag_of(key)
    return split(key, lambda one: integer(_hash_of_one(one))).word


def _hash_of_one(key: Value) -> Word:
    _check_key(key)
    if key.cls in SHORT_TEXTS:
        raise UntranslatableError("it uses an entry of an array of text as a key", "Use numbers")
    if number := as_number(key):  # equal numbers must hash alike, whatever their classes
        if number.cls not in FLOATS:
            return number.word
        is_small = compare_doubles("olt", intrinsic("fabs", number.word), word_of(2.0**62))
        require(compare_doubles("ord", number.word, number.word), "NaN is used as a key")
        whole = Reg(code.write(f"fptosi double {as_double(number.word)} to i64"))
        return select(is_small, whole, 0)
    if is_frozen_dataclass(key.cls):
        return _hash(_compared_fields(key))
    if is_short_tuple(key):
        hashes: list[Word] = [0, *map(_hash, key.fields)]
        return functools.reduce(_mixed, hashes)
    if key.cls is tuple:
        return repeat(length_of(key), lambda at, h: [_mixed(h, _hash(item_at(key, at)))], 0)[0]
    if isinstance(key.kind.value if key.is_constant else None, str):  # perhaps a StrEnum's
        return tag_of(const(str.__str__(key.kind.value)))
    return tag_of(key) if type(key.kind) is Const else 0


def _mixed(ours: Word, theirs: Word) -> Word:
    mixed = ours * 1_000_003 + theirs
    return mixed if isinstance(mixed, Reg) else (mixed + 2**63) % 2**64 - 2**63


def keys_equal(a: Value, b: Value) -> Word:
    """Whether two keys are equal."""
    if (known := symbols_equal(a, b)) is not None:
        return known
    return split_all([a, b], lambda x, y: boolean(_equal(x, y))).word


def _equal(a: Value, b: Value) -> Word:
    _check_key(b)
    if (x := as_number(a)) and (y := as_number(b)):
        # A float32 equals any number that rounds to it, but has the hash of only one.
        return binary("eq", *(cast(z, float) if z.cls in FLOATS else z for z in (x, y))).word
    if (texts := texts_equal(a, b)) is not None:
        return texts
    if a.cls is b.cls and is_frozen_dataclass(a.cls):
        return keys_equal(_compared_fields(a), _compared_fields(b))
    if is_short_tuple(a) and is_short_tuple(b):
        if len(a.fields) != len(b.fields):
            return 0
        return functools.reduce(operator.and_, map(keys_equal, a.fields, b.fields), 1)
    if issubclass(a.cls, tuple) and issubclass(b.cls, tuple):
        is_alike = same(length_of(a), length_of(b))

        def both(at: Word, so_far: Word) -> list[Word]:
            return [so_far & keys_equal(item_at(a, at), item_at(b, at))]

        return repeat(select(is_alike, length_of(a), 0), both, is_alike)[0]
    if a.is_constant and b.is_constant:
        return int(a.constant == b.constant)
    return same(a.word, b.word) if type(a.kind) is Site and a.cls is b.cls else 0


def _key_at(table: Value, index: Word) -> Value:
    if (kind := row_kinds(table.kind)[0]) is NEVER:
        fail("a key was read that nothing has written")
    return load_value(kind, row_at(table, index))


def _index_rows(table: Value, head: int) -> None:
    """Enter the rows that the index lacks."""
    block, length = table.word, length_of(table)
    done, capacity = load(block, EXTRA), load(block, CAPACITY)

    def enter(offset: Word) -> None:
        index = done + offset
        home = row_at(table, _bucket(_hash(_key_at(table, index)), capacity))
        store(row_at(table, index), head + 1, load(home, head))
        store(home, head, index + 1)

    def catch_up() -> None:
        times(select(same(done, 0), capacity, 0), lambda at: store(row_at(table, at), head, 0))
        times(length - done, enter)
        store(block, EXTRA, length)

    branch(done < length, catch_up)


def _bucket(hashed: Word, capacity: Word) -> Word:
    mixed = Reg(code.write(f"mul i64 {hashed:d}, {_MIX}"))
    return (((mixed >> 32) & 0x7FFFFFFF) * capacity) >> 31


def _find(table: Value, key: Value) -> Word:
    """The index of a key's row, or -1."""
    stored, item, *_ = row_kinds(table.kind)
    if stored is NEVER:
        return -1
    length, head, end = length_of(table), stored.width + item.width, Label()
    is_few = not isinstance(length, Reg) and length <= _FEW_ROWS
    is_scanned = is_few or (
        len(options_of(stored)) <= 32 and all(map(is_symbol, options_of(stored)))
    )
    cursor = scratch([0])

    def look(count: Word) -> None:
        index = count if is_scanned else load(cursor) - 1
        branch(index >= length if is_scanned else index < 0, lambda: end.jump(const(-1)))
        branch(keys_equal(_key_at(table, index), key), lambda: end.jump(integer(index)))
        if not is_scanned:
            store(cursor, 0, load(row_at(table, index), head + 1))

    def start() -> None:
        _index_rows(table, head)
        home = row_at(table, _bucket(_hash(key), load(table.word, CAPACITY)))
        store(cursor, 0, load(home, head))

    branch(0 if is_scanned else length > 0, start)
    end.follow(lambda: loop(look))
    return end.land().word


def _admit_entry(site: Site, key: Value, item: Value) -> None:
    cells = site.contents.cells
    admit(cells["key"], key.kind)
    admit(cells["item"], item.kind)
    for option in options_of(key.kind):
        admit(site.contents.cells[hint_for(option)], item.kind)


def _write_entry(table: Value, index: Word, key: Value | None, item: Value) -> None:
    (keys, items, *_), row = row_kinds(table.kind), row_at(table, index)
    if key:
        store_value(key, keys, row)
    store_value(item, items, row, keys.width)


def table_of(cls: type, entries: Sequence[tuple[Value, Value]], role: object = None) -> Value:
    """A new dict or set with these keys and values."""
    site = site_here(cls, role)
    for key, item in entries:
        _admit_entry(site, key, item)
    keys = [key.constant for key, _ in entries if key.is_constant]
    if len(set(keys)) == len(entries):
        made = new_container(site, len(entries), len(entries) or 4)
        for index, entry in enumerate(entries):
            _write_entry(made, index, *entry)
        return made
    made, path = new_container(site, 0, len(entries)), code.path
    for index, entry in enumerate(entries):
        code.path = code.here(index)
        put_entry(made, *entry)
        code.path = path
    return made


def put_entry(table: Value, key: Value, item: Value) -> None:
    """`table[key] = item`."""
    split(key, _check_key)
    _admit_entry(table.kind, key, item)
    table.kind.contents.is_changed = True
    index = _find(table, key)
    branch(
        index < 0,
        lambda: _write_entry(table, add_row(table), key, item),
        lambda: _write_entry(table, index, None, item),
    )


@primitive(dict.__setitem__, collections.OrderedDict.__setitem__, whole=(1, 2))
def put(table: Value, key: Value, item: Value) -> None:
    """`table[key] = item`, for a set too."""
    put_entry(table, key, item)


@primitive(whole=(1,))
def find(table: Value, key: Value) -> Value:
    """The index of a key's row, or -1."""
    return integer(_find(table, key))


@primitive()
def key_at(table: Value, index: Value) -> Value:
    """The key of a row that is known to be there."""
    return _key_at(table, index.word)


def entry_at(table: Value, index: Word, key: Value) -> Value:
    """The value of a row, of a kind as narrow as what is known of its key allows."""
    (keys, items, *_), cells = row_kinds(table.kind), table.kind.contents.cells
    hint: Kind = NEVER
    for option in options_of(key.kind):
        hint = join(hint, items if option.cls in SHORT_TEXTS else cells[hint_for(option)].read())
    require(int(hint is not NEVER), "a value was read that nothing has written")
    if type(hint) is Const:
        return Value(hint)
    stored = load_value(items, row_at(table, index), keys.width)
    return narrowed(stored, lambda option: bool(option_in(hint, option.family)))


@primitive(whole=(2,))
def value_at(table: Value, index: Value, key: Value) -> Value:
    """The value of a row that is known to be there, and to have this key."""
    return entry_at(table, index.word, key)


def named_entries(table: Value) -> dict[str, Value]:
    """The entries of a dict whose keys are always the same texts, for `**`."""
    names, length = options_of(row_kinds(table.kind)[0]), length_of(table)
    if length != 0 and (length != len(names) or any(name.cls is not str for name in names)):
        raise UntranslatableError("it gives ** a dict whose keys change", "Name the arguments")
    keys = [Value(name) for name in names if length != 0]
    for at, key in enumerate(keys):
        require(keys_equal(_key_at(table, at), key), "the keys for ** come in another order")
    return {key.constant: entry_at(table, at, key) for at, key in enumerate(keys)}


@primitive()
def new_table(cls: Value, factory: Value | None = None) -> Value:
    """An empty dict or set of this class."""
    made = table_of(cls.constant, [])
    if factory:
        admit(made.kind.contents.cells["factory"], factory.kind)
    return made


@primitive()
def keywords(names: Value, values: Value) -> Value:
    """A dict for `**`, from a tuple of constant names and a tuple of as many values."""
    return table_of(dict, list(zip(names.fields, values.fields, strict=True)))


@primitive(whole=(0,))
def has_changing_set(items: Value) -> Value:
    """Whether an iterable is a set whose order only Python knows, or a generator that has one."""
    sets = [x for _, x in leaves_in(items.kind) if isinstance(x, Site) and x.cls in SETS]
    return const(not all(members.contents.is_untouched() for members in sets))
