"""The plan of a run that is resumed with other options."""

import dataclasses
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium

from ...actors.envs.factory import EnvSource
from ...actors.envs.task import Task
from ...core.arrays import ceil_div
from ...core.errors import InputError
from ...core.files import readable
from ...core.options import declared
from ...learner.algorithm import algorithm_named
from ..options.checking import validate
from ..options.config import ARGUMENTS, Config
from ..options.texts import value_text
from ..progress.counters import Asked
from ..storage.checkpoint import Checkpoint
from .choosing import with_evaluations
from .copies import Adding, is_measured
from .defaults.layering import reuse_for
from .plan import Plan, held_out_of, task_of, with_arguments
from .resolving import provisional
from .unused import warnings_for

_SIZES = ("actors", "envs_per_actor", "queue_size", "episode_cap")


def changed_config(
    config: Config, env: EnvSource | None, changes: Mapping[str, Any], run: Path
) -> Config:
    """A run's config with the changes of a resume. All other options stay, its stop rules too."""
    _refuse_fixed(config, changes, run)
    options = dict(config) | ({"address": None} if "engine" in changes else {}) | dict(changes)
    for name in changes.keys() & set(ARGUMENTS):
        options[name] = with_arguments(getattr(config, name), changes[name], env or config.env)
    new, horizon = validate(options), config.lr_horizon
    # A rate that was to fall until the run's end gets the horizon of a new run of this length.
    spanned_the_run = horizon and config.steps and horizon >= config.steps
    longer = horizon and (new.steps is None or new.steps > horizon)
    if spanned_the_run and longer and "lr_horizon" not in changes:
        new = new.model_copy(update={"lr_horizon": new.steps})
    if unset := [name for name in _SIZES if name in changes and getattr(new, name) is None]:
        raise InputError(f"A resume cannot unset {unset[0]}. Give it a number, or leave it out.")
    return with_evaluations(new, changes)


def changed_plan(
    before: Config,
    config: Config,
    env: EnvSource | None,
    changes: Mapping[str, Any],
    checkpoint: Checkpoint,
) -> Plan:
    """The plan of a resumed run. Options that were derived from changed ones are derived again.

    `before` is the stored config, and `config` is what `changed_config` made of it.
    """
    task = task_of(config, env).read_like(checkpoint.policy)
    derived = _derived_sizes(before, config, task, changes) | _derived_limits(before, config, task)
    asked = checkpoint.counters.resumes.asked
    derived |= {n: x for n, x in _derived_reuse(before, config).items() if n not in asked.options}
    if callable(env) and not checkpoint.counters.resumes.is_of(task):
        derived["env"] = None  # the function no longer stands in for the run's id
    config = validate(dict(config) | {n: x for n, x in derived.items() if n not in changes})
    if task.vector_size and config.envs_per_actor != task.vector_size:
        raise InputError(f"envs_per_actor must be {task.vector_size}, the size of the vector.")
    adding = _adding(config, changes, checkpoint)
    plan = Plan.of(config, task, held_out_of(config, env, task), adding)
    names = tuple(name for name in Config.model_fields if name in {*asked.options, *changes})
    plan = dataclasses.replace(plan, asked=Asked(names, asked.preset))
    is_unsized = config.overlap is None and not checkpoint.learner.env_steps
    if is_unsized and config.mode == "async" and is_measured(config, task):
        plan = provisional(plan, config)  # it ended in its first steps
    return dataclasses.replace(plan, warnings=warnings_for(plan, changes))


def _adding(config: Config, changes: Mapping[str, Any], checkpoint: Checkpoint) -> Adding | None:
    """How a resumed run adds copies: not at all if it has met a limit or the user now sizes it."""
    resumes, pace = checkpoint.counters.resumes, checkpoint.counters.actors.pace
    sizing = {"envs_per_actor", "overlap"} | (set() if config.overlap is None else {"actors"})
    is_settled = (pace and pace.limit) or changes.keys() & sizing
    if is_settled or not resumes.adds_copies or config.mode != "async":
        return None
    return Adding(shortens_unroll="unroll" not in {*resumes.asked.options, *changes})


def _refuse_fixed(config: Config, changes: Mapping[str, Any], run: Path) -> None:
    """Raise for a change to an option that cannot change. Repeating its value is allowed."""
    fixed = {name for name, option in declared(Config).items() if not option.resumable}
    fixed |= set(algorithm_named(config.algo).learnt)
    for name, value in changes.items():
        old = getattr(config, name, None)
        same = name in fixed and getattr(validate(dict(config) | {name: value}), name) == old
        if name in ("preset", "config") or (name in fixed and not same):
            stays = f", so it stays {value_text(old)}" if name in fixed else ""
            init = f"`yimpala train --init {shlex.quote(readable(run))}`"
            remedy = f"To start a new run from its policy, give {init}."
            if name in fixed and declared(Config)[name].inherited == "network":
                remedy = (
                    f"Even {init} keeps the network. For another, train anew, or clone this one."
                )
            raise InputError(f"{name} cannot change in a resume of this run{stays}. {remedy}")


def _derived_sizes(
    before: Config, config: Config, task: Task, changes: Mapping[str, Any]
) -> dict[str, Any]:
    """Sizes that deal the run's environments among its new actors, so a batch keeps its size."""
    if not (before.actors and before.envs_per_actor and config.actors):
        return {}
    copies = before.actors * before.envs_per_actor
    shared = ceil_div(copies, config.actors)
    if before.overlap or task.factory.takes_index:  # a simulator may have no room for more
        shared = copies // config.actors
        if not shared and "envs_per_actor" not in changes:
            raise InputError(
                f"The run has {copies} copies of its environment, which are too few for "
                f"{config.actors} actors. To make more, give --envs-per-actor too."
            )
    sizes = {"envs_per_actor": task.vector_size or shared}
    return sizes | ({"queue_size": config.actors} if before.queue_size == before.actors else {})


def _derived_reuse(before: Config, config: Config) -> dict[str, float]:
    """How a run that has been made longer reuses its steps, which it needs to do less."""
    old, new = (own.steps or own.budget for own in (before, config))
    if not (config.adaptive and before.replay_share and new > old):
        return {}
    return {name: min(x, getattr(before, name)) for name, x in reuse_for(config, new).items()}


def _derived_limits(before: Config, config: Config, task: Task) -> dict[str, Any]:
    """The new environment's target and episode cap, where the old ones came from the registry."""
    old = gymnasium.registry.get((before.env or "").rpartition(":")[2])
    if old is None or (config.env, config.env_args) == (before.env, before.env_args):
        return {}
    limits: dict[str, Any] = {}
    if config.target_return is not None and config.target_return == old.reward_threshold:
        limits["target_return"] = task.threshold
        if task.threshold is None and not (config.steps or config.seconds):
            raise InputError(
                "The changed environment has no threshold to stop at. Give --steps or --seconds."
            )
    if before.episode_cap == old.max_episode_steps and task.time_limit:
        limits["episode_cap"] = task.time_limit
    return limits
