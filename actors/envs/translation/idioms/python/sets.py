"""The methods of sets. None depends on the order of the members, which only Python knows."""

from typing import Any

from ...operations.containers import remove_rows
from ...operations.registry import idiom, methods
from ...operations.tables import find, new_table, put
from ...syntax.builtins import unordered, untranslatable

_SETS = set, frozenset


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


def _as_set(items: Any) -> Any:
    return items if isinstance(items, set | frozenset) else set(items)


@idiom(set.add)
def _add(members: Any, item: Any) -> None:
    put(members, item, None)


@idiom(set.discard)
def _discard(members: Any, item: Any) -> None:
    if (at := find(members, item)) >= 0:
        remove_rows(members, at, 1)


@idiom(set.pop)
def _pop(members: Any) -> None:
    untranslatable("it depends on the order of a set", "Remove min(the set)")


@idiom(set.update)
def _add_all(members: Any, *iterables: Any) -> None:
    for items in iterables:
        for item in unordered(items):
            put(members, item, None)


@idiom(set.difference_update)
def _discard_all(members: Any, items: Any) -> None:
    for item in unordered(set(items)):
        members.discard(item)


@idiom(set.intersection_update)
def _keep_only(members: Any, items: Any) -> None:
    common = members.intersection(items)
    members.clear()
    members.update(common)


def _in_place(method: Any, change: Any) -> None:
    @idiom(method)
    def changed(members: Any, items: Any) -> Any:
        change(members, items)
        return members


_in_place(set.__ior__, _add_all)
_in_place(set.__isub__, _discard_all)
_in_place(set.__iand__, _keep_only)


@idiom(*methods("union", *_SETS), *methods("__or__", *_SETS))
def _union(members: Any, *iterables: Any) -> Any:
    _add_all(made := _set_of(type(members), members), *iterables)
    return made


@idiom(*methods("intersection", *_SETS), *methods("__and__", *_SETS))
def _intersection(members: Any, items: Any) -> Any:
    # Equal members may differ in class. Python keeps those of the smaller set.
    if isinstance(items, set | frozenset) and len(items) > len(members):
        return _set_of(type(members), (item for item in members if item in items))
    return _set_of(type(members), (item for item in items if item in members))


@idiom(*methods("difference", *_SETS), *methods("__sub__", *_SETS))
def _difference(members: Any, items: Any) -> Any:
    others = _as_set(items)
    return _set_of(type(members), (item for item in members if item not in others))


@idiom(*methods("symmetric_difference", *_SETS), *methods("__xor__", *_SETS))
def _symmetric_difference(members: Any, items: Any) -> Any:
    others = _as_set(items)
    return (members - others) | (others - members)


@idiom(*methods("isdisjoint", *_SETS))
def _isdisjoint(members: Any, items: Any) -> bool:
    return not any(item in members for item in items)


@idiom(*methods("issuperset", *_SETS), *methods("__ge__", *_SETS))
def _issuperset(members: Any, items: Any) -> Any:
    return all(item in members for item in items)


@idiom(*methods("issubset", *_SETS), *methods("__le__", *_SETS))
def _issubset(members: Any, items: Any) -> Any:
    return _issuperset(_as_set(items), members)


idiom(*methods("__lt__", *_SETS))(lambda ours, theirs: len(ours) < len(theirs) and ours <= theirs)
idiom(*methods("__gt__", *_SETS))(lambda ours, theirs: len(ours) > len(theirs) and ours >= theirs)


@idiom(*methods("__eq__", *_SETS))
def _sets_equal(ours: Any, theirs: Any) -> Any:
    if not isinstance(theirs, set | frozenset):
        return NotImplemented
    return len(ours) == len(theirs) and _issuperset(ours, theirs)
