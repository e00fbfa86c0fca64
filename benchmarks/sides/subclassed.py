"""Gymnasium's tasks as subclasses, which no `CompiledEnv` takes the place of."""

import gymnasium
from gymnasium.envs.registration import load_env_creator

_SUBCLASSES = {}


def make(name):
    spec = gymnasium.spec(name)
    cls = _SUBCLASSES.setdefault(name, type("Own", (load_env_creator(spec.entry_point),), {}))
    return gymnasium.wrappers.TimeLimit(cls(**spec.kwargs), spec.max_episode_steps)
