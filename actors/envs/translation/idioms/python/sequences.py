"""The methods of lists, tuples and deques."""

import operator
from collections import OrderedDict, deque
from typing import Any

import numpy as np

from ...operations.containers import (
    checked_index,
    empty_like,
    insert_at,
    new_deque,
    push,
    remove_rows,
    set_item,
    shallow_copy,
)
from ...operations.registry import idiom, methods
from ...syntax.builtins import leave_to_python, range_of
from .builtins import is_match

_ALL = list, tuple, deque


def _is_alike(ours: Any, theirs: Any) -> bool:
    return isinstance(theirs, tuple) if isinstance(ours, tuple) else type(ours) is type(theirs)


@idiom(*methods("__getitem__", *_ALL, range))
def _get_item(items: Any, cut: Any) -> Any:
    if not isinstance(cut, slice):  # as a key of `sorted` may be given
        return items[cut]
    if isinstance(items, deque):
        raise TypeError
    picked = range_of(cut, len(items))
    if isinstance(items, range):
        start, step = items.start, items.step
        return range(start + picked.start * step, start + picked.stop * step, picked.step * step)
    made = empty_like(items)
    for at in picked:
        push(made, items[at])
    return made


@idiom(*methods("__setitem__", list, deque), splits=False)
def _set_item(items: Any, index: Any, value: Any) -> None:
    if not isinstance(index, slice):
        set_item(items, index, value)
        return
    if isinstance(items, deque):
        raise TypeError
    picked, values = range_of(index, len(items)), list(value)
    if picked.step == 1:
        remove_rows(items, picked.start, len(picked))
        for at in range(len(values)):
            insert_at(items, picked.start + at, values[at])
    elif len(values) != len(picked):
        raise ValueError
    else:
        for at in range(len(values)):
            set_item(items, picked[at], values[at])


@idiom(*methods("__delitem__", list, deque))
def _delete_item(items: Any, index: Any) -> None:
    if not isinstance(index, slice):
        remove_rows(items, checked_index(index, len(items)), 1)
    elif isinstance(items, deque):
        raise TypeError
    elif (picked := range_of(index, len(items))).step == 1:
        remove_rows(items, picked.start, len(picked))
    else:
        for at in picked if picked.step < 0 else picked[::-1]:
            remove_rows(items, at, 1)


@idiom(*methods("__add__", list, tuple))
def _add(ours: Any, theirs: Any) -> Any:
    if not _is_alike(ours, theirs):
        return NotImplemented
    made = empty_like(ours)
    for item in ours:
        push(made, item)
    for item in theirs:
        push(made, item)
    return made


@idiom(*methods("__mul__", list, tuple), *methods("__rmul__", list, tuple))
def _repeated(items: Any, count: Any) -> Any:
    if not isinstance(count, int | np.integer):
        leave_to_python("a list is multiplied by something that is no integer")
    made = empty_like(items)
    for _ in range(count):
        for item in items:
            push(made, item)
    return made


@idiom(list.__imul__)
def _repeat_in_place(items: Any, count: int) -> Any:
    items[:] = items * count
    return items


@idiom(*methods("__eq__", *_ALL))
def _equal(ours: Any, theirs: Any) -> Any:
    if not _is_alike(ours, theirs):
        return NotImplemented
    if ours is theirs:
        return True
    return len(ours) == len(theirs) and all(is_match(ours[x], theirs[x]) for x in range(len(ours)))


def _ordering(compare: Any) -> None:
    @idiom(*methods(f"__{compare.__name__}__", list, tuple))
    def ordered(ours: Any, theirs: Any) -> Any:
        if not _is_alike(ours, theirs):
            return NotImplemented
        return _first_difference(compare, ours, theirs)


def _first_difference(compare: Any, ours: Any, theirs: Any) -> Any:
    pairs = tuple(zip(ours, theirs, strict=False))  # so that short tuples keep their items' classes
    for a, b in pairs:
        if not is_match(a, b):
            return compare(a, b)
    return compare(len(ours), len(theirs))


for _compare in (operator.lt, operator.le, operator.gt, operator.ge):
    _ordering(_compare)


@idiom(list.extend)
def _extend(items: Any, more: Any) -> None:
    if isinstance(more, list):  # which may be the same one
        for at in range(len(more)):
            push(items, more[at])
    else:
        for item in more:
            push(items, item)


@idiom(list.__iadd__, deque.__iadd__)
def _extend_in_place(items: Any, more: Any) -> Any:
    items.extend(more)
    return items


@idiom(list.insert, splits=False)
def _insert(items: Any, index: int, item: Any) -> None:
    at = operator.index(index)
    insert_at(items, max(at + len(items), 0) if at < 0 else min(at, len(items)), item)


@idiom(list.pop, deque.pop)
def _pop(items: Any, index: int = -1) -> Any:
    item = items[index]
    del items[index]
    return item


@idiom(*methods("clear", list, deque, dict, OrderedDict, set))
def _clear(items: Any) -> None:
    remove_rows(items, 0, len(items))


@idiom(*methods("copy", list, deque))
def _copy(items: Any) -> Any:
    return shallow_copy(items)


@idiom(*methods("index", *_ALL, range))
def _index(items: Any, wanted: Any, start: int = 0, stop: Any = None) -> Any:
    for at in range_of(slice(start, stop), len(items)):
        if is_match(items[at], wanted):
            return at
    raise ValueError


@idiom(*methods("count", *_ALL))
def _count(items: Any, wanted: Any) -> int:
    return sum(1 for item in items if is_match(item, wanted))


@idiom(list.remove, deque.remove)
def _remove(items: Any, wanted: Any) -> None:
    del items[items.index(wanted)]


@idiom(list.reverse, deque.reverse)
def _reverse(items: Any) -> None:
    for at in range(len(items) // 2):
        items[at], items[-1 - at] = items[-1 - at], items[at]


@idiom(list.sort)
def _sort(items: Any, *, key: Any = None, reverse: bool = False) -> None:
    keys = items if key is None else [key(item) for item in items]
    for one in keys:
        first = one[0] if isinstance(one, tuple) and one else one
        if isinstance(first, float | np.floating) and first != first:
            leave_to_python("NaN is sorted")  # whose place depends on the algorithm
    order, before = stable_order(keys, reverse), items.copy()
    for at in range(len(items)):
        items[at] = before[order[at]]


def stable_order(keys: Any, is_descending: bool) -> Any:
    """The indices that sort some keys, by merging runs of twice the length in each pass."""
    count, width = len(keys), 1
    order, merged = np.arange(count), np.empty(count, np.int64)
    while width < count:
        for start in range(0, count, 2 * width):
            left, middle = start, min(start + width, count)
            right, stop = middle, min(middle + width, count)
            for at in range(start, stop):
                is_right = left == middle
                if not is_right and right < stop:
                    a, b = keys[order[left]], keys[order[right]]
                    is_right = bool(a < b if is_descending else b < a)
                merged[at] = order[right if is_right else left]
                left, right = left + (not is_right), right + is_right
        order, merged, width = merged, order, 2 * width
    return order


@idiom(deque)
def _deque(iterable: Any = (), maxlen: Any = None) -> Any:
    made = new_deque(maxlen)
    made.extend(iterable)
    return made


@idiom(deque.append, splits=False)
def _append(queue: Any, item: Any) -> None:
    push(queue, item)
    if len(queue) - 1 == queue.maxlen:
        remove_rows(queue, 0, 1)


@idiom(deque.appendleft, splits=False)
def _append_left(queue: Any, item: Any) -> None:
    insert_at(queue, 0, item)
    if len(queue) - 1 == queue.maxlen:
        remove_rows(queue, len(queue) - 1, 1)


@idiom(deque.extend)
def _extend_queue(queue: Any, items: Any) -> None:
    for item in items.copy() if isinstance(items, deque) else items:
        queue.append(item)


@idiom(deque.extendleft)
def _extend_left(queue: Any, items: Any) -> None:
    for item in list(items):
        queue.appendleft(item)


@idiom(deque.insert, splits=False)
def _insert_in_queue(queue: Any, index: int, item: Any) -> None:
    if len(queue) == queue.maxlen:
        raise IndexError
    _insert(queue, index, item)


@idiom(deque.popleft)
def _pop_left(queue: Any) -> Any:
    return _pop(queue, 0)


@idiom(deque.rotate)
def _rotate(queue: Any, n: int = 1) -> None:
    before = queue.copy()
    for at in range(len(queue)):
        queue[at] = before[(at - n) % len(queue)]
