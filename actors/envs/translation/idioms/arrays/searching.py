"""NumPy's functions that sort, search and count."""

from typing import Any

import numpy as np

from ...operations.outside import in_python
from ...operations.registry import idiom
from ...syntax.builtins import leave_to_python, vectorize
from ..python.sequences import stable_order
from .reducing import functions_and_methods

_MOST_SORTED = 128  # NumPy sorts more entries faster, even with the cost of calling it


@idiom(np.isin)
def _isin(element: Any, test_elements: Any) -> Any:
    known = np.ravel(test_elements)
    return np.asarray(vectorize(lambda x: (known == x).any(), None, element))


@idiom(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    line, wanted = np.asarray(a), np.asarray(v)
    # For several values, NumPy's answer in an unsorted line depends on the values before.
    if wanted.ndim and len(line) <= 64 and not (line[:-1] <= line[1:]).all():
        return in_python(np.searchsorted, line, wanted, side)

    def place(x: Any) -> Any:
        if x != x:
            leave_to_python("NaN is searched for")
        low, high = 0, len(line)
        while low < high:
            middle = (low + high) // 2
            is_after = line[middle] < x if side == "left" else line[middle] <= x
            low, high = (middle + 1, high) if is_after else (low, middle)
        return np.intp(low)

    return vectorize(place, None, wanted)


@idiom(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges = np.asarray(bins)
    if not (edges[:-1] <= edges[1:]).all() or np.any(np.isnan(x)):
        return in_python(np.digitize, x, edges, right)
    return np.searchsorted(edges, x, "left" if right else "right")


@idiom(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    places, points, values = (np.asarray(one, np.float64) for one in (x, xp, fp))
    is_usual = len(points) == len(values) > 0 and (points[:-1] < points[1:]).all()
    if not (is_usual and np.isfinite(places.sum() + points.sum() + values.sum())):
        return in_python(np.interp, places, points, values, left, right)

    def at(place: Any) -> Any:
        after = np.searchsorted(points, place, "right")
        if after == 0:
            return np.float64(values[0] if left is None else left)
        if place == points[after - 1]:
            return values[after - 1]
        if after == len(points):
            return np.float64(values[-1] if right is None else right)
        slope = (values[after] - values[after - 1]) / (points[after] - points[after - 1])
        return slope * (place - points[after - 1]) + values[after - 1]

    return vectorize(at, None, places)


@idiom(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    x = np.asarray(x, np.intp)
    if (x < 0).any():
        raise ValueError
    made = np.zeros(max(x.max() + 1 if len(x) else 0, minlength), int if weights is None else float)
    for at in range(len(x)):
        made[x[at]] += 1 if weights is None else weights[at]
    return made


@idiom(*functions_and_methods("argsort"))
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a = np.asarray(a)
    if a.ndim == 1 and len(a) <= _MOST_SORTED and not np.isnan(a).any():
        order = stable_order(a, False)
        if stable or kind in ("stable", "mergesort") or (a[order[1:]] != a[order[:-1]]).all():
            return order
    # The order of equal entries depends on NumPy's algorithm for this processor.
    return in_python(np.argsort, a, axis, kind, stable=stable).reshape(
        -1 if axis is None else a.shape
    )


@idiom(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None) -> Any:
    a = np.asarray(a)
    # NaN has a place of its own, and that of -0.0 among zeros depends on the algorithm.
    is_short = a.ndim == 1 and len(a) <= _MOST_SORTED
    if is_short and (a.dtype.kind != "f" or not (np.isnan(a) | (1 / a == -np.inf)).any()):
        return a[stable_order(a, False)]
    return in_python(np.sort, a, axis, kind).reshape(-1 if axis is None else a.shape)


@idiom(np.ndarray.sort)
def _sort_in_place(a: Any, axis: int = -1, kind: Any = None) -> None:
    a[...] = np.sort(a, axis, kind)


@idiom(np.unique)
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
) -> Any:
    if return_index or return_inverse or axis is not None or np.any(np.isnan(ar)):
        return in_python(np.unique, ar, return_index, return_inverse, return_counts, axis)
    ordered = np.sort(np.ravel(ar))
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    if not return_counts:
        return ordered[is_first]
    return ordered[is_first], np.diff(np.flatnonzero(is_first), append=len(ordered))


@idiom(np.setdiff1d)
def _setdiff1d(ar1: Any, ar2: Any) -> Any:
    found = np.unique(ar1)
    return found[~np.isin(found, ar2)]
