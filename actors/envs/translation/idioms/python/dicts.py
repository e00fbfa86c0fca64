"""The methods of dicts, of their relatives in `collections`, and of their views."""

import itertools
from collections import Counter, OrderedDict, defaultdict
from typing import Any

from ...operations.containers import View, factory_of, remove_rows, shallow_copy, view_of, viewed
from ...operations.registry import idiom, methods
from ...operations.tables import find, key_at, new_table, value_at
from ...syntax.builtins import untranslatable
from .builtins import is_match

_DICTS = dict, defaultdict, OrderedDict


def _maker(cls: Any) -> None:
    @idiom(cls)
    def make(entries: Any = (), /, **named: Any) -> Any:
        made = new_table(cls)
        made.update(entries)
        made.update(named)
        return made


for _cls in (dict, OrderedDict, Counter):
    _maker(_cls)


@idiom(defaultdict)
def _defaultdict(factory: Any = None, entries: Any = (), /) -> Any:
    made = new_table(defaultdict, factory)
    made.update(entries)
    return made


@idiom(vars(dict)["fromkeys"], splits=False)
def _fromkeys(cls: Any, keys: Any, value: Any = None) -> Any:
    made = new_table(cls)
    for key in keys:
        made[key] = value
    return made


@idiom(*methods("__contains__", dict, set, frozenset), splits=False)
def _contains(table: Any, key: Any) -> Any:
    return find(table, key) >= 0


@idiom(dict.__getitem__)
def _get_item(table: Any, key: Any) -> Any:
    if (at := find(table, key)) >= 0:
        return value_at(table, at, key)
    if isinstance(table, Counter):
        return 0
    if not isinstance(table, defaultdict) or factory_of(table) is None:
        raise KeyError
    if factory_of(table) is NotImplemented:
        untranslatable("a defaultdict's factory is not a plain function", "Use dict.setdefault")
    table[key] = value = factory_of(table)()
    return value


@idiom(dict.get, splits=False)
def _get(table: Any, key: Any, default: Any = None) -> Any:
    return value_at(table, at, key) if (at := find(table, key)) >= 0 else default


@idiom(*methods("setdefault", *_DICTS), splits=False)
def _setdefault(table: Any, key: Any, default: Any = None) -> Any:
    if key not in table:
        table[key] = default
    return table[key]


@idiom(*methods("pop", *_DICTS), splits=False)
def _pop(table: Any, key: Any, default: Any = ...) -> Any:
    if (at := find(table, key)) >= 0:
        value = value_at(table, at, key)
        remove_rows(table, at, 1)
        return value
    if default is ...:
        raise KeyError
    return default


@idiom(*methods("popitem", *_DICTS))
def _popitem(table: Any, last: bool = True) -> Any:
    if not table:
        raise KeyError
    key = key_at(table, len(table) - 1 if last else 0)
    return key, table.pop(key)


@idiom(*methods("__delitem__", *_DICTS), set.remove)
def _delete(table: Any, key: Any) -> None:
    if (at := find(table, key)) < 0:
        raise KeyError
    remove_rows(table, at, 1)


@idiom(Counter.__delitem__)
def _delete_count(counter: Any, key: Any) -> None:
    counter.pop(key, None)


@idiom(OrderedDict.move_to_end)
def _move_to_end(table: Any, key: Any) -> None:
    stored = key_at(table, at) if (at := find(table, key)) >= 0 else key
    table[stored] = table.pop(key)


@idiom(*methods("__iter__", *_DICTS, set, frozenset))
def _iterate(table: Any) -> Any:
    count = len(table)
    for at in range(count):
        yield key_at(table, at)
        if len(table) != count:
            raise RuntimeError


class _DictView(View):
    """The base of the classes that stand for a dict's views."""

    def __len__(self) -> int:
        return len(viewed(self))


class _Values(_DictView):
    """Stands for `dict.values()`."""

    def __iter__(self) -> Any:
        for at, key in enumerate(table := viewed(self)):
            yield value_at(table, at, key)


class _SetView(_DictView):
    """The base of the views that have the operators of sets."""

    def __and__(self: Any, other: Any) -> Any:
        return set(self).intersection(other)

    def __or__(self: Any, other: Any) -> Any:
        return set(self).union(other)

    def __sub__(self: Any, other: Any) -> Any:
        return set(self).difference(other)

    def __eq__(self: Any, other: Any) -> Any:
        is_set = isinstance(other, set | frozenset | _SetView)
        return is_set and len(self) == len(other) and all(item in self for item in other)


class _Keys(_SetView):
    """Stands for `dict.keys()`."""

    def __iter__(self) -> Any:
        return _iterate(viewed(self))

    def __contains__(self, key: Any) -> bool:
        return key in viewed(self)


class _Items(_SetView):
    """Stands for `dict.items()`."""

    def __iter__(self) -> Any:
        for at, key in enumerate(table := viewed(self)):
            yield key, value_at(table, at, key)


idiom(*methods("keys", *_DICTS))(lambda table: view_of(_Keys, table))
idiom(*methods("values", *_DICTS))(lambda table: view_of(_Values, table))
idiom(*methods("items", *_DICTS))(lambda table: view_of(_Items, table))


@idiom(*methods("update", *_DICTS))
def _update(table: Any, entries: Any = (), /, **named: Any) -> None:
    for key, value in entries.items() if isinstance(entries, dict) else entries:
        table[key] = value
    for key, value in named.items():
        table[key] = value


@idiom(*methods("copy", *_DICTS, Counter, set, frozenset))
def _copy(table: Any) -> Any:
    return shallow_copy(table)


@idiom(dict.__ior__)
def _update_in_place(table: Any, entries: Any) -> Any:
    table.update(entries)
    return table


@idiom(dict.__or__)
def _merged(table: Any, other: Any) -> Any:
    if isinstance(other, dict) and type(other) is not dict:  # whose own operator goes first
        untranslatable("it joins two sorts of dict with |", "Use update")
    return _update_in_place(table.copy(), other) if isinstance(other, dict) else NotImplemented


@idiom(dict.__eq__)
def _dicts_equal(ours: Any, theirs: Any) -> Any:
    if not isinstance(theirs, dict):
        return NotImplemented
    is_as_long = len(ours) == len(theirs)
    return is_as_long and all(x in theirs and is_match(ours[x], theirs[x]) for x in ours)


@idiom(Counter.update)
def _add_counts(counter: Any, items: Any = (), /) -> None:
    for key in items:
        counter[key] += items[key] if isinstance(items, dict) else 1


@idiom(Counter.subtract)
def _subtract_counts(counter: Any, items: Any = (), /) -> None:
    for key in items:
        counter[key] -= items[key] if isinstance(items, dict) else 1


@idiom(Counter.most_common)
def _most_common(counter: Any, n: Any = None) -> Any:
    return sorted(counter.items(), key=lambda entry: entry[1], reverse=True)[:n]


@idiom(Counter.total)
def _total(counter: Any) -> Any:
    return sum(counter.values())


@idiom(Counter.elements)
def _elements(counter: Any) -> Any:
    return (key for key, count in counter.items() for _ in range(count))


@idiom(Counter.__eq__)
def _counts_equal(ours: Any, theirs: Any) -> Any:
    if not isinstance(theirs, Counter):
        return NotImplemented
    return all(ours[key] == theirs[key] for key in itertools.chain(ours, theirs))
