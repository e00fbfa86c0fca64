"""NumPy's functions that tell an array's shape, or show it in another."""

import itertools
import math
from typing import Any

import numpy as np

from ...operations.containers import View, view_of, viewed
from ...operations.registry import idiom
from ...operations.views import broadcast, is_contiguous, reshape, transposed, windows
from ...syntax.builtins import as_shape, untranslatable

_ALL = slice(None)


def along(axis: int, ndim: int, index: Any) -> Any:
    """The index of an array that applies `index` to one axis."""
    return (*(_ALL,) * checked_axis(axis, ndim), index)


def with_side(shape: Any, axis: int, side: Any) -> Any:
    """A shape with another length on one axis."""
    return (*shape[: axis % len(shape)], side, *shape[axis % len(shape) + 1 :])


def checked_axis(axis: int, ndim: int) -> int:
    """An axis as counted from the first."""
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return axis % ndim


@idiom(np.shape, np.generic.shape)
def _shape(a: Any) -> Any:
    return () if np.isscalar(a) else np.asarray(a).shape


@idiom(np.ndim, np.generic.ndim)
def _ndim(a: Any) -> int:
    return len(np.shape(a))


@idiom(np.size, np.generic.size)
def _size(a: Any, axis: Any = None) -> int:
    return math.prod(np.shape(a)) if axis is None else int(np.shape(a)[axis])


@idiom(np.isscalar, splits=False)
def _isscalar(element: Any) -> bool:
    return isinstance(element, int | float | np.generic | str | bytes)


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
def _flatten(a: Any, order: str = "C") -> Any:
    if order not in ("C", "F"):
        untranslatable("it flattens an array in the order of its memory", "Leave out `order`")
    return (np.asarray(a) if order == "C" else np.transpose(a)).copy().ravel()


class _Flat(View):
    """Stands for `array.flat`."""

    def __len__(self) -> int:
        return np.size(viewed(self))

    def __iter__(self) -> Any:
        array = viewed(self)
        for index in np.ndindex(array.shape):
            yield array[index]

    def __getitem__(self, index: Any) -> Any:
        return viewed(self).ravel()[index].copy()

    def __setitem__(self, index: Any, value: Any) -> None:
        array = viewed(self)
        entries = array.ravel()
        entries[index] = value if np.isscalar(value) else np.resize(value, entries[index].shape)
        if not is_contiguous(array):  # and so `entries` is a copy
            array[...] = entries.reshape(array.shape)

    def __eq__(self, other: Any) -> Any:
        return viewed(self).ravel() == other


@idiom(np.ndarray.flat)
def _flat(a: Any) -> Any:
    return view_of(_Flat, a)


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
    if not np.isscalar(source):
        untranslatable("it moves several axes at once", "Use np.transpose")
    a = np.asarray(a)
    axes, taken, to = (
        tuple(range(a.ndim)),
        checked_axis(source, a.ndim),
        checked_axis(destination, a.ndim),
    )
    rest = axes[:taken] + axes[taken + 1 :]
    return transposed(a, (*rest[:to], taken, *rest[to:]))


@idiom(np.swapaxes, np.ndarray.swapaxes)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    a = np.asarray(a)
    one, other = checked_axis(axis1, a.ndim), checked_axis(axis2, a.ndim)
    order = tuple(other if x == one else one if x == other else x for x in range(a.ndim))
    return transposed(a, order)


@idiom(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Any:
    added = axis if isinstance(axis, tuple) else (axis,)
    ndim = np.ndim(a) + len(added)
    places = tuple(checked_axis(x, ndim) for x in added)
    return np.asarray(a)[tuple(None if x in places else _ALL for x in range(ndim))]


@idiom(np.squeeze, np.ndarray.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    if isinstance(a, np.generic):
        return a
    a = np.asarray(a)
    if axis is None:
        return a[(*(0 if side == 1 else _ALL for side in a.shape), ...)]
    if a.shape[checked_axis(axis, a.ndim)] != 1:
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
    m = np.asarray(m)
    axes = tuple(range(m.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    for one in axes:
        m = m[along(one, m.ndim, slice(None, None, -1))]
    return m


@idiom(np.flipud)
def _flipud(m: Any) -> Any:
    return np.flip(m, 0)


@idiom(np.fliplr)
def _fliplr(m: Any) -> Any:
    return np.flip(m, 1)


@idiom(np.rot90)
def _rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    m, (first, second) = np.asarray(m), axes
    if k % 2:
        return np.swapaxes(np.flip(m, second) if k % 4 == 1 else np.flip(m, first), first, second)
    return np.flip(m, (first, second)) if k % 4 else m[:]


@idiom(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    ary = np.asarray(ary)
    length = ary.shape[axis]
    if not np.ndim(indices_or_sections):
        if (count := int(indices_or_sections)) <= 0:
            raise ValueError
        ends = [at * (length // count) + min(at, length % count) for at in range(count + 1)]
    else:
        ends = [0, *(int(index) for index in indices_or_sections), length]
    return [ary[along(axis, ary.ndim, slice(a, b))] for a, b in itertools.pairwise(ends)]


@idiom(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if np.isscalar(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError
    return np.array_split(ary, indices_or_sections, axis)


idiom(np.hsplit)(lambda ary, indices: np.split(ary, indices, min(ary.ndim - 1, 1)))
idiom(np.vsplit)(lambda ary, indices: np.split(ary, indices))


@idiom(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x = np.asarray(x)
    lengths = (window_shape,) if np.isscalar(window_shape) else tuple(window_shape)
    axes = tuple(range(x.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if len(axes) != len(lengths):
        raise ValueError
    return _windows(x, tuple(checked_axis(one, x.ndim) for one in axes), lengths)


def _windows(a: Any, axes: Any, lengths: Any) -> Any:
    return _windows(windows(a, axes[0], lengths[0]), axes[1:], lengths[1:]) if axes else a
