"""Lets a second player meet the same episodes as the first.

An environment is seeded once, so where its generators stand at a reset depends on all the actions
before. A seed for each episode would send one that takes its scenarios in turn back to the first.
"""

import functools
import inspect
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

# The objects, nearest to the environment first, in which generators are looked for.
_MOST_OBJECTS = 200
# A generator's place, what reads its state, and what sets it.
_Generator = tuple[str, Callable[[], Any], Callable[[Any], object]]


class Starts:
    """The state of an environment's generators before each of its episodes."""

    def __init__(self) -> None:
        self._states: dict[int, dict[str, bytes]] = {}
        self._distinct: dict[bytes, bytes] = {}  # most generators are never drawn from

    def before(self, episode: int, env: Any) -> None:
        """Note the states or, if the episode has been played, put them back."""
        noted = self._states.get(episode)
        states = self._states.setdefault(episode, {})
        for place, read, write in _generators(env):
            if noted is None:
                states[place] = self._distinct.setdefault(state := pickle.dumps(read()), state)
            elif place in noted:
                write(pickle.loads(noted[place]))


def _generators(env: Any) -> Iterator[_Generator]:
    yield "random", random.getstate, random.setstate
    yield "numpy", np.random.get_state, np.random.set_state
    found, seen = [("env", env)], {id(env)}
    for place, owner in found:
        for name, value in vars(owner).items():
            if isinstance(value, np.random.Generator):
                state = value.bit_generator, "state"
                yield f"{place}.{name}", *(functools.partial(f, *state) for f in (getattr, setattr))  # type: ignore[misc]
            elif isinstance(value, np.random.RandomState):
                yield f"{place}.{name}", value.get_state, value.set_state
            elif type(value) is random.Random:
                yield f"{place}.{name}", value.getstate, value.setstate
            elif _may_hold_one(value) and id(value) not in seen and len(found) < _MOST_OBJECTS:
                seen.add(id(value))
                found.append((f"{place}.{name}", value))


def _may_hold_one(value: Any) -> bool:
    is_code = inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)
    return not is_code and type(value).__dictoffset__ != 0
