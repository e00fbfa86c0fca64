"""The builtin iterators, and the module `itertools`."""

import itertools
import operator
import types
from collections import deque
from typing import Any

import numpy as np

from ...machine.values import Value
from ...operations.outside import at_once
from ...operations.registry import idiom, primitive
from ...syntax.iteration import collect_early
from .builtins import is_match


@idiom(enumerate)
def _enumerate(iterable: Any, start: int = 0) -> Any:
    count = operator.index(start)
    for item in iterable:
        yield count, item
        count += 1


def _indexable(items: Any) -> Any:
    is_indexable = isinstance(items, list | tuple | deque | range | np.ndarray | str)
    return items if is_indexable else _listed_early(items)


@primitive(whole=(0,))
def _listed_early(items: Value) -> Value:
    """A generator's items, ahead of their time. So it must not change anything."""
    return collect_early(items)


@idiom(zip)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    """Only one generator can run beside the loop's body. That is the last, and others run first."""
    if not iterables:
        return
    lead = _last_generator(iterables)
    before = tuple(_indexable(items) for items in iterables[:lead])
    after = tuple(_indexable(items) for items in iterables[lead + 1 :])
    count = 0
    if strict or not _has_ended(before, 0):
        for item in iterables[lead]:
            if _has_ended(after, count) or (strict and _has_ended(before, count)):
                if strict:
                    raise ValueError
                return
            yield (*(x[count] for x in before), item, *(x[count] for x in after))
            count += 1
            if not strict and _has_ended(before, count):
                return
    if strict and any(count < len(items) for items in (*before, *after)):
        raise ValueError


def _last_generator(iterables: Any) -> int:
    """The index of the last generator, or else 0. Unlike a loop's, this result is a constant."""
    if len(iterables) == 1 or isinstance(iterables[-1], types.GeneratorType):
        return len(iterables) - 1
    return _last_generator(iterables[:-1])


def _has_ended(sequences: Any, count: int) -> bool:
    return any(count >= len(items) for items in sequences)


@idiom((zip, "*"))
def _columns(rows: Any) -> Any:
    """`zip(*rows)`, for any number of rows."""
    listed = [_indexable(row) for row in rows]
    for at in range(min((len(row) for row in listed), default=0)):
        yield tuple(row[at] for row in listed)


@idiom(map)
def _map(function: Any, *iterables: Any) -> Any:
    for arguments in zip(*iterables):  # noqa: B905
        yield function(*arguments)


@idiom(filter)
def _filter(test: Any, items: Any) -> Any:
    for item in items:
        if item if test is None else test(item):
            yield item


@idiom(reversed)
def _reversed(items: Any) -> Any:
    return _backwards(listed := _indexable(items), len(listed))


def _backwards(listed: Any, count: int) -> Any:
    for at in range(count - 1, -1, -1):
        if at >= len(listed):
            return
        yield listed[at]


@idiom(iter)
def _iter(items: Any) -> Any:
    yield from items


@idiom(next)
def _next(items: Any, default: Any = ...) -> Any:
    for item in items:
        return item
    if default is ...:
        raise StopIteration
    return default


@idiom(itertools.chain)
def _chain(*iterables: Any) -> Any:
    for items in iterables:
        yield from items


@idiom(vars(itertools.chain)["from_iterable"])
def _chain_from(_cls: Any, iterables: Any) -> Any:
    for items in iterables:
        yield from items


@idiom(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Any:
    while True:
        yield start
        start = start + step


@idiom(itertools.cycle)
def _cycle(items: Any) -> Any:
    saved = list(items)
    while saved:
        yield from saved


@idiom(itertools.repeat)
def _repeat(item: Any, times: Any = None) -> Any:
    for _ in itertools.count() if times is None else range(times):
        yield item


@idiom(itertools.accumulate)
def _accumulate(items: Any, func: Any = operator.add, *, initial: Any = None) -> Any:
    total = initial
    if total is not None:
        yield total
    for item in items:
        total = item if total is None else func(total, item)
        yield total


@idiom(itertools.islice)
def _islice(items: Any, first: Any, stop: Any = ..., step: Any = 1) -> Any:
    start, stop = (0, first) if stop is ... else (first or 0, stop)
    if start < 0 or step < 1 or (stop is not None and stop < 0):
        raise ValueError
    if stop is None or stop > 0:
        for at, item in enumerate(items):
            if at >= start and (at - start) % step == 0:
                yield item
            if at + 1 == stop:
                return


@idiom(itertools.starmap)
def _starmap(function: Any, items: Any) -> Any:
    for arguments in items:
        yield function(*arguments)


@idiom(itertools.compress)
def _compress(data: Any, selectors: Any) -> Any:
    return (item for item, is_kept in zip(data, selectors, strict=False) if is_kept)


@idiom(itertools.takewhile)
def _takewhile(test: Any, items: Any) -> Any:
    for item in items:
        if not test(item):
            return
        yield item


@idiom(itertools.dropwhile)
def _dropwhile(test: Any, items: Any) -> Any:
    has_begun = False
    for item in items:
        if has_begun := has_begun or not test(item):
            yield item


@idiom(itertools.zip_longest)
def _zip_longest(*iterables: Any, fillvalue: Any = None) -> Any:
    pools = tuple(_indexable(items) for items in iterables)
    for at in range(max(len(pool) for pool in pools)):
        yield tuple(pool[at] if at < len(pool) else fillvalue for pool in pools)


@idiom(itertools.groupby)
def _groupby(iterable: Any, key: Any = None) -> Any:
    items, start = _listed_early(iterable), 0
    keys = items if key is None else [key(item) for item in items]
    for at in range(1, len(items) + 1):
        if at == len(items) or not is_match(keys[start], keys[at]):
            yield keys[start], iter(items[start:at])
            start = at


@idiom(itertools.pairwise)
def _pairwise(items: Any) -> Any:
    listed = _indexable(items)
    for at in range(1, len(listed)):
        yield listed[at - 1], listed[at]


@idiom(itertools.product)
def _product(*iterables: Any, repeat: int = 1) -> Any:
    return _combined(tuple(tuple(items) for items in iterables) * repeat)


def _combined(pools: Any) -> Any:
    if not pools:
        yield ()
        return
    for item in pools[0]:
        for rest in _combined(pools[1:]):
            yield (item, *rest)


def _tuples(pool: Any, length: int, taken: Any, may_follow: Any) -> Any:
    """Each tuple of a pool's items whose indices `may_follow` those that are `taken` before."""
    if len(taken) == length:
        yield tuple(pool[at] for at in taken)
        return
    for at in range(len(pool)):
        if not taken or may_follow(taken, at):
            yield from _tuples(pool, length, (*taken, at), may_follow)


@idiom(itertools.combinations)
def _combinations(iterable: Any, r: int) -> Any:
    return _tuples(list(iterable), at_once(int, r), (), lambda taken, at: at > taken[-1])


@idiom(itertools.combinations_with_replacement)
def _combinations_with_replacement(iterable: Any, r: int) -> Any:
    return _tuples(list(iterable), at_once(int, r), (), lambda taken, at: at >= taken[-1])


@idiom(itertools.permutations)
def _permutations(iterable: Any, r: Any = None) -> Any:
    pool = list(iterable)
    length = at_once(int, len(pool) if r is None else r)
    return _tuples(pool, length, (), lambda taken, at: at not in taken)
