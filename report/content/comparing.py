"""Runs that were trained one by one, made fit for the comparison that benches use."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...experiments.analysis import evidence, verdict
from ...experiments.analysis.results import Comparison, Trial
from ...trainer.progress.objective import Objective, Rewards, comparable_return
from ...trainer.progress.returns import MIN_EPISODES
from .curves import Columns
from .run_record import RunRecord
from .settings import Setting, differing_options

_TASK_OPTIONS = ("env_args", "wrappers", "preprocess")


class Compared(NamedTuple):
    """A verdict on runs, and what a reader must know beside it."""

    comparison: Comparison
    scored_by: str  # the return that it rests on
    cautions: list[str]
    method: str  # what a final score is


def scored_by(runs: Sequence[RunRecord]) -> str:
    """The key of the return by which these runs can be compared."""
    return comparable_return([Rewards(_task(r), r.summary.task.reward_wrappers) for r in runs])


def are_comparable(runs: Sequence[RunRecord]) -> bool:
    """Whether all are of one kind of environment, and scored against the same opponent."""
    names = {run.summary.task.name for run in runs} - {None}
    return len({(run.summary.env, run.objective.against) for run in runs}) == 1 and len(names) < 2


def _shared_objective(runs: Sequence[RunRecord]) -> Objective:
    """Held-out data counts only if all have the same."""
    first = runs[0].objective
    is_shared = all(run.objective.held_out == first.held_out for run in runs)
    return first if is_shared else replace(first, held_out={})


def compared(settings: Sequence[Setting]) -> Compared:
    """By the returns of training, or by the last evaluations. A report evaluates nothing."""
    runs = [run for setting in settings for run in setting.runs]
    key, objective = scored_by(runs), _shared_objective(runs)
    held_out = bool(objective.held_out)
    stopped = [] if objective.by_evaluation else [r for r in runs if _stopped_at_target(r, key)]
    ceiling = min((_stop(run, key) for run in stopped), default=None)
    target = _shared_target(runs, key)
    trials = [
        _trial(setting.name, run, columns, key, ceiling, target is not None, objective)
        for setting in settings
        for run, columns in zip(setting.runs, setting.each, strict=True)
    ]

    tasks = {run.summary.task.fingerprint for run in runs} - {None}
    differing = set(differing_options(runs))
    same_task = "env_args" not in differing and (len(tasks) < 2 or "wrappers" in differing)
    caveat = verdict.caveat(
        key,
        wrapped=any(run.has_wrappers for run in runs),
        reward_wrappers=[name for run in runs for name in run.summary.task.reward_wrappers],
        same_task=len({run.summary.task.held_out for run in runs}) == 1 if held_out else same_task,
    )
    if ceiling is not None and not all(_stopped_at_target(run, key) for run in runs):
        caveat += f" Some runs stopped at {verdict.target_text(ceiling)}, so none counts for more."
    upto: verdict.Ground = "final_score" if held_out else "seconds_to_target"
    labels = [setting.name for setting in settings]
    found = verdict.compare(
        labels, trials, ceiling if target is None else target, caveat.strip(), upto
    )

    cautions = evidence.timing_cautions(trials)
    for diverged, fate in ((True, "diverged, and count as the worst"), (False, "are left out")):
        ended = (r for r in runs if r.status != "finished" and r.summary.diverged == diverged)
        if names := ", ".join(sorted(f"{run.name} ({run.status})" for run in ended)):
            cautions.append(f"These did not finish. They {fate}: {names}.")
    method = (
        "the mean return of the last episodes of training, under sampled actions, up to any target "
        "that stopped a run"
    )
    if objective.by_evaluation:
        method = f"the last evaluation {objective.where}, under the likeliest actions"
    return Compared(found, key, cautions, method)


def _task(run: RunRecord) -> object:
    """An earlier release's runs have only their options to go by."""
    return run.summary.task.fingerprint or [run.settings[name] for name in _TASK_OPTIONS]


def _target_of(run: RunRecord, key: str) -> str:
    """The return that its target was held against. Where the two are equal, it is either."""
    return str(run.summary.target_of) if run.has_wrappers else key


def _shared_target(runs: Sequence[RunRecord], key: str) -> float | None:
    """The target to which every run has timed itself, if that means the same for all."""
    (target, held_against), *others = {(r.summary.target_return, _target_of(r, key)) for r in runs}
    return None if others or held_against not in (key, "task_return") else target


def _final(run: RunRecord, key: str) -> Any:
    return getattr(run.latest, key if run.has_wrappers else "mean_return")


def _stopped_at_target(run: RunRecord, key: str) -> bool:
    at_the_end = run.summary.steps_to_target == run.summary.env_steps
    stops = run.settings["target_return"] is not None and run.status == "finished"
    return stops and at_the_end and _final(run, key) is not None


def _stop(run: RunRecord, key: str) -> float:
    """The score beyond which nothing is known of a run that stopped at its target."""
    target = run.summary.target_return
    return float(_final(run, key) if target is None or _target_of(run, key) != key else target)


def _trial(
    label: str,
    run: RunRecord,
    columns: Columns,
    key: str,
    ceiling: float | None,
    own_times: bool,
    objective: Objective,
) -> Trial:
    """With a `ceiling`, as if the run had stopped there too."""
    seed = run.settings["seed"]
    if run.status != "finished":
        return Trial(label, seed, {}, [], run.status, run.summary.diverged)
    shown = columns if objective.training_counts else run.evaluations
    names = "env_steps", "train_seconds", key
    points = [p for p in zip(*(shown[name] for name in names), strict=True) if p[2] is not None]
    episodes = dict(zip(columns["env_steps"], columns["episodes"], strict=True))
    reached = [
        p
        for p in points
        if ceiling is not None and p[2] >= ceiling and episodes[p[0]] >= MIN_EPISODES
    ]
    steps, seconds = reached[0][:2] if reached else (None, None)
    if own_times:
        steps, seconds = run.summary.steps_to_target, run.summary.seconds_to_target
    score = (
        getattr(run.summary.last_eval, key, None) if objective.by_evaluation else _final(run, key)
    )
    if ceiling is not None and score is not None:
        score = ceiling if reached else min(score, ceiling)
    figures = {
        "final_score": score,
        "steps_to_target": steps,
        "seconds_to_target": seconds,
        "steps_per_second": run.speed,
        "cores": run.summary.cores,
        "jobs": run.summary.jobs,
        "cores_taken": run.summary.cores_taken,
        "unconfirmed": own_times and run.summary.is_unconfirmed(run.summary),
    }
    return Trial(label, seed, figures, points)
