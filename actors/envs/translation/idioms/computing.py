"""NumPy's functions that compute: reductions, searches, statistics and linear algebra."""

from typing import Any

import numpy as np

from ..operations.outside import in_python
from ..operations.registry import idiom, methods
from ..operations.ufuncs import reduce
from ..syntax.builtins import leave_to_python, untranslatable, vectorize
from .sequences import stable_order
from .shaping import along, with_side


def _named(*names: str) -> list[Any]:
    """NumPy's functions of these names, and the methods of arrays and of their entries."""
    return [
        x for name in names for x in (getattr(np, name), *methods(name, np.ndarray, np.generic))
    ]


def _reduced(ufunc: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    if isinstance(axis, tuple):
        if ufunc is np.add and a.dtype.kind == "f":
            untranslatable("it sums floats over several axes", "Reshape them into one")
        result = a
        for one in axis:
            result = _reduced(ufunc, result, one, True)
        gone = tuple(one % a.ndim for one in axis)
        kept = tuple(a.shape[one] for one in range(a.ndim) if one not in gone)
        return result if keepdims else result.reshape(kept)[()]
    result = reduce(ufunc, a, axis)
    if not keepdims:
        return result
    return np.reshape(result, (1,) * a.ndim if axis is None else with_side(a.shape, axis, 1))


@idiom(*_named("sum"))
def _sum(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    total = _reduced(np.add, np.asarray(a, dtype), axis, keepdims)
    return total if dtype is None else total.astype(dtype)


def _reduction(ufunc: Any, *names: str) -> None:
    @idiom(*_named(*names))
    def reduction(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
        return _reduced(ufunc, np.asarray(a), axis, keepdims)


_reduction(np.multiply, "prod")
_reduction(np.minimum, "min", "amin")
_reduction(np.maximum, "max", "amax")
_reduction(np.logical_or, "any")
_reduction(np.logical_and, "all")


@idiom(np.ufunc.reduce)
def _reduce(ufunc: Any, array: Any, axis: Any = 0) -> Any:
    return _reduced(ufunc, np.asarray(array), axis, False)


@idiom(np.ptp)
def _ptp(a: Any, axis: Any = None) -> Any:
    return np.max(a, axis) - np.min(a, axis)


@idiom(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None) -> Any:
    return (
        _COUNT(np.sum(np.asarray(a, bool))) if axis is None else np.sum(np.asarray(a, bool), axis)
    )


_COUNT = type(np.count_nonzero([1]))


def _floats(a: Any) -> Any:
    a = np.asarray(a)
    return a if a.dtype.kind == "f" else a.astype(np.float64)


def _divided(total: Any, count: Any) -> Any:
    """A sum over a count, in the sum's own type. NumPy divides it as a double."""
    return (total / np.intp(count)).astype(total.dtype)


@idiom(*_named("mean"))
def _mean(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    a = _floats(a)
    return _divided(np.sum(a, axis, keepdims=keepdims), a.size if axis is None else a.shape[axis])


@idiom(*_named("var"))
def _var(a: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Any:
    a = _floats(a)
    squares = np.square(a - np.mean(a, axis, keepdims=True))
    count = a.size if axis is None else a.shape[axis]
    return _divided(np.sum(squares, axis, keepdims=keepdims), max(count - ddof, 0))


@idiom(*_named("std"))
def _std(a: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))


@idiom(np.average)
def _average(a: Any, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a)
    if not (total := np.sum(_floats(weights))):
        raise ZeroDivisionError
    return np.sum(_floats(a) * _floats(weights)) / total


def _first_extreme(a: Any, axis: Any, is_max: bool) -> Any:
    if axis is not None and a.ndim > 1:
        lines = np.moveaxis(a, axis, -1)
        found = [_first_extreme(line, None, is_max) for line in lines.reshape(-1, lines.shape[-1])]
        return np.array(found, np.intp).reshape(lines.shape[:-1])
    line, best = a if a.ndim == 1 else a.ravel(), 0
    if not len(line):
        raise ValueError
    for at in range(len(line)):
        if line[at] != line[at]:
            return np.intp(at)
        if line[at] > line[best] if is_max else line[at] < line[best]:
            best = at
    return np.intp(best)


@idiom(*_named("argmax"))
def _argmax(a: Any, axis: Any = None) -> Any:
    return _first_extreme(np.asarray(a), axis, True)


@idiom(*_named("argmin"))
def _argmin(a: Any, axis: Any = None) -> Any:
    return _first_extreme(np.asarray(a), axis, False)


@idiom(np.ufunc.accumulate)
def _accumulate(ufunc: Any, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    a = np.asarray(array)
    made = a.astype(type(reduce(ufunc, np.zeros(1, a.dtype), None)) if dtype is None else dtype)
    lines = np.moveaxis(made, axis, 0) if made.ndim > 1 else made
    for at in range(1, len(lines)):
        lines[at] = ufunc(lines[at - 1], lines[at])
    return made


@idiom(*_named("cumsum"))
def _cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _accumulate(np.add, np.ravel(a) if axis is None else a, axis or 0, dtype)


@idiom(*_named("cumprod"))
def _cumprod(a: Any, axis: Any = None) -> Any:
    return _accumulate(np.multiply, np.ravel(a) if axis is None else a, axis or 0)


@idiom(np.diff)
def _diff(a: Any, axis: int = -1) -> Any:
    a = np.asarray(a)
    later, earlier = a[along(axis, a.ndim, slice(1, None))], a[along(axis, a.ndim, slice(-1))]
    return later != earlier if a.dtype.kind == "b" else later - earlier


@idiom(np.clip, np.ndarray.clip, np.generic.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = np.asarray(a)[()] if not isinstance(a, np.ndarray | np.generic) else a
    raised = +a if low is None else np.maximum(a, low)
    return raised if high is None else np.minimum(raised, high)


@idiom(*_named("round", "around"), np.float64.round)
def _round(a: Any, decimals: int = 0) -> Any:
    a = np.asarray(a)[()]
    if decimals < 0:
        leave_to_python("a number is rounded to tens")
    if a.dtype.kind != "f":
        return +a
    return np.rint(a * float(10**decimals)) / float(10**decimals) if decimals else np.rint(a)


@idiom(np.nan_to_num)
def _nan_to_num(x: Any, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = np.array(x)
    if x.dtype.kind == "f":
        is_high, is_low = x == np.inf, x == -np.inf
        x = np.where(np.isnan(x), nan, x)
        x = np.where(is_high, np.finfo(x.dtype).max if posinf is None else posinf, x)
        x = np.where(is_low, np.finfo(x.dtype).min if neginf is None else neginf, x)
    return x[()]


@idiom(np.isclose)
def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    b = float(b) if isinstance(b, int) else b if isinstance(b, float) else _floats(b)
    is_near = np.less_equal(np.abs(np.subtract(a, b)), atol + rtol * abs(b))
    return is_near & np.isfinite(b) | np.equal(a, b)


@idiom(np.allclose)
def _allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    return bool(np.all(np.isclose(a, b, rtol, atol)))


@idiom(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> bool:
    a1, a2 = np.asarray(a1), np.asarray(a2)
    return a1.shape == a2.shape and bool(np.all(a1 == a2))


@idiom(np.isin)
def _isin(element: Any, test_elements: Any) -> Any:
    known = np.ravel(test_elements)
    return np.asarray(vectorize(lambda x: (known == x).any(), None, element))


@idiom(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    line = np.asarray(a)

    def place(x: Any) -> Any:
        low, high = 0, len(line)
        while low < high:
            middle = (low + high) // 2
            is_after = line[middle] < x if side == "left" else line[middle] <= x
            low, high = (middle + 1, high) if is_after or x != x else (low, middle)
        return np.intp(low)

    return vectorize(place, None, np.asarray(v))


@idiom(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    if bins[-1] < bins[0]:
        leave_to_python("bins are in falling order")
    return np.searchsorted(bins, x, "left" if right else "right")


@idiom(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    points, values = np.asarray(xp, np.float64), np.asarray(fp, np.float64)

    def at(place: Any) -> Any:
        after = np.searchsorted(points, place, "right")
        if after == 0:
            return np.float64(values[0] if left is None else left)
        if place == points[after - 1]:
            return values[after - 1]
        if after == len(points):
            return np.float64(values[-1] if right is None else right) if place == place else place
        slope = (values[after] - values[after - 1]) / (points[after] - points[after - 1])
        return slope * (place - points[after - 1]) + values[after - 1]

    return vectorize(at, None, np.asarray(x, np.float64))


@idiom(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    x = np.asarray(x, np.intp)
    if (x < 0).any():
        raise ValueError
    made = np.zeros(max(x.max() + 1 if len(x) else 0, minlength), int if weights is None else float)
    for at in range(len(x)):
        made[x[at]] += 1 if weights is None else weights[at]
    return made


@idiom(np.ufunc.at)
def _at(ufunc: Any, a: Any, indices: Any, b: Any) -> None:
    places = np.ravel(indices)
    values = np.broadcast_to(b, (len(places), *a.shape[1:]))
    if isinstance(indices, tuple) and a.ndim > 1:
        untranslatable("it calls a ufunc's `at` with several axes of indices", "Write a loop")
    for at in range(len(places)):
        a[places[at]] = ufunc(a[places[at]], values[at])


@idiom(*_named("argsort"))
def _argsort(a: Any, axis: int = -1, kind: Any = None, stable: Any = None) -> Any:
    a = np.asarray(a)
    if a.ndim == 1 and not np.isnan(a).any():
        order = stable_order(a, False)
        if stable or kind in ("stable", "mergesort") or (np.diff(a[order]) != 0).all():
            return order
    # The order of equal entries depends on NumPy's algorithm for this processor.
    return in_python(np.argsort, np.zeros(a.shape, np.intp), a, axis, kind, stable=stable)


@idiom(np.sort)
def _sort(a: Any, axis: int = -1) -> Any:
    a = np.asarray(a)
    if a.ndim == 1 and not np.isnan(a).any():
        return a[stable_order(a, False)]
    return in_python(np.sort, np.zeros_like(a), a, axis)


@idiom(np.ndarray.sort)
def _sort_in_place(a: Any, axis: int = -1) -> None:
    a[...] = np.sort(a, axis)


@idiom(np.unique)
def _unique(ar: Any, return_counts: bool = False) -> Any:
    ordered = np.sort(np.ravel(ar))
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    if np.isnan(ordered).any():
        leave_to_python("NaN is among values that are made unique")
    if not return_counts:
        return ordered[is_first]
    return ordered[is_first], np.diff(np.append(np.flatnonzero(is_first), len(ordered)))


@idiom(np.setdiff1d)
def _setdiff1d(ar1: Any, ar2: Any) -> Any:
    found = np.unique(ar1)
    return found[~np.isin(found, ar2)]


@idiom(np.dot, np.ndarray.dot)
def _dot(a: Any, b: Any) -> Any:
    return np.matmul(a, b) if np.ndim(a) and np.ndim(b) else np.asarray(a) * np.asarray(b)


@idiom(np.inner)
def _inner(a: Any, b: Any) -> Any:
    return np.dot(a, np.transpose(b))


@idiom(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


@idiom(np.trace, np.ndarray.trace)
def _trace(a: Any) -> Any:
    return np.sum(np.diagonal(a))


@idiom(np.cross)
def _cross(a: Any, b: Any) -> Any:
    (x, y, z), (u, v, w) = np.asarray(a), np.asarray(b)
    return np.array((y * w - z * v, z * u - x * w, x * v - y * u))


@idiom(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _floats(x)
    if axis is None and not keepdims and (ord is None or (ord == 2 and x.ndim == 1)):
        return np.sqrt(x.ravel() @ x.ravel())
    if (axis is None and x.ndim > 1) or ord not in (None, 1, 2, np.inf):
        untranslatable("it takes a matrix's norm, or an unusual one", "Write out its formula")
    if ord == np.inf:
        return np.max(abs(x), axis, keepdims=keepdims)
    total = np.sum(abs(x) if ord == 1 else x * x, axis, keepdims=keepdims)
    return total if ord == 1 else np.sqrt(total)


@idiom(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    y = np.zeros_like(x)[()]
    for coefficient in np.asarray(p):
        y = y * np.asarray(x) + coefficient
    return y


@idiom(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = np.asarray(a), np.asarray(v)
    long, short = max(len(a), len(v)), min(len(a), len(v))
    length = long + {"full": short - 1, "same": 0, "valid": 1 - short}[mode]
    return in_python(np.convolve, np.zeros(length, np.result_type(a.dtype, v.dtype)), a, v, mode)


@idiom(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    out = np.zeros(np.shape(b), np.result_type(_floats(a).dtype, _floats(b).dtype))
    return in_python(np.linalg.solve, out, np.asarray(a), np.asarray(b))


def _in_python(function: Any, keeps_shape: bool) -> None:
    """Let NumPy compute a function of one array, whose result is one float or has its shape."""

    @idiom(function)
    def called(a: Any, *arguments: Any) -> Any:
        out = np.zeros(
            np.shape(a) if keeps_shape else np.shape(arguments[0]) if arguments else (),
            _floats(a).dtype,
        )
        return in_python(function, out, np.asarray(a), *arguments)[()]


for _function in (np.median, np.percentile, np.quantile, np.linalg.det, np.nanmean, np.nanstd):
    _in_python(_function, keeps_shape=False)
for _function in (np.linalg.inv, np.linalg.cholesky, np.gradient):
    _in_python(_function, keeps_shape=True)
