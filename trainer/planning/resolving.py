"""Turns what the user gave into a plan, with every default filled in and every size checked."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...actors.envs.factory import EnvSource, same_id
from ...actors.envs.pace import Pace
from ...actors.envs.task import Task
from ...core.errors import InputError
from ...learner.algorithm import algorithm_named
from ..options.checking import validate
from ..options.config import ARGUMENTS, Config, inherited_options, says_none
from ..options.files import options_in, read_table
from ..progress.counters import Asked
from ..storage.folder import RunFolder
from ..storage.trust import check_stored, is_in_run
from .choosing import Chooser
from .copies import Adding, is_measured
from .defaults.origins import Origins, origins_of
from .defaults.presets import SHAPING
from .defaults.tables import values_of
from .fitting import Fit
from .plan import Plan, held_out_of, with_arguments
from .unused import unused_options


def read_option_file(file: str | Path | None) -> tuple[dict[str, Any], bool]:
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
    """Plan a run from the defaults, the preset, the file and `options`. Later ones win.

    The plan is provisional if its sizes depend on the pace of its own first steps. An experiment's
    runs must all have the same sizes, so it passes `paces`, which looks up a pace that it measured.
    """
    filed, stored_by_run = read_option_file(file)
    given = _merged(filed, options, env)
    if given.pop("dry_run", False) and paces:
        raise InputError(f"{file} sets dry_run, which only `train` takes. Remove that line.")
    filed_preset = given.pop("preset", None)
    preset = preset or (None if filed_preset is None else str(filed_preset))
    if not trust and file is not None and (stored_by_run or is_in_run(Path(file))):
        _check_file_is_safe(file, filed, env, options)
    typed = set(options if stored_by_run else given)
    stated = dict.fromkeys(filed, f"file {file}") | dict.fromkeys(options, "given")
    stated |= {} if env is None else {"env": "given"}
    given = _with_inherited(given, env, trust, typed_held_out="eval_env_args" in options)
    stated = {x: f"run {given.get('init')}" for x in given if given[x] != {}} | stated
    chooser = Chooser.of(env, given, preset)
    task, given = chooser.task, dict(chooser.given)

    draft = chooser.draft(pace=None, adds_copies=False)
    usual = draft.config
    needs_pace = is_measured(usual, task)
    pace = paces(usual, task) if paces and needs_pace else None
    is_provisional = needs_pace and not pace and usual.mode == "async"
    adding = None
    if is_provisional and not usual.envs_per_actor:
        actors = validate({"actors": given.get("actors")}).actors
        adding = Adding(shortens_unroll="unroll" not in given, keeps_actors=(actors or 1) > 1)
    if pace:
        draft = chooser.draft(pace, adds_copies=False)
    config, fitted = chooser.complete(draft, typed=options, adds_copies=False)

    plan = Plan.of(config, task, held_out_of(config, env, task), adding)
    names = tuple(name for name, x in given.items() if x is not None and not says_none(x))
    plan = dataclasses.replace(plan, asked=Asked(names, chooser.preset))
    if is_provisional:
        plan = provisional(plan, chooser.first)
    plan.first_policy()  # refuses an `init` that does not fit
    warnings = (*unused_options(plan, typed, values_of(draft.defaults)), *_hints(task, given))
    recipe, preset = chooser.defaults()[:2]
    shaped = dict.fromkeys(given.keys() & SHAPING, f"preset {preset}")
    origins = Origins(recipe, preset, origins_of(config, draft.defaults, shaped | stated))
    return dataclasses.replace(plan, warnings=warnings, fit=fitted, origins=origins)


def provisional(plan: Plan, first: Config) -> Plan:
    """The plan that a run follows until its first steps are timed. `first` is as for `Chooser`."""
    given = {name: getattr(plan.config, name) for name in plan.asked.options}
    chooser = Chooser(first, plan.task, given, plan.asked.preset)

    def choose(pace: Pace | None, adds_copies: bool) -> tuple[Config, Fit]:
        return chooser.complete(chooser.draft(pace, adds_copies), typed=(), adds_copies=adds_copies)

    def sizer(pace: Pace) -> tuple[dict[str, Any], Fit]:
        before, _ = choose(None, adds_copies=False)
        after, fitted = choose(pace, adds_copies=bool(plan.adding))
        changes = {name: value for name, value in after if value != getattr(before, name)}
        return changes | {"overlap": after.overlap}, fitted

    config = plan.config.model_copy(update={"overlap": None})
    unsized = Plan.of(config, plan.task, plan.held_out, plan.adding)
    return dataclasses.replace(unsized, asked=plan.asked, sizer=sizer)


def _merged(
    filed: Mapping[str, Any], options: Mapping[str, Any], env: EnvSource | None
) -> dict[str, Any]:
    """A file's options, overridden by `options` and `env`. Tables of arguments merge key by key."""
    given = {**filed, **options}
    for name in ARGUMENTS:
        if isinstance(filed.get(name), dict) and isinstance(options.get(name), dict):
            given[name] = filed[name] | options[name]
    named = given.get("env")
    is_named = isinstance(named, str) and named != "none"
    if isinstance(env, str) and is_named and not same_id(given["env"], env):
        # The file's arguments belong to another environment.
        given |= {name: options.get(name, {}) for name in ARGUMENTS}
    if env is not None:
        given["env"] = env if isinstance(env, str) else None
    return given


def _with_inherited(
    given: dict[str, Any], env: EnvSource | None, trust: bool, typed_held_out: bool
) -> dict[str, Any]:
    """The given options over those of any `init` run, with the environment's arguments parsed."""
    inherited = _inherited(given, env, trust)
    given = inherited | given
    source = validate({"env": given.get("env")}).env or env
    for name in ARGUMENTS:
        given[name] = with_arguments(inherited.get(name, {}), given.get(name, {}), source)
    held_out, arguments = given["eval_env_args"], given["env_args"]
    comparable = isinstance(held_out, dict) and isinstance(arguments, dict)
    if not typed_held_out and comparable and held_out.items() <= arguments.items():
        given["eval_env_args"] = {}  # this run is to train on another run's held-out data
    return given


def _hints(task: Task, given: Collection[str]) -> Iterator[str]:
    """Suggest options that the task seems to call for and that the user has not mentioned."""
    name = task.factory.name
    if task.has_goals and "hindsight" not in given:
        yield f"{name} has goals. If it seldom reaches them, give --hindsight."
    if task.game and task.game.seems_zero_sum and "self_play" not in given:
        yield (
            f"In {name} one's gain is another's loss, so the mean return will say "
            "nothing. To see progress and keep the best policy, give --self-play."
        )


def _check_file_is_safe(
    file: object, filed: Mapping[str, Any], env: EnvSource | None, given: Mapping[str, Any]
) -> None:
    """Refuse a run's config file that would run untrusted code. It need not be whole or valid."""
    names = {"env", *ARGUMENTS, "wrappers", "model"} & filed.keys()
    used = validate({name: filed[name] for name in names})
    address = None if filed.get("address") == "none" else filed.get("address")
    stored = {name: getattr(used, name) for name in names} | {"address": address}
    check_stored(file, stored, given if env is None else {**given, "env": env})


def _inherited(given: Mapping[str, Any], env: EnvSource | None, trust: bool) -> dict[str, Any]:
    """The options from an `init` run: its network and, unless replaced, its environment."""
    if not (run := validate({"init": given.get("init")}).init):
        return {}
    folder = RunFolder(run, trust)
    stored = folder.settings()
    named = given.get("env", stored["env"])
    same_env = named == stored["env"] or (isinstance(named, str) and same_id(stored["env"], named))
    names = inherited_options("network") + (inherited_options("environment") if same_env else ())
    if any(network.head.masked for network in folder.policy().networks):
        names += ("action_mask",)
    if algorithm_named(stored["algo"]).is_off_policy:  # others have another head, and other units
        names += ("algo", "normalize_rewards")
    config = folder.config(given if env is None else {**given, "env": env}, stored.keys() - names)
    return {name: getattr(config, name) for name in names}
