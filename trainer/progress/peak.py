"""The best policy of a run that has no evaluation to go by: the one at its curve's peak."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from ...policy.weights import Weights
from ...replay.sources import Batch
from .returns import Returns, ReturnWindow

# Fewer would let one lucky episode pass for a peak.
_LEAST_EPISODES = 10
# An actor that is further behind is represented by the oldest of these.
_VERSIONS = 4


class Peak(msgspec.Struct, frozen=True):
    """A version, and what the training episodes around it scored."""

    weights: Weights
    env_steps: int
    mean_return: float
    rank: tuple[float, float]


def rank(figures: Mapping[str, Any], best_by: str | None, by_task: bool) -> tuple[float, float]:
    """Higher is better. The return breaks ties, and a score that lacks the key comes last."""
    key, _, end = (best_by or "").partition(":")
    own = figures.get("task_return") if by_task else None
    total = figures["mean_return"] if own is None else own
    known = {
        "": figures.get("rating") or 0,
        "mean_return": total,
        "mean_length": figures.get("mean_length"),
    }
    if (value := (known | figures.get("info", {})).get(key)) is None:
        return -math.inf, total
    return -value if end == "min" else value, total


class PeakFinder:
    """Credits a batch's episodes to the version that played them, not to the one they led to."""

    def __init__(
        self, first: Weights, environments: int, best_by: str | None, by_task: bool
    ) -> None:
        self._versions = [first]
        self._least, self._rule = max(environments, _LEAST_EPISODES), (best_by, by_task)

    def after(
        self, peak: Peak | None, window: ReturnWindow, batch: Batch, new: Weights, env_steps: int
    ) -> Peak | None:
        """The peak, once the window has taken in the batch that led to a `new` version."""
        if len(batch.episodes) and window.number >= self._least:
            figures = self._figures(window.recent(self._least))
            found = rank(figures, *self._rule)
            if peak is None or found >= peak.rank:
                acted = min(item.version for item in batch.fresh)
                weights = self._versions[max(acted - self._versions[0].version, 0)]
                peak = Peak(weights, env_steps, figures["mean_return"], found)
        self._versions = [*self._versions[1 - _VERSIONS :], new]
        return peak

    def _figures(self, returns: Returns) -> dict[str, Any]:
        best_by, by_task = self._rule
        figures = {"mean_return": returns.mean, "task_return": by_task and returns.task_mean}
        return figures | (
            {"mean_length": returns.mean_length, "info": returns.info} if best_by else {}
        )
