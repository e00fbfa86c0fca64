"""What a run has achieved and counted. It is part of every checkpoint."""

from typing import Any, Literal

import msgspec

from ...actors.envs.pace import Pace
from ...actors.envs.task import Task
from ...actors.status import ActorUsage
from ...learner.loop import LearnerTime
from ...policy.weights import Weights
from ...replay.roles import EnvCall
from .milestones import Milestone, thinned
from .objective import Rank
from .peak import Peak
from .pool import Pool
from .returns import MIN_EPISODES, ReturnWindow
from .scores import Score, Verdict

# A possible lead is worth a check on new episodes. A clear one counts even without.
Lead = Literal["none", "possible", "clear"]


class SampleCounts(msgspec.Struct, frozen=True):
    """What became of the steps that the actors sent."""

    sent: int = 0
    trained: int = 0
    dropped: int = 0
    unconsumed: int = 0
    lost: int = 0


class Rated(msgspec.Struct, frozen=True):
    """A version that later ones are rated against."""

    weights: Weights
    rating: float


class Progress(msgspec.Struct):
    """The run's returns, time and samples so far. `Tracker` writes it."""

    window: ReturnWindow = msgspec.field(default_factory=lambda: ReturnWindow(MIN_EPISODES))
    milestones: list[Milestone] = msgspec.field(default_factory=list)
    episodes: int = 0
    train_seconds: float = 0.0
    target: float | None = None
    steps_to_target: int | None = None
    seconds_to_target: float | None = None
    samples: SampleCounts = SampleCounts()
    peak: Peak | None = None
    longest: float = 0.0  # the highest mean length that the episodes have had
    lowest: float | None = None  # their lowest mean return
    has_rare_rewards: bool = False  # huge ones, which an evaluation would seldom meet
    stopped_seconds: float = 0.0  # the training time at which it last stopped, waits included
    # The seconds over which the machine was watched, and the core-seconds that others took.
    watched_seconds: float = 0.0
    taken_seconds: float = 0.0
    jobs: int = 1
    max_depth: int = 0
    # Each actor's `Snapshot`, as last trained on, in msgpack.
    snapshots: dict[int, bytes] = msgspec.field(default_factory=dict)

    def start(self, weights: Weights, environments: int) -> None:
        """Begin the returns and the milestones anew, with these first weights."""
        self.window = ReturnWindow(max(MIN_EPISODES, environments))
        self.milestones = thinned([Milestone(weights, 0, None)])


class ActorHistory(msgspec.Struct):
    """The actors' work, restarts and pace so far. `Supervisor` writes it."""

    usage: ActorUsage = msgspec.field(default_factory=ActorUsage)
    hosts: dict[str, int] = msgspec.field(default_factory=dict)  # steps collected on each
    recoveries: int = 0  # of the server and the queue
    restarts: dict[int, int] = msgspec.field(default_factory=dict)  # by actor
    pace: Pace | None = None  # of all their copies, if it is measured
    are_translated: bool = False  # all their environments, in their last rollouts


class EvaluationHistory(msgspec.Struct):
    """What the periodic evaluations have found so far. `PeriodicEvaluator` writes it."""

    last: Score | None = None
    leader: Score | None = None  # the highest, which is partly the luckiest
    leader_weights: Weights | None = None
    # The rank of each episode of those two evaluations.
    last_ranks: list[Rank] = msgspec.field(default_factory=list)
    leader_ranks: list[Rank] = msgspec.field(default_factory=list)
    lead: Lead = "none"  # of the leader over the last
    outdated: bool = False  # the leader was scored on another task, and is yet to be scored on this
    rated: list[Rated] = msgspec.field(default_factory=list)  # the latest, under self-play
    history: list[Score] = msgspec.field(default_factory=list)  # thinned as it grows


class Check(msgspec.Struct):
    """The result of playing an earlier version and the last on new episodes, from `check_best`."""

    verdict: Verdict | None = None


class Requests(msgspec.Struct):
    """What `on_update` has asked for. `RunHandle` writes it."""

    calls: list[EnvCall] = msgspec.field(default_factory=list)
    logged: dict[str, float] = msgspec.field(default_factory=dict)  # the latest of each name


class Change(msgspec.Struct, frozen=True):
    """What one resume changed. Each option has its `old` and its `new` value."""

    env_steps: int
    options: dict[str, dict[str, Any]]


class Asked(msgspec.Struct, frozen=True):
    """The names of the options that the user has set. An unsized run may yet choose the rest."""

    options: tuple[str, ...] = ()
    preset: str | None = None


class Resumes(msgspec.Struct):
    """What a resume must know of the run and of earlier resumes. `resuming.py` writes it."""

    task: str | None = None  # the fingerprint of the task that the scores are of
    behaviour: str | None = None  # the hash of those parts of it that can change its steps
    changes: list[Change] = msgspec.field(default_factory=list)
    past_target: bool = False  # it had met its target, and was asked to train on
    emptied_at: int = 0  # the step at which the replay buffer began anew, with a new warm-up
    adds_copies: bool = False  # the user has left their number to the run
    asked: Asked = Asked()

    def stops_at(self, target_return: float | None) -> bool:
        """Whether reaching the target in its config ends the run."""
        return target_return is not None and not self.past_target

    def is_of(self, task: Task) -> bool:
        """Whether the run's steps are of this task. True also if the run recorded no task."""
        return self.task in (None, task.fingerprint) or self.behaviour == task.behaviour


class Counters(msgspec.Struct, frozen=True):
    """The counters of the whole run, over all its resumes. Each part has one writer."""

    progress: Progress
    actors: ActorHistory = msgspec.field(default_factory=ActorHistory)
    evaluations: EvaluationHistory = msgspec.field(default_factory=EvaluationHistory)
    check: Check = msgspec.field(default_factory=Check)
    learner_time: LearnerTime = msgspec.field(default_factory=LearnerTime)  # by the `Stopwatch`
    requests: Requests = msgspec.field(default_factory=Requests)
    resumes: Resumes = msgspec.field(default_factory=Resumes)
    pool: Pool = msgspec.field(default_factory=Pool)  # by the learner's loop, as it publishes

    @classmethod
    def first(cls, task: Task) -> "Counters":
        """The counters of a new run."""
        return cls(Progress(), resumes=Resumes(task.fingerprint, task.behaviour))
