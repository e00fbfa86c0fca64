"""Warnings, as a run ends, that it may have learnt something other than the user wants."""

import contextlib
import math
import statistics
from collections.abc import Callable, Iterator

from ...actors.envs.compiled.equivalents import EQUIVALENTS
from ...actors.playing.episodes import play
from ...actors.playing.evaluator import start_evaluator
from ...actors.playing.series import Outcome, Series, default_copies
from ...core.errors import InputError, RunError
from ...learner.learner import LearnerState
from ...policy.stored import StoredPolicies
from ..display import score_text
from ..planning.plan import Plan
from ..progress.counters import Counters
from ..progress.returns import Returns
from .best_check import CHEAP_STEP_SECONDS, cut_for, step_seconds
from .scoring import choosing_seed

_SHORTER = 0.6  # episodes end early at this share of their longest mean length
# The likeliest actions play this many episodes, or those that fit into these seconds.
_MOST_EPISODES, _FEWEST_EPISODES, _SECONDS = 20, 3, 0.5


def training_warnings(plan: Plan, counters: Counters, state: LearnerState) -> Iterator[str]:
    """A line for each sign of trouble in the training itself."""
    returns, longest = _latest(plan, counters), counters.progress.longest
    mean, length = returns.mean_return or 0, returns.mean_length or math.inf
    # A task with a target says what it wants, and that may well be a quick end.
    if mean < 0 and length < _SHORTER * longest and not (plan.target or plan.task.game):
        yield (
            f"Warning: it has learnt to end its episodes early, after {length:.3g} steps and not "
            f"{longest:.3g}, which pays because rewards are negative. Unless that is the goal, "
            "make an early end cost more than the steps that it saves."
        )
    if (limit := min(own.returns.limit for own in state.policies)) < math.inf:
        yield (
            f"Warning: a reward beyond ±{limit:.3g} came only once, so it was taken for a glitch "
            "and cut down. If it is real, train until it comes again: it then counts in full."
        )


def greedy_warning(
    plan: Plan, counters: Counters, state: LearnerState, is_cancelled: Callable[[], bool]
) -> str | None:
    """A line if the saved policy, with its likeliest actions, scores far from the training return.

    It plays a few episodes to find out, unless steps are too dear.
    """
    returns, seconds = _latest(plan, counters), step_seconds(plan, counters)
    sampled, length = returns.mean_return, returns.mean_length or math.inf
    episodes = min(int(_SECONDS / seconds / length), _MOST_EPISODES)
    if sampled is None or seconds > CHEAP_STEP_SECONDS or episodes < _FEWEST_EPISODES:
        return None
    if plan.objective.against or plan.held_out:  # those scores are of another task
        return None
    if counters.progress.steps_to_target and plan.origins and plan.origins.preset != "none":
        return None  # a preset's outcome is known, and the check could double a quick run's time
    task = plan.evaluated
    series = Series(
        episodes=episodes,
        seed=choosing_seed(plan.config.seed, stage=2),
        max_steps=cut_for(task, length),
        copies=default_copies(task, plan.config.envs_per_actor),
    )
    try:
        played = _played(plan, plan.policy(state.weights), series, is_cancelled)
    except (InputError, RunError) as error:
        return f"Warning: the saved policy failed to play: {error}"
    lowest = counters.progress.lowest
    gain = abs(sampled if lowest is None else sampled - lowest)
    return _difference(played, sampled, returns.error, gain) if played else None


def _played(
    plan: Plan, policy: StoredPolicies, series: Series, is_cancelled: Callable[[], bool]
) -> list[Outcome] | None:
    """The episodes of a series, or None if it is cancelled."""
    # These can neither hang nor crash, and a child would take longer to start than they to play.
    if type(plan.task.compiled) in EQUIVALENTS.values():
        return list(play(plan.evaluated, policy, series._replace(reseed=False)))
    with contextlib.closing(start_evaluator(plan.evaluated, plan.config.hang_seconds)) as child:
        child.result()
        child.send("play", policy, [series])
        played: list[list[Outcome]] | None = child.result(is_cancelled)
    return played[0] if played else None


def _difference(
    outcomes: list[Outcome], sampled: float, sampled_error: float, gain: float
) -> str | None:
    """Any warning about the likeliest actions' episodes. `gain` is how far training has come."""
    if any(outcome.cut for outcome in outcomes):
        return (
            "Warning: with its likeliest actions, which `eval` and `act` take, an episode did not "
            "end. They may be stuck in a loop: train longer, or use --sample."
        )
    totals = [outcome.total for outcome in outcomes]
    greedy, error = statistics.fmean(totals), statistics.stdev(totals) / len(totals) ** 0.5
    # The return itself is no measure if it has an offset, nor the gain if the start was dreadful.
    measure = (max if greedy > sampled else min)(abs(sampled), gain)
    if abs(sampled - greedy) <= measure / 3 + 3 * math.hypot(error, sampled_error):
        return None
    gap = (
        f"likeliest actions, which `eval` and `act` take, score {score_text(greedy)} over "
        f"{len(totals)} episodes, far from the {score_text(sampled)} of training, which samples."
    )
    if greedy > sampled:
        return f"Its {gap} `eval` gives its score."
    return f"Warning: its {gap} Train longer, or use --sample."


def _latest(plan: Plan, counters: Counters) -> Returns:
    """The latest episodes of training."""
    return counters.progress.window.recent(max(plan.environments, _MOST_EPISODES))
