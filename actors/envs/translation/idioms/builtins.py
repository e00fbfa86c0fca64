"""Builtin functions, and those of `itertools`, `functools`, `operator` and `copy`."""

import copy
import functools
import itertools
import math
import operator
import sys
from collections import deque
from typing import Any

import numpy as np

from ..operations.containers import empty_like, push
from ..operations.outside import exact_function
from ..operations.registry import idiom
from ..syntax.builtins import leave_to_python, unordered, untranslatable

_SUMS_EXACTLY = sys.version_info >= (3, 12)


@idiom(min)
def _min(*values: Any, key: Any = None, default: Any = ...) -> Any:
    if len(values) == 2 and key is None:
        return values[1] if values[1] < values[0] else values[0]
    return _first_best(operator.lt, values[0] if len(values) == 1 else values, key, default)


@idiom(max)
def _max(*values: Any, key: Any = None, default: Any = ...) -> Any:
    if len(values) == 2 and key is None:
        return values[1] if values[1] > values[0] else values[0]
    return _first_best(operator.gt, values[0] if len(values) == 1 else values, key, default)


def _first_best(is_better: Any, items: Any, key: Any, default: Any) -> Any:
    best: Any = None
    for item in unordered(items) if key is None else items:
        score = item if key is None else key(item)
        if best is None or is_better(score, best[0]):
            best = score, item
    if best is not None:
        return best[1]
    if default is ...:
        raise ValueError
    return default


@idiom(sum)
def _sum(items: Any, start: Any = 0) -> Any:
    total, lost = start, 0.0
    for item in items:
        if _SUMS_EXACTLY and type(total) is float and type(item) is float:
            rounded = total + item
            lost += total - rounded + item if abs(total) >= abs(item) else item - rounded + total
            total = rounded
        else:
            if _SUMS_EXACTLY and type(item) is not int and lost and type(total) is float:
                leave_to_python("a sum mixes floats with other numbers")
            total = total + item
    if _SUMS_EXACTLY and type(total) is float and lost and math.isfinite(lost):
        return total + lost
    return total


@idiom(any)
def _any(items: Any) -> bool:
    for item in unordered(items):  # noqa: SIM110
        if item:
            return True
    return False


@idiom(all)
def _all(items: Any) -> bool:
    for item in unordered(items):  # noqa: SIM110
        if not item:
            return False
    return True


@idiom(operator.contains, splits=False)
def _contains(items: Any, wanted: Any) -> Any:
    if isinstance(items, np.ndarray):
        return (items == wanted).any()
    if isinstance(items, range) and isinstance(wanted, int | np.integer) and items.step == 1:
        return items.start <= wanted < items.stop
    if not isinstance(items, list | tuple | deque | range) and hasattr(items, "__contains__"):
        return items.__contains__(wanted)
    for item in items:  # noqa: SIM110
        if item == wanted:
            return True
    return False


@idiom(enumerate)
def _enumerate(items: Any, start: int = 0) -> Any:
    for item in items:
        yield start, item
        start += 1


def _indexable(items: Any) -> Any:
    return (
        items if isinstance(items, list | tuple | deque | range | np.ndarray | str) else list(items)
    )


@idiom(zip)
def _zip(first: Any, *rest: Any, strict: bool = False) -> Any:
    others, at = tuple(_indexable(other) for other in rest), 0
    for item in first:
        for other in others:
            if at >= len(other):
                if strict:
                    raise ValueError
                return
        yield (
            (item, *[other[at] for other in others])
            if len(others) > 1
            else (item, others[0][at])
            if others
            else (item,)
        )
        at += 1
    for other in others if strict else ():
        if at < len(other):
            raise ValueError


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
    listed = _indexable(items)
    for at in range(len(listed) - 1, -1, -1):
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


@idiom(sorted)
def _sorted(items: Any, key: Any = None, reverse: bool = False) -> Any:
    made = []
    for item in unordered(items) if key is None else items:
        made.append(item)  # noqa: PERF402
    made.sort(key=key, reverse=reverse)
    return made


@idiom(divmod, np.divmod)
def _divmod(a: Any, b: Any) -> Any:
    return a // b, a % b


@idiom(pow, operator.pow)
def _pow(base: Any, exp: Any) -> Any:
    return base**exp


@idiom(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if not isinstance(number, int | float | np.number):
        raise TypeError
    if ndigits is None:
        is_whole = isinstance(number, int | np.integer)
        return int(number) if is_whole else int(exact_function("rint", number))
    if isinstance(number, np.generic):
        return np.round(number, ndigits)
    if not 0 <= ndigits <= 15:
        leave_to_python("a number is rounded to tens, or to very many digits")
    if isinstance(number, int):
        return int(number)
    scale = float(10**ndigits)
    scaled = number * scale
    if not abs(scaled) < 2**51:
        leave_to_python("a large number is rounded")
    whole = exact_function("rint", scaled)
    # Python rounds the exact product, which may lie just off a tie.
    if abs(scaled - whole) == 0.5 and (error := exact_function("fma", number, scale, -scaled)):
        whole = exact_function("copysign", scaled + (0.5 if error > 0 else -0.5), scaled)
    return whole / scale


@idiom(int.bit_length)
def _bit_length(number: int) -> int:
    count, left = 0, abs(number)
    while left:
        count, left = count + 1, left >> 1
    return count


@idiom(int.bit_count)
def _bit_count(number: int) -> int:
    count, left = 0, abs(number)
    while left:
        count, left = count + 1, left & left - 1
    return count


@idiom(float.is_integer)
def _is_integer(number: float) -> bool:
    return math.isfinite(number) and bool(exact_function("floor", number) == number)


@idiom(copy.copy)
def _copy(thing: Any) -> Any:
    if isinstance(thing, np.ndarray | list | dict | set | deque):
        return thing.copy()
    if not isinstance(thing, int | float | np.generic | str | tuple | None):
        untranslatable("it copies an object", "Call its class with its attributes")
    return thing


@idiom(copy.deepcopy)
def _deepcopy(thing: Any) -> Any:
    if isinstance(thing, dict):
        made = thing.copy()
        for key, value in thing.items():
            made[key] = copy.deepcopy(value)
        return made
    if isinstance(thing, tuple):
        return tuple(copy.deepcopy(item) for item in thing)
    if not isinstance(thing, list):
        return copy.copy(thing)
    items = empty_like(thing)
    for item in thing:
        push(items, copy.deepcopy(item))
    return items


@idiom(functools.partial.__call__)
def _call_partial(own: Any, *arguments: Any, **named: Any) -> Any:
    return own.func(*own.args, *arguments, **own.keywords, **named)


@idiom(functools.partial)
def _partial(function: Any, *first: Any, **named: Any) -> Any:
    return lambda *arguments: function(*first, *arguments, **named)


@idiom(functools.reduce)
def _reduce(function: Any, items: Any, initial: Any = ...) -> Any:
    total = initial
    for item in items:
        total = item if total is ... else function(total, item)
    if total is ...:
        raise TypeError
    return total


@idiom(operator.itemgetter)
def _itemgetter(*keys: Any) -> Any:
    return lambda thing: thing[keys[0]] if len(keys) == 1 else tuple(thing[key] for key in keys)


@idiom(operator.attrgetter)
def _attrgetter(name: str) -> Any:
    return lambda thing: getattr(thing, name)


@idiom(itertools.chain)
def _chain(*iterables: Any) -> Any:
    for items in iterables:
        yield from items


@idiom(vars(itertools.chain)["from_iterable"])
def _chain_from(_cls: Any, iterables: Any) -> Any:
    for items in iterables:
        yield from items


@idiom(itertools.repeat)
def _repeat(item: Any, times: int) -> Any:
    for _ in range(times):
        yield item


@idiom(itertools.accumulate)
def _accumulate(items: Any, func: Any = operator.add) -> Any:
    total: Any = None
    for item in items:
        total = item if total is None else func(total, item)
        yield total


@idiom(itertools.islice)
def _islice(items: Any, first: int, stop: Any = ...) -> Any:
    start, stop = (0, first) if stop is ... else (first, stop)
    if stop is None or stop > 0:
        for at, item in enumerate(items):
            if at >= start:
                yield item
            if at + 1 == stop:
                return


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


@idiom(itertools.combinations)
def _combinations(items: Any, r: int) -> Any:
    return _chosen_from(list(items), 0, r)


def _chosen_from(pool: Any, start: int, count: int) -> Any:
    if count == 0:
        yield ()
        return
    for at in range(start, len(pool)):
        for rest in _chosen_from(pool, at + 1, count - 1):
            yield (pool[at], *rest)
