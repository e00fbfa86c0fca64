"""The modules `functools` and `operator`."""

import functools
import operator
from typing import Any

from ...operations.registry import idiom


@idiom(functools.partial.__call__)
def _call_partial(own: Any, *arguments: Any, **named: Any) -> Any:
    return own.func(*own.args, *arguments, **own.keywords, **named)


@idiom(functools.partial)
def _partial(function: Any, /, *first: Any, **named: Any) -> Any:
    return lambda *arguments, **more: function(*first, *arguments, **named, **more)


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
def _attrgetter(*names: str) -> Any:
    if len(names) == 1:
        return lambda thing: _follow(thing, names[0])
    return lambda thing: tuple(_follow(thing, name) for name in names)


def _follow(thing: Any, path: str) -> Any:
    name, _, rest = path.partition(".")
    return _follow(getattr(thing, name), rest) if rest else getattr(thing, name)


idiom(operator.neg)(lambda a: -a)
idiom(operator.not_)(lambda a: not a)
idiom(operator.and_)(lambda a, b: a & b)
idiom(operator.or_)(lambda a, b: a | b)
idiom(operator.xor)(lambda a, b: a ^ b)
idiom(operator.getitem)(lambda a, b: a[b])
