"""Finds out what a run must know about its environment, by making one before anything starts."""

import contextlib
import dataclasses
import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import FrameStackObservation as FrameStack

from ...core.errors import InputError, UnavailableError, explained
from ...core.files import restoring_cwd
from ...core.identity import Identity, digest
from ...core.processes import lifelines
from ...core.processes.heartbeat import TICKS, new_heartbeat
from ...core.processes.watchdog import watched
from ...kernels.global_generators import seeded
from ...policy.spaces import (
    action_layout,
    may_be_large,
    observation_size,
)
from ...policy.spaces.reading import keys_of
from .compiled.env import CompiledEnv, functions, gives_masks
from .compiled.equivalents import compiled_equivalent
from .factory import (
    INDEX,
    PLAIN_WRAPPERS,
    TIME_LIMIT,
    EnvFactory,
    is_game,
    is_stock,
    is_stock_wrapper,
    is_vector,
    layers,
    maker_of,
)
from .faults import close_all, mujoco_warnings
from .game import Game
from .games.probing import probe
from .reading.task_returns import hides_rewards
from .task import GYMNASIUM, OLD_API, Task, Translation

_REWARD_WRAPPERS = (
    gymnasium.RewardWrapper,
    gymnasium.vector.VectorRewardWrapper,
    gymnasium.wrappers.NormalizeReward,
    gymnasium.wrappers.vector.NormalizeReward,
)
_UNNAMED_GAME = (
    "is a game for several agents, so Gymnasium cannot make it. Name its class or function, as "
    "module:Class. It must extend PettingZoo's AECEnv or ParallelEnv."
)
_SAME_SEED = (
    "EnvPool takes its seed when it is made, so all actors will get the same one. "
    "Write `lambda seed: envpool.make_gymnasium(..., seed=seed)`, and each is given its own."
)

# These arguments change how it is run, and not what it pays.
_SAME_TASK = {TIME_LIMIT, INDEX, "render_mode"}
_SAME_TASK |= {"num_envs", "vectorization_mode", "vector_kwargs", "wrappers"}


class Compiling(NamedTuple):
    """What a run's options allow, and ask of a compiled environment."""

    may_replace: bool  # by a `CompiledEnv`
    may_translate: bool
    obstacle: str | None  # that the options put in the way of translating
    masked: bool


def describe(
    factory: EnvFactory,
    *,
    compiling: Compiling,
    is_remote: bool,
    hang_seconds: float,
    first_index: int,
    policies: Sequence[str],
    central_critic: bool,
) -> Task:
    """Make the environment once and refuse what cannot work. Only a game is reset and stepped."""
    with contextlib.suppress(
        Exception
    ):  # an import may take long, and `_make_checked` reports its error
        maker_of(factory.source)
    heartbeat = new_heartbeat()
    heartbeat[TICKS] = 1
    bare: list[Any] = []
    with (
        seeded(np.random.SeedSequence(0)),
        restoring_cwd(),
        lifelines.guarded(keep_on_success=True),
    ):
        with watched(heartbeat, hang_seconds, f"{factory.name} to be made"):
            env = _make_checked(factory, first_index, bare.append)
        try:
            if is_game(env):
                with watched(heartbeat, hang_seconds, f"a step of {factory.name}"):
                    game = probe(env, factory.name, central_critic, heartbeat)
                task = _describe_game(factory, env, game.grouped(policies))
            else:
                task = _describe(factory, env, bare[0], compiling)
            if compiling.may_translate and not _has_compiled_core(env) and not task.compiled:
                task = _with_translation(task, env, compiling)
        finally:
            with watched(heartbeat, hang_seconds, f"{factory.name} to close"):
                close_all([env], heartbeat)
    if is_remote or not task.compiled:
        _check_picklable(task)
    return task.numbered_from(first_index)


def _make_checked(factory: EnvFactory, index: int, inspect_bare: Callable[[Any], object]) -> Any:
    """Make the environment. A failure, or a thing of the wrong kind, gets a clear message."""
    try:
        env = factory.make(0, index, inspect_bare)
    except Exception as error:
        missing = isinstance(error, ImportError | gymnasium.error.DependencyNotInstalled)
        if missing and (remedy := factory.remedy()):
            message = f"{factory.name} needs an extra. {remedy}"
        elif "inherit from the gymnasium.Env" in str(error):
            old = f"is no gymnasium.Env, so it probably {OLD_API}"
            agents = _has_agents(maker_of(factory.source)) or "pettingzoo" in str(error)
            message = f"{factory.name} {_UNNAMED_GAME if agents else old}"
        else:
            # Gymnasium adds all the arguments, which may hold whole tables.
            cause = explained(error).partition(" was raised from the environment creator")[0]
            message = f"Cannot make {factory.name}: {cause}"
            if isinstance(error, ModuleNotFoundError):
                message += ". Install the package that has it."
        raise UnavailableError(message) from error
    if type(env).__module__.startswith("supersuit.vector"):
        raise InputError(f"{factory.name} is SuperSuit's vector of a game. Give the game itself.")
    if is_game(env) or is_vector(env):
        return env
    if not isinstance(env, gymnasium.Env) and _has_agents(env):
        raise InputError(f"{factory.name} must extend PettingZoo's AECEnv or ParallelEnv.")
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


def _has_agents(env: Any) -> bool:
    return is_game(env) or hasattr(env, "possible_agents")


def _describe_game(factory: EnvFactory, env: Any, game: Game) -> Task:
    """The task of a game, as its first policy meets it."""
    # Its own return is known only if no wrapper may have changed the rewards.
    wrappers = [(x, getattr(x, "__name__", type(x).__name__)) for x, *_ in factory.wrappers]
    changers = [name for _, name in wrappers if "reward" in name.lower()]
    observations, actions = game.spaces[game.agents[0]]
    task = Task(
        factory=factory,
        observation_space=observations,
        action_space=actions,
        note=f"PettingZoo, {'turn-based' if game.turn_based else 'parallel'}",
        title=getattr(env, "metadata", {}).get("name") or type(env.unwrapped).__name__,
        **_identity(factory, env),
        has_wrappers=bool(changers) or not all(is_stock_wrapper(x) for x, _ in wrappers),
        warned=frozenset(mujoco_warnings),
        reward_wrappers=tuple(changers),
        game=game,
    )
    return task.each[0]


def _describe(factory: EnvFactory, env: Any, bare: Any, compiling: Compiling) -> Task:
    """The task of one agent. `bare` is the environment before the user's wrappers."""
    prefix = "single_" if is_vector(env) else ""
    try:
        observations = getattr(env, f"{prefix}observation_space")
        actions = getattr(env, f"{prefix}action_space")
    except AttributeError as error:
        raise InputError(f"{factory.name} must declare its spaces: {error}.") from None
    observation_size(observations)
    action_layout(actions)
    keys_of(actions)

    if is_vector(env):
        found = None
        envpool = type(getattr(env, "unwrapped", env)).__module__.startswith("envpool")
        if envpool and not factory.takes_seed:
            warnings.warn(_SAME_SEED, stacklevel=1)
    else:
        found = compiled_equivalent(env) if compiling.may_replace else None
        found = "each copy takes its own env_index" if found and factory.takes_index else found
        if isinstance(found, CompiledEnv) and compiling.masked and not gives_masks(found):
            found = "it has no static method `action_mask`"
    if _has_compiled_core(env):
        _check_compiled(env.unwrapped)
    if isinstance(found, CompiledEnv):
        compiled, note = found, f"compiled {type(found).__name__}"
    else:
        compiled, note = None, GYMNASIUM
        note += f"; not compiled, because {found}" if found else ""
    core, wrappers = getattr(env, "unwrapped", env), _all_wrappers(env)
    spec = getattr(core, "spec", None) or factory.source
    limits = (getattr(wrapper, "_max_episode_steps", None) for wrapper in wrappers)
    time_limit = min(filter(None, limits), default=None)
    changers = [wrapper for wrapper in wrappers if isinstance(wrapper, _REWARD_WRAPPERS)]
    parts = [*layers(env), core]
    return Task(
        factory=factory,
        id=getattr(spec, "id", None),
        observation_space=observations,
        action_space=actions,
        time_limit=None if is_vector(env) else time_limit,  # its copies may have others
        threshold=None if hides_rewards(core) else _threshold(spec, time_limit),
        vector_size=env.num_envs if is_vector(env) else None,
        compiled=compiled,
        note=note,
        wide=may_be_large(observations) and not (compiled or _has_stock_observations(env)),
        normalises=_normalising_wrapper(env),
        title=getattr(spec, "id", type(core).__name__),
        **_identity(factory, env),
        has_wrappers=bool(factory.wrappers) or _may_change_rewards(env) or hides_rewards(core),
        registered_with_wrappers=isinstance(factory.source, EnvSpec) and _may_change_rewards(bare),
        random_resets=all(map(is_stock, parts)),
        stack=next((w.stack_size for w in wrappers if isinstance(w, FrameStack)), 1),
        computes_rewards=not is_vector(env) and env.has_wrapper_attr("compute_reward"),
        warned=frozenset(mujoco_warnings),
        reward_wrappers=tuple(type(wrapper).__name__ for wrapper in reversed(changers)),
    )


def _has_compiled_core(env: Any) -> bool:
    return isinstance(env, gymnasium.Env) and isinstance(env.unwrapped, CompiledEnv)


def _with_translation(task: Task, env: Any, compiling: Compiling) -> Task:
    """A task that says whether its environment's own Python can be compiled, and if not why."""
    found: Any = "it is a vector" if task.vector_size else compiling.obstacle
    if not found:
        from .translation.verdict import check  # which no other run need import

        found = check(env, masked=compiling.masked, game=task.game)
    plain = task.note if task.game else GYMNASIUM
    if isinstance(found, str):
        return dataclasses.replace(task, note=f"{plain}; not compiled, because {found}")
    note = f"compiled from its Python{f'; {plain}' if task.game else ''}"
    return dataclasses.replace(task, translation=Translation(found), note=note)


def _all_wrappers(env: Any) -> list[Any]:
    """The wrappers, outermost first. A vector's are followed by its first environment's."""
    core = getattr(env, "unwrapped", env)
    return layers(env) + (layers(core.envs[0]) if isinstance(core, SyncVectorEnv) else [])


def _has_stock_observations(env: Any) -> bool:
    """Whether they are Gymnasium's own. MuJoCo declares float64, yet float32 serves it."""
    core = getattr(env, "unwrapped", env)
    core = core.envs[0].unwrapped if isinstance(core, SyncVectorEnv) else core
    kinds = {type(wrapper) for wrapper in _all_wrappers(env)}
    return is_stock(core) and not is_vector(core) and kinds <= {*PLAIN_WRAPPERS, FrameStack}


def _normalising_wrapper(env: Any) -> str | None:
    for wrapper in _all_wrappers(env):
        if "obs_rms" in vars(wrapper) and getattr(wrapper, "update_running_mean", True):
            return type(wrapper).__name__
    core = getattr(env, "unwrapped", env)
    inside = isinstance(core, AsyncVectorEnv) and any(core.call("has_wrapper_attr", "obs_rms"))
    return "NormalizeObservation" if inside else None


def _may_change_rewards(env: Any) -> bool:
    """Whether any layer may change rewards, even one that is no `gymnasium.Wrapper`."""
    inner = layers(env)[-1].env if layers(env) else env
    patched = any("step" in getattr(part, "__dict__", ()) for part in (*layers(env), inner))
    hidden = patched or inner is not getattr(env, "unwrapped", env)
    return hidden or any(type(wrapper) not in PLAIN_WRAPPERS for wrapper in _all_wrappers(env))


def _threshold(spec: Any, time_limit: int | None) -> float | None:
    """The registered reward threshold, if the arguments and time limit are as registered."""
    threshold = getattr(spec, "reward_threshold", None)
    if threshold is None or not math.isfinite(threshold):
        return None
    original, hashed = gymnasium.registry.get(spec.id, spec), Identity().of
    given = ((name, x) for name, x in spec.kwargs.items() if name not in _SAME_TASK)
    if any(hashed(value) != hashed(original.kwargs.get(name)) for name, value in given):
        return None
    registered = original.max_episode_steps
    used = time_limit or spec.kwargs.get(TIME_LIMIT) or registered
    return float(threshold) if registered in (None, used) else None


def _identity(factory: EnvFactory, env: Any) -> dict[str, Any]:
    """The hashes for a task's fields `identity` and `behaviour`.

    Frame stacks are left out. They change what a policy sees, but not what it is scored on.
    """
    identity, core = Identity(), getattr(env, "unwrapped", env)
    core = core.envs[0].unwrapped if isinstance(core, SyncVectorEnv) else core
    made = [part for part in (*_all_wrappers(env), core) if type(part) is not FrameStack]
    spec = getattr(core, "spec", None)
    registered = isinstance(spec, EnvSpec) and (spec.entry_point, spec.kwargs)
    wrappers = [wrapper for wrapper in factory.wrappers if wrapper[0] is not FrameStack]
    limits = [getattr(part, "_max_episode_steps", None) for part in made]
    found = {
        "arguments": identity.of(sorted(factory.arguments.items())),
        "wrappers": identity.of(wrappers),
        "code": identity.of([maker_of(factory.source), registered, limits, *map(type, made)]),
    }
    if registered and isinstance(entry := registered[0], str):  # it may run in other processes
        identity.add_module(entry.partition(":")[0])
    for part in made:  # an installed package may have been edited and installed again
        for base in type(part).__mro__:
            identity.add_module(base.__module__, installed_too=True)
    modules = {f"module {name}": code for name, code in identity.modules.items()}
    return {"identity": found | modules, "behaviour": digest(found, identity.behaviour())}


def _check_compiled(env: CompiledEnv) -> None:
    if not hasattr(env, "state") or not isinstance(env.observation_space, gymnasium.spaces.Box):
        raise InputError(f"{type(env).__name__} needs a `state` and a Box observation space.")
    functions(env)


def _check_picklable(task: Task) -> None:
    try:
        cloudpickle.dumps(task)
    except Exception as error:
        raise InputError(
            f"{task.factory.name} cannot be sent to an actor's process: {error}. "
            "Create such objects inside the function that makes the environment."
        ) from error
