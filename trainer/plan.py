"""From what the user gave to a run that can start: every default filled in, every size checked."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..actors.collector import Rollouts
from ..actors.delay import Delay
from ..actors.recipe import PREPROCESSING, EnvSource, Recipe, find_spec
from ..actors.task import Task, describe
from ..policy.errors import InputError
from ..policy.lookup import MLPS
from ..policy.policy import StoredPolicy
from ..policy.stored_spaces import store
from ..policy.transplant import same_policy
from ..policy.weights import Weights
from ..replay.schedule import Schedule
from . import presets
from .config import STOPS, Config, read_options, validate
from .folder import RunFolder
from .logs import check_extras
from .machine import cores
from .memory import Memory, reckon_memory
from .models import chosen_model, network_of, preset_kinds

_ENVIRONMENT = ("env", "env_args", "preprocess", "wrappers", "frame_stack")
# These choose the environment and its preset, so they are checked before the rest.
_FIRST_OPTIONS = (*_ENVIRONMENT, "algo", "native", "engine", "model")
_NETWORK = ("model", "hidden", "activation", "critic", "normalize_obs")


@dataclasses.dataclass(frozen=True)
class Plan:
    """A resolved config, and the same facts in the forms that the roles take."""

    config: Config
    rollouts: Rollouts
    schedule: Schedule
    delay: Delay
    queue_size: int
    memory: Memory

    @classmethod
    def of(cls, config: Config, task: Task) -> "Plan":
        """The plan of a config that `resolve` has filled in."""
        actors, envs, queue_size = config.actors, config.envs_per_actor, config.queue_size
        if not (actors and envs and queue_size and config.episode_cap):
            raise InputError("The run's config.toml has lost some of its values.")
        check_extras(config)
        episodic = config.algo == "reinforce"
        spaces = task.observation_space, task.action_space
        network = network_of(config, *spaces, compiled=task.compiled is not None)
        unroll = config.episode_cap if episodic else config.unroll
        rollouts = Rollouts(task, network, envs, unroll, episodic, config.gamma)
        size = None if episodic else envs * unroll
        schedule = Schedule(config.mode, actors, config.fresh_size, size, config.lag)
        memory = reckon_memory(config, rollouts, schedule, queue_size)
        delay = Delay(config.step_delay, config.delay_kind, config.slow_factor)
        return cls(config, rollouts, schedule, delay, queue_size, memory)

    @property
    def task(self) -> Task:
        """The environment."""
        return self.rollouts.task

    @property
    def target(self) -> float | None:
        """The mean return that counts as solved, whether or not it stops the run."""
        given = self.config.target_return
        return self.task.threshold if given is None else given

    def first_policy(self) -> StoredPolicy | None:
        """The policy that `init` names."""
        if not (run := self.config.init):
            return None
        policy, task = RunFolder(run).policy(), self.task
        policy.check_fits(task.recipe.name, task.observation_space, task.action_space)
        if not same_policy(policy.network, self.rollouts.network):
            raise InputError(
                f"{run} has another network. With --init, leave model, hidden and activation unset."
            )
        return policy

    def policy(self, weights: Weights) -> StoredPolicy:
        """A version, with all that it takes to act."""
        spaces = store(self.task.observation_space), store(self.task.action_space)
        return StoredPolicy(*spaces, self.rollouts.network, weights)


def task_of(config: Config, env: EnvSource | None) -> Task:
    """The config's task, made from `env` if that is given."""
    source = config.env if env is None else env
    if source is None:
        raise InputError(
            "No environment is named. Give its id or, for a run that was trained from a "
            "function, pass that function as `env=` in Python."
        )
    arguments, wrappers = PREPROCESSING[config.preprocess]
    arguments, wrappers = arguments | config.env_args, [*wrappers, *config.wrappers]
    recipe = Recipe.of(source, arguments, wrappers, config.frame_stack)
    # A compiled rollout cannot call PyTorch.
    native = config.native and config.model in ("auto", *MLPS)
    try:
        return describe(recipe, native, travels=config.engine != "embedded")
    except InputError as error:
        if config.preprocess == "none":
            raise
        raise InputError(f"{error}\nIt was made with --preprocess {config.preprocess}.") from error


def given_options(options: Mapping[str, Any], file: str | Path | None) -> dict[str, Any]:
    """The file's options under `options`. Environment arguments merge one by one."""
    filed = read_options(Path(file)) if file is not None else {}
    given = {**filed, **options}
    if isinstance(filed.get("env_args"), dict) and isinstance(options.get("env_args"), dict):
        given["env_args"] = filed["env_args"] | options["env_args"]
    return given


def resolve(
    env: EnvSource | None,
    options: Mapping[str, Any],
    preset: str | None = None,
    file: str | Path | None = None,
) -> Plan:
    """Layer the defaults, the preset, the file and `options`, in that order."""
    given = given_options(options, file)
    filed_preset = given.pop("preset", None)
    preset = preset or (None if filed_preset is None else str(filed_preset))
    if env is not None:
        given["env"] = env if isinstance(env, str) else None

    given = _inherited(given) | given
    # A function makes the environment as the user wants it, unless a preset is asked for.
    named = validate({"env": given.get("env")}).env
    given = presets.shaping(preset, named and find_spec(named).id) | given

    task = task_of(validate({name: given[name] for name in _FIRST_OPTIONS if name in given}), env)
    kinds = preset_kinds(task.observation_space, task.action_space)
    tuned = presets.layered(preset, task.id, kinds, given.get("algo"), task.compiled is not None)
    config = validate(tuned | given)
    derived = _sizes(config, task, batch_given="batch_size" in given)
    derived["model"] = (
        "mlp"
        if task.compiled and config.model == "auto"
        else chosen_model(config, task.observation_space)
    )
    if all(getattr(config, stop) is None for stop in STOPS):
        target = None if "target_return" in given else task.threshold  # given as "none"
        derived |= {"steps": config.budget, "target_return": target}
    if config.lr_horizon is None and (steps := derived.get("steps", config.steps)):
        # A short run is then the start of a full one, and can be resumed into it.
        derived["lr_horizon"] = max(steps, config.budget)
    derived["episode_cap"] = config.episode_cap or task.time_limit or 1000
    plan = Plan.of(validate(dict(config) | derived), task)
    plan.first_policy()
    return plan


def _inherited(given: Mapping[str, Any]) -> dict[str, Any]:
    """With `init`: that run's network and, unless another is named, its environment."""
    if not (run := validate({"init": given.get("init")}).init):
        return {}
    source = RunFolder(run).config()
    names = _NETWORK + _ENVIRONMENT * (given.get("env", source.env) == source.env)
    return {name: getattr(source, name) for name in names}


def _sizes(config: Config, task: Task, batch_given: bool) -> dict[str, Any]:
    """Sizes such that a batch is one trajectory of each actor, however many there are."""
    actors = config.actors or min(cores(), 2 if task.compiled else 8)
    if task.vector_size and config.envs_per_actor not in (None, task.vector_size):
        raise InputError(
            f"envs_per_actor is {config.envs_per_actor}, but {task.recipe.name} makes a vector "
            f"of {task.vector_size} environments. Leave it unset."
        )
    # A simulated delay is per batch of environments: shrinking those would undo more actors.
    sharers = 2 if config.step_delay else actors
    share = -(-config.fresh_size // (sharers * config.unroll))
    envs = task.vector_size or config.envs_per_actor or share
    sizes = {"actors": actors, "envs_per_actor": envs, "queue_size": config.queue_size or actors}
    if not batch_given:
        one_each = actors * envs * config.unroll
        if one_each > config.fresh_size:
            sizes["batch_size"] = int(one_each / (1 - config.replay_share))
    return sizes
