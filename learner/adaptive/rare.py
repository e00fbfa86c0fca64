"""Rewards that are huge and rare, such as a crash's, turned into their expected value.

Left as it is, such a reward would make one gradient enormous, and all others would be blind to it.
So it is cut out, and every step like the one that got it is charged its share: a kernel regression
(Nadaraya 1964, Watson 1964) of the huge rewards on the observation and the action.
"""

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.arrays import Doubles, Floats, Observations
from ...replay.columns import Steps

_MOST_KEPT = 32
# Where batches have more than this many on average, chance brings them often enough.
_MOST_IN_A_BATCH = 0.25
# A reward that has been cut out leaves this share of the least that would be.
_LEFT = 1 / 256
# The squared distance, in standard deviations, that another choice counts for.
_OTHER_CHOICE = 10.0


class RareRewards(msgspec.Struct, frozen=True):
    """The latest steps that had a huge reward, with a row for each."""

    obs: Doubles
    actions: Doubles
    rewards: Doubles
    exposures: Doubles  # the run's steps so far, each weighted by its likeness to this one
    count: int  # of all such rewards

    @classmethod
    def none(cls, like: Steps) -> "RareRewards":
        """The record before any huge reward."""
        obs, actions = (np.zeros((0, x.shape[1])) for x in (like.obs, like.actions))
        return cls(obs, actions, np.zeros(0), np.zeros(0), count=0)

    def including(
        self, steps: Steps, fresh: int, far: float, seen: float, choices: int
    ) -> "RareRewards":
        """Note a batch whose first steps are `fresh`, after so many have been `seen` before."""
        rows = np.flatnonzero(abs(steps.rewards[:fresh]) > far)
        obs = np.concatenate([self.obs, steps.obs[rows]])[-_MOST_KEPT:]
        actions = np.concatenate([self.actions, steps.actions[rows]])[-_MOST_KEPT:]
        rewards = np.concatenate([self.rewards, steps.rewards[rows]])[-_MOST_KEPT:]
        exposures = np.concatenate([self.exposures, np.zeros(len(rows))])[-_MOST_KEPT:]
        found = RareRewards(obs, actions, rewards, exposures, self.count + len(rows))
        likeness = found._likeness(steps, choices)
        # For a new one, the earlier steps are taken to have been like this batch's.
        before = np.where(exposures, exposures, seen * likeness.mean(axis=0))
        return replace(found, exposures=before + likeness[:fresh].sum(axis=0))

    def are_rare(self, rows: int, seen: float) -> bool:
        """Whether few batches of so many `rows` have one."""
        return self.count * rows <= _MOST_IN_A_BATCH * seen

    def rewards_of(self, steps: Steps, far: float, limit: float, choices: int) -> Floats:
        """The steps' rewards, with their expected share of the huge ones in place of their own.

        Those beyond `limit` have come only once, and are taken for glitches.
        """
        size, own = far * _LEFT, steps.rewards
        usual = np.where(abs(own) > far, own.clip(-size, size), own)
        counted = np.where(abs(self.rewards) <= limit, self.rewards, 0)
        shares = counted / self.exposures * self.count / len(counted)
        return np.asarray(usual + self._likeness(steps, choices) @ shares, np.float32)

    def _likeness(self, steps: Steps, choices: int) -> Doubles:
        """From 0 to 1, `[step, kept one]`. The first `choices` numbers of an action are choices."""
        others = (steps.actions[:, None, :choices] != self.actions[:, :choices]).sum(axis=2)
        squares = _OTHER_CHOICE * others + _mean_squares(steps.obs, self.obs)
        squares += _mean_squares(steps.actions[:, choices:], self.actions[:, choices:])
        # Silverman's rule: the more there are, the better they show where they come.
        likeness: Doubles = np.exp(-0.5 * squares * len(self.rewards) ** 0.4)
        return likeness


def _mean_squares(rows: Observations, kept: Doubles) -> Doubles:
    """The mean squared difference of each row and each kept one, in standard deviations."""
    mean, std = rows.mean(axis=0, dtype=float), rows.std(axis=0, dtype=float)
    a, b = ((x - mean) / np.where(std, std, np.inf) for x in (rows, kept))
    squares: Doubles = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
    return squares / max(int(np.count_nonzero(std)), 1)
