"""Reads observations as they are. Gymnasium's own functions would bend them to fit their space."""

import copy
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ...core.errors import InputError
from . import Space, action_layout, leaves_of


def keys_of(space: Space) -> list[str]:
    """The parts' names. Refuses two that are alike."""
    keys = [part.key for part in leaves_of(space)]
    if twice := [key for key, count in Counter(keys).items() if count > 1]:
        raise InputError(f"Two parts of {space} go by the name {twice[0]!r}. Rename one of them.")
    return keys


def check_order(name: str, actions: Space, source: str, known: Space) -> None:
    """A flat mask and a compiled environment know an action's parts only by their places."""
    if keys_of(actions) != keys_of(known):
        raise InputError(
            f"{name} lists its actions as {keys_of(actions)}, but {source} as {keys_of(known)}. "
            "Masks and compiled environments need the same order."
        )


def flattener(space: Space) -> Callable[[Any], NDArray[Any]]:
    """A function from an observation to a vector. The caller checks the length of a Box's."""
    if isinstance(space, spaces.Box):
        return lambda obs: np.asarray(obs).ravel()  # a third of np.ravel's time
    writers, size = [], 0
    for part in leaves_of(space):
        width = spaces.flatdim(part.space)
        writers.append((part, writer(part.space), slice(size, size + width)))
        size += width

    def flatten(obs: Any) -> NDArray[Any]:
        vector = np.zeros(size)
        for part, write, place in writers:
            value = part.of(obs)
            try:
                write(value, vector[place])
            except (LookupError, TypeError, ValueError, AssertionError):
                raise part.misfit(value) from None
        return vector

    return flatten


def writer(space: Space) -> Callable[[Any, NDArray[Any]], None]:
    """A function that writes a value into zeros, and raises if it does not belong to the space."""

    def numbers(value: Any, out: NDArray[Any]) -> None:
        out[:] = np.asarray(value).reshape(len(out))

    def other(value: Any, out: NDArray[Any]) -> None:
        if isinstance(space, spaces.OneOf):
            if not 0 <= value[0] < len(space.spaces):
                raise ValueError
            own = flattener(space.spaces[value[0]])(value[1])
            out[0], out[1:] = value[0], own[0]  # Gymnasium pads with the first entry
            out[1 : 1 + len(own)] = own
        else:
            out[:] = spaces.flatten(space, value)

    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return numbers if isinstance(space, spaces.Box | spaces.MultiBinary) else other
    groups = action_layout(space).groups
    choices = list(zip(np.ravel(space.start).tolist(), groups.tolist(), strict=True))

    def one_hot(value: Any, out: NDArray[Any]) -> None:
        offset = 0
        for code, (start, count) in zip(np.asarray(value).ravel().tolist(), choices, strict=True):
            if not 0 <= code - start < count or code % 1:
                raise ValueError
            out[offset + int(code - start)] = 1
            offset += count

    return one_hot


def copier(space: Space) -> Callable[[Any], Any]:
    """A function that copies an observation for what keeps it in its space's own types."""
    whole = [p for p in leaves_of(space) if p.space.dtype and p.space.dtype.kind in "biu"]

    def copied(obs: Any) -> Any:
        for part in whole:
            value = np.asarray(part.of(obs))
            if value.dtype != part.space.dtype and not _fits(value, part.space.dtype):
                raise part.misfit(value, "Give the space a dtype that holds it, such as float32.")
        return _copy(space, obs)

    return copied


def _fits(value: NDArray[Any], dtype: Any) -> bool:
    with np.errstate(invalid="ignore"):
        return value.dtype.kind in "biuf" and np.array_equal(value, value.astype(dtype))


def _copy(space: Space, obs: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _copy(part, obs[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_copy(part, obs[place]) for place, part in enumerate(space))
    if isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        array = np.array(obs, space.dtype)
        return array.reshape(space.shape) if array.size == math.prod(space.shape) else array
    return np.array(obs, space.dtype).reshape(())[()] if space.shape == () else copy.deepcopy(obs)
