"""NumPy's functions that join, repeat and pad arrays."""

from typing import Any

import numpy as np

from ...operations.arrays import empty_as
from ...operations.outside import in_python
from ...operations.registry import idiom
from ...operations.views import is_contiguous
from .shaping import along, checked_axis, with_side


@idiom(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if isinstance(shift, tuple) or isinstance(axis, tuple):
        return in_python(np.roll, a, shift, axis)
    if axis is None:
        return _rolled(a.ravel(), shift, 0).reshape(a.shape)
    return _rolled(a, shift, axis)


def _rolled(a: Any, shift: int, axis: int) -> Any:
    made, length = empty_as(a, a.dtype), a.shape[axis]
    moved = int(shift) % max(length, 1)
    made[along(axis, a.ndim, slice(moved, None))] = a[along(axis, a.ndim, slice(length - moved))]
    made[along(axis, a.ndim, slice(moved))] = a[along(axis, a.ndim, slice(length - moved, None))]
    return made


@idiom(np.concatenate)
def _concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    if not len(arrays):
        raise ValueError
    if axis is None:
        flat = tuple(np.ravel(part) for part in arrays)
        if dtype is None and isinstance(arrays, tuple):  # in which Python's numbers give way
            dtype = np.result_type(*(x if np.isscalar(x) else np.asarray(x) for x in arrays))
        return np.concatenate(flat, 0, dtype=dtype)
    parts = tuple(np.asarray(part) for part in arrays)
    common, length, model = parts[0].dtype, 0, parts[0]
    for part in parts:
        if not part.ndim or part.ndim != parts[0].ndim:
            raise ValueError
        if dtype is not None and not np.can_cast(part.dtype, dtype, "same_kind"):
            raise TypeError
        common = np.promote_types(common, part.dtype)
        length += part.shape[checked_axis(axis, part.ndim)]
        if part.ndim > 1 and is_contiguous(part) and part.size not in part.shape:
            model = part  # NumPy keeps another order of axes only if all parts have it
    made = empty_as(
        model, common if dtype is None else dtype, with_side(parts[0].shape, axis, length)
    )
    start = 0
    for part in parts:
        place = made[along(axis, made.ndim, slice(start, start + part.shape[axis]))]
        if place.shape != part.shape:
            raise ValueError
        place[...], start = part, start + part.shape[axis]
    return made


@idiom(np.stack)
def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    return np.concatenate(tuple(np.expand_dims(x, axis) for x in arrays), axis, dtype=dtype)


@idiom(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = tuple(np.atleast_1d(part) for part in tup)
    if parts and parts[0].ndim > 1:
        return np.concatenate(parts, 1, dtype=dtype)
    return np.concatenate(parts, 0, dtype=dtype)


@idiom(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None) -> Any:
    return np.concatenate(tuple(np.atleast_2d(part) for part in tup), 0, dtype=dtype)


@idiom(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return np.concatenate(tuple(x if np.ndim(x) > 1 else np.atleast_2d(x).T for x in tup), 1)


@idiom(np.dstack)
def _dstack(tup: Any) -> Any:
    parts = tuple(x if np.ndim(x) > 2 else np.atleast_2d(x)[:, :, None] for x in tup)
    return np.concatenate(parts, 2)


@idiom(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((np.asarray(arr), np.asarray(values)), axis)


def _new_like(a: Any, shape: Any) -> Any:
    """An array of zeros, in Fortran's order if `a` is contiguous in that order alone."""
    if a.ndim > 1 and is_contiguous(a.T) and not is_contiguous(a):
        return np.zeros(shape[::-1], a.dtype).T
    return np.zeros(shape, a.dtype)


@idiom(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = (np.ravel(arr), 0) if axis is None else (np.asarray(arr), axis)
    is_kept = np.ones(arr.shape[axis], bool)
    is_kept[np.asarray(obj) if isinstance(obj, tuple) else obj] = False
    if isinstance(obj, int | np.integer | slice):
        kept = arr[along(axis, arr.ndim, is_kept)]
        made = _new_like(arr, kept.shape)
        made[...] = kept
        return made
    return arr[along(axis, arr.ndim, is_kept)]


@idiom(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    if not isinstance(obj, int | np.integer) or (axis is not None and np.ndim(arr) > 1):
        return in_python(np.insert, arr, obj, values, axis)
    flat = np.ravel(arr)
    if abs(int(obj)) > len(flat):
        raise IndexError
    return np.concatenate((flat[:obj], np.ravel(np.asarray(values, flat.dtype)), flat[obj:]))


@idiom(np.repeat, np.ndarray.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    if isinstance(repeats, int | np.integer):
        return _stretched(a, checked_axis(axis, a.ndim), repeats, is_each=True)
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
    return _tiled(_stretched(a, a.ndim - len(counts), counts[0], is_each=False), counts[1:])


def _stretched(a: Any, axis: int, count: Any, is_each: bool) -> Any:
    """A copy with so many repeats along an axis: of each entry in turn, or else of them all."""
    source = np.expand_dims(a, axis + is_each)
    made = np.zeros(with_side(source.shape, axis + is_each, count), a.dtype)
    made[...] = source
    return made.reshape(with_side(a.shape, axis, a.shape[axis] * int(count)))


@idiom(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    entries, made = np.ravel(a), np.zeros(new_shape, np.asarray(a).dtype)
    for at in range(made.size if entries.size else 0):
        made.ravel()[at] = entries[at % entries.size]
    return made


@idiom(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    a = np.asarray(array)
    if mode != "constant":
        return in_python(np.pad, a, pad_width, mode)
    if not np.isscalar(constant_values):
        return in_python(np.pad, a, pad_width, constant_values=constant_values)
    widths = np.broadcast_to(pad_width, (a.ndim, 2))
    if (widths < 0).any():
        raise ValueError
    shape = tuple(a.shape[axis] + widths[axis, 0] + widths[axis, 1] for axis in range(a.ndim))
    made = _new_like(a, shape)
    made[...] = constant_values
    made[tuple(slice(widths[x, 0], widths[x, 0] + a.shape[x]) for x in range(a.ndim))] = a
    return made
