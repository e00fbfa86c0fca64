"""What a run has achieved and counted. It is part of every checkpoint."""

from typing import NamedTuple

import msgspec

from ..actors.actor import Effort
from ..learner.intake import LearnerTime
from ..policy.arrays import Doubles
from ..policy.weights import Weights
from ..replay.trajectory import Snapshot
from .milestones import Milestone

MIN_EPISODES = 100


class Episodes(NamedTuple):
    """The returns of the episodes that ended in one batch."""

    number: int
    total: float
    low: float
    high: float


class ReturnWindow(msgspec.Struct):
    """The fewest recent whole batches that hold `least` episodes.

    The last 100 episodes alone would flatter: of many environments, the last to finish are
    those that lasted longest.
    """

    least: int
    batches: list[Episodes] = msgspec.field(default_factory=list)
    number: int = 0

    def add(self, returns: Doubles) -> None:
        """Take in one batch's finished episodes."""
        if values := returns.tolist():
            self.batches.append(Episodes(len(values), sum(values), min(values), max(values)))
            self.number += len(values)
            while self.number - self.batches[0].number >= self.least:
                self.number -= self.batches.pop(0).number

    @property
    def full(self) -> bool:
        """Whether the mean rests on enough episodes to call a task solved."""
        return self.number >= self.least

    @property
    def mean(self) -> float | None:
        """The mean return, or None before any episode has ended."""
        return sum(batch.total for batch in self.batches) / self.number if self.number else None


class Samples(msgspec.Struct, frozen=True):
    """What became of the steps that the actors sent."""

    sent: int = 0
    trained: int = 0
    dropped: int = 0
    unconsumed: int = 0
    lost: int = 0


class Score(msgspec.Struct, frozen=True):
    """An evaluation during training."""

    env_steps: int
    mean_return: float


class Tally(msgspec.Struct):
    """Counters of the whole run, over all its resumes."""

    window: ReturnWindow
    milestones: list[Milestone]
    episodes: int = 0
    train_seconds: float = 0.0
    target: float | None = None
    steps_to_target: int | None = None
    seconds_to_target: float | None = None
    samples: Samples = Samples()
    max_depth: int = 0
    effort: Effort = msgspec.field(default_factory=Effort)
    learner_time: LearnerTime = msgspec.field(default_factory=LearnerTime)
    hosts: dict[str, int] = msgspec.field(default_factory=dict)  # steps collected on each
    recoveries: int = 0  # of the server and the queue
    restarts: dict[int, int] = msgspec.field(default_factory=dict)  # by actor
    actors: dict[int, Snapshot] = msgspec.field(default_factory=dict)  # as last trained on
    last_score: Score | None = None
    best_score: Score | None = None
    best_weights: Weights | None = None
