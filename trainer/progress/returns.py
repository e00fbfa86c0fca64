"""The returns of a run's latest training episodes, and whether they meet its target."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from ...core.arrays import Doubles

# The evidence that "solved" needs.
MIN_EPISODES = 100
# Episodes that ended before this last share of the steps were played by another policy.
_RECENT_SHARE = 0.1


class Target(NamedTuple):
    """A mean return that counts as solved, and the returns that must reach it."""

    value: float
    of_task: bool = False  # those beneath all wrappers, in episodes that no wrapper ended early
    of_wrapped: bool = True


class Episodes(NamedTuple):
    """The episodes that ended in one batch."""

    number: int
    total: float
    low: float
    high: float
    lengths: float | None = None  # their sum
    info: Mapping[str, tuple[float, int]] = {}  # each key's sum, and the episodes that had it
    env_steps: int = 0  # of the run, with that batch
    task_total: float = math.nan  # beneath all wrappers, if that is known
    whole: bool = True  # no wrapper ended one of them before the task did
    agents: Mapping[str, float] = {}  # the sum of each one's returns

    @classmethod
    def of(
        cls, table: Doubles, keys: Sequence[str], env_steps: int, agents: Sequence[str] = ()
    ) -> "Episodes":
        """Sum up a table with a row for each episode and columns for these `keys` and `agents`."""
        returns, lengths, *figures = table.T.tolist()
        totals = {agent: sum(figures.pop(len(keys))) for agent in agents}
        known = (list(filter(math.isfinite, column)) for column in figures)
        info = {key: (sum(had), len(had)) for key, had in zip(keys, known, strict=False) if had}
        task_returns, whole = figures[len(keys) :] or (returns, [])
        return cls(
            len(returns),
            total=sum(returns),
            low=min(returns),
            high=max(returns),
            lengths=sum(lengths),
            info=info,
            env_steps=env_steps,
            task_total=sum(task_returns),
            whole=all(whole),
            agents=totals,
        )


class Returns:
    """The figures of some batches' episodes. Each is None while no episode has ended."""

    def __init__(self, batches: Sequence[Episodes]) -> None:
        self.batches, self.number = batches, sum(batch.number for batch in batches)

    @functools.cached_property
    def mean_return(self) -> float | None:
        """The mean return."""
        return _mean([(batch.total, batch.number) for batch in self.batches])

    @property
    def task_return(self) -> float | None:
        """The mean return beneath all wrappers."""
        mean = _mean([(batch.task_total, batch.number) for batch in self.batches])
        return mean if mean is not None and math.isfinite(mean) else None

    @property
    def error(self) -> float:
        """Roughly the standard error of the mean return, from the range of the episodes."""
        span = max(b.high for b in self.batches) - min(b.low for b in self.batches)
        return rough_error(span, self.number)

    @property
    def mean_length(self) -> float | None:
        """The mean length, over the batches that recorded their lengths."""
        return _mean([(batch.lengths, batch.number) for batch in self.batches if batch.lengths])

    @property
    def info(self) -> dict[str, float]:
        """Each key's mean over those of the episodes that had it."""
        keys = dict.fromkeys(key for batch in self.batches for key in batch.info)
        return {k: _mean([b.info[k] for b in self.batches if k in b.info]) or 0.0 for k in keys}

    @property
    def agents(self) -> dict[str, float]:
        """Each agent's mean return, in a game."""
        names = self.batches[-1].agents if self.batches else ()
        return {x: sum(b.agents.get(x, 0) for b in self.batches) / self.number for x in names}

    def reach(self, target: Target) -> bool:
        """Whether the means are at the target."""
        means = [self.mean_return] if target.of_wrapped else []
        if target.of_task:
            means.append(self.task_return if all(batch.whole for batch in self.batches) else None)
        return all(mean is not None and mean >= target.value for mean in means)


class ReturnWindow(msgspec.Struct):
    """The fewest recent whole batches that hold `least` episodes.

    The last 100 episodes alone would flatter: of many environments, the last to finish are
    those that lasted longest.
    """

    least: int
    batches: list[Episodes] = msgspec.field(default_factory=list)
    number: int = 0

    def add(self, batch: Episodes) -> None:
        """Take in the episodes of the newest batch."""
        self.batches.append(batch)
        self.number += batch.number
        while self.number - self.batches[0].number >= self.least:
            self.number -= self.batches.pop(0).number

    def recent(self, environments: int) -> Returns:
        """The latest episodes, which describe the present policy: at least one per environment."""
        first, number = len(self.batches), 0
        since = (1 - _RECENT_SHARE) * self.batches[-1].env_steps if self.batches else 0
        while first and (number < environments or self.batches[first - 1].env_steps >= since):
            first -= 1
            number += self.batches[first].number
        return Returns(self.batches[first:])

    def solves(self, target: Target, environments: int) -> bool:
        """Whether enough episodes are at the target, and the recent ones still are."""
        return (
            self.number >= self.least
            and Returns(self.batches).reach(target)
            and self.recent(environments).reach(target)
        )


def rough_error(span: float, episodes: int) -> float:
    """The standard error of a mean, with a quarter of the episodes' range as their spread."""
    return span / 4 / math.sqrt(max(episodes, 1))


def _mean(parts: Sequence[tuple[float, int]]) -> float | None:
    """The overall mean of some (sum, count) pairs, or None if there are none."""
    return sum(total for total, _ in parts) / sum(count for _, count in parts) if parts else None
