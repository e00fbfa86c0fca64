"""The buffers that pass between a batch of environments and the agent that acts for them."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Bytes, Doubles, Ints, Observations
from ...replay.columns import CUT, Sizes

# A vector environment spent this step on a reset, so it is no transition.
SKIPPED = CUT + 1

# The entries of `Rollout.counts`.
ROWS, EPISODES, INFERENCE_NS, ENVIRONMENT_NS = range(4)


class Lanes(NamedTuple):
    """Buffers with a row for each environment of a batch. An environment's place is its lane."""

    live: Ints  # the first n are the lanes to step
    commands: Doubles  # [n, part], in the order of `live`
    obs: Observations  # [lane, input]; after an episode's end, the next one's first
    rewards: Doubles
    ends: Bytes
    final_obs: Observations  # where an episode was CUT
    masks: Bytes  # those that go with `obs`
    final_masks: Bytes  # and with `final_obs`
    info: Doubles  # [lane, figure], where an episode ended

    def first(self, count: int) -> "Lanes":
        """A view of the first `count` lanes."""
        return Lanes(*(array[:count] for array in self))  # type: ignore[arg-type]

    @classmethod
    def empty(cls, count: int, sizes: Sizes, figures: int) -> "Lanes":
        """Buffers for `count` environments, whose episodes each report so many `figures`."""
        obs, final_obs = np.zeros((2, count, sizes.inputs), sizes.obs_dtype)
        return cls(
            live=np.arange(count),
            commands=np.zeros((count, sizes.action_size)),
            obs=obs,
            rewards=np.zeros(count),
            ends=np.zeros(count, np.uint8),
            final_obs=final_obs,
            masks=np.ones((count, sizes.flags), np.uint8),
            final_masks=np.ones((count, sizes.final_flags), np.uint8),
            info=np.full((count, figures), np.nan),
        )
