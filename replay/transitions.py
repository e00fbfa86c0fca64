"""A uniform replay buffer of raw transitions, for learning off-policy."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Ints
from .buffer import Versioned
from .columns import CUT, GOES_ON, TERMINATED, Sizes, Steps

# A structured array, with the fields of `transition_type`.
Transitions = NDArray[Any]


def transition_type(sizes: Sizes) -> np.dtype[Any]:
    """A transition lies in one piece, so that drawing it costs one miss of the cache."""
    observation = sizes.obs_dtype, (sizes.inputs,)
    fields: Any = [("version", np.int64), ("reward", np.float32)]
    fields += [("action", np.float32, (sizes.parts,)), ("obs", *observation)]
    return np.dtype([*fields, ("next_obs", *observation), ("terminated", np.bool_)], align=True)


class Sample(NamedTuple):
    """Transitions that were drawn for an update, each as a stretch of one step."""

    steps: Steps
    versions: Ints  # that chose their actions
    minibatches: int


class TransitionBuffer:
    """Keeps the newest `capacity` transitions."""

    def __init__(self, sizes: Sizes, capacity: int) -> None:
        self.capacity, self.dtype = capacity, transition_type(sizes)
        self._sizes, self._ring = sizes, np.zeros(capacity, self.dtype)
        self.added = 0  # in all

    def transitions(self, item: Versioned) -> Transitions:
        """Those of a trajectory. After a cut comes its final observation, not the next row's."""
        steps, rows = item.steps, np.zeros(len(item.steps), self.dtype)
        rows["version"], rows["reward"] = item.version, steps.rewards
        rows["obs"], rows["action"] = steps.obs, steps.actions
        going = np.flatnonzero(steps.ends == GOES_ON)
        rows["next_obs"][going] = steps.obs[going + 1]
        rows["next_obs"][steps.ends == CUT] = steps.final_obs
        rows["terminated"] = steps.ends == TERMINATED
        return rows

    def add(self, rows: Transitions) -> None:
        """Keep these, at the cost of the oldest."""
        self.added += len(rows)
        kept = rows[-self.capacity :]
        self._ring[np.arange(self.added - len(kept), self.added) % self.capacity] = kept

    def between(self, start: int, stop: int) -> Transitions:
        """Those that were added under these numbers, which it must still hold."""
        return self._ring.take(np.arange(start, stop) % self.capacity)

    def sample(
        self, minibatches: int, size: int, newest: Transitions, rng: np.random.Generator
    ) -> Sample:
        """Draw with replacement, as if `newest` had been added."""
        held = min(self.added + len(newest), self.capacity)
        # Counted back from the newest, a draw does not depend on where a resume filled the ring.
        places = len(newest) - 1 - rng.integers(held, size=minibatches * size)
        rows = self._ring.take((self.added + places) % self.capacity)
        rows[places >= 0] = newest[places[places >= 0]]
        final_obs = rows["next_obs"][~rows["terminated"]]
        steps = Steps.zeros(self._sizes, len(rows), len(final_obs), len(rows))
        steps.obs[:], steps.final_obs[:] = rows["obs"], final_obs
        steps.actions[:], steps.rewards[:] = rows["action"], rows["reward"]
        steps.ends[:] = np.where(rows["terminated"], TERMINATED, CUT)
        return Sample(steps, rows["version"], minibatches)
