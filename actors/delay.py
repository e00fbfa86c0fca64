"""Simulated time per environment step, for studying slow and uneven actors."""

from typing import Literal

import msgspec
import numpy as np

DelayKind = Literal["even", "random", "slow-actor"]


class Delay(msgspec.Struct, frozen=True):
    """Extra seconds for each step of an actor's batch of environments."""

    seconds: float
    kind: DelayKind
    slow_factor: float

    def total(self, actor: int, rounds: int, rng: np.random.Generator) -> float:
        """The delay of a whole trajectory. One sleep for all steps wakes up late only once."""
        if self.kind == "random":
            return float(rng.gamma(rounds, self.seconds))  # a sum of exponential steps
        slowed = self.kind == "slow-actor" and actor == 0
        return rounds * self.seconds * (self.slow_factor if slowed else 1)
