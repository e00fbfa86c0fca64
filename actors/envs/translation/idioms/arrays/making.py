"""NumPy's functions that make, copy and convert arrays."""

import itertools
import math
from typing import Any

import numpy as np

from ...operations.arrays import converted, empty_as, zeros
from ...operations.outside import at_once, in_python
from ...operations.registry import idiom
from ...operations.views import diagonal
from ...syntax.builtins import as_shape, untranslatable
from .shaping import with_side


def _check_order(order: str) -> None:
    if order != "C":
        untranslatable("it asks for an array in another order than C's", "Leave out `order`")


@idiom(np.zeros, np.empty)
def _zeros(shape: Any, dtype: Any = None, order: str = "C") -> Any:
    _check_order(order)
    return zeros(as_shape(shape), dtype)


@idiom(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    made = np.zeros(shape, np.asarray(fill_value).dtype if dtype is None else dtype)
    made[...] = fill_value
    return made


@idiom(np.ones)
def _ones(shape: Any, dtype: Any = None) -> Any:
    return np.full(shape, 1, np.dtype(dtype))


@idiom(np.zeros_like, np.empty_like)
def _zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return np.full_like(a, 0, dtype, shape=shape)


@idiom(np.ones_like)
def _ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return np.full_like(a, 1, dtype, shape=shape)


@idiom(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    model = np.asarray(a)
    chosen = model.dtype if dtype is None else dtype
    made = empty_as(model, chosen) if shape is None else np.zeros(shape, chosen)
    made[...] = fill_value
    return made


@idiom(np.array)
def _array(object: Any, dtype: Any = None, *, copy: Any = True, ndmin: int = 0) -> Any:
    if isinstance(object, np.ndarray) and copy:
        made = converted(object, object.dtype if dtype is None else dtype, True)
    else:
        made = np.asarray(object, dtype)
    return made[(None,) * (ndmin - made.ndim)] if ndmin > made.ndim else made


@idiom(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if len(items) < count:
        raise ValueError
    return np.array(items, dtype)


@idiom(np.copy, np.ndarray.__copy__)
def _copy(a: Any) -> Any:
    return np.array(a)


@idiom(np.ndarray.copy)
def _copy_in_rows(a: Any, order: str = "C") -> Any:
    _check_order(order)
    return converted(a, a.dtype, False)


@idiom(np.ndarray.astype, np.astype)
def _astype(a: Any, dtype: Any, *, copy: bool = True) -> Any:
    return np.array(a, dtype, copy=copy or None)


@idiom(np.generic.astype)
def _scalar_astype(a: Any, dtype: Any) -> Any:
    return np.dtype(dtype).type(a)


@idiom(np.generic.copy)
def _scalar_copy(a: Any) -> Any:
    return a


@idiom(np.ascontiguousarray)
def _contiguous(a: Any, dtype: Any = None) -> Any:
    array = np.atleast_1d(np.asarray(a, dtype))
    return array.ravel().reshape(array.shape)


@idiom(np.arange)
def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    if not all(isinstance(x, int | np.integer) for x in (start, stop, step)):
        return in_python(np.arange, start, stop, step, dtype=dtype)
    if step == 0:
        raise ZeroDivisionError
    numbers = range(start, stop, step)
    made = np.zeros(len(numbers), np.int64 if dtype is None else dtype)
    for at in range(len(made)):
        made[at] = numbers[at]
    return made


@idiom(np.linspace)
def _linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None
) -> Any:
    gaps = int(num) - bool(endpoint)
    if isinstance(start, int | float) and isinstance(stop, int | float) and dtype is None:
        step = (float(stop) - float(start)) / max(gaps, 1)
        if gaps > 0 and step != 0:
            made = np.arange(num) * step + float(start)
            made[gaps:] = stop
            return made
    return in_python(np.linspace, start, stop, num, endpoint, dtype=dtype)


@idiom(np.eye)
def _eye(N: int, M: Any = None, k: int = 0, dtype: Any = None) -> Any:
    made = np.zeros((N, N if M is None else M), dtype)
    diagonal(_shifted(made, k))[:] = 1
    return made


@idiom(np.identity)
def _identity(n: int, dtype: Any = None) -> Any:
    return np.eye(n, dtype=dtype)


def _shifted(a: Any, offset: int) -> Any:
    """The part of an array whose main diagonal is the one at this offset."""
    return a[max(-offset, 0) :, max(offset, 0) :]


@idiom(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2:
        untranslatable("it fills the diagonal of an array that is no matrix", "Write a loop")
    line = diagonal(a)
    line[:] = val if np.isscalar(val) else np.resize(val, len(line))


@idiom(np.diagonal, np.ndarray.diagonal)
def _diagonal(a: Any, offset: int = 0) -> Any:
    if np.ndim(a) < 2:
        raise ValueError
    return diagonal(_shifted(np.asarray(a), offset))


@idiom(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError
    made = np.zeros((len(v) + abs(k), len(v) + abs(k)), v.dtype)
    diagonal(_shifted(made, k))[:] = v
    return made


@idiom(np.tri)
def _tri(N: int, M: Any = None, k: int = 0, dtype: Any = float) -> Any:
    return (np.arange(N)[:, None] + k >= np.arange(N if M is None else M)).astype(dtype)


@idiom(np.tril)
def _tril(m: Any, k: int = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(m.shape[-2], m.shape[-1], k, bool), m, np.zeros(1, m.dtype))


@idiom(np.triu)
def _triu(m: Any, k: int = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(m.shape[-2], m.shape[-1], k - 1, bool), np.zeros(1, m.dtype), m)


@idiom(np.ix_)
def _ix(*lines: Any) -> Any:
    arrays = tuple(np.asarray(line) for line in lines)
    return _crossed(tuple(np.flatnonzero(x) if x.dtype == bool else x for x in arrays))


def _crossed(lines: Any) -> Any:
    """Each line on an axis of its own."""
    count = len(lines)
    return tuple(np.reshape(lines[at], with_side((1,) * count, at, -1)) for at in range(count))


@idiom(np.meshgrid)
def _meshgrid(*lines: Any, indexing: str = "xy") -> Any:
    grids = _crossed(lines)
    if indexing == "xy" and len(lines) > 1:
        grids = tuple(np.swapaxes(grid, 0, 1) for grid in grids)
    shape = tuple(math.prod(grid.shape[axis] for grid in grids) for axis in range(len(lines)))
    return tuple(np.broadcast_to(grid, shape).copy() for grid in grids)


@idiom(np.indices)
def _indices(dimensions: Any, dtype: Any = int) -> Any:
    return np.array(np.meshgrid(*(np.arange(x) for x in dimensions), indexing="ij"), dtype)


def _lines_of(key: Any) -> Any:
    """The numbers that `np.r_` or a grid takes each slice in an index for."""
    parts = key if isinstance(key, tuple) else (key,)
    for part in parts:
        if isinstance(part, str):
            untranslatable("it gives np.r_ or np.c_ a text", "Use np.concatenate")
    return tuple(_line_of(part) if isinstance(part, slice) else part for part in parts)


def _line_of(cut: Any) -> Any:
    start, step = 0 if cut.start is None else cut.start, 1 if cut.step is None else cut.step
    if not all(isinstance(x, int | np.integer) for x in (start, cut.stop, step)):
        untranslatable("it gives NumPy a slice of floats", "Use np.arange or np.linspace")
    return np.arange(start, cut.stop, step)


@idiom(type(np.r_).__getitem__)
def _joined(joiner: Any, key: Any) -> Any:
    parts = tuple(x if np.isscalar(x) else np.asarray(x) for x in _lines_of(key))
    dtype = np.result_type(*parts)
    arrays = tuple(np.atleast_1d(np.asarray(part, dtype)) for part in parts)
    return np.concatenate(arrays) if joiner is np.r_ else np.column_stack(arrays)


@idiom(type(np.mgrid).__getitem__)
def _grid(maker: Any, key: Any) -> Any:
    lines = _lines_of(key)
    if not isinstance(key, tuple):
        return lines[0]
    return _crossed(lines) if maker is np.ogrid else np.array(np.meshgrid(*lines, indexing="ij"))


@idiom(np.ndarray.fill)
def _fill(a: Any, value: Any) -> None:
    a[...] = value


@idiom(np.copyto)
def _copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    given = src if np.isscalar(src) else np.asarray(src)
    is_weak = type(given) in (int, float)
    source = np.result_type(dst, given) if is_weak else np.result_type(given)
    if not np.can_cast(source, dst.dtype, "same_kind"):
        raise TypeError
    if where is True:
        dst[...] = np.asarray(given, dst.dtype)
    else:
        is_set = np.broadcast_to(where, dst.shape)
        dst[is_set] = np.broadcast_to(np.asarray(given, dst.dtype), dst.shape)[is_set]


@idiom(np.ndarray.item, np.generic.item, np.float64.item)
def _item(a: Any, *index: Any) -> Any:
    if isinstance(a, np.ndarray):
        if not index and a.size != 1:
            raise ValueError
        place = index[0] if len(index) == 1 else index or 0
        a = a[place] if isinstance(place, tuple) else a.ravel()[place]
    if isinstance(a, np.str_ | np.bytes_):
        untranslatable("it takes Python's texts from an array", "Compare the entries as they are")
    return bool(a) if isinstance(a, np.bool_) else int(a) if isinstance(a, np.integer) else float(a)


@idiom(np.ndarray.tolist, np.generic.tolist)
def _tolist(a: Any) -> Any:
    return [row.tolist() for row in a] if a.ndim else a.item()


idiom(vars(np.iinfo)["min"].fget)(lambda limits: at_once(getattr, limits, "min"))
idiom(vars(np.iinfo)["max"].fget)(lambda limits: at_once(getattr, limits, "max"))
