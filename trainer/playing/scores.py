"""From played episodes to a score, and which of its returns can be held against another's."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...actors.episodes import GUARD_STEPS, Outcome

ENDLESS = (
    f"An episode had not ended after {GUARD_STEPS:,} steps. To score a task that never ends, give "
    'it a time limit, such as --wrapper "TimeLimit(10000)".'
)


def figures_of(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The means that every score has. An entry of `info` counts in the episodes that had it."""
    keys = dict.fromkeys(key for outcome in outcomes for key in outcome.info)
    task_return = statistics.fmean(outcome.task_total for outcome in outcomes)
    figures = {
        "mean_return": statistics.fmean(outcome.total for outcome in outcomes),
        "task_return": task_return if math.isfinite(task_return) else None,
        "mean_length": statistics.fmean(outcome.length for outcome in outcomes),
        "info": {k: statistics.fmean(o.info[k] for o in outcomes if k in o.info) for k in keys},
        "episodes": len(outcomes),
        "cut_episodes": sum(outcome.cut for outcome in outcomes),
    }
    return figures | _game_figures(outcomes) if outcomes[0].agents else figures


def _game_figures(games: Sequence[Outcome]) -> dict[str, Any]:
    """Against an opponent, an agent counts only in the games in which the policy played it."""
    names = dict.fromkeys(agent for game in games for agent in game.agents)
    agents = {x: statistics.fmean(g.agents[x] for g in games if x in g.agents) for x in names}
    results = [game.result for game in games if not game.cut]
    if games[0].result is None:
        return {"agents": agents}
    return {
        "agents": agents,
        "wins": results.count(1),
        "draws": results.count(0),
        "losses": results.count(-1),
    }


def rewards_drift(reward_wrappers: Iterable[str]) -> bool:
    """Whether rewards are scaled by running statistics, so that no two scores share a unit."""
    return any("NormalizeReward" in name for name in reward_wrappers)


class Rewards(NamedTuple):
    """What decides the unit of a run's returns."""

    task: object  # equal for runs of one task under the same wrappers
    wrappers: Sequence[str]  # those whose class says that they change rewards


def comparable_return(runs: Sequence[Rewards]) -> str:
    """The key of the return by which these runs can be compared.

    Wrappers that all share are part of the task, and may be what defines its goal.
    """
    alike = all(run.task == runs[0].task and not rewards_drift(run.wrappers) for run in runs)
    return "mean_return" if alike else "task_return"
