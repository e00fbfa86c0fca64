"""Scores a policy or a rule, alone or beside a baseline."""

import functools
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from ...actors.envs.factory import EnvSource
from ...actors.envs.task import Task
from ...actors.playing.duels import Entrant, duel
from ...actors.playing.episodes import play
from ...actors.playing.players import Alternation
from ...actors.playing.series import Outcome, Outcomes, Series, default_copies
from ...core.errors import InputError, warn
from ...core.processes import lifelines
from ...core.processes.child import in_main_thread
from ...core.processes.heartbeat import new_heartbeat
from ...core.processes.watchdog import watched
from ...kernels.threads import one_blas_thread
from ...policy.rules import AnyPolicy
from ..progress.objective import Objective
from ..progress.scores import Score, Verdict
from ..storage.stored_scores import StoredScore, save_score
from .hints import hints
from .players import opponent_in, path_in, player_code, player_name, player_named
from .request import Playing
from .scoring import Contender, conditions_of, score_of, verdict_of
from .setup import PlaySetup, as_met_by, setup_of


class Measurement(NamedTuple):
    """A score and its episodes and, if there was a baseline, the verdict and its episodes."""

    score: Score
    outcomes: list[Outcome]
    verdict: Verdict | None = None
    baseline_outcomes: Sequence[Outcome] = ()
    baseline_code: str | None = None  # its hash from before it played, which may change a rule


@lifelines.guarded(keep_on_success=True)  # the program may share a simulator between calls
def evaluate(who: Any, env: EnvSource | None, asked: Playing) -> dict[str, Any]:
    """Score a player on the stock environment. A run's has its wrappers and held-out data."""
    setup = setup_of(who, env, asked, held_out=not asked.training_env)
    is_self_play = Objective.of(dict(setup.config)).against and asked.against is None
    if is_self_play and asked.baseline is not None:
        raise InputError(
            "Against itself, any player of this game scores the same. To hold it against a "
            "baseline, name an opponent for both, as in --against random."
        )
    found = measure(setup, asked)
    for hint in hints(setup, asked, found.score, found.outcomes, found.verdict):
        warn(hint)
    if setup.summary and setup.folder and path_in(who) == setup.folder.path:
        environment = {name: getattr(setup.config, name) for name in ("env_args", "wrappers")}
        environment["env"] = setup.task.factory.name
        kept = StoredScore(
            score=found.score, best=asked.best, environment=environment, verdict=found.verdict
        )
        save_score(setup.folder, kept, found.baseline_code)
    return _as_dict(setup, found)


def measure(setup: PlaySetup, asked: Playing) -> Measurement:
    """Play the episodes that are asked for, and have any baseline play them too."""
    task, series = setup.task, series_of(setup, asked)
    play_here = functools.partial(play_watched, hang_seconds=setup.config.hang_seconds)
    entrant, ours = Entrant(task, setup.player), Contender.of(setup.player, setup.env_steps)
    against = None if asked.against is None else player_name(asked.against)
    if asked.baseline is None:
        outcomes = in_main_thread(lambda: sorted(play_here(*entrant, series)))
        conditions = conditions_of(task, series, outcomes, against)
        return Measurement(score_of(ours, outcomes, conditions), outcomes)
    baseline = player_named(asked.baseline, asked.trust_baseline)
    rival, code = Entrant(as_met_by(baseline, task), baseline), player_code(baseline)
    played = in_main_thread(lambda: duel(entrant, rival, series, play_here))
    conditions = conditions_of(task, series, played.alone, against)
    by_return = Objective.of({}, task.reward_wrappers)
    contenders = ours, Contender(player_name(asked.baseline))
    verdict = verdict_of(by_return, contenders, played, series, conditions)
    score = score_of(ours, played.alone, conditions)
    return Measurement(score, played.alone, verdict, played.theirs, baseline_code=code)


def series_of(setup: PlaySetup, asked: Playing) -> Series:
    """The episodes that `eval`, `record` or a video asks for."""
    task = setup.task
    if task.vector_size and asked.envs not in (None, task.vector_size):
        raise InputError(
            f"envs is {asked.envs}, but {task.factory.name} makes a vector of {task.vector_size}."
        )
    if task.game and (asked.envs or 1) > 1:
        raise InputError("A game is played on one copy. Leave out --envs.")
    return Series(
        episodes=asked.episodes,
        seed=asked.seed,
        max_steps=asked.max_steps,
        sample=asked.sample,
        copies=asked.envs or default_copies(task, setup.config.envs_per_actor),
        against=opponent_in(task, asked),
    )


def play_watched(
    task: Task, player: AnyPolicy | Alternation, series: Series, hang_seconds: float
) -> Outcomes:
    """Call `play` in this process, with a watch for hangs."""
    heartbeat = new_heartbeat()
    with one_blas_thread(), watched(heartbeat, hang_seconds, f"a step of {task.factory.name}"):
        yield from play(task, player, series, heartbeat=heartbeat)


def _as_dict(setup: PlaySetup, found: Measurement) -> dict[str, Any]:
    """A measurement as the dict that `evaluate` returns."""
    score, verdict = found.score, found.verdict
    result = _figures(setup.task, score, found.outcomes)
    result |= {"player": score.player, "conditions": msgspec.to_builtins(score.conditions)}
    if setup.held_out:
        result["held_out"] = setup.held_out
    if verdict:
        result["baseline"] = {
            "name": verdict.theirs.player,
            **msgspec.structs.asdict(verdict.paired),
            "same_episodes": verdict.same_episodes,
            "own_return": verdict.ours.mean_return,
            **_figures(setup.task, verdict.theirs, found.baseline_outcomes),
        }
    return result


def _figures(task: Task, score: Score, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """One player's entries in the dict that `evaluate` returns."""
    returns = [outcome.total for outcome in outcomes]
    means = "mean_return", "task_return", "mean_length", "info", "cut_episodes"
    figures = {name: getattr(score, name) for name in means} | {"episodes": len(outcomes)}
    if score.agents:
        figures["agents"] = score.agents
    if score.win_rate is not None:
        results = [game.result for game in outcomes if not game.cut]
        figures |= {
            "wins": results.count(1),
            "draws": results.count(0),
            "losses": results.count(-1),
        }
    return figures | {
        "std_return": statistics.pstdev(returns),
        "min_return": min(returns),
        "max_return": max(returns),
        "returns": returns,
        "lengths": [outcome.length for outcome in outcomes],
        "reward_wrappers": list(task.reward_wrappers),
    }
