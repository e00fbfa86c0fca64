"""Flattens and copies observations. Gymnasium's own functions would hide a wrong value."""

import copy
import functools
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ...core.errors import InputError
from . import Space, leaves_of, nest, width_of
from .digits import InDigits, digits_of, sizes_of_choices

_WHOLE = int, np.integer


def keys_of(space: Space) -> list[str]:
    """The names of a space's leaves. Refuses two leaves with the same name."""
    keys = [leaf.key for leaf in leaves_of(space)]
    if twice := [key for key, count in Counter(keys).items() if count > 1]:
        raise InputError(f"Two parts of {space} go by the name {twice[0]!r}. Rename one of them.")
    return keys


def check_order(name: str, actions: Space, source: str, known: Space) -> None:
    """Refuse an action space whose leaves are in another order than the `known` one's."""
    if keys_of(actions) != keys_of(known):
        raise InputError(
            f"{name} lists its actions as {keys_of(actions)}, but {source} as {keys_of(known)}. "
            "Masks and compiled environments need the same order."
        )


def flattener(space: Space) -> Callable[[Any], NDArray[Any]]:
    """A function from an observation to a vector. The caller checks the length of a Box's."""
    if isinstance(space, spaces.Box):
        return lambda obs: np.asarray(obs).ravel()  # a third of np.ravel's time
    found, size = [], 0
    for leaf in leaves_of(space):
        width = width_of(leaf.space)
        found.append((leaf, writer(leaf.space), slice(size, size + width)))
        size += width
    writers = tuple(found)  # whose loop a translation unrolls

    def flatten(obs: Any) -> NDArray[Any]:
        vector = np.zeros(size)
        for leaf, write, place in writers:
            value = leaf.of(obs)
            try:
                write(value, vector[place])
            except (LookupError, TypeError, ValueError, AssertionError):
                raise leaf.misfit(value) from None
        return vector

    return flatten


def writer(space: Space) -> Callable[[Any, NDArray[Any]], None]:
    """A function that writes a value into zeros, and raises if it does not belong to the space."""

    def write_numbers(value: Any, out: NDArray[Any]) -> None:
        out[...] = np.asarray(value).reshape(len(out))

    def write_other(value: Any, out: NDArray[Any]) -> None:
        if isinstance(space, spaces.OneOf):
            if not 0 <= value[0] < len(space.spaces):
                raise ValueError
            own = flattener(space.spaces[value[0]])(value[1])
            out[0], out[1:] = value[0], own[0]  # Gymnasium pads with the first entry
            out[1 : 1 + len(own)] = own
        else:
            out[:] = spaces.flatten(space, value)

    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return write_numbers if isinstance(space, spaces.Box | spaces.MultiBinary) else write_other
    if isinstance(space, spaces.Discrete) and not isinstance(space, InDigits):
        return functools.partial(_write_one_hot, int(space.start))
    sizes = sizes_of_choices(space)
    codes = [digits_of(size) if isinstance(space, InDigits) else (size, 1) for size in sizes]
    choices = list(zip(np.ravel(space.start).tolist(), sizes, codes, strict=True))

    def write_choices(value: Any, out: NDArray[Any]) -> None:
        offset = 0
        for code, (start, size, (base, digits)) in zip(
            np.asarray(value).ravel().tolist(), choices, strict=True
        ):
            if not 0 <= code - start < size or code % 1:
                raise ValueError
            rest = int(code - start)
            for _ in range(digits):
                out[offset + rest % base] = 1
                offset, rest = offset + base, rest // base
            if digits > 1:
                out[offset] = (code - start) / size
                offset += 1

    return write_choices


def _write_one_hot(start: int, value: Any, out: NDArray[Any]) -> None:
    place = (int(value) if isinstance(value, _WHOLE) else np.asarray(value).item()) - start
    if not 0 <= place < len(out) or place % 1:
        raise ValueError
    out[int(place)] = 1


def copier(space: Space) -> Callable[[Any], Any]:
    """A function that copies an observation into its space's dtypes, and refuses a lossy cast."""
    leaves = list(leaves_of(space))
    whole = [leaf for leaf in leaves if leaf.space.dtype and leaf.space.dtype.kind in "biu"]

    def copied(obs: Any) -> Any:
        for leaf in whole:
            value = np.asarray(leaf.of(obs))
            if value.dtype != leaf.space.dtype and not _fits(value, leaf.space.dtype):
                raise leaf.misfit(value, "Give the space a dtype that holds it, such as float32.")
        return nest(space, (_copy_leaf(leaf.space, leaf.of(obs)) for leaf in leaves))

    return copied


def _fits(value: NDArray[Any], dtype: Any) -> bool:
    """Whether a cast to this dtype keeps the value exactly."""
    with np.errstate(invalid="ignore"):
        return value.dtype.kind in "biuf" and np.array_equal(value, value.astype(dtype))


def _copy_leaf(space: Space, obs: Any) -> Any:
    if isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        array = np.array(obs, space.dtype)
        return array.reshape(space.shape) if array.size == math.prod(space.shape) else array
    return np.array(obs, space.dtype).reshape(())[()] if space.shape == () else copy.deepcopy(obs)
