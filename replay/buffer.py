"""Trajectories that have been trained on once, kept to be mixed into later batches."""

from collections import deque
from typing import NamedTuple

import numpy as np

from .columns import Steps


class Versioned(NamedTuple):
    """Steps and the version that chose their actions."""

    version: int
    steps: Steps


class ReplayBuffer:
    """Keeps the newest trajectories that fit in `capacity` steps."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._kept: deque[Versioned] = deque()
        self._steps = 0

    def __len__(self) -> int:
        return self._steps

    def add(self, item: Versioned) -> None:
        """Keep a trajectory, at the cost of the oldest."""
        self._kept.append(Versioned(item.version, item.steps.tail(self._capacity)))
        self._steps += len(self._kept[-1].steps)
        while self._steps > self._capacity:
            self._steps -= len(self._kept.popleft().steps)

    def sample(self, steps: int, oldest: int, rng: np.random.Generator) -> list[Versioned]:
        """Up to `steps` steps of version `oldest` or later, from distinct random trajectories."""
        usable = [item for item in self._kept if item.version >= oldest]
        chosen = []
        for index in rng.permutation(len(usable)):
            if steps <= 0:
                break
            chosen.append(Versioned(usable[index].version, usable[index].steps.tail(steps)))
            steps -= len(chosen[-1].steps)
        return chosen
