"""The builtin functions that compute with numbers, or that go through an iterable once."""

import math
import operator
import sys
from collections import deque
from typing import Any

import numpy as np

from ...operations.fields import is_plain_object
from ...operations.outside import at_once, exact_function, in_python
from ...operations.registry import idiom, methods
from ...operations.tables import has_changing_set
from ...syntax.builtins import leave_to_python, unordered, untranslatable

_SUMS_EXACTLY, _SUMS_INTEGERS_EXACTLY = (sys.version_info >= (3, x) for x in (12, 14))
_INTEGERS = int | np.int64 | np.int32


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
    if has_changing_set(items):
        return _sum_in_any_order(items, start)
    total, lost = start, 0.0
    for item in items:
        is_float = type(item) is float or (_SUMS_INTEGERS_EXACTLY and type(item) in (int, bool))
        if _SUMS_EXACTLY and type(total) is float and is_float:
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


def _sum_in_any_order(items: Any, total: Any) -> Any:
    for item in unordered(items):
        if not isinstance(item, _INTEGERS) or not isinstance(total, _INTEGERS):
            untranslatable("it adds floats in the order of a set", "Go through sorted(the set)")
        total = total + item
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


def is_match(item: Any, wanted: Any) -> Any:
    """Whether a container takes an item for the one that is wanted: the same, or an equal one."""
    if is_plain_object(item):
        return item is wanted or item == wanted
    if isinstance(item, float | np.floating) and isinstance(wanted, float | np.floating):
        if item != item and wanted != wanted:  # a NaN matches only the very same object
            leave_to_python("NaN is looked for in a list")
    elif isinstance(item, np.ndarray) and item.size != 1:
        leave_to_python("a list of arrays is searched or compared")
    return item == wanted


def _short_parts(text: Any) -> tuple[Any, ...]:
    """The parts of a text that could be entries of an array, which have at most 8 bytes."""
    longest = 2 if isinstance(text, str) else 8
    parts = (text[at : at + size] for size in range(longest + 1) for at in range(len(text) + 1))
    return tuple(dict.fromkeys(parts))


@idiom(operator.contains, splits=False)
def _contains(items: Any, wanted: Any) -> Any:
    if isinstance(items, np.ndarray):
        return bool((items == wanted).any())
    if isinstance(items, str | bytes) and isinstance(wanted, np.str_ | np.bytes_):
        return any(wanted == part for part in at_once(_short_parts, items))
    if isinstance(items, range) and isinstance(wanted, int | np.integer) and items.step == 1:
        return bool(items.start <= wanted < items.stop)
    if not isinstance(items, list | tuple | deque | range) and hasattr(items, "__contains__"):
        return bool(items.__contains__(wanted))
    for item in items:  # noqa: SIM110
        if is_match(item, wanted):
            return True
    return False


@idiom(sorted)
def _sorted(items: Any, key: Any = None, reverse: bool = False) -> Any:
    made = []
    for item in unordered(items) if key is None else items:
        made.append(item)
    made.sort(key=key, reverse=reverse)
    return made


@idiom(divmod, np.divmod)
def _divmod(a: Any, b: Any) -> Any:
    return a // b, a % b


@idiom(pow, operator.pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return base**exp if mod is None else in_python(pow, base, exp, mod)


@idiom(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if not isinstance(number, int | float | np.number):
        if not hasattr(number, "__round__"):
            raise TypeError
        return number.__round__() if ndigits is None else number.__round__(ndigits)
    if ndigits is None:
        is_whole = isinstance(number, int | np.integer)
        return int(number) if is_whole else int(exact_function("rint", number))
    if isinstance(number, np.generic):
        return np.round(number, ndigits)
    if isinstance(number, int):
        return int(number) if ndigits >= 0 else in_python(round, number, ndigits)
    if 0 <= ndigits <= 15 and abs(number * (scale := float(10**ndigits))) < 2**51:
        return _nearest_integer(number, scale) / scale
    return in_python(round, number, ndigits)


def _nearest_integer(number: float, scale: float) -> Any:
    """The rounded product of two floats. The exact product counts, which may lie just off a tie."""
    scaled = number * scale
    whole = exact_function("rint", scaled)
    if abs(scaled - whole) == 0.5 and (error := exact_function("fma", number, scale, -scaled)):
        return exact_function("copysign", scaled + (0.5 if error > 0 else -0.5), scaled)
    return whole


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


@idiom(float.is_integer, *methods("is_integer", np.float32, np.float64))
def _is_integer(number: float) -> bool:
    return math.isfinite(number) and bool(exact_function("floor", number) == number)
