"""The records that a run reports: its metrics rows and its summary. Users get them as dicts.

A field has a default if an earlier release did not write it.
"""

import functools
from typing import Any, Literal

import msgspec

from ...actors.envs.pace import Pace
from ...learner.algorithm import algorithm_named
from ...learner.settings import AlgorithmName
from ...learner.staleness import StalenessSummary
from ..diagnostics.forecast import Saturation, Times, Usage
from .counters import Change, SampleCounts
from .objective import Objective
from .scores import Score, Verdict

Status = Literal["running", "finished", "interrupted", "failed"]


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    """The figures that a metrics row and the summary share."""

    simulated: str | None
    env_steps: int
    updates: int
    gradient_steps: int
    episodes: int
    train_seconds: float
    recent_episodes: int | None = None  # how many episodes the next five fields cover
    mean_return: float | None
    task_return: float | None = None
    mean_length: float | None = None
    agents: dict[str, float | None] = {}  # of a game: each one's mean return
    info: dict[str, float | None] = {}
    logged: dict[str, float | None] = {}
    steps_to_target: int | None = None
    seconds_to_target: float | None = None
    last_eval: Score | None
    actor_restarts: int
    collected_steps: int
    time: Times


class Row(Figures, frozen=True, kw_only=True):
    """A line of metrics.jsonl. Its own figures cover the updates since the line before."""

    steps_per_second: float | None
    min_return: float | None
    max_return: float | None
    staleness_mean: float
    staleness_max: int
    replay_staleness: float | None = None
    queue_depth: int
    policy_loss: float | None
    value_loss: float | None
    entropy: float | None
    entropies: dict[str, float | None] = {}  # of each part of a Dict or a Tuple of actions
    kl: float | None = 0.0  # these two are terms of a clipped loss, and 0 under any other
    clip_fraction: float | None = 0.0
    explained_variance: float | None
    mean_rho: float | None
    grad_norm: float | None
    lr: float


def own_entries(algo: str) -> list[str]:
    """The entries of a metrics row that only this algorithm has."""
    algorithm = algorithm_named(algo)
    return [x for x in (*algorithm.terms, *algorithm.figures) if x not in Row.__struct_fields__]


@functools.cache
def row_type(algo: str) -> type[Row]:
    """A subclass of `Row` with the algorithm's own terms and figures."""
    fields = [(name, float | None, None) for name in own_entries(algo)]
    return msgspec.defstruct("Row", fields, bases=(Row,), kw_only=True)  # type: ignore[return-value]


class TaskSummary(msgspec.Struct, frozen=True):
    name: str | None = None
    fingerprint: str | None = None
    reward_wrappers: list[str] = []
    held_out: str | None = None  # the fingerprint of the task that it is evaluated on


class PeakSummary(msgspec.Struct, frozen=True):
    env_steps: int
    mean_return: float


class BestSummary(msgspec.Struct, frozen=True, omit_defaults=True):
    """The policy that `--best` takes."""

    env_steps: int
    check: Verdict | None  # an earlier version against the last, if they have met
    unchecked: int | None  # the steps of one that may be better, and that has not met it
    by_evidence: bool = True  # False: it was merely the highest of noisy scores


class ReplaySummary(msgspec.Struct, frozen=True):
    samples: int
    staleness: StalenessSummary


class QueueSummary(msgspec.Struct, frozen=True):
    capacity: int
    depth: int
    max_depth: int


class Summary(Figures, frozen=True, kw_only=True, tag_field="kind", tag="run"):
    """A run so far. summary.json is this, as of the last checkpoint."""

    format: int
    run: str
    status: Status
    diverged: bool = False
    env: str
    note: str = ""
    eval_env_args: dict[str, Any] = {}  # with which its evaluations are on held-out data
    task: TaskSummary = msgspec.field(default_factory=TaskSummary)
    changes: list[Change] = []
    native: bool
    algo: AlgorithmName
    mode: str
    engine: str
    actors: int
    envs_per_actor: int | None = None
    overlap: bool | None = None  # None unless it has separate Gymnasium environments
    model: str | None = None
    epochs: int | None = None
    pace: Pace | None = None
    hosts: dict[str, int]
    recoveries: int
    steps_per_second: float
    startup_seconds: float
    cores: int | None = None
    jobs: int = 1  # the most runs of an experiment that it shared the machine with, and itself
    cores_busy: float | None = None
    cores_taken: float | None = None
    saturation: Saturation | None = None
    target_return: float | None
    target_of: Literal["mean_return", "task_return"] = "mean_return"
    solved: bool
    objective: Objective
    best: BestSummary
    best_eval: Score | None
    peak: PeakSummary | None = None
    weights_sha256: str
    staleness: StalenessSummary
    replay: ReplaySummary
    queue: QueueSummary
    samples: SampleCounts

    def is_unconfirmed(self, latest: Figures) -> bool:
        """Whether the return is at the target, over too few episodes to count as solved."""
        mean, target = getattr(latest, self.target_of), self.target_return
        is_there = mean is not None and target is not None and mean >= target
        return bool(is_there and latest.steps_to_target is None and not self.solved)

    def usage(self) -> Usage | None:
        """The figures that advice on speed is based on. None until training has ended."""
        if not self.saturation:
            return None
        return msgspec.convert(self, Usage, from_attributes=True)


class CloneSummary(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag="clone"):
    """The summary.json of a policy that was cloned from a dataset."""

    format: int
    run: str
    status: Status
    dataset: str
    dataset_episodes: int
    dataset_steps: int
    dataset_return: float
    epochs: int
    train_seconds: float
    loss: float | None
    mean_return: float | None
    cut_episodes: int = 0
    normalized_score: float | None
    weights_sha256: str
