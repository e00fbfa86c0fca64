"""The records of a bench's results, which `bench.json` stores."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from ...actors.envs.pace import Pace
from ...core.files import load_json_record
from ...trainer.progress.objective import Objective
from ...trainer.progress.paired import Paired
from ..migrations import BENCH_FORMAT
from .differences import Difference
from .estimates import Estimate, Spread

# The prefix of a figure that is an entry of the environment's `info`.
INFO = "info/"
_Name = Annotated[str, msgspec.Meta(pattern="^[a-z0-9_.-]*$")]
Figures = dict[str, float | None]
Curve = list[tuple[int, float, float]]  # steps, seconds, mean return


class Trial(msgspec.Struct, frozen=True):
    """One run of a bench that has finished or, with an `error` and no figures, failed.

    Its figure `final_score` is None if that is unknown, as when an episode had to be cut.
    """

    label: str
    seed: int
    figures: Figures
    curve: Curve
    error: str | None = None
    diverged: bool = False  # its numbers became infinite, for which its setting is to blame
    evaluations: Curve = []  # those made during training

    @property
    def is_unconfirmed(self) -> bool:
        """Whether the run ended at the target with too few episodes to say when it got there."""
        return bool(self.figures.get("unconfirmed"))

    @property
    def is_evidence(self) -> bool:
        """Whether the run says anything about its setting. A failure from outside does not."""
        return self.diverged or not self.error

    @property
    def baseline_pair(self) -> tuple[float, float] | None:
        """The run's score and the baseline's, on the same episodes or else taking turns."""
        ours = self.figures.get("score_in_turns", self.figures.get("final_score"))
        theirs = self.figures.get("baseline_score")
        return None if ours is None or theirs is None else (ours, theirs)


class Row(msgspec.Struct, frozen=True):
    """A line of the bench's table: the runs of one setting, taken together."""

    label: str
    config: dict[str, Any]
    runs: int
    solved: int
    figures: dict[str, Estimate]

    @property
    def is_too_short(self) -> bool:
        """Whether the runs ended before their first update, so that their speed is unknown."""
        return bool(self.figures) and not self.median("steps_per_second")

    def median(self, figure: str) -> float:
        """The median of a figure, or 0 if it is unknown."""
        return self.figures[figure].median or 0.0

    def medians(self, group: str) -> dict[str, Any]:
        """The medians of the figures that are named GROUP_PART, by their part."""
        pairs = ((name.partition("_"), found.median) for name, found in self.figures.items())
        return {part: median for (first, _, part), median in pairs if first == group}


class Comparison(msgspec.Struct, frozen=True):
    """The verdict on several settings, with their figures and the tests between them."""

    verdict: str
    leader: str
    winner: str | None  # the leader, if it is better than every other
    score: float | None  # the target, to which steps and seconds are counted
    settings: dict[str, dict[str, Spread]]
    differences: list[Difference]


class Baseline(msgspec.Struct, frozen=True):
    """The player that the settings are held against, on the episodes of each final score."""

    name: str
    code: str  # a hash of its weights or its source
    score: float | None = None  # None also where the settings' environments differ
    scores: dict[str, float] = {}  # in each setting's environment
    differences: dict[str, Paired] = {}  # of each setting, over its seeds


class Results(msgspec.Struct, kw_only=True):
    """A bench, whole or as far as it got. Its settings are called `variants` in the file."""

    format: int = BENCH_FORMAT.version
    kind: str
    env: str
    stepped: str  # compiled or Gymnasium
    simulated: str | None
    target_return: float | None
    command: str
    machine: dict[str, Any]
    planned_runs: int
    variants: dict[str, dict[str, Any]] = {}  # each setting's config, by its label
    tasks: dict[str, dict[str, str]] = {}  # hashes of each setting's code; empty if not recorded
    folders: dict[str, _Name] = {}  # its runs are runs/NAME-seedN; empty if it cannot go on
    paces: dict[str, Pace | None] = {}  # the measurements that size its runs
    scores_repeat: bool = True  # False: a release that played other episodes has scored some runs
    scored_by: str = "mean_return"  # the return that scores and curves are of
    target_of: str = "mean_return"  # the return that is held against the target
    comparison: Comparison | None = None
    baseline: Baseline | None = None
    best_run: str | None = None  # the leader's run with the highest score, as a relative path
    findings: list[str] = []
    rows: list[Row] = []
    trials: list[Trial] = []

    def trials_of(self, label: str) -> list[Trial]:
        """The runs of one setting."""
        return [trial for trial in self.trials if trial.label == label]

    def values(self, label: str, figure: str) -> list[float | None]:
        """A figure of each of a setting's runs, leaving out unknown times to the target."""
        trials = (trial for trial in self.trials_of(label) if trial.is_evidence)
        is_time = figure.endswith("_to_target")
        return [t.figures.get(figure) for t in trials if not (is_time and t.is_unconfirmed)]

    @property
    def timed_rows(self) -> list[Row]:
        """The rows whose speed is known, or all rows if there are no such."""
        return [row for row in self.rows if not row.is_too_short] or self.rows

    @property
    def objective(self) -> Objective:
        """What the runs are judged by. All settings share its data and its opponent."""
        return Objective.of(next(iter(self.variants.values()), {}))

    @property
    def target_on_curves(self) -> float | None:
        """The target to draw on the curves, unless it is held against another return."""
        return self.target_return if self.scored_by == self.target_of else None


def read_results(path: Path) -> Results:
    """Read a `bench.json` of any release."""
    return load_json_record(path, Results, BENCH_FORMAT)
