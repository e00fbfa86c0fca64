"""NumPy's reductions, running totals and statistics."""

import itertools
import math
from typing import Any

import numpy as np

from ...operations.outside import at_once, in_python
from ...operations.reductions import reduce
from ...operations.registry import idiom, methods
from ...syntax.builtins import untranslatable
from .shaping import along, with_side


def functions_and_methods(*names: str) -> list[Any]:
    """NumPy's functions of these names, and the methods of arrays and of their entries."""
    found = ((getattr(np, name), *methods(name, np.ndarray, np.generic)) for name in names)
    return list(itertools.chain(*found))


def as_floats(a: Any) -> Any:
    """An array of floats: of its own, or else of doubles."""
    a = np.asarray(a)
    return a if a.dtype.kind == "f" else a.astype(np.float64)


def _reduced(ufunc: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    if isinstance(axis, tuple):
        return _reduced_over_axes(ufunc, a, axis, keepdims)
    result = reduce(ufunc, a, axis)
    return _with_axes(result, a, axis) if keepdims else result


def _with_axes(result: Any, a: Any, axis: Any) -> Any:
    """A reduction's result, with an axis of length 1 for each that is gone."""
    return np.reshape(result, (1,) * a.ndim) if axis is None else np.expand_dims(result, axis)


def _reduce_axes(ufunc: Any, a: Any, axes: Any, keepdims: bool) -> Any:
    return ufunc.reduce(a, axes, keepdims=keepdims)


def _reduced_over_axes(ufunc: Any, a: Any, axes: Any, keepdims: bool) -> Any:
    if a.dtype.kind == "f" and ufunc in (np.add, np.multiply):  # where the order counts
        return in_python(_reduce_axes, ufunc, a, axes, keepdims)
    result = a
    for axis in axes:
        result = _reduced(ufunc, result, axis, True)
    gone = tuple(axis % a.ndim for axis in axes)
    return (
        result
        if keepdims
        else result[tuple(0 if x in gone else slice(None) for x in range(a.ndim))]
    )


def _total(ufunc: Any, name: str) -> None:
    @idiom(*functions_and_methods(name))
    def total(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        found = _reduced(ufunc, np.asarray(np.asarray(a), dtype), axis, keepdims)
        return found if dtype is None else found.astype(dtype)


def _extreme(ufunc: Any, *names: str) -> None:
    @idiom(*functions_and_methods(*names))
    def extreme(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
        a = np.asarray(a)
        if initial is None:
            return _reduced(ufunc, a, axis, keepdims)
        if axis is not None or keepdims:
            untranslatable("it gives `initial` for an axis", "Use np.maximum or np.minimum")
        return reduce(ufunc, np.append(a.dtype.type(initial), a), None)


_total(np.add, "sum")
_total(np.multiply, "prod")
_extreme(np.minimum, "min", "amin")
_extreme(np.maximum, "max", "amax")
_extreme(np.logical_or, "any")
_extreme(np.logical_and, "all")


@idiom(np.ufunc.reduce)
def _reduce(ufunc: Any, array: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    return _reduced(ufunc, np.asarray(array), axis, keepdims)


@idiom(np.ptp)
def _ptp(a: Any, axis: Any = None) -> Any:
    return np.max(a, axis) - np.min(a, axis)


_COUNT = type(np.count_nonzero([1]))  # which differs among NumPy's versions


@idiom(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None) -> Any:
    count = np.sum(np.asarray(a, bool), axis)
    return _COUNT(count) if axis is None else count


def _divided(total: Any, count: Any) -> Any:
    """A sum over a count, in the sum's own type. NumPy divides it as a double."""
    return (total / np.intp(count)).astype(total.dtype)


def _count(a: Any, axis: Any) -> Any:
    """How many entries a reduction makes into one."""
    if isinstance(axis, tuple):
        return math.prod(a.shape[one] for one in axis)
    return a.size if axis is None else a.shape[axis]


@idiom(*functions_and_methods("mean"))
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    a = as_floats(a) if dtype is None else np.asarray(a)
    return _divided(np.sum(a, axis, dtype, keepdims=keepdims), _count(a, axis))


@idiom(*functions_and_methods("var"))
def _var(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    a = as_floats(a)
    squares = np.square(a - np.mean(a, axis, keepdims=True))
    return _divided(np.sum(squares, axis, keepdims=keepdims), max(_count(a, axis) - ddof, 0))


@idiom(*functions_and_methods("std"))
def _std(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))


@idiom(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis)
    a, weights = as_floats(a), np.asarray(weights)
    if a.ndim > 1:
        return in_python(np.average, a, axis, weights)
    if a.shape != weights.shape:
        raise TypeError if axis is None else ValueError
    weights = weights.astype(np.result_type(a, weights))
    if not (total := weights.sum()):
        raise ZeroDivisionError
    return np.sum(a * weights) / total


@idiom(np.median)
def _median(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is not None or not a.size or np.isnan(a).any():
        return in_python(np.median, a, axis)
    return np.mean(np.sort(a.ravel())[(a.size - 1) // 2 : a.size // 2 + 1])


@idiom(np.nansum)
def _nansum(a: Any, axis: Any = None) -> Any:
    a = np.array(a)
    a[np.isnan(a)] = 0
    return np.sum(a, axis)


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


def _place_of_extreme(name: str) -> None:
    @idiom(*functions_and_methods(name))
    def place(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        found = _first_extreme(a := np.asarray(a), axis, name == "argmax")
        return _with_axes(found, a, axis) if keepdims else found


_place_of_extreme("argmax")
_place_of_extreme("argmin")


@idiom(np.ufunc.accumulate)
def _accumulate(ufunc: Any, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    a = np.asarray(array)
    made = a.astype(type(reduce(ufunc, np.zeros(1, a.dtype), None)) if dtype is None else dtype)
    lines = np.moveaxis(made, axis, 0) if made.ndim > 1 else made
    for at in range(1, len(lines)):
        lines[at] = ufunc(lines[at - 1], lines[at])
    return made


@idiom(*functions_and_methods("cumsum"))
def _cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _accumulate(np.add, np.ravel(a) if axis is None else a, axis or 0, dtype)


@idiom(*functions_and_methods("cumprod"))
def _cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _accumulate(np.multiply, np.ravel(a) if axis is None else a, axis or 0, dtype)


@idiom(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = np.asarray(a)
    if n != 1:
        return (
            a if n == 0 else np.diff(_diff(a, 1, axis, prepend, append), at_once(int, n) - 1, axis)
        )
    if prepend is not None:
        a = np.concatenate((_as_edge(prepend, a, axis), a), axis)
    if append is not None:
        a = np.concatenate((a, _as_edge(append, a, axis)), axis)
    later, earlier = a[along(axis, a.ndim, slice(1, None))], a[along(axis, a.ndim, slice(-1))]
    return later != earlier if a.dtype.kind == "b" else later - earlier


def _as_edge(values: Any, a: Any, axis: int) -> Any:
    return values if np.ndim(values) else np.broadcast_to(values, with_side(a.shape, axis, 1))
