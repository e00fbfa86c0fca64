"""From played episodes to a score, and from two players' episodes to a verdict."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ...actors.envs.task import Task
from ...actors.playing.duels import Duel
from ...actors.playing.episodes import GUARD_STEPS
from ...actors.playing.series import Outcome, Series, is_endless
from ...core.identity import digest
from ...policy.rules import AnyPolicy, name_of
from ...policy.stored import StoredPolicies
from ..progress.objective import Objective, Rank
from ..progress.paired import Paired
from ..progress.scores import Conditions, Score, Verdict

ENDLESS = (
    f"An episode had not ended after {GUARD_STEPS:,} steps. To score a task that never ends, give "
    'it a time limit, such as --wrapper "TimeLimit(10000)".'
)
_STARTS = 10  # enough that other episodes do not begin alike by chance


def choosing_seed(run_seed: int, stage: int) -> int:
    """The seed of episodes that choose a policy. Nobody types it, so `eval` reports on others."""
    return (run_seed + stage * 2**40) % 2**63


class Contender(NamedTuple):
    """A player, as its score names it."""

    name: str
    env_steps: int = 0

    @classmethod
    def of(cls, player: AnyPolicy, env_steps: int = 0) -> "Contender":
        """Name a policy by the hash of its weights, and a rule by its own name."""
        if isinstance(player, StoredPolicies):
            return cls(player.weights.sha256(), env_steps)
        return cls(name_of(player))


class _Means(NamedTuple):
    mean_return: float
    task_return: float | None
    mean_length: float
    info: dict[str, float]


def _means(outcomes: Sequence[Outcome]) -> _Means:
    """The means over episodes. An entry of `info` counts only in the episodes that had it."""
    keys = dict.fromkeys(key for outcome in outcomes for key in outcome.info)
    task_return = statistics.fmean(outcome.task_total for outcome in outcomes)
    return _Means(
        mean_return=statistics.fmean(outcome.total for outcome in outcomes),
        task_return=task_return if math.isfinite(task_return) else None,
        mean_length=statistics.fmean(outcome.length for outcome in outcomes),
        info={k: statistics.fmean(o.info[k] for o in outcomes if k in o.info) for k in keys},
    )


def conditions_of(
    task: Task, series: Series, outcomes: Sequence[Outcome], against: str | None
) -> Conditions:
    """How these episodes were played. `against` names the opponent of the series."""
    starts = [outcome.start for outcome in outcomes[:_STARTS]]
    return Conditions(
        task=task.fingerprint,
        episodes=len(outcomes),
        seed=series.seed,
        sampled=series.sample,
        against=against,
        max_steps=series.max_steps,
        copies=series.copies,
        starts=digest(*starts) if len(starts) == _STARTS and len(set(starts)) > 1 else None,
    )


def score_of(contender: Contender, outcomes: Sequence[Outcome], conditions: Conditions) -> Score:
    """The score of these episodes. An agent counts only in the games where the player had it."""
    names = dict.fromkeys(agent for game in outcomes for agent in game.agents)
    results = [game.result for game in outcomes if not game.cut]
    has_opponent = outcomes[0].result is not None
    return Score(
        **_means(outcomes)._asdict(),
        env_steps=contender.env_steps,
        cut_episodes=len(outcomes) - len(results),
        agents={x: statistics.fmean(g.agents[x] for g in outcomes if x in g.agents) for x in names},
        win_rate=results.count(1) / len(outcomes) if has_opponent else None,
        loss_rate=results.count(-1) / len(outcomes) if has_opponent else None,
        player=contender.name,
        conditions=conditions,
    )


def ranks_of(objective: Objective, outcomes: Sequence[Outcome]) -> list[Rank]:
    """The rank of each episode under an objective. For a rating, that is the game's result."""
    return [objective.rank(_means([outcome]), rating=outcome.result) for outcome in outcomes]


def verdict_of(
    objective: Objective,
    contenders: tuple[Contender, Contender],
    played: Duel,
    series: Series,
    conditions: Conditions,
) -> Verdict:
    """Compare two players. No difference is given after an endless episode or an unknown return."""
    sides = played.ours, played.theirs
    ours, theirs = (score_of(x, own, conditions) for x, own in zip(contenders, sides, strict=True))
    measure, paired = objective.measure, Paired()
    lacks_return = any(getattr(score, objective.returns) is None for score in (ours, theirs))
    if not (lacks_return or any(is_endless(own, series) for own in sides)):
        measure, first, second = objective.deciding(*(ranks_of(objective, own) for own in sides))
        paired = Paired.of(first, second)
    return Verdict(
        ours=ours, theirs=theirs, measure=measure, paired=paired, same_episodes=played.same_episodes
    )
