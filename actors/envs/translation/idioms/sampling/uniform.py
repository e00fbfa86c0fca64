"""Uniform draws from NumPy's `Generator` and `RandomState`, and from Python's `Random`."""

import math
import random
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from ...operations.outside import draw
from ...operations.registry import idiom, methods
from ...syntax.builtins import as_shape, leave_to_python, untranslatable, vectorize

BOTH = Generator, RandomState


def sampled(draw_one: Any, size: Any, *parameters: Any) -> Any:
    """One number, or an array of them for a `size` or for arrays of parameters."""
    return vectorize(draw_one, None if size is None else as_shape(size), *parameters)


def shape_of_rows(size: Any, length: int) -> Any:
    """The shape of so many draws that are each a row of this length."""
    return (*(() if size is None else (size,) if np.isscalar(size) else size), length)


def check(is_valid: Any) -> None:
    """Leave it to Python to raise for a distribution's parameter."""
    if not is_valid:
        leave_to_python("a parameter of a distribution is out of range")


def uniform(rng: Any) -> Any:
    """A float from 0 to just under 1."""
    return draw(float, "standard_uniform", rng)


def up_to(rng: Any, most: int) -> Any:
    """An integer from 0 to `most`. The legacy generator rejects by a mask."""
    if isinstance(rng, RandomState):
        return draw(int, "interval", rng, most)
    return draw(int, "bounded_uint64", rng, 0, most, 0, False)


@idiom(*methods("random", *BOTH), RandomState.random_sample)
def _random(rng: Any, size: Any = None, dtype: Any = np.float64) -> Any:
    if np.dtype(dtype) == np.float32:
        single = sampled(lambda: (_bits(rng) >> 8) / 2**24, size)
        return single if size is None else single.astype(np.float32)
    return sampled(lambda: uniform(rng), size)


idiom(np.random.sample, np.random.ranf)(lambda size=None: np.random.random(size))  # noqa: NPY002


@idiom(RandomState.rand)
def _rand(rng: Any, *shape: int) -> Any:
    return _random(rng, shape or None)


@idiom(*methods("uniform", *BOTH))
def _between(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    def one(a: Any, b: Any) -> Any:
        span = float(b) - float(a)
        check(math.isfinite(span) and (span >= 0 or isinstance(rng, RandomState)))
        return float(a) + span * uniform(rng)

    return sampled(one, size, low, high)


@idiom(Generator.integers, RandomState.randint)
def _integers(
    rng: Any,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = None,
    endpoint: bool = False,
) -> Any:
    low, high = (0, low) if high is None else (low, high)
    cls = np.dtype(np.int64 if dtype is None else dtype).type

    def one(a: Any, b: Any) -> Any:
        first, span = _bounds(a, b, endpoint, cls)
        return first + up_to(rng, span)

    if np.dtype(cls).itemsize < 4:
        found = _small_integers(rng, _bounds(low, high, endpoint, cls), size, cls)
    else:
        found = sampled(one, size, low, high)
    if dtype is int or (dtype is None and isinstance(rng, RandomState)):
        return found
    return bool(found) if dtype is bool and size is None else cls(found)


def _bounds(low: Any, high: Any, endpoint: bool, cls: Any) -> Any:
    """The first integer that may be drawn, and how much larger the last one is."""
    if not np.isscalar(low) or not np.isscalar(high):
        untranslatable("it draws small integers between arrays", "Draw int64, and use astype")
    first, last = int(low), int(high) - (not endpoint)
    if last < first:
        raise ValueError
    check(int(cls(first)) == first and int(cls(last)) == last)
    return first, last - first


def _small_integers(rng: Any, bounds: Any, size: Any, cls: Any) -> Any:
    """Integers of under 32 bits, of which NumPy takes several from one draw."""
    made, (first, span) = np.zeros(() if size is None else size, cls), bounds
    name = "bool" if cls is np.bool_ else "uint8" if made.dtype.itemsize == 1 else "uint16"
    offset = first % 256**made.dtype.itemsize
    draw(
        int,
        f"bounded_{name}_fill",
        rng,
        offset,
        span,
        made.size,
        isinstance(rng, RandomState),
        made,
    )
    return made[()] if size is None else made


# The rest of Python's `Random` is written in Python, and is translated as it stands.


@idiom(*methods("random", random.Random))
def _python_random(rng: Any) -> Any:
    return uniform(rng)


@idiom(*methods("getrandbits", random.Random))
def _getrandbits(rng: Any, k: int) -> Any:
    check(0 <= k < 64)
    if k <= 32:
        return k and _bits(rng) >> 32 - k
    return _bits(rng) | _bits(rng) >> 64 - k << 32


def _bits(rng: Any) -> Any:
    return draw(int, "bounded_uint64", rng, 0, 2**32 - 1, 0, False)
