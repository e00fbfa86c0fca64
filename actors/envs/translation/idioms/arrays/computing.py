"""NumPy's functions that compute entry by entry, and the methods of its universal functions."""

from typing import Any

import numpy as np

from ...operations.outside import in_python
from ...operations.registry import idiom
from ...operations.views import is_contiguous
from ...syntax.builtins import untranslatable, vectorize
from .reducing import as_floats, functions_and_methods


@idiom(np.ufunc.__call__)
def _call(ufunc: Any, *given: Any, out: Any = None, where: Any = True, dtype: Any = None) -> Any:
    """A call with `out`, `where` or `dtype`. Plain calls are written as instructions."""
    operands = given[: ufunc.nin]
    out = given[ufunc.nin] if len(given) > ufunc.nin else out[0] if isinstance(out, tuple) else out
    if dtype is not None:
        operands = tuple(_cast_operand(x, dtype) for x in operands)
    result = ufunc(*operands)
    if dtype is not None and result.dtype != dtype:
        untranslatable("it gives a ufunc a dtype that is not its result's", "Use astype")
    if out is None:
        if where is not True:
            untranslatable("it gives `where` without `out`, which leaves gaps", "Give `out` too")
        return result
    np.copyto(out, result, where=where)
    return out


def _cast_operand(operand: Any, dtype: Any) -> Any:
    np.copyto(made := np.zeros(np.shape(operand), dtype), operand)
    return made if made.ndim else made[()]


@idiom(np.ufunc.outer)
def _outer(ufunc: Any, a: Any, b: Any) -> Any:
    return ufunc(np.asarray(a)[(..., *(None,) * np.ndim(b))], np.asarray(b))


@idiom(np.ufunc.at)
def _at(ufunc: Any, a: Any, indices: Any, b: Any) -> None:
    parts = tuple(np.array(x) for x in (indices if isinstance(indices, tuple) else (indices,)))
    for part in parts:
        if part.dtype.kind == "b":
            untranslatable("it gives a ufunc's `at` a mask", "Give it np.nonzero(the mask)")
    shape = _common_shape(parts)
    places = tuple(np.broadcast_to(part, shape) for part in parts)
    values = np.broadcast_to(np.array(b), (*shape, *a.shape[len(parts) :]))
    for index in np.ndindex(shape):
        place = tuple(part[index] for part in places)
        a[place] = np.asarray(ufunc(a[place], values[index]))


def _common_shape(arrays: Any) -> Any:
    """The shape to which some arrays broadcast."""
    return np.shape(vectorize(lambda *_: 0, None, *arrays))


@idiom(np.clip, np.ndarray.clip, np.generic.clip)
def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    result = _clipped(a if isinstance(a, np.generic) else np.asarray(a), low, high)
    if out is None:
        return result
    np.copyto(out, result)
    return out


def _clipped(a: Any, low: Any, high: Any) -> Any:
    if a.dtype.kind in "iu":  # a bound beyond the type's range is none
        limits = np.iinfo(a.dtype)
        low = max(low, limits.min) if type(low) is int else low
        high = min(high, limits.max) if type(high) is int and a.dtype != np.uint64 else high
    if low is None or high is None:
        raised = +a if low is None else np.maximum(a, low)
        return raised if high is None else np.minimum(raised, high)
    if np.isscalar(low) and np.isscalar(high):
        # Of 0.0 and -0.0 the second operand wins, which for single bounds must be the entry.
        cls = np.result_type(a, low, high).type
        return np.minimum(cls(high), np.maximum(cls(low), a))
    low, high = (x if np.isscalar(x) else np.asarray(x) for x in (low, high))
    return np.minimum(np.maximum(a, np.asarray(low, np.result_type(a, low, high))), high)


@idiom(*functions_and_methods("round", "around"), np.float64.round)
def _round(a: Any, decimals: int = 0) -> Any:
    a = np.asarray(a)[()]
    if not 0 <= decimals <= 15 or a.dtype.kind == "b":
        return in_python(np.round, a, decimals)
    if a.dtype.kind != "f":
        return +a
    if not decimals:
        return np.rint(a)
    if a.ndim > 1 and not is_contiguous(a.T):  # NumPy keeps only Fortran's layout
        a = np.ascontiguousarray(a)
    return np.rint(a * float(10**decimals)) / float(10**decimals)


@idiom(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = np.array(x) if copy else np.asarray(x)
    if x.dtype.kind == "f":
        limits, entries = np.finfo(x.dtype), np.atleast_1d(x)
        is_high, is_low = entries == np.inf, entries == -np.inf
        entries[np.isnan(entries)] = nan
        entries[is_high] = limits.max if posinf is None else posinf
        entries[is_low] = limits.min if neginf is None else neginf
    return x[()]


@idiom(np.isclose)
def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    b = float(b) if isinstance(b, int) else b if isinstance(b, float) else as_floats(b)
    is_near = np.less_equal(np.abs(np.subtract(a, b)), atol + rtol * abs(b))
    return is_near & np.isfinite(b) | np.equal(a, b)


@idiom(np.allclose)
def _allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    return bool(np.all(np.isclose(a, b, rtol, atol)))


@idiom(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> bool:
    a1, a2 = np.asarray(a1), np.asarray(a2)
    return a1.shape == a2.shape and bool(np.all(a1 == a2))


@idiom(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    y = np.zeros_like(x)[()]
    for coefficient in np.asarray(p):
        y = y * np.asarray(x) + coefficient
    return y


@idiom(np.vectorize)
def _vectorize(pyfunc: Any) -> Any:
    def for_arrays(*arguments: Any) -> Any:
        arrays = tuple(np.asarray(argument) for argument in arguments)
        if not all(array.size for array in arrays):
            raise ValueError
        # NumPy calls it once more with the first entries, whose result sets the type.
        first = np.asarray(pyfunc(*(array.ravel()[0] for array in arrays)))
        made = np.zeros(_common_shape(arrays), first.dtype)
        spread = tuple(np.broadcast_to(array, made.shape) for array in arrays)
        for index in np.ndindex(made.shape):
            made[index] = pyfunc(*(array[index].item() for array in spread))
        return made

    return for_arrays
