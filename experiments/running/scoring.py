"""What an experiment measures of a finished run: its figures, its final score and its curves."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from ...core.errors import InputError, RunError, explained
from ...trainer.diagnostics.forecast import Saturation, shares
from ...trainer.planning.plan import Plan
from ...trainer.playing.evaluation import Measurement, measure
from ...trainer.playing.request import Playing
from ...trainer.playing.setup import PlaySetup, as_met_by
from ...trainer.progress.objective import Rewards, comparable_return
from ...trainer.progress.records import Summary
from ...trainer.storage.folder import RunFolder
from ...trainer.storage.metrics import REGULAR_VERSIONS
from ..analysis.results import INFO, Curve, Figures

_EPISODES, _GAMES = 32, 400  # of a final score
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


def scored_by(plans: Iterable[Plan]) -> str:
    """The key of the return by which runs of these plans can be compared."""
    return comparable_return([Rewards(p.task.fingerprint, p.task.reward_wrappers) for p in plans])


def final_score(plan: Plan, folder: RunFolder, seed: int, baseline: Any = None) -> Measurement:
    """Evaluate a run's last policy on the plan's environment, which no stored file chooses."""
    config, policy = plan.config, folder.policy()
    asked = Playing(episodes=_EPISODES, seed=seed, baseline=baseline)
    if against := plan.objective.against:
        asked = asked.model_copy(update={"episodes": _GAMES, "against": against})
    if set(policy.models) - {config.model}:
        raise InputError(f"{folder.path} holds another model than {config.model}.")
    return measure(PlaySetup(config, as_met_by(policy, plan.evaluated), policy), asked)


@contextlib.contextmanager
def scoring_errors() -> Iterator[None]:
    """Turn whatever the environment raises while it is scored into a failure of the run."""
    try:
        yield
    except Exception as error:
        raise RunError(f"Scoring the run failed: {explained(error)}") from error


def final_figures(found: Measurement, key: str) -> Figures:
    """The figures of a final score, by the return `key`. With a cut episode it is unknown."""
    score, verdict = found.score, found.verdict
    if score.cut_episodes:
        return {"final_score": None, "cut_episodes": score.cut_episodes}
    figures = {"final_score": getattr(score, key)} | {INFO + k: x for k, x in score.info.items()}
    if verdict and not (verdict.ours.cut_episodes or verdict.theirs.cut_episodes):
        figures["baseline_score"] = getattr(verdict.theirs, key)
        if verdict.same_episodes is False:
            figures["score_in_turns"] = getattr(verdict.ours, key)
    return figures


def curves_of(plan: Plan, folder: RunFolder, key: str) -> tuple[Curve, Curve]:
    """A run's learning curve, and the curve of its evaluations unless that is the same.

    The training curve has only the updates that get a metrics row on a machine of any speed.
    """
    evaluated = [(x.env_steps, at, getattr(x, key)) for x, at in folder.evaluations()]
    evaluated = [point for point in evaluated if point[2] is not None]
    if not plan.objective.training_counts:
        return evaluated, []
    rows = list(folder.metrics())
    rows = [row for row in rows[:-1] if row.updates in REGULAR_VERSIONS] + rows[-1:]
    points = ((row.env_steps, row.train_seconds, getattr(row, key)) for row in rows)
    return [point for point in points if point[2] is not None], evaluated


def training_figures(summary: Summary) -> Figures:
    """What an experiment keeps of a run's summary. Rates are None if it made no update."""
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
