"""One run of a bench, from its plan to its figures."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ...core.errors import DivergedError, RunError
from ...policy.rules import AnyPolicy
from ...trainer.diagnostics.forecast import Saturation, shares
from ...trainer.planning.plan import Plan
from ...trainer.progress.records import Summary
from ...trainer.storage.folder import RunFolder
from ...trainer.supervision.signals import Signals
from ..analysis.results import Figures, Trial
from ..running import resuming
from ..running.scoring import curves_of, final_figures, final_score, scoring_errors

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
    """All that it takes to train and measure one run, perhaps in another process."""

    label: str
    plan: Plan
    path: Path
    return_key: str  # the return that it is judged by
    is_scored: bool  # its last policy is played, for a final score
    baseline: AnyPolicy | None
    measure: Measure  # gives any further figures
    may_fail: bool  # a failure is recorded, and the bench goes on

    def run(self, signals: Signals) -> Trial:
        """Train the run, or what is left of it, and measure it."""
        plan, folder, config = self.plan, RunFolder(self.path), self.plan.config
        try:
            figures = _figures(resuming.finish(plan, folder, signals))
            with scoring_errors():
                if self.is_scored:
                    score = final_score(plan, folder, config.seed, self.baseline)
                    figures |= final_figures(score, self.return_key)
                figures |= self.measure(plan, folder, figures)
        except RunError as error:
            if not self.may_fail:
                raise
            return self.failed(error)
        curve, evaluations = curves_of(plan, folder, self.return_key)
        return Trial(self.label, config.seed, figures, curve, evaluations=evaluations)

    def failed(self, error: RunError) -> Trial:
        """The trial that stands for this run after an error."""
        cause, diverged = resuming.cause(error), isinstance(error, DivergedError)
        return Trial(self.label, self.plan.config.seed, {}, [], error=cause, diverged=diverged)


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
        figures |= {f"{role}_{part}": share for part, share in shares(times).items()}
    return figures
