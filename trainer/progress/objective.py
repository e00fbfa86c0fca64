"""What a run is judged by. Whatever ranks, draws or describes a run asks its objective."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from ..options.texts import arguments_text

ReturnKey = Literal["mean_return", "task_return"]
# The measure with its direction, and then the return, which breaks ties. Higher is better.
Rank = tuple[float, float]


class Measured(Protocol):
    """The figures of one episode, or the means of several."""

    @property
    def mean_return(self) -> float | None: ...
    @property
    def task_return(self) -> float | None: ...
    @property
    def mean_length(self) -> float | None: ...
    @property
    def info(self) -> Mapping[str, float | None]: ...


class Objective(msgspec.Struct, frozen=True, kw_only=True):
    """The figure that counts, and where it is measured."""

    measure: str  # a return, `rating`, `mean_length` or a key of `info`. It picks the best policy.
    direction: Literal["max", "min"]
    returns: ReturnKey  # the one that keeps its unit through the run
    against: str | None  # the opponent that a game's scores are against
    held_out: dict[str, Any]  # the arguments of the environment that scores are on
    label: str  # where its score comes from

    @classmethod
    def of(cls, options: Mapping[str, Any], reward_wrappers: Iterable[str] = ()) -> "Objective":
        """The objective of a run with these options, whose rewards these wrappers change."""
        returns: ReturnKey = "task_return" if rewards_drift(reward_wrappers) else "mean_return"
        against = "random" if options.get("self_play") else None  # against itself, all score alike
        held_out = dict(options.get("eval_env_args") or {})
        key, _, end = (options.get("best_by") or "").partition(":")
        return cls(
            measure=returns if key == "mean_return" else key or ("rating" if against else returns),
            direction="min" if end == "min" else "max",
            returns=returns,
            against=against,
            held_out=held_out,
            label="against random" if against else "held out" if held_out else "training",
        )

    @property
    def by_evaluation(self) -> bool:
        """Whether the run's score is that of its evaluations, and not its return in training."""
        return bool(self.against or self.held_out)

    @property
    def training_counts(self) -> bool:
        """Whether the return in training shows progress, which under self-play it does not."""
        return not self.against

    @property
    def data(self) -> str:
        """The data that evaluations are played on, in words."""
        arguments = arguments_text(self.held_out)
        return f"held-out data ({arguments})" if self.held_out else "training data"

    @property
    def where(self) -> str:
        """The data and the opponent of evaluations, in words."""
        return f"on {self.data}" + (" against a random player" if self.against else "")

    def return_of(self, figures: Measured) -> float | None:
        """The return that counts, or the wrapped one if the task's own is unknown."""
        own = figures.task_return if self.returns == "task_return" else None
        return figures.mean_return if own is None else own

    def rank(self, figures: Measured, rating: float | None = None) -> Rank:
        """A sort key, higher for better figures. Any that lack the measure come last."""
        total = self.return_of(figures) or 0.0
        if self.measure == self.returns and self.direction == "max":
            return 0.0, total
        known = {self.returns: total, "mean_length": figures.mean_length, **figures.info}
        value = rating if self.measure == "rating" and self.against else known.get(self.measure)
        if value is None:
            return -math.inf, total
        return -value if self.direction == "min" else value, total

    def deciding(
        self, ours: Sequence[Rank], theirs: Sequence[Rank]
    ) -> tuple[str, list[float], list[float]]:
        """The name of the figure that separates two players, and each one's values by episode.

        That is the measure or, if it is equal in all their episodes, the return.
        """
        pairs = list(zip(ours, theirs, strict=True))
        known = [(a[0], b[0]) for a, b in pairs if math.isfinite(a[0] + b[0])]
        if any(a != b for a, b in known):
            return self.measure, [a for a, _ in known], [b for _, b in known]
        return self.returns, [a[1] for a in ours], [b[1] for b in theirs]


def rewards_drift(reward_wrappers: Iterable[str]) -> bool:
    """Whether rewards are scaled by running statistics, so that no two scores share a unit."""
    return any("NormalizeReward" in name for name in reward_wrappers)


class Rewards(NamedTuple):
    """What decides the unit of a run's returns."""

    task: object  # equal for runs of one task under the same wrappers
    wrappers: Sequence[str]  # those whose class says that they change rewards


def comparable_return(runs: Sequence[Rewards]) -> ReturnKey:
    """The return by which these runs can be compared.

    Wrappers that all share are part of the task, and may be what defines its goal.
    """
    alike = all(run.task == runs[0].task and not rewards_drift(run.wrappers) for run in runs)
    return "mean_return" if alike else "task_return"
