"""A run's first steps. Their pace decides the run's sizes, and the run then learns from them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..core.arrays import joined
from ..core.codec import encode
from ..replay.columns import Steps
from ..replay.trajectory import Trajectory
from .collector import Collected

# Steps that only compute are watched for this long, or for a second if they are costly.
_USUAL_STEPS, _LEAST_STEPS, _USUAL_SECONDS = 256, 16, 1.0
_LOOK_SECONDS = 0.5  # between two looks at whether they are enough
_MOST_STEPS = 4096  # while a rare wait has yet to come again


class FirstSteps(NamedTuple):
    """The weights that act in the first steps, and how long those steps may go on."""

    weights: bytes
    most_steps: int
    most_seconds: float
    # If copies are added meanwhile, they go on until there are so many steps a second, or no more.
    enough_rate: float = 0.0

    def play(
        self, collect: Callable[..., Collected], adapt: Callable[[Collected], None]
    ) -> list[Collected]:
        """Collect until the pace is known. `collect` and `adapt` are as `CollectorProcess`'s."""
        played, steps, seconds = list[Collected](), 0, 0.0
        while True:
            usual = played[-1].steps * _LOOK_SECONDS / played[-1].seconds if played else math.inf
            limit = math.ceil(min(max(steps, _LEAST_STEPS), usual, self.most_steps - steps))
            played.append(last := collect(self.weights, limit=limit))
            adapt(last)
            steps, seconds = steps + last.steps, seconds + last.seconds
            is_spent = steps >= self.most_steps or seconds >= self.most_seconds
            if is_spent or self._are_enough(last, steps, seconds):
                return played

    def _are_enough(self, last: Collected, steps: int, seconds: float) -> bool:
        if last.pace and last.pace.waits:
            return bool(last.pace.limit) or last.pace.rate >= self.enough_rate
        if last.may_wait:
            return steps >= _MOST_STEPS
        return steps >= _USUAL_STEPS or seconds >= _USUAL_SECONDS


def as_one_trajectory(played: Sequence[Collected]) -> bytes:
    """Join the first steps into one encoded trajectory."""
    parts = [Trajectory.decoded(collected.payload) for collected in played]
    steps = Steps.join([part.by_policy[0] for part in parts])
    episodes = joined([part.episodes for part in parts])
    relabelled = [own for part in parts for own in part.relabelled]
    return encode(Trajectory({0: steps}, episodes, snapshot=None, relabelled=relabelled))
