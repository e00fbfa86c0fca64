"""What a run has achieved and counted. It is part of every checkpoint."""

from typing import NamedTuple

import msgspec

from ...actors.status import ActorUsage
from ...core.arrays import Doubles
from ...learner.loop import LearnerTime
from ...policy.weights import Weights
from ...replay.trajectory import Snapshot
from .milestones import Milestone, thinned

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


class Progress(msgspec.Struct):
    """What the batches so far have brought. `RunRecorder` writes it."""

    window: ReturnWindow
    milestones: list[Milestone]
    episodes: int = 0
    train_seconds: float = 0.0
    target: float | None = None
    steps_to_target: int | None = None
    seconds_to_target: float | None = None
    samples: Samples = Samples()
    max_depth: int = 0
    # Of each actor, as last trained on.
    snapshots: dict[int, Snapshot] = msgspec.field(default_factory=dict)


class ActorHistory(msgspec.Struct):
    """What the actors have done and suffered. `Supervisor` writes it."""

    usage: ActorUsage = msgspec.field(default_factory=ActorUsage)
    hosts: dict[str, int] = msgspec.field(default_factory=dict)  # steps collected on each
    recoveries: int = 0  # of the server and the queue
    restarts: dict[int, int] = msgspec.field(default_factory=dict)  # by actor


class Evaluations(msgspec.Struct):
    """The scores during training. `PeriodicEvaluator` writes it."""

    last: Score | None = None
    best: Score | None = None
    best_weights: Weights | None = None


class Counters(msgspec.Struct, frozen=True):
    """Those of the whole run, over all its resumes. Each part has one writer."""

    progress: Progress
    actors: ActorHistory = msgspec.field(default_factory=ActorHistory)
    evaluations: Evaluations = msgspec.field(default_factory=Evaluations)
    learner_time: LearnerTime = msgspec.field(default_factory=LearnerTime)  # by the `Stopwatch`

    @classmethod
    def first(cls, weights: Weights, environments: int) -> "Counters":
        """Those of a new run."""
        window = ReturnWindow(max(MIN_EPISODES, environments))
        return cls(Progress(window, thinned([Milestone(weights, 0, None)])))
