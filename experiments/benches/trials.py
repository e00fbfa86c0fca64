"""One run of a bench, from its plan to its figures."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ...core.errors import DivergedError, RunError
from ...policy.rules import AnyPolicy
from ...trainer.diagnostics.forecast import Saturation
from ...trainer.display import share
from ...trainer.planning.plan import Plan
from ...trainer.progress.records import Summary
from ...trainer.storage.folder import RunFolder
from ...trainer.supervision.signals import Signals
from ..analysis.results import Figures, Trial
from ..running import resuming
from ..running.scoring import curves_of, final_figures, final_score, scoring

Measure = Callable[[Plan, RunFolder, Figures], Figures]

_FROM_SUMMARY = (
    "steps_per_second",
    "env_steps",
    "train_seconds",
    "steps_to_target",
    "seconds_to_target",
    "mean_return",
    "cores",
    "cores_busy",
    "cores_taken",
)


class TrialRun(NamedTuple):
    """All that its job needs, which may be in another process."""

    label: str
    plan: Plan
    path: Path
    key: str  # of the return that it is judged by
    scored: bool
    baseline: AnyPolicy | None
    measure: Measure
    may_fail: bool  # the bench then goes on

    def trial(self, signals: Signals) -> Trial:
        """Train it, or what is left of it, and measure it."""
        plan, folder, config = self.plan, RunFolder(self.path), self.plan.config
        try:
            figures = _figures(resuming.finish(plan, folder, signals))
            with scoring():
                if self.scored:
                    score = final_score(plan, folder, config.seed, self.baseline)
                    figures |= final_figures(score, self.key)
                figures |= self.measure(plan, folder, figures)
        except RunError as error:
            if not self.may_fail:
                raise
            return self.failed(error)
        curve, evaluations = curves_of(plan, folder, self.key)
        return Trial(self.label, config.seed, figures, curve, evaluations=evaluations)

    def failed(self, error: RunError) -> Trial:
        """What stands for it then."""
        diverged = isinstance(error, DivergedError)
        return Trial(self.label, self.plan.config.seed, {}, [], resuming.cause(error), diverged)


def _figures(summary: Summary) -> Figures:
    figures = {name: getattr(summary, name) for name in _FROM_SUMMARY} | {"jobs": summary.jobs}
    rates = {
        "steps_per_second": summary.steps_per_second,
        "collected_per_second": summary.collected_steps / (summary.train_seconds or 1),
        "staleness_mean": summary.staleness.mean,
        "staleness_max": summary.staleness.max,
        "dropped_share": summary.samples.dropped / (summary.samples.sent or 1),
    }
    figures |= rates if summary.updates else dict.fromkeys(rates)  # no batch came in time
    if summary.is_unconfirmed(summary):
        figures["unconfirmed"] = 1
    for name in Saturation.__struct_fields__:
        figures[f"saturation_{name}"] = getattr(summary.saturation, name, None)
    for role, times in summary.time.items():
        figures |= {f"{role}_{part}": share(times, part) for part in times}
    return figures
