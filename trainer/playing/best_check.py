"""Lets an earlier version that may be better play against the last one, as a run ends."""

import contextlib
import math
from collections.abc import Callable

from ...actors.envs.task import Task
from ...actors.playing.duels import Duel
from ...actors.playing.evaluator import start_evaluator
from ...actors.playing.series import Series, default_copies
from ...core.errors import InputError, RunError
from ..display import Display
from ..planning.plan import Plan
from ..progress.best import TrainedWeights, challenger
from ..progress.counters import Counters
from .scoring import Contender, choosing_seed, conditions_of, verdict_of

_FEWEST_EPISODES, _ENOUGH_EPISODES, _MOST_EPISODES = 3, 5, 100
# It may take this share of the run's steps and of its time. Cheap steps get these seconds anyway.
_SHARE, _FREE_SECONDS, CHEAP_STEP_SECONDS = 0.1, 2.0, 5e-4
_PYTHON_STEP_SECONDS = 5e-5  # an evaluation is never compiled
# Likeliest actions may loop for ever, so an episode is cut at this many times the usual length.
_PATIENCE, _LEAST_CUT = 10, 1000


def check_best(
    plan: Plan,
    counters: Counters,
    last: TrainedWeights,
    display: Display,
    is_stopped: Callable[[], bool],
) -> None:
    """Compare the last policy with an earlier one, and write the verdict to `counters.check`.

    A run that `is_stopped` spends no more than the free seconds on this.
    """
    earlier, was_stopped = challenger(counters), is_stopped()
    if not earlier or earlier.env_steps == last.env_steps:
        return
    if not (series := _affordable_series(plan, counters, last, was_stopped)):
        return
    display.remark(
        f"Checking whether the policy after {earlier.env_steps:,} steps is better than the last."
    )
    versions, objective, task = (earlier, last), plan.objective, plan.evaluated
    first, second = (plan.policy(own.weights) for own in versions)
    against = objective.against
    if objective.measure == "rating":  # as in a rating's games, or all might be the same one
        series, against = series._replace(against=second, sample=True), "the last policy"
    try:
        with contextlib.closing(start_evaluator(task, plan.config.hang_seconds)) as child:
            child.result()
            child.send("duel", first, second, series)
            played: Duel | None = child.result(lambda: is_stopped() and not was_stopped)
    except (InputError, RunError) as error:
        return display.notice(f"Warning: the check of an earlier policy failed: {error}")
    if played:
        contenders = Contender.of(first, earlier.env_steps), Contender.of(second, last.env_steps)
        conditions = conditions_of(task, series, played.alone, against)
        counters.check.verdict = verdict_of(objective, contenders, played, series, conditions)


def step_seconds(plan: Plan, counters: Counters) -> float:
    """The time that one step of an evaluation is likely to take."""
    usage, sizes = counters.actors.usage, plan.config_at(counters.actors.pace)
    at_once = (sizes.envs_per_actor or 1) if sizes.overlap else 1
    return max(at_once * usage.environment / (usage.steps or 1), _PYTHON_STEP_SECONDS)


def cut_for(task: Task, usual_length: float) -> int | None:
    """The step at which to cut an episode, or None if the task's own limit comes first."""
    cut = max(int(_PATIENCE * usual_length), _LEAST_CUT)
    return None if (task.time_limit or math.inf) <= cut else cut


def _affordable_series(
    plan: Plan, counters: Counters, last: TrainedWeights, is_stopped: bool
) -> Series | None:
    """The longest series that the run can afford, or None if it is too short to show anything."""
    config, progress, scores = plan.config, counters.progress, counters.evaluations
    pair = (
        (scores.leader, scores.last)
        if scores.leader
        else (progress.peak, progress.window.recent(1))
    )
    lengths = [max((own and own.mean_length) or 1, 1) for own in pair]
    seconds = step_seconds(plan, counters)
    is_cheap = seconds < CHEAP_STEP_SECONDS
    steps = _FREE_SECONDS / seconds if is_cheap else 0
    # A simulator of the user's gets no steps beyond those that were asked for.
    if not is_stopped and (is_cheap or plan.evaluated.random_resets):
        in_time = max(_SHARE * progress.train_seconds / seconds, _ENOUGH_EPISODES * sum(lengths))
        steps = max(steps, min(in_time, _SHARE * last.env_steps))
    episodes = min(int(steps / sum(lengths)), _MOST_EPISODES)
    if config.eval_every and not is_stopped:  # the user has said what an evaluation may cost
        episodes = max(episodes, config.eval_episodes, _FEWEST_EPISODES)
    if episodes < _FEWEST_EPISODES:
        return None
    return Series(
        episodes=episodes,
        seed=choosing_seed(config.seed, stage=2),
        max_steps=cut_for(plan.evaluated, max(lengths)),
        copies=default_copies(plan.evaluated, config.envs_per_actor),
        against="random" if plan.objective.against else None,
    )
