"""From what the user gave to a plan: every default filled in, every size checked."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ...actors.envs.factory import EnvSource, find_source, same_id
from ...actors.envs.pace import Pace
from ...actors.envs.task import Task
from ...core.errors import InputError
from ...core.options import declared
from ...learner.algorithm import algorithm_named, algorithm_of
from ..options.checking import validate
from ..options.config import ARGUMENTS, STOPS, Config
from ..options.files import options_in, read_table
from ..progress.counters import Asked
from ..storage.folder import RunFolder
from ..storage.trust import check_stored, is_in_run
from . import presets
from .copies import Adding, is_measured, least_unroll
from .cores import default_actors
from .defaults import Defaults
from .fitting import Fit, fit, may_switch
from .plan import Plan, held_out_of, task_of, with_arguments, with_fitting_buffer
from .unused import unused_options

_ENVIRONMENT, _NETWORK = (
    tuple(name for name, option in declared(Config).items() if option.inherited == part)
    for part in ("environment", "network")
)
# These choose the environment and its preset, so they are checked before the rest.
_FIRST_OPTIONS = (
    *_ENVIRONMENT,
    *("algo", "native", "engine", "model", "hang_seconds", "best_by", "images", "recurrent"),
    *("hindsight", "policies", "central_critic", "steps", "seconds"),
)
# Of a run with held-out data. The second is for one with no number of steps.
_EVALUATIONS, _EVALUATED_BATCHES = 20, 10


def filed_options(file: str | Path | None) -> tuple[dict[str, Any], bool]:
    """A file's options, and whether a run wrote it, with every option whether it applies or not."""
    table = {} if file is None else read_table(Path(file))
    filed = options_in(table, str(file))
    if "algo" in filed:  # a clone's config.toml names the algorithm that made it
        algo = validate({"algo": filed["algo"]}).algo
        filed["algo"] = algorithm_named(algo).fine_tuned_by or algo
    return filed, "format" in table


def resolve(
    env: EnvSource | None,
    options: Mapping[str, Any],
    preset: str | None = None,
    file: str | Path | None = None,
    trust: bool = False,
    paces: Callable[[Config, Task], Pace | None] | None = None,
) -> Plan:
    """Layer the defaults, the preset, the file and `options`, in that order.

    The plan is provisional if its sizes are to follow its own first steps. An experiment's runs
    must have the same sizes, so it gives a function that finds the `paces` which it has measured.
    """
    filed, stored_by_run = filed_options(file)
    given = {**filed, **options}
    for name in ARGUMENTS:
        if isinstance(filed.get(name), dict) and isinstance(options.get(name), dict):
            given[name] = filed[name] | options[name]
    filed_preset = given.pop("preset", None)
    preset = preset or (None if filed_preset is None else str(filed_preset))
    if isinstance(env, str) and _names_another(given.get("env"), env):
        given |= {
            name: options.get(name, {}) for name in ARGUMENTS
        }  # the file's are another environment's
    if env is not None:
        given["env"] = env if isinstance(env, str) else None

    if not trust and file is not None and (stored_by_run or is_in_run(Path(file))):
        _check_filed(file, filed, env, options)
    typed, inherited = set(options if stored_by_run else given), _inherited(given, env, trust)
    given = inherited | given
    # A function makes the environment as the user wants it, unless a preset is asked for.
    named = validate({"env": given.get("env")}).env
    for name in ARGUMENTS:
        given[name] = with_arguments(inherited.get(name, {}), given.get(name, {}), named or env)
    held_out, arguments = given["eval_env_args"], given["env_args"]
    comparable = isinstance(held_out, dict) and isinstance(arguments, dict)
    if "eval_env_args" not in options and comparable and held_out.items() <= arguments.items():
        given["eval_env_args"] = {}  # another run's, on which this one is to train
    env_id = named and getattr(find_source(named), "id", None)
    preset = "none" if not preset and presets.is_for_others(env_id, arguments) else preset
    given = presets.shaping(preset, env_id) | given

    first = validate({name: given[name] for name in _FIRST_OPTIONS if name in given})
    task = task_of(first, env)
    if task.game and task.game.offers_masks and "action_mask" not in given:
        given["action_mask"], first = True, first.model_copy(update={"action_mask": True})
        task = task.asking_for(True, first.info_keys())
    if task.normalises:
        raise InputError(
            f"{task.factory.name} is wrapped in {task.normalises}, whose statistics would differ "
            "in each copy and be missing from the saved policy. Leave it out, with any wrapper "
            "that clips its results: yimpala normalises observations itself, and saves how."
        )
    if run := validate({"init": given.get("init")}).init:
        task = task.read_like(RunFolder(run).policy())
    if algorithm_named(first.algo).fine_tuned_by:
        raise InputError(f"{first.algo} learns from a dataset. Use `yimpala pretrain`.")
    usual = _with_defaults(first, task, given, preset, pace=None, adds=False)[0]
    is_open = is_measured(usual, task)
    pace = paces(usual, task) if paces and is_open else None
    is_open = is_open and not pace and usual.mode == "async"
    adding = None
    if is_open and not usual.envs_per_actor:
        asked = validate({"actors": given.get("actors")}).actors
        adding = Adding(shortens_unroll="unroll" not in given, keeps_actors=(asked or 1) > 1)
    config, tuned, fitted = _chosen(first, task, given, preset, options, pace, adds=False)
    plan = Plan.of(config, task, held_out_of(config, env, task), adding)
    names = tuple(name for name, value in given.items() if not _is_unset(value))
    plan = dataclasses.replace(plan, asked=Asked(names, preset))
    if is_open:
        plan = provisional(plan, first)
    plan.first_policy()
    warnings = unused_options(plan, typed, tuned)
    if task.has_goals and "hindsight" not in given:
        warnings += (
            f"{task.factory.name} has goals. If it seldom reaches them, give --hindsight.",
        )
    if task.game and task.game.seems_zero_sum and "self_play" not in given:
        warnings += (
            f"In {task.factory.name} one's gain is another's loss, so the mean return will say "
            "nothing. To see progress and keep the best policy, give --self-play.",
        )
    return dataclasses.replace(plan, warnings=warnings, fit=fitted)


def _chosen(
    first: Config,
    task: Task,
    given: Mapping[str, Any],
    preset: str | None,
    options: Mapping[str, Any],
    pace: Pace | None,
    adds: bool,
) -> tuple[Config, dict[str, Any], Fit]:
    """The whole config for steps of this pace, the defaults beneath it, and the reasons."""
    config, tuned, fitted = _with_defaults(first, task, given, preset, pace, adds)
    settled = {*given, "unroll"} if adds and config.overlap else given  # it changes as they grow
    crowded = bool(fitted.kinds or config.overlap or task.game)
    derived = _sizes(config, task, settled, crowded) | {"overlap": bool(config.overlap)}
    if all(getattr(config, stop) is None for stop in STOPS):
        target = None if "target_return" in given else task.threshold  # given as "none"
        derived |= {"steps": config.budget, "target_return": target}
    if config.lr_horizon is None and (steps := derived.get("steps", config.steps)):
        # A short run is then the start of a full one, unless its defaults are for a short one.
        derived["lr_horizon"] = steps if "_few" in fitted.kinds else max(steps, config.budget)
    derived["episode_cap"] = config.episode_cap or task.time_limit or 1000
    config = with_evaluations(validate(dict(config) | derived), options)
    if "replay_size" not in given and (fitting := with_fitting_buffer(config, task)) != config:
        reason = f"The memory here has room for a --replay-size of {fitting.replay_size:,}"
        return fitting, tuned, fitted._replace(reasons=(*fitted.reasons, reason))
    return config, tuned, fitted


def provisional(plan: Plan, first: Config) -> Plan:
    """The plan until its first steps have been measured. `first` has the `_FIRST_OPTIONS`."""
    task, config, (names, preset) = plan.task, plan.config, msgspec.structs.astuple(plan.asked)
    given = {name: getattr(config, name) for name in names}
    choose = functools.partial(_chosen, first, task, given, preset, {})

    def sizer(pace: Pace) -> tuple[dict[str, Any], Fit]:
        before, (after, _, fitted) = choose(None, False)[0], choose(pace, bool(plan.adding))
        changes = {name: value for name, value in after if value != getattr(before, name)}
        return changes | {"overlap": after.overlap}, fitted

    unset = Plan.of(config.model_copy(update={"overlap": None}), task, plan.held_out, plan.adding)
    return dataclasses.replace(unset, asked=plan.asked, sizer=sizer)


def with_evaluations(config: Config, given: Collection[str]) -> Config:
    """Held-out data is there to choose the best policy by, which takes periodic evaluations."""
    if config.eval_every or not config.eval_env_args:
        return config
    if "eval_every" in given:
        raise InputError("Held-out data needs eval_every. To do without, give --eval-env-arg none.")
    every = config.steps // _EVALUATIONS if config.steps else _EVALUATED_BATCHES * config.batch_size
    return config.model_copy(update={"eval_every": max(every, 1)})


def _with_defaults(
    first: Config,
    task: Task,
    given: Mapping[str, Any],
    preset: str | None,
    pace: Pace | None,
    adds: bool,
) -> tuple[Config, dict[str, Any], Fit]:
    """The config, the defaults beneath it, and what its pace and its budget have decided."""
    defaults = Defaults.of(first, given, task.overall_spaces, task.id, preset, task)

    def best_algorithm(more: Sequence[str], usual: str | None) -> str | None:
        for algo in () if "algo" in given else presets.algorithms(more):
            with contextlib.suppress(InputError):
                algorithm_of(defaults.layered(algo, more).config).check(task.action_space)
                return algo
        return usual

    goals = ["_hindsight"] if first.hindsight else []
    algo = best_algorithm(goals, first.algo if "algo" in given else None)
    config, tuned, longest = defaults.layered(algo, goals)
    has_preset = defaults.layers.has_preset(config.algo)
    plain = config.uses_compiled_mlp and not (config.recurrent or goals)
    settled = bool(has_preset and preset) or not plain
    fitted = fit(config, task, given, pace, adds=adds, settled=settled, has_preset=has_preset)
    if fitted.kinds:
        usual, defaults = config, defaults._replace(layers=defaults.layers._replace(preset="none"))
        algo = best_algorithm(fitted.kinds, algo) if may_switch(config, given) else algo
        config, tuned, longest = defaults.layered(algo, fitted.kinds)
        fitted = fitted.having_changed(usual, config, has_preset)
    config = config.model_copy(
        update={n: x for n, x in fitted.sizes.items() if getattr(config, n) is None}
    )
    if not ("unroll" in given or config.envs_per_actor or config.step_delay):
        config = _with_fewer_envs(config, task, longest)
    return config, tuned, fitted


def _check_filed(
    file: object, filed: Mapping[str, Any], env: EnvSource | None, given: Mapping[str, Any]
) -> None:
    """Check the options of a run's config file, which need not be whole or valid."""
    names = {"env", *ARGUMENTS, "wrappers", "model"} & filed.keys()
    used = validate({name: filed[name] for name in names})
    address = None if filed.get("address") == "none" else filed.get("address")
    stored = {name: getattr(used, name) for name in names} | {"address": address}
    check_stored(file, stored, given if env is None else {**given, "env": env})


def _is_unset(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.lower() == "none")


def _names_another(named: object, env: str) -> bool:
    return isinstance(named, str) and named != "none" and not same_id(named, env)


def _inherited(given: Mapping[str, Any], env: EnvSource | None, trust: bool) -> dict[str, Any]:
    """With `init`: that run's network and, unless another is named, its environment."""
    if not (run := validate({"init": given.get("init")}).init):
        return {}
    folder = RunFolder(run, trust)
    stored = folder.settings()
    named = given.get("env", stored["env"])
    own = named == stored["env"] or (isinstance(named, str) and same_id(stored["env"], named))
    names = _NETWORK + _ENVIRONMENT if own else _NETWORK
    if any(network.head.masked for network in folder.policy().networks):
        names += ("action_mask",)
    if algorithm_named(stored["algo"]).is_off_policy:  # others have another head, and other units
        names += ("algo", "normalize_rewards")
    config = folder.config(given if env is None else {**given, "env": env}, stored.keys() - names)
    return {name: getattr(config, name) for name in names}


def _with_fewer_envs(config: Config, task: Task, longest: int) -> Config:
    """Once the actors are counted, let unrolls grow up to `longest` in place of more environments.

    Those with a time limit stay in step, so short unrolls show a batch one phase of the episode.
    """
    actors = config.actors or default_actors(config, task)
    unroll = max(min(config.fresh_size // (actors * task.lanes), longest), config.unroll)
    return config.model_copy(update={"actors": actors, "unroll": unroll})


def _sizes(config: Config, task: Task, given: Collection[str], crowded: bool) -> dict[str, Any]:
    """Sizes such that a batch is one trajectory of each actor, however many there are.

    In a `crowded` run, more environments get shorter unrolls before the batch grows.
    """
    actors = config.actors or default_actors(config, task)
    if task.vector_size and config.envs_per_actor not in (None, task.vector_size):
        raise InputError(
            f"envs_per_actor is {config.envs_per_actor}, but {task.factory.name} makes a vector "
            f"of {task.vector_size} environments. Leave it unset."
        )
    # A simulated delay is per batch of environments: shrinking those would undo more actors.
    sharers = 2 if config.step_delay else actors
    share = -(-config.fresh_size // (sharers * config.unroll * task.lanes))
    envs = task.vector_size or config.envs_per_actor or share
    sizes = {"actors": actors, "envs_per_actor": envs, "queue_size": config.queue_size or actors}
    unroll = config.unroll
    envs *= task.lanes
    if "unroll" not in given and not algorithm_named(config.algo).needs_stretches:
        # A larger batch would mean fewer versions.
        sizes["unroll"] = unroll = min(max(config.batch_size // (actors * envs), 1), unroll)
    elif "unroll" not in given and crowded:
        least = least_unroll(config)
        sizes["unroll"] = unroll = max(-(-config.fresh_size // (actors * envs)), least)
    if "batch_size" not in given:
        one_each = actors * envs * unroll
        if one_each > config.fresh_size:
            sizes["batch_size"] = int(one_each / (1 - config.replay_share))
    return sizes
