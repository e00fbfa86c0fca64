"""Scores a policy or a rule, alone or beside a baseline."""

import contextlib
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from ...actors.envs.factory import EnvSource
from ...actors.envs.task import Task
from ...actors.episodes import Outcome, default_copies, play
from ...actors.matches import play_games
from ...core.child import in_main_thread
from ...core.errors import InputError, warn
from ...core.heartbeat import new_heartbeat
from ...core.watchdog import watched
from ...kernels.randomness import generator
from ...kernels.threads import one_blas_thread
from ..storage.baselines import Baseline, save_baseline
from ..storage.folder import RunFolder
from .paired import Paired
from .players import opponent_in, path_in, player_in, player_name
from .request import Playing
from .scores import ENDLESS, figures_of, rewards_drift
from .setup import Setup, as_met_by, setup_of


def evaluate(who: Any, env: EnvSource | None, asked: Playing) -> dict[str, Any]:
    """Play on the stock environment. A run's has its wrappers, and its held-out data."""
    setup = setup_of(who, env, asked, held_out=not asked.training_env)
    if setup.config.self_play and asked.baseline is not None and asked.against is None:
        raise InputError(
            "Against itself, any player of this game scores the same. To hold it against a "
            "baseline, name an opponent for both, as in --against random."
        )
    found = score(setup, asked)
    warn_if_endless(found, asked)
    if setup.held_out:
        found["held_out"] = setup.held_out
    if not isinstance(env, str):  # another id may well score less
        _suggest_sampling(setup, asked, found)
    _suggest_opponent(setup, asked, found)
    if "baseline" in found:
        warn_if_endless(found["baseline"], asked)
        if setup.folder and path_in(who) == setup.folder.path:
            _keep_baseline(setup.folder, setup, asked, found["baseline"])
    return found


def _keep_baseline(folder: RunFolder, setup: Setup, asked: Playing, found: dict[str, Any]) -> None:
    """For the run's page, which shows it if the task is that of one of its curves."""
    if found["cut_episodes"] or asked.against != ("random" if setup.config.self_play else None):
        return
    with contextlib.suppress(InputError):  # a clone has no curve
        about = {"task": setup.task.fingerprint, "env_steps": folder.summary().env_steps}
        save_baseline(folder, msgspec.convert(found | about | {"best": asked.best}, Baseline))


def warn_if_endless(found: dict[str, Any], asked: Playing) -> None:
    """Say so if the guard cut an episode, and not the user."""
    if found["cut_episodes"] and not asked.max_steps:
        warn(f"Warning: {ENDLESS} Or say where to cut it, with --max-steps.")


def _suggest_opponent(setup: Setup, asked: Playing, found: dict[str, Any]) -> None:
    """Say so if a game is scored in the way that suits the other kind of game."""
    if setup.config.self_play and asked.against is None:
        warn("It played itself, which says little of its strength. Give --against random.")
    elif found.get("draws") == found["episodes"] > 1 and found["std_return"]:
        warn("All sides earned the same in each game, as in a team. For a team, give --baseline.")


def _suggest_sampling(setup: Setup, asked: Playing, found: dict[str, Any]) -> None:
    """Say so if the likeliest actions do far worse than the sampled ones of training did."""
    if asked.sample or asked.max_steps or asked.env_args or asked.wrappers or asked.no_wrappers:
        return
    if asked.against is not None:
        games = set(zip(found["returns"], found["lengths"], strict=True))
        if asked.against != "random" and len(games) <= 2 < found["episodes"] / 4:
            warn("These games may all be the same one or two. For varied ones, give --sample.")
        return
    if setup.held_out or not setup.folder:  # other data may well score less
        return
    with contextlib.suppress(InputError):  # it is only advice
        trained = setup.folder.summary().mean_return
        noise = found["std_return"] / found["episodes"] ** 0.5
        if trained is not None and trained - found["mean_return"] > abs(trained) / 3 + 2 * noise:
            warn(
                f"The likeliest actions score far below the {trained:.4g} of training, which "
                "samples its actions. They may be stuck in a loop: try --sample."
            )


@contextlib.contextmanager
def playing(
    setup: Setup, asked: Playing, sampler: np.random.Generator
) -> Iterator[Iterator[Outcome]]:
    """Episodes as they end, played in this process and watched for hangs."""
    task = setup.task
    if task.vector_size and asked.envs not in (None, task.vector_size):
        raise InputError(
            f"envs is {asked.envs}, but {task.factory.name} makes a vector of {task.vector_size}."
        )
    if task.game and (asked.envs or 1) > 1:
        raise InputError("A game is played on one copy. Leave out --envs.")
    heartbeat, how = new_heartbeat(), (asked.max_steps, sampler if asked.sample else None)
    played, against = (task, setup.player, asked.episodes, asked.seed), opponent_in(task, asked)
    if task.game:
        outcomes = play_games(*played, heartbeat, *how, against)
    else:
        outcomes = play(*played, *how, asked.envs or 1, heartbeat)
    watch = watched(heartbeat, setup.config.hang_seconds, f"a step of {task.factory.name}")
    with one_blas_thread(), watch, contextlib.closing(outcomes):
        yield outcomes


def score(setup: Setup, asked: Playing) -> dict[str, Any]:
    """Each episode's return and length, and their statistics. The same under `baseline`."""
    task, setups = setup.task, [setup]
    if not (asked.envs or task.vector_size):
        copies = default_copies(task, setup.config.envs_per_actor)
        asked = asked.model_copy(update={"envs": copies})
    if asked.baseline is not None:
        baseline = player_in(task, asked.baseline, asked.trust_baseline)
        setups.append(setup._replace(player=baseline, task=as_met_by(baseline, task)))

    def play_all() -> list[list[Outcome]]:
        played = []
        for own in setups:
            with playing(own, asked, generator(asked.seed)) as outcomes:
                played.append(sorted(outcomes))
        return played

    ours, *others = in_main_thread(play_all)
    found = _statistics(task, ours)
    for theirs in others:
        paired = msgspec.structs.asdict(_paired(task, asked, ours, theirs))
        found["baseline"] = {"name": player_name(asked.baseline), **paired}
        found["baseline"] |= _statistics(task, theirs)
    return found


def _paired(task: Task, asked: Playing, *played: Sequence[Outcome]) -> Paired:
    drifts = rewards_drift(task.reward_wrappers)
    ours, theirs = ([x.task_total if drifts else x.total for x in own] for own in played)
    endless = not asked.max_steps and any(x.cut for own in played for x in own)
    known = not endless and all(map(math.isfinite, ours + theirs))
    return Paired.of(ours, theirs) if known else Paired()


def _statistics(task: Task, played: Sequence[Outcome]) -> dict[str, Any]:
    returns = [outcome.total for outcome in played]
    return figures_of(played) | {
        "std_return": statistics.pstdev(returns),
        "min_return": min(returns),
        "max_return": max(returns),
        "returns": returns,
        "lengths": [outcome.length for outcome in played],
        "reward_wrappers": list(task.reward_wrappers),
    }
