"""Reads observations as they are. Gymnasium's own functions would bend them to fit their space."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ...core.errors import InputError
from . import Space, action_layout


class Part(NamedTuple):
    """A leaf of a Dict or a Tuple, or else the whole observation."""

    path: tuple[Any, ...]
    space: Space

    @property
    def name(self) -> str:
        """For messages."""
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def key(self) -> str:
        """Its name in metrics, in ONNX and to a model."""
        return "/".join(map(str, self.path))

    def of(self, obs: Any) -> Any:
        """Its value in an observation."""
        try:
            for key in self.path:
                obs = obs[key]
        except (LookupError, TypeError):
            raise InputError(
                f"An observation lacks the key {key!r}, where its space has {self.space}: "
                f"{_shown(obs)}"
            ) from None
        return obs

    def misfit(self, value: Any, remedy: str = "Correct the one or the other.") -> InputError:
        """The error for a value that is not in its space."""
        return InputError(
            f"The {self.name} is {_shown(value)}, but its space is {self.space}. {remedy}"
        )


def _shown(value: Any) -> str:
    """An image's first pixels would say nothing."""
    if isinstance(value, np.ndarray) and value.size > 20 and value.dtype.kind in "biuf":
        return f"{value.dtype} of shape {value.shape}, from {value.min()} to {value.max()}"
    if isinstance(value, dict):
        return f"a dict with the keys {list(value)!s:.200}"
    return f"{value!r:.200}"


def parts_of(space: Space, path: tuple[Any, ...] = ()) -> Iterator[Part]:
    """In the order in which they are flattened."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from parts_of(part, (*path, key))
    else:
        yield Part(path, space)


def keys_of(space: Space) -> list[str]:
    """The parts' names. Refuses two that are alike."""
    keys = [part.key for part in parts_of(space)]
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
    for part in parts_of(space):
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
    whole = [p for p in parts_of(space) if p.space.dtype and p.space.dtype.kind in "biu"]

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
