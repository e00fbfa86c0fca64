"""The version at the peak of the training return, which may be better than the last one."""

import math

import msgspec
from msgspec.structs import replace

from ...learner.learner import LearnerState
from ...policy.weights import Weights
from ...replay.sources import Batch
from .objective import Objective, Rank
from .returns import Returns, ReturnWindow

# Fewer episodes would let one lucky episode pass for a peak.
_LEAST_EPISODES = 10
# How many recent versions are kept. An actor that is further behind counts as on the oldest.
_VERSIONS = 4
# A smaller fall is not worth the episodes that it takes to check it: a share of the peak's height,
# and a number of standard errors.
_LEAST_FALL, _LEAST_ERRORS = 0.1, 3


class Peak(msgspec.Struct, frozen=True):
    """A version, and what the training episodes around it scored."""

    weights: Weights
    env_steps: int
    mean_return: float
    rank: Rank
    mean_length: float = 0.0
    error: float = 0.0  # the standard error of its mean return
    lowest: float = -math.inf  # of all the run's mean returns
    has_fallen: bool = False  # the latest returns are clearly below it


class PeakFinder:
    """Finds the peak. Episodes count for the version that played them, not the one they led to."""

    def __init__(self, objective: Objective, first: Weights, env_steps: int) -> None:
        self._objective, self._versions = objective, [(first, env_steps)]

    def after(
        self,
        peak: Peak | None,
        window: ReturnWindow,
        batch: Batch,
        new: LearnerState,
        environments: int,
    ) -> Peak | None:
        """The peak after the update that made `new`. The window must have its batch already."""
        least = max(environments, _LEAST_EPISODES)
        if len(batch.episodes) and window.number >= least:
            recent = window.recent(least)
            rank = self._objective.rank(recent)
            lowest = min(rank[1], peak.lowest if peak else math.inf)
            if peak and rank < peak.rank:
                peak = replace(peak, lowest=lowest, has_fallen=self._has_fallen(peak, rank, recent))
            else:
                acted = min(item.version for item in batch.fresh)
                weights, steps = self._versions[max(acted - self._versions[0][0].version, 0)]
                peak = Peak(
                    weights=weights,
                    env_steps=steps,
                    mean_return=recent.mean_return or 0.0,
                    rank=rank,
                    mean_length=recent.mean_length or 0.0,
                    error=recent.error,
                    lowest=lowest,
                )
        self._versions = [*self._versions[1 - _VERSIONS :], (new.weights, new.env_steps)]
        return peak

    def _has_fallen(self, peak: Peak, rank: Rank, recent: Returns) -> bool:
        """Whether the recent episodes are far enough below the peak to be worth a check."""
        if rank[0] != peak.rank[0]:
            return peak.rank[0] - rank[0] > _LEAST_FALL * abs(peak.rank[0])
        height = min(abs(peak.rank[1]), peak.rank[1] - peak.lowest)
        has_errors = self._objective.returns == "mean_return"
        noise = math.hypot(peak.error, recent.error) if has_errors else 0
        return peak.rank[1] - rank[1] > max(_LEAST_FALL * height, _LEAST_ERRORS * noise)
