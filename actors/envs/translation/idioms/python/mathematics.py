"""The modules `math` and `statistics`."""

import math
import operator
import statistics
from typing import Any

import numpy as np

from ...operations.outside import c_function, exact_function, in_python
from ...operations.registry import idiom
from ...syntax.builtins import leave_to_python


def _from_c(name: str) -> None:
    idiom(getattr(math, name))(lambda *numbers: c_function(name, *numbers))


def _from_python(function: Any) -> None:
    idiom(function)(lambda *numbers: in_python(function, *numbers))


for _name in (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh"),
    *("acosh", "atanh", "exp", "expm1", "log2", "log10", "log1p", "pow", "fmod", "erf", "erfc"),
    *("cbrt", "exp2"),
):
    _from_c(_name)
for _function in (math.gamma, math.lgamma, math.modf, math.remainder, math.isqrt, math.perm):
    _from_python(_function)


@idiom(math.sqrt)
def _sqrt(x: Any) -> Any:
    if x < 0:
        raise ValueError
    return exact_function("sqrt", x)


@idiom(math.log)
def _log(x: Any, base: Any = None) -> Any:
    return c_function("log", x) if base is None else c_function("log", x) / c_function("log", base)


@idiom(math.floor)
def _floor(x: Any) -> int:
    return int(x if isinstance(x, int) else exact_function("floor", x))


@idiom(math.ceil)
def _ceil(x: Any) -> int:
    return int(x if isinstance(x, int) else exact_function("ceil", x))


@idiom(math.trunc)
def _trunc(x: Any) -> int:
    return int(x)


@idiom(math.fabs)
def _fabs(x: Any) -> float:
    return abs(float(x))


@idiom(math.copysign)
def _copysign(x: Any, y: Any) -> Any:
    return exact_function("copysign", x, y)


@idiom(math.isnan)
def _isnan(x: Any) -> bool:
    return float(x) != float(x)


@idiom(math.isinf)
def _isinf(x: Any) -> bool:
    return abs(float(x)) == math.inf


@idiom(math.isfinite)
def _isfinite(x: Any) -> bool:
    return abs(float(x)) < math.inf


@idiom(math.radians)
def _radians(x: Any) -> float:
    return float(x) * (math.pi / 180)


@idiom(math.degrees)
def _degrees(x: Any) -> float:
    return float(x) * (180 / math.pi)


@idiom(math.isclose)
def _isclose(a: Any, b: Any, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    a, b = float(a), float(b)
    allowed = max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return bool(a == b or (math.isfinite(a) and math.isfinite(b) and abs(a - b) <= allowed))


@idiom(math.hypot)
def _hypot(*sides: Any) -> Any:
    return _length(sides)


@idiom(math.dist)
def _dist(p: Any, q: Any) -> Any:
    return _length(float(a) - float(b) for a, b in zip(p, q, strict=True))


def _length(sides: Any) -> Any:
    """The root of a sum of squares, in twice the precision, since Python's rounds correctly."""
    total = lost = 0.0
    for side in sides:
        x = float(side)
        square = x * x
        added = total + square
        lost += max(total, square) - added + min(total, square)
        total, lost = added, lost + exact_function("fma", x, x, -square)
        if x and not 1e-140 < abs(x) < 1e140:
            leave_to_python("a distance is extremely small or large")
    root = exact_function("sqrt", total)
    return root + (exact_function("fma", -root, root, total) + lost) / (2 * root) if root else root


@idiom(math.prod)
def _prod(items: Any, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


@idiom(math.factorial)
def _factorial(n: int) -> int:
    if n < 0:
        raise ValueError
    return math.prod(range(2, n + 1))


@idiom(math.comb)
def _comb(n: int, k: int) -> int:
    if n < 0 or k < 0:
        raise ValueError
    count = int(k <= n)
    for at in range(min(k, n - k)):
        count = count * int(n - at) // (at + 1)
    return count


@idiom(math.gcd)
def _gcd(*integers: int) -> int:
    a = 0
    for number in integers:
        b = abs(operator.index(number))
        while b:
            a, b = b, a % b
    return a


@idiom(math.lcm)
def _lcm(a: int, b: int) -> int:
    return abs(int(a) // math.gcd(a, b) * int(b)) if a and b else 0


@idiom(math.fsum)
def _fsum(items: Any) -> Any:
    return in_python(math.fsum, np.array([float(item) for item in items], float))


@idiom(statistics.fmean)
def _fmean(data: Any) -> Any:
    if not (items := list(data)):
        raise statistics.StatisticsError
    return math.fsum(items) / len(items)


@idiom(statistics.median)
def _median(data: Any) -> Any:
    if not (items := sorted(data)):
        raise statistics.StatisticsError
    middle = len(items) // 2
    return items[middle] if len(items) % 2 else (items[middle - 1] + items[middle]) / 2


def _of_list(function: Any, values: Any) -> float:
    return float(function(values.tolist()))


def _statistic(function: Any, may_be_whole: bool) -> None:
    """Let Python compute a statistic. That of integers `may_be_whole`, and is then an int."""

    @idiom(function)
    def compute(data: Any) -> Any:
        items = list(data)
        for item in items:
            if type(item) is not float and not (type(item) is int and abs(item) < 2**16):
                leave_to_python("`statistics` is given NumPy's numbers or large integers")
        found = in_python(_of_list, function, np.array(items, float))
        is_whole = may_be_whole and found.is_integer() and all(type(x) is int for x in items)
        return int(found) if is_whole else found


_statistic(statistics.mean, may_be_whole=True)
_statistic(statistics.variance, may_be_whole=True)
_statistic(statistics.pvariance, may_be_whole=True)
_statistic(statistics.stdev, may_be_whole=False)
_statistic(statistics.pstdev, may_be_whole=False)
