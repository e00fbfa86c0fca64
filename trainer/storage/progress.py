"""What a run has achieved and counted. It is part of every checkpoint."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from ...actors.status import ActorUsage
from ...core.arrays import Doubles
from ...learner.loop import LearnerTime
from ...policy.weights import Weights
from ...replay.roles import EnvCall
from .milestones import Milestone, thinned

MIN_EPISODES = 100


class Episodes(NamedTuple):
    """The episodes that ended in one batch."""

    number: int
    total: float
    low: float
    high: float
    lengths: float | None = None  # their sum
    info: Mapping[str, tuple[float, int]] = {}  # each key's sum, and the episodes that had it


class ReturnWindow(msgspec.Struct):
    """The fewest recent whole batches that hold `least` episodes.

    The last 100 episodes alone would flatter: of many environments, the last to finish are
    those that lasted longest.
    """

    least: int
    batches: list[Episodes] = msgspec.field(default_factory=list)
    number: int = 0

    def add(self, episodes: Doubles, keys: Sequence[str]) -> None:
        """Take in one batch's table of finished episodes, whose last columns have these keys."""
        if len(episodes):
            values, lengths, *others = episodes.T.tolist()
            known = (list(filter(math.isfinite, column)) for column in others)
            info = {key: (sum(had), len(had)) for key, had in zip(keys, known, strict=True) if had}
            returns = sum(values), min(values), max(values)
            self.batches.append(Episodes(len(values), *returns, sum(lengths), info))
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

    @property
    def mean_length(self) -> float | None:
        """Of the same episodes, leaving out those that the first release counted."""
        known = [(batch.lengths, batch.number) for batch in self.batches if batch.lengths]
        return _mean(known) if known else None

    @property
    def info(self) -> dict[str, float]:
        """Each key's mean over those of the episodes that had it."""
        keys = dict.fromkeys(key for batch in self.batches for key in batch.info)
        return {k: _mean([b.info[k] for b in self.batches if k in b.info]) for k in keys}


def _mean(parts: Sequence[tuple[float, int]]) -> float:
    return sum(total for total, _ in parts) / sum(count for _, count in parts)


class Samples(msgspec.Struct, frozen=True):
    """What became of the steps that the actors sent."""

    sent: int = 0
    trained: int = 0
    dropped: int = 0
    unconsumed: int = 0
    lost: int = 0


class Score(msgspec.Struct, frozen=True, omit_defaults=True):
    """An evaluation during training."""

    env_steps: int
    mean_return: float
    mean_length: float | None = None
    info: dict[str, float] = msgspec.field(default_factory=dict)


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
    # Each actor's `Snapshot`, as last trained on, in msgpack.
    snapshots: dict[int, bytes] = msgspec.field(default_factory=dict)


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


class Requests(msgspec.Struct):
    """What `on_update` has asked for. `RunHandle` writes it."""

    calls: list[EnvCall] = msgspec.field(default_factory=list)
    logged: dict[str, float] = msgspec.field(default_factory=dict)  # the latest of each name


class Counters(msgspec.Struct, frozen=True):
    """Those of the whole run, over all its resumes. Each part has one writer."""

    progress: Progress
    actors: ActorHistory = msgspec.field(default_factory=ActorHistory)
    evaluations: Evaluations = msgspec.field(default_factory=Evaluations)
    learner_time: LearnerTime = msgspec.field(default_factory=LearnerTime)  # by the `Stopwatch`
    requests: Requests = msgspec.field(default_factory=Requests)

    @classmethod
    def first(cls, weights: Weights, environments: int) -> "Counters":
        """Those of a new run."""
        window = ReturnWindow(max(MIN_EPISODES, environments))
        return cls(Progress(window, thinned([Milestone(weights, 0, None)])))
