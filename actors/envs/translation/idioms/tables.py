"""The methods of dicts and sets."""

from collections import Counter, OrderedDict, defaultdict
from typing import Any

from ..operations.containers import factory_of, remove_rows, shallow_copy
from ..operations.registry import idiom, methods
from ..operations.tables import find, key_at, new_table, put, value_at
from ..syntax.builtins import unordered, untranslatable

_DICTS, _SETS = (dict, defaultdict, OrderedDict), (set, frozenset)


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
def _defaultdict(factory: Any) -> Any:
    return new_table(defaultdict, factory)


@idiom(vars(dict)["fromkeys"], splits=False)
def _fromkeys(cls: Any, keys: Any, value: Any = None) -> Any:
    made = new_table(cls)
    for key in keys:
        made[key] = value
    return made


@idiom(*methods("__contains__", dict, *_SETS), splits=False)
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


@idiom(*methods("__iter__", *_DICTS, *_SETS), *methods("keys", *_DICTS))
def _keys(table: Any) -> Any:
    count = len(table)
    for at in range(count):
        yield key_at(table, at)
        if len(table) != count:
            raise RuntimeError


@idiom(*methods("items", *_DICTS))
def _items(table: Any) -> Any:
    for at, key in enumerate(table):
        yield key, value_at(table, at, key)


@idiom(*methods("values", *_DICTS))
def _values(table: Any) -> Any:
    for at, key in enumerate(table):
        yield value_at(table, at, key)


@idiom(*methods("update", *_DICTS))
def _update(table: Any, entries: Any = (), /, **named: Any) -> None:
    for key, value in entries.items() if isinstance(entries, dict) else entries:
        table[key] = value
    for key, value in named.items():
        table[key] = value


@idiom(Counter.update)
def _count(counter: Any, items: Any = ()) -> None:
    for key in items:
        counter[key] += items[key] if isinstance(items, dict) else 1


@idiom(Counter.most_common)
def _most_common(counter: Any, n: Any = None) -> Any:
    return sorted(counter.items(), key=lambda entry: entry[1], reverse=True)[:n]


@idiom(*methods("copy", *_DICTS, Counter, *_SETS))
def _copy(table: Any) -> Any:
    return shallow_copy(table)


@idiom(dict.__ior__)
def _update_in_place(table: Any, entries: Any) -> Any:
    table.update(entries)
    return table


@idiom(dict.__or__)
def _merged(table: Any, other: Any) -> Any:
    return _update_in_place(table.copy(), other) if isinstance(other, dict) else NotImplemented


@idiom(dict.__eq__)
def _dicts_equal(ours: Any, theirs: Any) -> Any:
    if not isinstance(theirs, dict):
        return NotImplemented
    return len(ours) == len(theirs) and all(x in theirs and ours[x] == theirs[x] for x in ours)


def _set_of(cls: Any, items: Any) -> Any:
    made = new_table(cls)
    for item in unordered(items):
        put(made, item, None)
    return made


@idiom(set)
def _set(items: Any = ()) -> Any:
    return _set_of(set, items)


@idiom(frozenset)
def _frozenset(items: Any = ()) -> Any:
    return _set_of(frozenset, items)


@idiom(set.add)
def _add(members: Any, item: Any) -> None:
    put(members, item, None)


@idiom(set.discard)
def _discard(members: Any, item: Any) -> None:
    if (at := find(members, item)) >= 0:
        remove_rows(members, at, 1)


@idiom(set.update, set.__ior__)
def _add_all(members: Any, *iterables: Any) -> Any:
    for items in iterables:
        for item in unordered(items):
            put(members, item, None)
    return members


@idiom(set.difference_update, set.__isub__)
def _discard_all(members: Any, items: Any) -> Any:
    for item in unordered(set(items)):
        members.discard(item)
    return members


@idiom(set.intersection_update, set.__iand__)
def _keep_only(members: Any, items: Any) -> Any:
    return _discard_all(members, members.difference(items))


@idiom(*methods("union", *_SETS), *methods("__or__", *_SETS))
def _union(members: Any, *iterables: Any) -> Any:
    return _add_all(_set_of(type(members), members), *iterables)


def _as_set(items: Any) -> Any:
    return items if isinstance(items, set | frozenset) else set(items)


@idiom(*methods("intersection", *_SETS), *methods("__and__", *_SETS))
def _intersection(members: Any, items: Any) -> Any:
    others = _as_set(items)
    return _set_of(type(members), (item for item in members if item in others))


@idiom(*methods("difference", *_SETS), *methods("__sub__", *_SETS))
def _difference(members: Any, items: Any) -> Any:
    others = _as_set(items)
    return _set_of(type(members), (item for item in members if item not in others))


@idiom(*methods("isdisjoint", *_SETS))
def _isdisjoint(members: Any, items: Any) -> bool:
    return not any(item in members for item in items)


@idiom(*methods("issuperset", *_SETS), *methods("__ge__", *_SETS))
def _issuperset(members: Any, items: Any) -> bool:
    return all(item in members for item in items)


@idiom(*methods("issubset", *_SETS), *methods("__le__", *_SETS))
def _issubset(members: Any, items: Any) -> bool:
    return _issuperset(_as_set(items), members)  # type: ignore[no-any-return]


@idiom(*methods("__eq__", *_SETS))
def _sets_equal(ours: Any, theirs: Any) -> Any:
    if not isinstance(theirs, set | frozenset):
        return NotImplemented
    return len(ours) == len(theirs) and _issuperset(ours, theirs)
