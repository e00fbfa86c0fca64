"""What a run must know about its environment, found by making one before anything starts."""

import contextlib
import dataclasses
import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from ...core.errors import InputError
from ...core.heartbeat import TICKS, new_heartbeat
from ...core.watchdog import watched
from ...kernels.global_generators import seeded
from ...policy.spaces import Space, Spaces, action_layout, observation_size
from ...policy.spaces.masks import MaskFormat
from .compiled.env import CompiledEnv, functions, gives_masks
from .factory import EnvFactory, is_vector, layers, maker_of
from .faults import close_all, mujoco_warnings
from .info import SUCCESS, InfoKey

OLD_API = (
    "uses the old Gym API. Gymnasium's `reset(seed=..., options=...)` returns (obs, info), and "
    "its `step` returns (obs, reward, terminated, truncated, info). Wrap the environment with "
    "`shimmy.GymV21CompatibilityV0(env=...)`, or V26 for Gym 0.26 (`pip install shimmy`), and "
    "pass a function that returns it."
)
_GYMNASIUM = "Gymnasium, a child process per actor"
_STOCK = ("gymnasium.", "ale_py.", "minatar.")
_REWARD_WRAPPERS = (
    gymnasium.RewardWrapper,
    gymnasium.vector.VectorRewardWrapper,
    gymnasium.wrappers.NormalizeReward,
    gymnasium.wrappers.vector.NormalizeReward,
)
_MULTI_AGENT = (
    "is a PettingZoo environment, for several agents, and yimpala trains one. Pass a function that "
    "returns a gymnasium.Env in which one agent acts and the others are played inside."
)
_SAME_SEED = (
    "EnvPool takes its seed when it is made, so all actors will get the same one. "
    "Write `lambda seed: envpool.make_gymnasium(..., seed=seed)`, and each is given its own."
)


@dataclasses.dataclass(frozen=True)
class Task:
    """An environment's factory and description."""

    factory: EnvFactory
    id: str | None  # in Gymnasium's registry
    observation_space: Space
    action_space: Space
    time_limit: int | None
    threshold: float | None
    vector_size: int | None  # for a VectorEnv, its number of environments
    compiled: CompiledEnv | None  # what actors step in its place
    note: str  # how it is stepped, for the user
    reward_wrappers: tuple[str, ...]  # those that change its rewards
    random_resets: bool  # each episode is known to start from the random stream alone
    warned: frozenset[str]  # MuJoCo's warnings so far, which no actor need repeat
    masked: bool = False  # its action masks are heeded
    info: tuple[InfoKey, ...] = ()  # those that are logged
    first_index: int = 0  # the `env_index` of a batch's first environment

    @property
    def spaces(self) -> Spaces:
        """Of observations and of actions."""
        return self.observation_space, self.action_space

    def asking_for(self, masks: bool, info: Sequence[InfoKey]) -> "Task":
        """The same task, read for its action masks and for these entries of `info`."""
        if masks:
            MaskFormat(*self.spaces)
        unasked = [InfoKey(SUCCESS, "unasked")] * all(key.name != SUCCESS for key in info)
        task = dataclasses.replace(self, masked=masks, info=(*info, *unasked))
        if masks and self.compiled and not gives_masks(self.compiled):
            note = f"{_GYMNASIUM}; not compiled, because it has no static method `action_mask`"
            return dataclasses.replace(task, compiled=None, note=note)
        return task

    def numbered_from(self, index: int) -> "Task":
        """The same task for another batch of environments."""
        return dataclasses.replace(self, first_index=index)

    def wrapped(self, wrapper: Callable[..., Any], *arguments: Any) -> "Task":
        """The same task with one more wrapper, which must leave the spaces alone."""
        wrappers = [*self.factory.wrappers, (wrapper, arguments, {})]
        factory = dataclasses.replace(self.factory, wrappers=wrappers)
        return dataclasses.replace(self, factory=factory)


def describe(factory: EnvFactory, may_compile: bool, travels: bool, hang_seconds: float) -> Task:
    """Make the environment once and refuse what cannot work. It is neither reset nor stepped."""
    with contextlib.suppress(Exception):  # an import may take long, and `_make` reports its error
        maker_of(factory.source)
    heartbeat = new_heartbeat()
    heartbeat[TICKS] = 1
    with seeded(np.random.SeedSequence(0)):
        with watched(heartbeat, hang_seconds, f"{factory.name} to be made"):
            env = _make(factory)
        try:
            task = _describe(factory, env, may_compile)
        finally:
            with watched(heartbeat, hang_seconds, f"{factory.name} to close"):
                close_all([env], heartbeat)
    if travels or not task.compiled:
        _check_travels(task)
    return task


def first_observation(task: Task, hang_seconds: float) -> Any:
    """That of a copy which is made for it. None if that fails, which an actor will report."""
    heartbeat = new_heartbeat()
    heartbeat[TICKS] = 1
    watch = watched(heartbeat, hang_seconds, f"{task.factory.name} to be made and reset")
    with (
        seeded(np.random.SeedSequence(0)),
        watch,
        contextlib.suppress(Exception),
        contextlib.closing(task.factory.make()) as env,
    ):
        return np.array(env.reset(seed=0)[0], np.float64)
    return None


def _make(factory: EnvFactory) -> Any:
    try:
        env = factory.make()
    except Exception as error:
        missing = isinstance(error, ImportError | gymnasium.error.DependencyNotInstalled)
        if missing and (remedy := factory.remedy()):
            message = f"{factory.name} needs an extra. {remedy}"
        elif "inherit from the gymnasium.Env" in str(error):
            old = f"is no gymnasium.Env, so it probably {OLD_API}"
            agents = _multi_agent(maker_of(factory.source)) or "pettingzoo" in str(error)
            message = f"{factory.name} {_MULTI_AGENT if agents else old}"
        else:
            message = f"Cannot make {factory.name}: {type(error).__name__}: {error}"
        raise InputError(message) from error
    if is_vector(env):
        return env
    if not isinstance(env, gymnasium.Env) and _multi_agent(env):
        raise InputError(f"{factory.name} {_MULTI_AGENT}")
    if hasattr(env, "step_async"):
        raise InputError(
            f"{factory.name} is a Stable-Baselines3 VecEnv. Return one Gymnasium environment: "
            "each actor makes as many as it needs."
        )
    if not hasattr(env, "step"):
        raise InputError(f"{factory.name} returned {env!r}, which is not an environment.")
    reset = inspect.signature(getattr(env, "unwrapped", env).reset).parameters.values()
    seeded = any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in reset)
    if not (isinstance(env, gymnasium.Env) and seeded):
        raise InputError(f"{factory.name} {OLD_API}")
    return env


def _multi_agent(env: Any) -> bool:
    bases = (env if inspect.isclass(env) else type(env)).__mro__
    homes = [getattr(env, "__module__", ""), *(base.__module__ for base in bases)]
    return hasattr(env, "possible_agents") or any(str(m).startswith("pettingzoo") for m in homes)


def _describe(factory: EnvFactory, env: Any, may_compile: bool) -> Task:
    from .compiled.twins import twin_of  # the classic tasks are of no use to a child process

    prefix = "single_" if is_vector(env) else ""
    try:
        observations = getattr(env, f"{prefix}observation_space")
        actions = getattr(env, f"{prefix}action_space")
    except AttributeError as error:
        raise InputError(f"{factory.name} must declare its spaces: {error}.") from None
    observation_size(observations)
    action_layout(actions)

    if is_vector(env):
        twin, limits = None, []  # a vector's spec may not know its limit
        envpool = type(getattr(env, "unwrapped", env)).__module__.startswith("envpool")
        if envpool and not factory.takes_seed:
            warnings.warn(_SAME_SEED, stacklevel=1)
    else:
        twin = twin_of(env) if may_compile else None
        twin = "each copy takes its own env_index" if twin and factory.takes_index else twin
        limits = [getattr(layer, "_max_episode_steps", None) for layer in layers(env)]
    if isinstance(env, gymnasium.Env) and isinstance(core := env.unwrapped, CompiledEnv):
        _check_compiled(core)
    if isinstance(twin, CompiledEnv):
        compiled, note = twin, f"compiled {type(twin).__name__}"
    else:
        compiled, note = None, _GYMNASIUM
        note += f"; not compiled, because {twin}" if twin else ""
    spec = getattr(getattr(env, "unwrapped", env), "spec", None) or factory.source
    threshold = getattr(spec, "reward_threshold", None)
    changers = [wrapper for wrapper in layers(env) if isinstance(wrapper, _REWARD_WRAPPERS)]
    if changers:
        threshold = None  # it is in the stock rewards
    parts = [*layers(env), getattr(env, "unwrapped", env)]
    return Task(
        factory,
        getattr(spec, "id", None),
        observations,
        actions,
        time_limit=min(filter(None, limits), default=None),
        threshold=float(threshold) if threshold is not None and math.isfinite(threshold) else None,
        vector_size=env.num_envs if is_vector(env) else None,
        compiled=compiled,
        note=note,
        random_resets=all(type(part).__module__.startswith(_STOCK) for part in parts),
        warned=frozenset(mujoco_warnings),
        reward_wrappers=tuple(type(wrapper).__name__ for wrapper in reversed(changers)),
    )


def _check_compiled(env: CompiledEnv) -> None:
    if not hasattr(env, "state") or not isinstance(env.observation_space, gymnasium.spaces.Box):
        raise InputError(f"{type(env).__name__} needs a `state` and a Box observation space.")
    functions(env)


def _check_travels(task: Task) -> None:
    try:
        cloudpickle.dumps(task)
    except Exception as error:
        raise InputError(
            f"{task.factory.name} cannot be sent to an actor's process: {error}. "
            "Create such objects inside the function that makes the environment."
        ) from error


def with_raw_rewards(env: Any) -> Any:
    """A wrapper that has the reward wrappers inside it pass each step on unchanged."""
    for wrapper in layers(env):
        if isinstance(wrapper, _REWARD_WRAPPERS):
            wrapper.step = wrapper.env.step  # type: ignore[method-assign]
    return env
