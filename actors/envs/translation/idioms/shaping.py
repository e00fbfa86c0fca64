"""NumPy's functions that make, join and rearrange arrays."""

import math
from typing import Any

import numpy as np

from ..operations.arrays import broadcast, converted, reshape, transposed, zeros
from ..operations.outside import in_python
from ..operations.registry import idiom
from ..operations.ufuncs import where
from ..syntax.builtins import as_shape, leave_to_python, untranslatable

_ALL = slice(None)


def along(axis: int, ndim: int, index: Any) -> Any:
    """The index of an array that applies `index` to one axis."""
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError
    return (*(_ALL,) * (axis % ndim), index)


def with_side(shape: Any, axis: int, side: Any) -> Any:
    """A shape with another length on one axis."""
    return (*shape[: axis % len(shape)], side, *shape[axis % len(shape) + 1 :])


@idiom(np.zeros, np.empty)
def _zeros(shape: Any, dtype: Any = None) -> Any:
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
def _zeros_like(a: Any, dtype: Any = None) -> Any:
    return np.zeros(np.shape(a), np.asarray(a).dtype if dtype is None else dtype)


@idiom(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return np.full(np.shape(a), fill_value, np.asarray(a).dtype if dtype is None else dtype)


@idiom(np.ones_like)
def _ones_like(a: Any, dtype: Any = None) -> Any:
    return np.full_like(a, 1, dtype)


@idiom(np.array)
def _array(object: Any, dtype: Any = None, copy: Any = True) -> Any:
    if isinstance(object, np.ndarray) and copy:
        return converted(object, object.dtype if dtype is None else dtype)
    return np.asarray(object, dtype)


@idiom(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    return np.asarray(list(iter), dtype)[: None if count < 0 else count]


@idiom(np.copy, np.ndarray.copy, np.ndarray.__copy__)
def _copy(a: Any) -> Any:
    return np.array(a)


@idiom(np.ndarray.astype, np.astype)
def _astype(a: Any, dtype: Any, copy: bool = True) -> Any:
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
    if all(isinstance(x, int | np.integer) for x in (start, stop, step)):
        numbers = range(start, stop, step)
        made = np.zeros(len(numbers), np.int64 if dtype is None else dtype)
        for at in range(len(made)):
            made[at] = numbers[at]
        return made
    made = np.zeros(max(math.ceil((stop - start) / step), 0), dtype)
    return in_python(np.arange, made, start, stop, step, dtype=dtype)


@idiom(np.linspace)
def _linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None
) -> Any:
    return in_python(np.linspace, np.zeros(num, dtype), start, stop, num, endpoint, dtype=dtype)


@idiom(np.eye)
def _eye(N: int, M: Any = None, dtype: Any = None) -> Any:
    made = np.zeros((N, N if M is None else M), dtype)
    np.fill_diagonal(made, 1)
    return made


@idiom(np.identity)
def _identity(n: int, dtype: Any = None) -> Any:
    return np.eye(n, dtype=dtype)


@idiom(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    diagonal = np.arange(min(a.shape[0], a.shape[1]))
    a[diagonal, diagonal] = val


@idiom(np.diagonal, np.ndarray.diagonal)
def _diagonal(a: Any) -> Any:
    diagonal = np.arange(min(a.shape[0], a.shape[1]))
    return a[diagonal, diagonal]


@idiom(np.diag)
def _diag(v: Any) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return np.diagonal(v)
    made = np.zeros((len(v), len(v)), v.dtype)
    np.fill_diagonal(made, v)
    return made


@idiom(np.ndarray.fill)
def _fill(a: Any, value: Any) -> None:
    a[...] = value


@idiom(np.copyto)
def _copyto(dst: Any, src: Any) -> None:
    dst[...] = src


@idiom(np.shape, np.generic.shape)
def _shape(a: Any) -> Any:
    return () if np.isscalar(a) else np.asarray(a).shape


@idiom(np.ndim, np.generic.ndim)
def _ndim(a: Any) -> int:
    return len(np.shape(a))


@idiom(np.size, np.generic.size)
def _size(a: Any) -> int:
    return 1 if np.isscalar(a) else np.asarray(a).size


@idiom(np.isscalar, splits=False)
def _isscalar(element: Any) -> bool:
    return isinstance(element, int | float | np.generic | str | bytes)


@idiom(np.ndarray.item, np.generic.item, np.float64.item)
def _item(a: Any, *index: Any) -> Any:
    if isinstance(a, np.ndarray):
        if not index and a.size != 1:
            raise ValueError
        a = a[index] if len(index) > 1 else a.ravel()[index[0] if index else 0]
    if isinstance(a, np.str_ | np.bytes_):
        return a
    return bool(a) if isinstance(a, np.bool_) else int(a) if isinstance(a, np.integer) else float(a)


@idiom(np.ndarray.tolist, np.generic.tolist)
def _tolist(a: Any) -> Any:
    return [row.tolist() for row in a] if a.ndim else a.item()


@idiom(np.ndarray.reshape, np.generic.reshape)
def _reshape_method(a: Any, *shape: Any) -> Any:
    return reshape(np.asarray(a), as_shape(shape[0]) if len(shape) == 1 else shape)


@idiom(np.reshape)
def _reshape(a: Any, shape: Any) -> Any:
    return reshape(np.asarray(a), as_shape(shape))


@idiom(np.ravel)
def _ravel(a: Any) -> Any:
    return np.asarray(a).ravel()


@idiom(np.ndarray.flatten, np.generic.flatten)
def _flatten(a: Any) -> Any:
    return np.array(a).ravel()


@idiom(np.ndarray.flat)
def _flat(a: Any) -> Any:
    return a.reshape(-1)


@idiom(np.ndarray.T)
def _reversed_axes(a: Any) -> Any:
    return transposed(a, tuple(range(a.ndim))[::-1])


@idiom(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    return np.asarray(a).T if axes is None else transposed(np.asarray(a), tuple(axes))


@idiom(np.ndarray.transpose)
def _transpose_method(a: Any, *axes: Any) -> Any:
    return np.transpose(a, axes if len(axes) > 1 else axes[0] if axes else None)


@idiom(np.moveaxis)
def _moveaxis(a: Any, source: int, destination: int) -> Any:
    axes, taken, to = tuple(range(a.ndim)), source % a.ndim, destination % a.ndim
    rest = axes[:taken] + axes[taken + 1 :]
    return transposed(a, (*rest[:to], taken, *rest[to:]))


@idiom(np.swapaxes, np.ndarray.swapaxes)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    one, other = axis1 % a.ndim, axis2 % a.ndim
    return transposed(
        a, tuple(other if x == one else one if x == other else x for x in range(a.ndim))
    )


@idiom(np.expand_dims)
def _expand_dims(a: Any, axis: int) -> Any:
    return np.asarray(a)[along(axis, np.ndim(a) + 1, None)]


@idiom(np.squeeze, np.ndarray.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        return a.reshape(tuple(side for side in a.shape if side != 1))
    if a.shape[axis] != 1:
        raise ValueError
    return a[(*along(axis, a.ndim, 0), ...)]


@idiom(np.atleast_1d)
def _atleast_1d(a: Any) -> Any:
    return np.asarray(a) if np.ndim(a) else np.asarray(a)[None]


@idiom(np.atleast_2d)
def _atleast_2d(a: Any) -> Any:
    return np.asarray(a) if np.ndim(a) > 1 else np.atleast_1d(a)[None]


@idiom(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Any:
    return broadcast(np.asarray(array), as_shape(shape))


@idiom(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    m, back = np.asarray(m), slice(None, None, -1)
    return m[(back,) * m.ndim] if axis is None else m[along(axis, m.ndim, back)]


@idiom(np.flipud)
def _flipud(m: Any) -> Any:
    return np.flip(m, 0)


@idiom(np.fliplr)
def _fliplr(m: Any) -> Any:
    return np.flip(m, 1)


@idiom(np.rot90)
def _rot90(m: Any, k: int = 1) -> Any:
    m = np.asarray(m)
    for _ in range(k % 4):
        m = np.swapaxes(np.flip(m, 1), 0, 1)
    return m


@idiom(np.roll)
def _roll(a: Any, shift: int, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        return np.roll(a.ravel(), shift, 0).reshape(a.shape)
    cut = -shift % max(a.shape[axis], 1)
    parts = a[along(axis, a.ndim, slice(cut, None))], a[along(axis, a.ndim, slice(cut))]
    return np.concatenate(parts, axis)


@idiom(np.concatenate)
def _concatenate(arrays: Any, axis: Any = 0, dtype: Any = None) -> Any:
    if not len(arrays):
        raise ValueError
    if axis is None:
        return np.concatenate(tuple(np.ravel(part) for part in arrays), 0, dtype)
    parts = tuple(np.asarray(part) for part in arrays)
    common, length = parts[0].dtype, 0
    for part in parts:
        common, length = np.promote_types(common, part.dtype), length + part.shape[axis]
    made = np.zeros(with_side(parts[0].shape, axis, length), common if dtype is None else dtype)
    start = 0
    for part in parts:
        place = made[along(axis, made.ndim, slice(start, start + part.shape[axis]))]
        if place.shape != part.shape:
            raise ValueError
        place[...], start = part, start + part.shape[axis]
    return made


@idiom(np.stack)
def _stack(arrays: Any, axis: int = 0, dtype: Any = None) -> Any:
    if not len(arrays):
        raise ValueError
    stacked = np.array(arrays, dtype)
    return stacked if axis == 0 else np.moveaxis(stacked, 0, axis).copy()


@idiom(np.hstack)
def _hstack(tup: Any, dtype: Any = None) -> Any:
    parts = tuple(np.atleast_1d(part) for part in tup)
    return (
        np.concatenate(parts, 0, dtype) if parts[0].ndim == 1 else np.concatenate(parts, 1, dtype)
    )


@idiom(np.vstack)
def _vstack(tup: Any, dtype: Any = None) -> Any:
    return np.concatenate(tuple(np.atleast_2d(part) for part in tup), 0, dtype)


@idiom(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return np.concatenate(tuple(x if np.ndim(x) > 1 else np.atleast_2d(x).T for x in tup), 1)


@idiom(np.dstack)
def _dstack(tup: Any) -> Any:
    parts = tuple(x if np.ndim(x) > 2 else np.atleast_2d(x)[:, :, None] for x in tup)
    return np.concatenate(parts, 2)


@idiom(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((arr, values), axis)


@idiom(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = (np.ravel(arr), 0) if axis is None else (np.asarray(arr), axis)
    is_kept = np.ones(arr.shape[axis], bool)
    is_kept[np.asarray(obj) if isinstance(obj, tuple) else obj] = False
    return arr[along(axis, arr.ndim, is_kept)]


@idiom(np.insert)
def _insert(arr: Any, obj: int, values: Any) -> Any:
    flat = np.ravel(arr)
    if abs(obj) > len(flat):
        raise IndexError
    return np.concatenate((flat[:obj], np.ravel(np.asarray(values, flat.dtype)), flat[obj:]))


@idiom(np.take, np.ndarray.take)
def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    return a[along(axis, a.ndim, np.asarray(indices))]


@idiom(np.repeat, np.ndarray.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    counts = np.broadcast_to(repeats, a.shape[axis])
    if (counts < 0).any():
        raise ValueError
    picked = [at for at in range(len(counts)) for _ in range(counts[at])]
    return np.take(a, np.array(picked, np.int64), axis)


@idiom(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    made, counts = np.array(A), (reps,) if np.isscalar(reps) else tuple(reps)
    made = made.reshape((1,) * max(len(counts) - made.ndim, 0) + made.shape)
    return _tiled(made, counts)


def _tiled(a: Any, counts: Any) -> Any:
    if not counts:
        return a
    side = a.shape[-len(counts)]
    return _tiled(np.take(a, np.arange(side * counts[0]) % max(side, 1), -len(counts)), counts[1:])


@idiom(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    a = np.asarray(array)
    widths = np.broadcast_to(pad_width, (a.ndim, 2))
    if (widths < 0).any():
        raise ValueError
    shape = tuple(a.shape[axis] + widths[axis, 0] + widths[axis, 1] for axis in range(a.ndim))
    if mode != "constant":
        return in_python(np.pad, np.zeros(shape, a.dtype), a, widths, mode)
    if not np.isscalar(constant_values):
        untranslatable("it pads with several values", "Give one")
    made = np.full(shape, constant_values, a.dtype)
    made[tuple(slice(widths[x, 0], widths[x, 0] + a.shape[x]) for x in range(a.ndim))] = a
    return made


@idiom(np.nonzero)
def _nonzero(a: Any) -> Any:
    return np.asarray(a).nonzero()


@idiom(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    return np.ravel(a).nonzero()[0]


@idiom(np.argwhere)
def _argwhere(a: Any) -> Any:
    return np.array(np.nonzero(a)).T


@idiom(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    return np.asarray(where(condition, *choices)) if choices else np.nonzero(condition)


@idiom(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    flat, sides = np.int64(indices), tuple(shape)
    if np.any(flat < 0) or np.any(flat >= math.prod(sides)):
        raise ValueError
    return tuple(flat // math.prod(sides[at + 1 :]) % sides[at] for at in range(len(sides)))


@idiom(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    flat: Any = 0
    for index, side in zip(multi_index, dims, strict=True):
        if np.any(index < 0) or np.any(index >= side):
            leave_to_python("an index is out of range")
        flat = flat * side + np.int64(index)
    return flat


@idiom(np.ndindex)
def _ndindex(*shape: Any) -> Any:
    sides = shape[0] if isinstance(shape[0], tuple) else shape
    for flat in range(math.prod(sides)):
        yield tuple(int(index) for index in np.unravel_index(flat, sides))


@idiom(np.ndenumerate)
def _ndenumerate(arr: Any) -> Any:
    for index in np.ndindex(arr.shape):
        yield index, arr[index]
