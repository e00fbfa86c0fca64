"""Finds the compiled environment that is the same task as a Gymnasium one, if there is any."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import classic_control
from gymnasium.utils.seeding import np_random

from ....policy.spaces.actions import commands_of
from ..factory import PLAIN_WRAPPERS, layers
from . import classic
from .env import CompiledEnv

Env = gymnasium.Env[Any, Any]

EQUIVALENTS: dict[type[Env], type[CompiledEnv]] = {
    classic_control.CartPoleEnv: classic.CartPole,
    classic_control.AcrobotEnv: classic.Acrobot,
    classic_control.MountainCarEnv: classic.MountainCar,
    classic_control.Continuous_MountainCarEnv: classic.MountainCarContinuous,
    classic_control.PendulumEnv: classic.Pendulum,
}
_HARMLESS_FIELDS = {"spec", "state", "last_u", "_np_random", "_np_random_seed"}


def compiled_equivalent(env: Env) -> CompiledEnv | str | None:
    """The `CompiledEnv` that is the same task, or what spoils one that is given, or else None."""
    core = env.unwrapped
    if not isinstance(core, CompiledEnv) and type(core) not in EQUIVALENTS:
        return None
    for wrapper in layers(env):
        if type(wrapper) not in PLAIN_WRAPPERS:
            return f"it is wrapped in {type(wrapper).__name__}"
    if (env.observation_space, env.action_space) != (core.observation_space, core.action_space):
        return "its spaces were changed"
    if isinstance(core, CompiledEnv):
        own = type(core).step is not CompiledEnv.step or type(core).reset is not CompiledEnv.reset
        return "it has a `step` or `reset` of its own" if own else core

    ours, stock = vars(core), vars(type(core)())
    for name in (ours.keys() | stock.keys()) - _HARMLESS_FIELDS:
        if name not in ours or name not in stock or not np.all(ours[name] == stock[name]):
            return None
    compiled = EQUIVALENTS[type(core)]()
    compiled.observation_space, compiled.action_space = core.observation_space, core.action_space
    return compiled if _behave_alike(type(core)(), compiled) else None


def _behave_alike(stock: Env, compiled: Any) -> bool:
    """Compare a short episode of each, to notice a patched class or a change in Gymnasium."""
    # In Python, so that they can be compiled later, side by side with all other kernels.
    start, advance, observe = (
        function.in_python() for function in (compiled.start, compiled.advance, compiled.observe)
    )
    space, state, rng = copy.deepcopy(stock.action_space), compiled.state.copy(), np_random(0)[0]
    space.seed(0)
    obs = np.zeros(compiled.observation_space.shape, np.float32)
    start(state, rng)
    observe(state, obs)
    theirs, ours = [stock.reset(seed=0)[0]], list[Any]([obs.copy()])
    for action in (space.sample() for _ in range(8)):
        reward, terminated = advance(state, commands_of(space, action)[0], rng)
        observe(state, obs)
        theirs += stock.step(action)[:4]
        ours += obs.copy(), reward, terminated, False
    return bool(np.allclose(np.hstack(theirs), np.hstack(ours), rtol=1e-5, atol=1e-6))
