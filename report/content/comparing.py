"""Compares runs that were trained one by one, with the statistics that benches use."""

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
    scored_by: str  # the return that the verdict rests on
    cautions: list[str]
    method: str  # what a final score is


class _Rules(NamedTuple):
    """How all the runs of one comparison are measured."""

    return_key: str
    objective: Objective
    ceiling: float | None  # the lowest score at which a target stopped a run
    has_shared_target: bool  # so each run's own time to it counts


def scored_by(runs: Sequence[RunRecord]) -> str:
    """The key of the return by which these runs can be compared."""
    return comparable_return(
        [Rewards(_task_identity(r), r.summary.task.reward_wrappers) for r in runs]
    )


def are_comparable(runs: Sequence[RunRecord]) -> bool:
    """Whether all runs are of one kind of environment, and scored against the same opponent."""
    names = {run.summary.task.name for run in runs} - {None}
    return len({(run.summary.env, run.objective.against) for run in runs}) == 1 and len(names) < 2


def _shared_objective(runs: Sequence[RunRecord]) -> Objective:
    """The first run's objective, without its held-out data unless all runs have the same."""
    first = runs[0].objective
    is_shared = all(run.objective.held_out == first.held_out for run in runs)
    return first if is_shared else replace(first, held_out={})


def compared(settings: Sequence[Setting]) -> Compared:
    """Judge settings by their training returns or last evaluations. Nothing is evaluated anew."""
    runs = [run for setting in settings for run in setting.runs]
    key, objective = scored_by(runs), _shared_objective(runs)
    held_out = bool(objective.held_out)
    stopped = [] if objective.by_evaluation else [r for r in runs if _stopped_at_target(r, key)]
    ceiling = min((_score_at_stop(run, key) for run in stopped), default=None)
    target = _shared_target(runs, key)
    rules = _Rules(key, objective, ceiling, has_shared_target=target is not None)
    trials = [
        _trial(setting.name, run, columns, rules)
        for setting in settings
        for run, columns in zip(setting.runs, setting.run_columns, strict=True)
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
    if ceiling is not None and len(stopped) < len(runs):
        caveat += f" Some runs stopped at {verdict.target_text(ceiling)}, so none counts for more."
    decide_up_to: verdict.Criterion = "final_score" if held_out else "seconds_to_target"
    labels = [setting.name for setting in settings]
    target = ceiling if target is None else target
    found = verdict.compare(labels, trials, target, caveat.strip(), decide_up_to)

    cautions = evidence.timing_cautions(trials)
    for diverged, outcome in ((True, "diverged, and count as the worst"), (False, "are left out")):
        ended = (r for r in runs if r.status != "finished" and r.summary.diverged == diverged)
        if names := ", ".join(sorted(f"{run.name} ({run.status})" for run in ended)):
            cautions.append(f"These did not finish. They {outcome}: {names}.")
    method = (
        "the mean return of the last episodes of training, under sampled actions, up to any target "
        "that stopped a run"
    )
    if objective.by_evaluation:
        method = f"the last evaluation {objective.where}, under the likeliest actions"
    return Compared(found, key, cautions, method)


def _task_identity(run: RunRecord) -> object:
    """A run's task: its fingerprint or, if that was not recorded, the options that make it."""
    return run.summary.task.fingerprint or [run.settings[name] for name in _TASK_OPTIONS]


def _target_of(run: RunRecord, key: str) -> str:
    """The return that a run's target was held against. Without wrappers, that is any `key`."""
    return str(run.summary.target_of) if run.has_wrappers else key


def _shared_target(runs: Sequence[RunRecord], key: str) -> float | None:
    """The target to which every run has timed itself, if that means the same for all."""
    (target, held_against), *others = {(r.summary.target_return, _target_of(r, key)) for r in runs}
    return None if others or held_against not in (key, "task_return") else target


def _final_return(run: RunRecord, key: str) -> Any:
    return getattr(run.latest, key if run.has_wrappers else "mean_return")


def _stopped_at_target(run: RunRecord, key: str) -> bool:
    """Whether the run ended early because it had reached its target."""
    at_the_end = run.summary.steps_to_target == run.summary.env_steps
    stops = run.settings["target_return"] is not None and run.status == "finished"
    return stops and at_the_end and _final_return(run, key) is not None


def _score_at_stop(run: RunRecord, key: str) -> float:
    """The score beyond which nothing is known of a run that stopped at its target."""
    target = run.summary.target_return
    return float(
        _final_return(run, key) if target is None or _target_of(run, key) != key else target
    )


def _trial(label: str, run: RunRecord, columns: Columns, rules: _Rules) -> Trial:
    """A run as a bench's trial. Under a ceiling, it is taken to have stopped there too."""
    key, objective, ceiling = rules.return_key, rules.objective, rules.ceiling
    seed = run.settings["seed"]
    if run.status != "finished":
        return Trial(label, seed, {}, [], error=run.status, diverged=run.summary.diverged)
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
    if rules.has_shared_target:
        steps, seconds = run.summary.steps_to_target, run.summary.seconds_to_target
    score = _final_return(run, key)
    if objective.by_evaluation:
        score = getattr(run.summary.last_eval, key, None)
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
        "unconfirmed": rules.has_shared_target and run.summary.is_unconfirmed(run.summary),
    }
    return Trial(label, seed, figures, points)
