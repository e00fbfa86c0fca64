"""Makes the kind of batch that suits a task. No other file chooses among the kinds."""

from collections.abc import Sequence

import numpy as np

from ...core.processes.heartbeat import Heartbeat
from ...kernels.global_generators import seed_all
from ..acting.agents import Agent
from ..acting.lanes import Lanes
from .base import Envs, Handover
from .compiled.batch import CompiledEnvs
from .games.batch import Games
from .gym.batch import GymEnvs
from .gym.separate import SeparateEnvs
from .gym.vector import VectorEnvs
from .overlap.batch import OverlappedEnvs
from .pace import Growth, Overlap
from .task import Task


def make_envs(
    tasks: Sequence[Task],
    agents: Sequence[Agent],
    *,
    count: int,
    seed: np.random.SeedSequence,
    rng: np.random.Generator,
    heartbeat: Heartbeat,
    overlap: Overlap | None,
    growth: Growth | None,
    first_only: bool,
    handover: Handover | None,
) -> Envs:
    """Make and reset `count` environments for an actor. `tasks` has the task of each policy.

    A compiled task has one environment for each of the agent's lanes. Any other kind takes these:

    overlap:    how to give each environment a process of its own, if their steps wait
    growth:     the limits within which more environments may be added later
    handover:   an environment that is already running, to take over as the first overlapped one
    first_only: make one environment and time its steps, unless it is a game or overlapped
    seed:       for the global generators, where environments run in this process
    """
    task, agent = tasks[0], agents[0]
    if task.compiled:
        return CompiledEnvs(task, agent, rng, heartbeat)
    if overlap:
        overlapped = OverlappedEnvs(task, agent, rng, heartbeat, overlap, handover)
        overlapped.resize(1 if handover and growth else count, overlap, growth)
        return overlapped
    seed_all(seed)
    if task.game and task.translation:
        from .translation.batches import TranslatedGames  # which no other run need import

        return TranslatedGames(tasks, agents, count, rng, heartbeat)
    if task.game:
        return Games(tasks, agents, count, rng, heartbeat)
    if task.translation:
        from .translation.batches import TranslatedEnvs  # which no other run need import

        envs: GymEnvs = TranslatedEnvs(task, agent.lanes, rng, heartbeat)
    else:
        envs = gym_envs(task, agent.lanes, rng, heartbeat)
    envs.fill(1 if first_only else count, measure=first_only or growth is not None)
    envs.watch_precision()
    return envs


def gym_envs(task: Task, lanes: Lanes, rng: np.random.Generator, heartbeat: Heartbeat) -> GymEnvs:
    """A batch for a task's Gymnasium environments, which is empty until `fill` is called."""
    return (VectorEnvs if task.vector_size else SeparateEnvs)(task, lanes, rng, heartbeat)
