"""Makes the batch of stock environments that suits a task."""

import contextlib

import numpy as np

from ...core.processes.heartbeat import TICKS, Heartbeat
from ..acting.lanes import Lanes
from .faults import api_checked, mujoco_warnings
from .gym.batch import GymEnvs, SeparateEnvs
from .gym.vector import VectorEnvs
from .task import Task


def gym_envs(
    task: Task, lanes: Lanes, rng: np.random.Generator, heartbeat: Heartbeat, count: int = 0
) -> GymEnvs:
    """The stock environments of all lanes or of the first `count`, reset with seeds from `rng`."""
    mujoco_warnings.update(task.warned)
    envs = (VectorEnvs if task.vector_size else SeparateEnvs)(task, lanes, heartbeat)
    heartbeat[TICKS] += 1  # from here on, a silence is the environment's
    fill(envs, task, rng, count or len(lanes.live))
    return envs


def fill(envs: GymEnvs, task: Task, rng: np.random.Generator, count: int) -> None:
    """Make environments until there are `count`. If one fails, all are closed."""
    with contextlib.ExitStack() as on_failure, api_checked(task.factory.name):
        on_failure.callback(envs.close)
        envs.start(rng, count)
        on_failure.pop_all()
