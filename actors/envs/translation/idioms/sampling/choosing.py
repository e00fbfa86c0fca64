"""Shuffles, and choices among given things."""

import math
import operator
from typing import Any

import numpy as np
from numpy.random import RandomState

from ...operations.outside import draw
from ...operations.registry import idiom, methods
from .uniform import BOTH, check, sampled, up_to


@idiom(*methods("shuffle", *BOTH))
def _shuffle(rng: Any, x: Any) -> None:
    for at in range(len(x) - 1, 0, -1):
        other = draw(int, "interval", rng, at)
        held = x[at].copy() if isinstance(x, np.ndarray) else x[at]
        x[at] = x[other]
        x[other] = held


@idiom(*methods("permutation", *BOTH))
def _permutation(rng: Any, x: Any) -> Any:
    made = np.arange(x) if isinstance(x, int | np.integer) else np.array(x)
    _shuffle(rng, made)
    return made


def _by_chances(rng: Any, chances: Any, size: Any) -> Any:
    steps = chances.cumsum()
    return (steps / steps[-1]).searchsorted(rng.random(size), "right")


def _distinct_by_chances(rng: Any, chances: Any, count: int) -> Any:
    check(np.count_nonzero(chances) >= count)
    found, left = list(range(0)), chances.copy()
    while len(found) < count:
        for index in _by_chances(rng, left, count - len(found)):
            if left[index]:
                found.append(int(index))
                left[index] = 0
    return np.array(found, np.int64)


def _distinct(rng: Any, options: int, count: int, shuffle: bool) -> Any:
    """Floyd's algorithm, as the newer generator has it."""
    if isinstance(rng, RandomState):
        return _permutation(rng, options)[:count]
    check(options <= 10_000 or count <= options // 50)
    found = np.zeros(count, np.int64)
    for at in range(count):
        index = up_to(rng, options - count + at)
        found[at] = options - count + at if index in found[:at] else index
    for at in range(count - 1 if shuffle else 0, 0, -1):
        other = up_to(rng, at)
        found[at], found[other] = found[other], found[at]
    return found


def _checked_chances(p: Any, options: int) -> Any:
    chances = np.asarray(p, np.float64)
    allowed = 3e-4 if isinstance(p, np.ndarray) and p.dtype == np.float32 else 1.4e-8
    check(chances.shape == (options,) and (chances >= 0).all())
    check(abs(chances.sum() - 1) < allowed)
    return chances


def _indices(rng: Any, options: int, size: Any, replace: bool, p: Any, shuffle: bool) -> Any:
    """The index, or the array of indices, that `choice` draws."""
    if replace and p is None:
        return sampled(lambda: up_to(rng, options - 1), size)
    if replace:
        return _by_chances(rng, _checked_chances(p, options), size)
    count = 1 if size is None else int(math.prod(size) if np.ndim(size) else size)
    check(0 <= count <= options)
    if p is None:
        found = _distinct(rng, options, count, shuffle)
    else:
        found = _distinct_by_chances(rng, _checked_chances(p, options), count)
    return found[0] if size is None else found.reshape(size)


@idiom(*methods("choice", *BOTH))
def _choice(
    rng: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None, *, shuffle: bool = True
) -> Any:
    is_count = isinstance(a, int | np.integer)
    options = operator.index(a) if is_count else len(a)
    if options <= 0:
        check(size is None)
        raise ValueError
    index = _indices(rng, options, size, replace, p, shuffle)
    if is_count:
        return int(index) if size is None else index
    if size is None and not isinstance(a[0], int | float | np.generic | np.ndarray | list | tuple):
        return a[index]  # a text or an object
    if isinstance(rng, RandomState) and np.ndim(a) != 1:
        raise ValueError
    return np.take(a, index, 0)
