"""Checkpoints of a translated batch, and the trials that both versions play from one."""

import contextlib
import os
import random
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....kernels.global_generators import entropy_from
from ...acting.agents import Agent
from .machine.code import UntranslatableError
from .program import Program


class Played(NamedTuple):
    """Some steps that were played only to be compared."""

    steps: int
    results: Sequence[Any]  # arrays


class Trial(NamedTuple):
    """A way to play a few steps."""

    play: Callable[[], Played]
    idle: Collection[int] = ()  # the ids of the environments that take no part


class Checkpoint:
    """All that a rollout goes on from: the heap, the generators and the agents' arrays."""

    def __init__(self, program: Program, agents: Sequence[Agent], outputs: Sequence[Any]) -> None:
        self._memory, self._arrays = program.memory, list(outputs)
        for agent in agents:
            self._arrays += *agent.lanes, *agent.lane_states, agent.sampler.stream
            self._arrays += agent.rollout.lengths, agent.rollout.counts
        self._copies = [array.copy() for array in self._arrays]
        self._entropy = os.urandom(16) if program.world.seeds_generators else None
        self._memory.save()

    def go_back(self) -> None:
        """Return to the checkpoint. Python's objects stay as they are."""
        self._memory.go_back()
        for array, saved in zip(self._arrays, self._copies, strict=True):
            array[...] = saved

    def check(self, trial: Trial, in_python: Callable[[Trial], Played]) -> None:
        """Play a trial translated, and then by `in_python`. Raises if the two differ."""
        memory = self._memory
        with self._same_entropy():
            ours = trial.play()
        memory.restore(trial.idle)
        our_state = memory.trace(trial.idle)
        self.go_back()
        memory.restore(trial.idle)
        with self._same_entropy():
            theirs = in_python(trial)
        their_state = memory.trace(trial.idle)
        self.go_back()
        pairs = zip(ours.results, theirs.results, strict=True)
        if not all(np.array_equal(a, b, equal_nan=a.dtype.kind == "f") for a, b in pairs):
            raise UntranslatableError("its translation gave other steps than Python does")
        if not our_state or our_state != their_state:
            raise UntranslatableError("its translation left another state than Python does")

    def _same_entropy(self) -> contextlib.AbstractContextManager[None]:
        """Within this, generators that are seeded with None get the same seeds each time."""
        if self._entropy:
            return entropy_from(random.Random(self._entropy))
        return contextlib.nullcontext()
