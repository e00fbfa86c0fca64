"""What a benchmark found. `bench.json` is this, as it stands."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from ...actors.envs.pace import Pace
from ...core.files import load_json_record
from ...trainer.progress.objective import Objective
from ...trainer.progress.paired import Paired
from ...trainer.storage.migrations import BENCH_FORMAT
from .differences import Difference
from .estimates import Estimate, Spread

# Before the name of a figure that is an entry of the environment's `info`.
INFO = "info/"
_Name = Annotated[str, msgspec.Meta(pattern="^[a-z0-9_.-]*$")]
Figures = dict[str, float | None]
Curve = list[tuple[int, float, float]]  # steps, seconds, mean return


class Trial(msgspec.Struct, frozen=True):
    """One run that has finished or, with an `error` and no figures, failed.

    Its `final_score` is None if that is unknown, as when an episode had to be cut.
    """

    label: str
    seed: int
    figures: Figures
    curve: Curve
    error: str | None = None
    diverged: bool = False  # the failure is its setting's own
    evaluations: Curve = []  # the periodic ones

    @property
    def is_unconfirmed(self) -> bool:
        """Whether it ended at the target with too few episodes, so its time there is unknown."""
        return bool(self.figures.get("unconfirmed"))

    @property
    def counts(self) -> bool:
        """Whether it says anything of its setting. A failure from outside does not."""
        return self.diverged or not self.error


class Row(msgspec.Struct, frozen=True):
    """The runs of one variant, taken together."""

    label: str
    config: dict[str, Any]
    runs: int
    solved: int
    figures: dict[str, Estimate]

    @property
    def too_short(self) -> bool:
        """Whether its time was up before its first update, so that its speed is unknown."""
        return bool(self.figures) and not self.figures["steps_per_second"].median


class Comparison(msgspec.Struct, frozen=True):
    """Settings against each other."""

    verdict: str
    leader: str
    winner: str | None  # the leader, if it is better than every other
    score: float | None  # to which the steps and the seconds are counted
    settings: dict[str, dict[str, Spread]]
    differences: list[Difference]


class Baseline(msgspec.Struct, frozen=True):
    """What the settings are held against. It has played the episodes of each final score."""

    name: str
    code: str  # a hash of it
    score: float | None = None  # None also where the settings' environments differ
    scores: dict[str, float] = {}  # in each setting's environment
    differences: dict[str, Paired] = {}  # of each setting, over its seeds


class Results(msgspec.Struct, kw_only=True):
    """A benchmark, whole or as far as it got."""

    format: int = BENCH_FORMAT.version
    kind: str
    env: str
    stepped: str  # compiled or Gymnasium
    simulated: str | None
    target_return: float | None
    command: str
    machine: dict[str, Any]
    planned_runs: int
    variants: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)  # their configs
    tasks: dict[str, dict[str, str]] = msgspec.field(default_factory=dict)  # hashes of their code
    folders: dict[str, _Name] = msgspec.field(default_factory=dict)  # in runs/, before the seed
    paces: dict[str, Pace | None] = msgspec.field(default_factory=dict)  # that size its runs
    scores_repeat: bool = True  # False: a release that played other episodes has scored some runs
    scored_by: str = "mean_return"  # the return that scores and curves are of
    target_of: str = "mean_return"  # the one that is held against the target
    comparison: Comparison | None = None
    baseline: Baseline | None = None
    best_run: str | None = None  # the leader's with the highest final score, within the folder
    findings: list[str] = msgspec.field(default_factory=list)
    rows: list[Row] = msgspec.field(default_factory=list)
    trials: list[Trial] = msgspec.field(default_factory=list)

    def values(self, label: str, figure: str) -> list[float | None]:
        """One figure of each of a variant's runs. An unknown time to the target is no "never"."""
        trials = (trial for trial in self.trials if trial.label == label and trial.counts)
        is_time = figure.endswith("_to_target")
        return [t.figures.get(figure) for t in trials if not (is_time and t.is_unconfirmed)]

    @property
    def timed_rows(self) -> list[Row]:
        """Those that have a speed, or all if none has."""
        return [row for row in self.rows if not row.too_short] or self.rows

    @property
    def objective(self) -> Objective:
        """Its data and its opponent are those of all settings. Scores are of `scored_by`."""
        return Objective.of(next(iter(self.variants.values()), {}))

    @property
    def target_on_curves(self) -> float | None:
        """The target, unless it is held against another return than the curves show."""
        return self.target_return if self.scored_by == self.target_of else None


def read_results(path: Path) -> Results:
    """A stored `bench.json`."""
    return load_json_record(path, Results, BENCH_FORMAT)
