"""Refuses settings that would not fit in memory, before anything is allocated."""

from typing import NamedTuple

from ..actors.collector import Rollouts
from ..learner.sweep import MAX_SHARDS
from ..policy.errors import InputError
from ..policy.network import TILE, Network
from ..replay.schedule import Schedule
from .config import Config
from .machine import memory_bytes

# A checkpoint holds four numbers for each, and must stay under the limit on stored files.
MAX_PARAMETERS = 50_000_000
_CHILD_BYTES = 150e6
_INSTANCE_BYTES = 500e6  # Python, an engine and numba while it compiles
_GYM_ENV_BYTES = 10e3
_TORCH_BYTES = 250e6


class Memory(NamedTuple):
    """The MB that each role reserves on a cluster."""

    actor: int
    queue: int
    server: int


def _step_bytes(net: Network) -> int:
    if max(net.hidden, default=0) > MAX_PARAMETERS or net.size > MAX_PARAMETERS:
        raise InputError(
            f"The network is too large: the limit is {MAX_PARAMETERS:,} parameters. Choose "
            + ("another model, or smaller images." if net.module else "smaller hidden layers.")
        )
    return (1 if net.byte_inputs else 4) * net.inputs + 4 * (net.stds or net.heads) + 13


def check_dataset(net: Network, steps: int, name: str) -> None:
    """Cloning holds a whole dataset, and twice over while it reads it."""
    total, limit = steps * (2 * _step_bytes(net) + 100), memory_bytes()
    if total > limit:
        raise InputError(
            f"The dataset {name} needs about {total / 1e9:,.1f} GB of memory, but the machine has "
            f"{limit / 1e9:,.1f} GB. Make a smaller one with Minari."
        )


def reckon_memory(
    config: Config, rollouts: Rollouts, schedule: Schedule, queue_size: int
) -> Memory:
    """Add up the buffers at their fullest."""
    net, actors = rollouts.network, schedule.actors
    step = _step_bytes(net)
    trajectory = rollouts.envs * rollouts.room * step
    batch = schedule.batch_size * step + trajectory * (actors if schedule.barrier else 1)
    held = config.lag + 2 if schedule.barrier else 1
    child = 0 if rollouts.task.compiled else _CHILD_BYTES + rollouts.envs * _GYM_ENV_BYTES
    child += _TORCH_BYTES if net.module else 0
    actor_model = 8 * net.size + 4 * (rollouts.envs if net.module else TILE) * net.units
    here = 0 if config.address or config.engine == "cluster" else actors  # on this machine
    needs = {
        "actors, envs_per_actor or unroll": 4 * here * trajectory,
        "queue_size": queue_size * trajectory,
        "batch_size": (held + 3) * batch + 48 * config.batch_size,
        "replay_size": config.replay_size * step if config.replay_share else 0,
        "model, hidden or lag" if net.module else "hidden or lag": 4
        * net.size
        * (config.lag + MAX_SHARDS + 16)
        + 8 * TILE * net.units * MAX_SHARDS
        + here * actor_model,
        "actors or envs_per_actor": here * child,
    }
    total, limit = sum(needs.values()), memory_bytes()
    if total > limit:
        raise InputError(
            f"These settings need about {total / 1e9:,.1f} GB of memory, but the machine has "
            f"{limit / 1e9:,.1f} GB. Lower {max(needs, key=needs.__getitem__)}."
        )
    # Each blocked push holds a trajectory, and each pull a copy of the weights.
    roles = (
        4 * trajectory + actor_model + 2 * child,
        (queue_size + actors) * trajectory + 2 * batch,
        4 * net.size * (config.lag + 2 + actors),
    )
    actor, queue, server = (round((_INSTANCE_BYTES + role) / 1e6) for role in roles)
    return Memory(config.actor_memory or actor, queue, server)
