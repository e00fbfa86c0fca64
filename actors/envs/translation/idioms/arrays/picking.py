"""NumPy's functions that pick entries, set them, or compute their indices."""

import itertools
import math
from typing import Any

import numpy as np

from ...operations.registry import idiom
from ...operations.ufuncs import where
from ...syntax.builtins import untranslatable
from .shaping import along, with_side


@idiom(np.take, np.ndarray.take)
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    places, length = np.asarray(indices, np.intp), a.shape[axis]
    if mode != "raise":
        places = places % length if mode == "wrap" else np.clip(places, 0, length - 1)
    return a[along(axis, a.ndim, np.asarray(places))].copy()


@idiom(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    grids = np.ix_(*(np.arange(side) for side in arr.shape))
    return arr[with_side(grids, axis, indices)]


@idiom(np.put, np.ndarray.put)
def _put(a: Any, ind: Any, v: Any) -> None:
    a.flat[np.ravel(ind)] = v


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


@idiom(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    choices = tuple(x if np.isscalar(x) else np.asarray(x) for x in choicelist)
    if not choices or len(condlist) != len(choices):
        raise ValueError
    made = np.asarray(default, np.result_type(*choices, default))
    pairs = tuple(zip(condlist, choices, strict=True))
    for condition, choice in pairs[::-1]:
        made = np.where(condition, np.asarray(choice, made.dtype), made)
    return made


@idiom(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    flat, sides = np.int64(indices), tuple(int(side) for side in shape)
    if np.any(flat < 0) or np.any(flat >= math.prod(sides)):
        raise ValueError
    return tuple(flat // math.prod(sides[at + 1 :]) % sides[at] for at in range(len(sides)))


@idiom(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    flat: Any = 0
    pairs = tuple(zip(multi_index, dims, strict=True))
    for given, side in pairs:
        index = np.int64(given)
        if np.any(index < 0) or np.any(index >= side):
            raise ValueError
        flat = flat * int(side) + index
    return flat


@idiom(np.ndindex)
def _ndindex(*shape: Any) -> Any:
    sides = shape[0] if shape and isinstance(shape[0], tuple) else shape
    return itertools.product(*(range(side) for side in sides))


@idiom(np.ndenumerate)
def _ndenumerate(arr: Any) -> Any:
    array = np.asarray(arr)
    for index in np.ndindex(array.shape):
        yield index, array[index]


idiom(np.ndarray.__getitem__)(lambda a, index: a[index])


@idiom(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    np.copyto(a, values if np.isscalar(values) else np.resize(values, a.shape), where=mask)


@idiom(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: int, arr: Any) -> Any:
    if np.ndim(arr) != 2:
        untranslatable("it calls np.apply_along_axis on no matrix", "Write a comprehension")
    results = [func1d(line) for line in np.moveaxis(arr, axis, 1)]
    if not results:
        raise ValueError
    made = np.array(results, np.asarray(results[0]).dtype)
    return np.moveaxis(made, 0, -1) if axis % 2 == 0 else made
