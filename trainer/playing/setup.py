"""A player, and the stock environment that it is to play on."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...actors.envs.factory import EnvSource, name_of_function
from ...actors.envs.task import Task
from ...core.errors import InputError
from ...policy.rules import AnyPolicy, needs_mask
from ...policy.stored import StoredPolicies
from ..options.checking import validate
from ..options.config import ARGUMENTS, Config
from ..planning.copies import MOST_COPIES
from ..planning.plan import config_for_env, task_of, unused_arguments, with_arguments
from ..progress.records import Summary
from ..storage.folder import RunFolder
from .players import path_in, player_name, player_named, run_of, saved_policy
from .request import Playing


class PlaySetup(NamedTuple):
    """A player, the task that it plays, and what is known of the run that it comes from."""

    config: Config
    task: Task
    player: AnyPolicy
    folder: RunFolder | None = None  # the player's run
    held_out: Mapping[str, Any] = {}  # those of the run's `eval_env_args` that the task has
    summary: Summary | None = None  # of that run, unless it is a clone's or is damaged
    env_steps: int = 0  # that the policy had been trained for, if it is the run's last or best


def setup_of(who: Any, env: EnvSource | None, asked: Playing, held_out: bool) -> PlaySetup:
    """The setup for a player. A run's gets that run's environment, or its `held_out` one.

    Any other player needs `env`.
    """
    path = path_in(who)
    if folder := path and run_of(path):
        config, arguments = _run_config(folder, env, asked, held_out)
    elif env is None:
        raise InputError(
            f"{player_name(who)} is no run, so name an environment, with --env or `env=`."
        )
    elif asked.best:
        raise InputError(f"{player_name(who)} is no run, so it has no `best` policy.")
    else:
        blank = validate({"env": env if isinstance(env, str) else None})
        config, arguments = _with_asked_changes(blank, env, asked), {}
    player = saved_policy(path, asked.best, asked.trust) if path else player_named(who, asked.trust)
    task = stock_task(config, env, player, _free_index(folder) if folder else 0)
    setup = PlaySetup(config, task, player, folder or None, arguments)
    with contextlib.suppress(InputError):  # a policy can be scored without a summary
        if folder and path:
            summary = folder.summary()
            steps = summary.best.env_steps if asked.best else summary.env_steps
            return setup._replace(summary=summary, env_steps=steps if path.is_dir() else 0)
    return setup


def setup_on(
    folder: RunFolder, policy: StoredPolicies, env: EnvSource | None, asked: Playing
) -> PlaySetup:
    """The setup for one version of a run, on the environment that it was trained on."""
    config, _ = _run_config(folder, env, asked, held_out=False)
    return PlaySetup(config, stock_task(config, env, policy, _free_index(folder)), policy, folder)


def stock_task(
    config: Config, env: EnvSource | None, player: AnyPolicy, first_index: int = 0
) -> Task:
    """The task of a config, as Gymnasium steps it: never compiled."""
    stock = {"native": False, "engine": "embedded", "central_critic": False}
    return as_met_by(player, task_of(config.model_copy(update=stock), env, first_index))


def as_met_by(player: AnyPolicy, task: Task) -> Task:
    """A task as a player needs it: with masks if it uses them, and a Dict's keys in its order."""
    if needs_mask(player) and not task.masked:
        task = task.asking_for(True, task.info)
    return task.read_like(player) if isinstance(player, StoredPolicies) else task


def _run_config(
    folder: RunFolder, env: EnvSource | None, asked: Playing, held_out: bool
) -> tuple[Config, dict[str, Any]]:
    """A run's config with the changes that were asked for, and the held-out arguments in it."""
    stored = folder.settings()
    if callable(env) and stored["eval_env_args"]:  # another function has its own data
        held_out = held_out and folder.env_name() in (None, name_of_function(env))
    given = dict.fromkeys(ARGUMENTS, asked.env_args) | ({} if env is None else {"env": env})
    given |= {"wrappers": ()} if asked.no_wrappers else {}
    unused = ["address", *unused_arguments(stored["env"], env)]
    unused += [] if held_out else ["eval_env_args"]
    config = config_for_env(RunFolder(folder.path, asked.trust).config(given, unused), env)
    wanted = config.eval_env_args if held_out else {}
    config = config.held_out() if held_out else config
    if asked.no_wrappers:
        config = config.model_copy(update={"wrappers": ()})
    config = _with_asked_changes(config, env, asked)
    return config, wanted if wanted.items() <= config.env_args.items() else {}


def _with_asked_changes(config: Config, env: EnvSource | None, asked: Playing) -> Config:
    """A config with the changes to its environment that were asked for."""
    arguments = with_arguments(config.env_args, asked.env_args, env or config.env)
    wrappers = (*config.wrappers, *asked.wrappers)
    return validate(dict(config) | {"env_args": arguments, "wrappers": wrappers})


def _free_index(folder: RunFolder) -> int:
    """An `env_index` from which on no environment of the run is alive."""
    if not folder.lock.in_use():
        return 0
    stored, may_grow = folder.settings(), True
    with contextlib.suppress(InputError):
        pace = folder.summary().pace
        may_grow = stored["overlap"] is None or bool(pace and pace.limit != "allowed")
    batches = (stored["actors"] or 0) + bool(stored["eval_every"])  # an evaluator holds one at most
    return int(batches * (stored["envs_per_actor"] or 0) + MOST_COPIES * may_grow)
