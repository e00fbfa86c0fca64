"""Gives each played episode its own random streams, so that all players meet the same episodes.

Otherwise an episode's luck would depend on all the actions before it. A seed for each `reset` would
do the same, but send an environment that takes its scenarios in turn back to the first.
"""

import contextlib
import inspect
import random
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..kernels.global_generators import seed_all

# The objects, nearest to the environment first, in which generators are looked for.
_MOST_OBJECTS = 200


class Reseeder:
    """Close it to put back the generators that it found first: some may be the user's own."""

    def __init__(self, seed: int) -> None:
        self._seed, self._undo, self._first = seed, contextlib.ExitStack(), True

    def before(self, episode: int, env: Any) -> None:
        """Seed the global generators, and those that the environment and its parts hold."""
        seed_all(np.random.SeedSequence(self._seed, spawn_key=(6, episode)))
        for place, own in _generators(env):
            if self._first:
                self._keep(own)
            key = 7, episode, zlib.crc32(place.encode())
            _seed(own, np.random.SeedSequence(self._seed, spawn_key=key))
        self._first = False

    def close(self) -> None:
        """Put them back."""
        self._undo.close()

    def _keep(self, own: Any) -> None:
        if isinstance(own, np.random.BitGenerator):
            self._undo.callback(setattr, own, "state", own.state)
        elif isinstance(own, random.Random):
            self._undo.callback(own.setstate, own.getstate())
        else:
            self._undo.callback(own.set_state, own.get_state(legacy=False))


def _seed(own: Any, seed: np.random.SeedSequence) -> None:
    if isinstance(own, np.random.BitGenerator):
        own.state = type(own)(seed).state
    else:
        with contextlib.suppress(TypeError):  # a RandomState of another algorithm takes no seed
            own.seed(int(seed.generate_state(1)[0]))


def _generators(env: Any) -> Iterator[tuple[str, Any]]:
    found, seen = [("env", env)], {id(env)}
    for place, owner in found:
        for name, value in vars(owner).items():
            if isinstance(value, np.random.Generator):
                yield f"{place}.{name}", value.bit_generator
            elif type(value) in (np.random.RandomState, random.Random):
                yield f"{place}.{name}", value
            elif _may_hold_one(value) and id(value) not in seen and len(found) < _MOST_OBJECTS:
                seen.add(id(value))
                found.append((f"{place}.{name}", value))


def _may_hold_one(value: Any) -> bool:
    if not type(value).__dictoffset__:
        return False
    return not (inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value))
