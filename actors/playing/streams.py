"""Gives each played episode its own random streams, so that all players meet the same luck.

An environment is reset as in training: with a seed the first time, and with none afterwards. A seed
for each reset would send one that takes its scenarios in turn back to the first. Instead, each
generator moves on to a stream that follows from its own state and the episode's number. So an
episode's luck does not depend on earlier actions, and generators that differed still differ.
"""

import contextlib
import inspect
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...core.identity import Identity
from ...kernels import global_generators
from ..envs.task import Task

# The objects, nearest to the environment first, in which generators are looked for.
_MOST_OBJECTS = 200
# The keys of the streams that follow from a series' seed: for the environments' seeds, the global
# generators, a random player's moves, and which of two players goes first.
ENV_STREAM, _GLOBAL_STREAM, RULE_STREAM, ORDER_STREAM = 2, 3, 5, 8


class EpisodeStreams(contextlib.ExitStack):
    """Seeds each episode's generators. Enter it before making environments; leaving undoes it."""

    def __init__(self, seed: int, task: Task) -> None:
        super().__init__()
        self._seed, self._task = seed, task
        self._entropy = random.Random()
        self._global_origin = 0
        self._copies_generators: list[
            list[tuple[Any, int]]
        ] = []  # each copy's generators, and their origins

    def __enter__(self) -> "EpisodeStreams":
        self.enter_context(
            global_generators.seeded(
                np.random.SeedSequence(self._seed, spawn_key=(_GLOBAL_STREAM,))
            )
        )
        self._seed_entropy()
        self.enter_context(global_generators.entropy_from(self._entropy))
        return self

    def follow(self, envs: Sequence[Any]) -> None:
        """Note the state in which the first reset has left each copy's generators."""
        self._global_origin = _hash_of(global_generators.states())
        for env in envs:
            self._copies_generators.append(
                [(own, self._restore_later(own)) for own in _generators(env)]
            )

    def begin(self, episode: int, copy: int) -> int | None:
        """Move the generators on for a copy's later episode. Returns the seed for its reset.

        Only a stock task gets one: it has no scenarios, and a dataset can then replay the episode.
        """
        global_generators.seed_all(self._stream(self._global_origin, episode))
        self._seed_entropy(episode)
        for own, origin in self._copies_generators[copy]:
            _seed(own, self._stream(origin, episode))
        is_stock = self._task.random_resets
        return int(self._stream(0, episode).generate_state(1)[0] >> 1) if is_stock else None

    def _stream(self, origin: int, episode: int) -> np.random.SeedSequence:
        return np.random.SeedSequence([self._seed, origin], spawn_key=(episode,))

    def _seed_entropy(self, *episode: int) -> None:
        """Seed the source of new generators. The task's hash keeps two data splits apart."""
        self._entropy.seed(repr((self._seed, self._task.fingerprint, episode)))

    def _restore_later(self, own: Any) -> int:
        """Have a generator restored at the end, as it may be the user's. Returns a state hash."""
        state: Any
        if isinstance(own, np.random.BitGenerator):
            self.callback(setattr, own, "state", state := own.state)
        elif isinstance(own, random.Random):
            self.callback(own.setstate, state := own.getstate())
        else:
            self.callback(own.set_state, state := own.get_state(legacy=False))
        return _hash_of(state)


def _hash_of(state: Any) -> int:
    return int(Identity().of(state), 16)


def _seed(own: Any, seed: np.random.SeedSequence) -> None:
    if isinstance(own, np.random.BitGenerator):
        own.state = type(own)(seed).state
    else:
        with contextlib.suppress(TypeError):  # a RandomState of another algorithm takes no seed
            own.seed(int(seed.generate_state(1)[0]))


def _generators(env: Any) -> Iterator[Any]:
    """The random generators that an environment, its wrappers and its parts hold as attributes."""
    owners, seen = [env], {id(env)}
    for owner in owners:
        for value in vars(owner).values():
            if isinstance(value, np.random.Generator):
                yield value.bit_generator
            elif type(value) in (np.random.RandomState, random.Random):
                yield value
            elif _may_hold_one(value) and id(value) not in seen and len(owners) < _MOST_OBJECTS:
                seen.add(id(value))
                owners.append(value)


def _may_hold_one(value: Any) -> bool:
    if not type(value).__dictoffset__:
        return False
    return not (inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value))
