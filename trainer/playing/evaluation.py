"""Scores a saved policy."""

import contextlib
import os
import pkgutil
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...actors.envs.factory import EnvSource
from ...actors.envs.task import Task
from ...actors.episodes import Outcome, default_copies, play
from ...actors.matches import Opponent, play_games
from ...core.child import in_main_thread
from ...core.errors import InputError, explained, warn
from ...core.files import staying
from ...core.heartbeat import new_heartbeat
from ...core.imports import search_current_folder
from ...core.watchdog import watched
from ...kernels.randomness import generator
from ...kernels.threads import one_blas_thread
from ...policy.stored import StoredPolicy
from ..display import Display
from ..options.checking import validate
from ..options.config import Config
from ..planning.plan import played_on, task_of, with_arguments
from ..storage.folder import RunFolder, read_policy
from ..storage.trust import check_stored
from .request import Playing
from .scores import ENDLESS, figures_of


def evaluate(run: Path, env: EnvSource | None, asked: Playing) -> dict[str, Any]:
    """Play a run's policy on the stock environment, with the run's wrappers."""
    config, policy = (
        playing_config(RunFolder(run), env, asked),
        saved_policy(run, asked.best, asked.trust),
    )
    task = stock_task(config, env, policy, free_index(RunFolder(run)))
    found = score(task, policy, asked, config)
    warn_if_endless(found, asked)
    return found


def opponent_in(task: Task, asked: Playing) -> Opponent | None:
    """The one that `against` names."""
    if (against := asked.against) is None:
        return None
    if not (task.game and len(task.game.sides) > 1):
        raise InputError(
            f"--against needs a game with opponents, but {task.factory.name} has one agent."
        )
    if str(against).lower() == "random":
        return "random"
    if callable(against):
        return against  # type: ignore[no-any-return]
    if not isinstance(against, str | os.PathLike):
        raise InputError(f"Play against a run, random or module:function, not {against!r:.60}.")
    if Path(against).exists() or ":" not in str(against):
        task.check_fits(policy := stored_policy(Path(against), False, asked.trust_opponent))
        return policy
    search_current_folder()
    try:
        with staying():
            rule = pkgutil.resolve_name(str(against).replace(".py:", ":"))
    except Exception as error:
        raise InputError(f"Cannot find the opponent {against}: {explained(error)}") from None
    if not callable(rule):
        raise InputError(f"{against} is no function from an observation to an action.")
    return rule  # type: ignore[no-any-return]


def warn_if_endless(found: dict[str, Any], asked: Playing) -> None:
    """Say so if the guard cut an episode, and not the user."""
    if found["cut_episodes"] and not asked.max_steps:
        warn(f"Warning: {ENDLESS} Or say where to cut it, with --max-steps.")


def suggest_sampling(run: Path, asked: Playing, found: dict[str, Any]) -> None:
    """Say so if the likeliest actions do far worse than the sampled ones of training did."""
    if asked.sample or asked.max_steps or asked.env_args or asked.wrappers or asked.no_wrappers:
        return
    if asked.against is not None:
        games = set(zip(found["returns"], found["lengths"], strict=True))
        if asked.against != "random" and len(games) <= 2 < found["episodes"] / 4:
            warn("These games may all be the same one or two. For varied ones, give --sample.")
        return
    with contextlib.suppress(InputError):  # it is only advice
        trained = RunFolder(run).summary().mean_return
        noise = found["std_return"] / found["episodes"] ** 0.5
        if trained is not None and trained - found["mean_return"] > abs(trained) / 3 + 2 * noise:
            warn(
                f"The likeliest actions score far below the {trained:.4g} of training, which "
                "samples its actions. They may be stuck in a loop: try --sample."
            )


def playing_config(folder: RunFolder, env: EnvSource | None, asked: Playing) -> Config:
    """A run's config, with the changes to its environment that were asked for."""
    config = played_on(folder.config(), env)
    own_wrappers = () if asked.no_wrappers else config.wrappers
    if not asked.trust:
        given = asked.env_args if isinstance(asked.env_args, Mapping) else {}
        stored = {
            "env": config.env if env is None else None,
            "env_args": {name: x for name, x in config.env_args.items() if name not in given},
            "wrappers": own_wrappers,
            "model": config.model,
        }
        check_stored(folder.config_file, stored)
    arguments = with_arguments(config.env_args, asked.env_args, env or config.env)
    wrappers = (*own_wrappers, *asked.wrappers)
    return validate(dict(config) | {"env_args": arguments, "wrappers": wrappers})


def free_index(folder: RunFolder) -> int:
    """An `env_index` from which on no environment of the run is alive."""
    if not folder.lock.in_use():
        return 0
    config = folder.config()
    batches = (config.actors or 0) + bool(config.eval_every)  # an evaluator holds no more than one
    return batches * (config.envs_per_actor or 0)


def check_model(policy: StoredPolicy, origin: object, trust: bool) -> StoredPolicy:
    """Building a policy imports its model."""
    for model in () if trust else policy.models:
        check_stored(origin, {"model": model})
    return policy


def stored_policy(path: Path, best: bool, trust: bool) -> StoredPolicy:
    """A run's last or best policy, or a policy file's."""
    folder = RunFolder(path.parent if path.is_file() else path)
    file = path if path.is_file() else folder.best_file if best else folder.policy_file
    if best and path.is_file():
        raise InputError(f"{path} is one policy. For `best`, give the run's folder.")
    if file.exists() and not folder.is_run:  # there is no config to hold its model against
        policy = read_policy(file)
    else:
        policy = folder.trusted(read_policy(file)) if path.is_file() else folder.policy(best)
    return check_model(policy, path, trust)


def saved_policy(run: str | Path, best: bool, trust: bool) -> StoredPolicy:
    """A run's last or best policy, with a warning if the run has trained on since."""
    folder = RunFolder(run)
    policy = check_model(folder.policy(best), folder.path, trust)
    if warning := folder.unsaved():
        Display(False).notice(f"Warning: {warning} This is that checkpoint's policy.")
    return policy


@contextlib.contextmanager
def playing(
    task: Task,
    policy: StoredPolicy,
    asked: Playing,
    sampler: np.random.Generator,
    hang_seconds: float,
) -> Iterator[Iterator[Outcome]]:
    """Episodes as they end, played in this process and watched for hangs."""
    if task.vector_size and asked.envs not in (None, task.vector_size):
        raise InputError(
            f"envs is {asked.envs}, but {task.factory.name} makes a vector of {task.vector_size}."
        )
    if task.game and (asked.envs or 1) > 1:
        raise InputError("A game is played on one copy. Leave out --envs.")
    heartbeat, how = new_heartbeat(), (asked.max_steps, sampler if asked.sample else None)
    played, against = (task, policy, asked.episodes, asked.seed), opponent_in(task, asked)
    if task.game:
        outcomes = play_games(*played, heartbeat, *how, against)
    else:
        outcomes = play(*played, *how, asked.envs or 1, heartbeat)
    watch = watched(heartbeat, hang_seconds, f"a step of {task.factory.name}")
    with one_blas_thread(), watch, contextlib.closing(outcomes):
        yield outcomes


def score(task: Task, policy: StoredPolicy, asked: Playing, config: Config) -> dict[str, Any]:
    """Each episode's return and length, and their statistics."""
    if not (asked.envs or task.vector_size):
        asked = asked.model_copy(update={"envs": default_copies(task, config.envs_per_actor)})

    def play_all() -> list[Outcome]:
        with playing(task, policy, asked, generator(asked.seed), config.hang_seconds) as outcomes:
            return sorted(outcomes)

    played = in_main_thread(play_all)
    returns = [outcome.total for outcome in played]
    return figures_of(played) | {
        "std_return": statistics.pstdev(returns),
        "min_return": min(returns),
        "max_return": max(returns),
        "returns": returns,
        "lengths": [outcome.length for outcome in played],
        "reward_wrappers": list(task.reward_wrappers),
    }


def stock_task(
    config: Config, env: EnvSource | None, policy: StoredPolicy, first_index: int = 0
) -> Task:
    """A run's task as Gymnasium steps it, for a policy of that run."""
    stock = config.model_copy(
        update={"native": False, "engine": "embedded", "central_critic": False}
    )
    return task_of(stock, env, first_index).read_like(policy)
