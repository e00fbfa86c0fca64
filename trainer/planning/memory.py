"""Refuses settings that would not fit in memory, before anything is allocated."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete, flatdim

from ...actors.envs.gym.hindsight import GOALS, LONGEST
from ...actors.envs.task import Task
from ...actors.spec import RolloutSpec
from ...core.errors import InputError
from ...learner.algorithm import algorithm_of
from ...learner.update.shards import shard_count
from ...policy.network import Network
from ...policy.parts.cnn.layers import TILE_NUMBERS
from ...policy.parts.mlp_kernels import TILE
from ...policy.spaces import Space, leaves_of, width_of
from ...replay.buffer import INDEX_BYTES
from ...replay.columns import Sizes, row_bytes
from ...replay.schedule import Schedule
from ...replay.sources import DRAWN_BYTES, TransitionReplay
from ...replay.transitions import LINK_BYTES, frame_window
from ..diagnostics.machine import cores, memory_bytes
from ..options.config import Config

# A checkpoint holds four numbers for each, and must stay under the limit on stored files.
MAX_PARAMETERS = 50_000_000
_CHILD_BYTES = 150e6
_INSTANCE_BYTES = 500e6  # Python, an engine and numba while it compiles
_GYM_ENV_BYTES = 10e3
_WORKER_BYTES = 10e6  # beside what it shares with the others
_TORCH_BYTES = 250e6
_REPLAY_SHARE = 0.5
_WIDE = 20_000  # inputs or outputs


class Memory(NamedTuple):
    """The MB that each role reserves on a cluster, and the bytes taken `here`, on this machine."""

    actor: int
    queue: int
    server: int
    here: float


def _check_parameters(config: Config, net: Network, parameters: int) -> None:
    """Refuse more parameters than a checkpoint can hold."""
    limit = MAX_PARAMETERS * 4 // 5 if algorithm_of(config).target_weights else MAX_PARAMETERS
    if max(config.hidden, default=0) > limit or parameters > limit:
        raise InputError(
            f"The network is too large: the limit is {limit:,} parameters. Choose "
            + ("another model, or smaller images." if net.module else "smaller hidden layers.")
        )


def check_dataset(config: Config, net: Network, sizes: Sizes, steps: int, name: str) -> None:
    """Refuse a dataset that would not fit. Cloning holds all of it, and twice while reading it."""
    _check_parameters(config, net, net.size)
    total, limit = steps * (2 * row_bytes(sizes) + 100), memory_bytes()
    if total > limit:
        raise InputError(
            f"The dataset {name} needs about {total / 1e9:,.1f} GB of memory, but the limit here "
            f"is {limit / 1e9:,.1f} GB. Make a smaller one with Minari."
        )


def replay_room(config: Config, rollouts: RolloutSpec, schedule: Schedule) -> tuple[int, int]:
    """The most steps that a replay buffer will keep, and that a batch will bring it."""
    # A trajectory may overshoot its steps by one round.
    longest = rollouts.steps + rollouts.lanes if rollouts.steps else rollouts.lanes * rollouts.room
    batch = schedule.batch_size + schedule.actors * longest
    # A run that stops at its steps, after one more batch, needs no room for more.
    most = (config.steps + batch) * (1 + GOALS * config.hindsight) if config.steps else math.inf
    lanes, longest = schedule.actors * rollouts.envs, min(config.episode_cap or LONGEST, LONGEST)
    relabelled = GOALS * (batch + lanes * longest) if config.hindsight else 0
    return int(min(config.replay_size, most)), batch + relabelled


def frames_each(task: Task) -> float:
    """The frames that a replay buffer keeps for each step.

    An episode has one more frame than it has steps, and a relabelled step has two of its own.
    """
    return 2 if task.hindsight else 1 + max(1 / (task.time_limit or 16), 1 / 16)


def _buffer_bytes(config: Config, rollouts: RolloutSpec, schedule: Schedule, step: int) -> float:
    """The memory of the replay buffer when it is full, if a step takes `step` bytes."""
    kept, spare = replay_room(config, rollouts, schedule)
    if not rollouts.sizes.linked:
        return (kept + spare) * (step + INDEX_BYTES + step * min(2 / rollouts.unroll, 1))
    stacking, size = rollouts.stacking, np.dtype(rollouts.sizes.obs_dtype).itemsize
    frames = frames_each(rollouts.task) * (kept + spare) + 3 * frame_window(stacking, spare)
    rest = step - stacking.inputs * size + 16 * stacking.frames + INDEX_BYTES + LINK_BYTES
    return float(frames * stacking.width * size + (kept + spare) * rest)


def fitting_replay_size(config: Config, rollouts: RolloutSpec) -> int:
    """The config's `replay_size`, or as much of it as fits in half of the memory, in two digits."""
    sizes, stack = rollouts.sizes, rollouts.task.stack if rollouts.sizes.linked else 1
    frames = frames_each(rollouts.task) / stack if rollouts.sizes.linked else 1
    step = row_bytes(sizes) + (frames - 1) * sizes.inputs * np.dtype(sizes.obs_dtype).itemsize
    most = _REPLAY_SHARE * memory_bytes() / (step + INDEX_BYTES + LINK_BYTES)
    is_roomy = min(config.replay_size, config.steps or math.inf) <= most
    return config.replay_size if is_roomy else max(int(float(f"{most:.2g}")), config.batch_size)


def check_widths(config: Config, net: Network, observations: Space, actions: Space) -> None:
    """Refuse a space that makes the network or a batch too large, since no option would help."""
    coded = [p for p in leaves_of(observations) if isinstance(p.space, Discrete | MultiDiscrete)]
    one_hot = sum(width_of(part.space) for part in coded)
    too_large = net.size > MAX_PARAMETERS
    if one_hot > _WIDE and (too_large or 16 * one_hot * config.batch_size > memory_bytes()):
        part = max(coded, key=lambda part: flatdim(part.space))
        raise InputError(
            f"The {part.name} is {part.space}, which takes an input for each value: "
            f"{flatdim(part.space):,} are too many. If it is a quantity, declare it as a Box. If "
            "it numbers states, observe a state's features, as a MultiDiscrete or a Box."
        )
    if net.head.outputs > _WIDE and too_large:
        raise InputError(
            f"The action space {actions} takes an output for each choice: {net.head.outputs:,} are "
            "too many. If it is a quantity, declare it as a Box. If it numbers combinations, "
            "declare their parts as a MultiDiscrete."
        )


def estimate_memory(
    config: Config, networks: Sequence[Network], rollouts: RolloutSpec, schedule: Schedule
) -> Memory:
    """Add up a run's buffers at their fullest, and refuse it if they exceed this machine."""
    actors, queue_size = schedule.actors, config.queue_size or 0
    local_actors = 0 if config.address or config.engine == "cluster" else actors
    net = max(networks, key=lambda network: network.size)
    parameters = sum(network.size for network in networks)
    _check_parameters(config, net, parameters)
    lanes = rollouts.lanes
    step = max(row_bytes(policy.sizes) for policy in rollouts.policies)
    # Lanes that have no copy yet take no memory, and copies are added only while there is some.
    trajectory = ((rollouts.grows and rollouts.steps) or lanes * rollouts.room) * step
    batch = schedule.batch_size * step + trajectory * (actors if schedule.barrier else 1)
    batches = 3 + (config.lag + 2 if schedule.barrier else 1)
    # The learner's tape has nine states' worth for each step, and an actor's rollout two.
    states = 4 * net.state_size * (9 * config.batch_size + 2 * local_actors * lanes * rollouts.room)
    data = 4 * local_actors * trajectory + batches * batch + 48 * config.batch_size + states

    child = _child_bytes(net, rollouts)
    actor_tile, learner_tile = _tile_numbers(config, net, lanes)
    actor_model = 8 * parameters + 4 * actor_tile * len(networks)
    replay, minibatch, drawn = algorithm_of(config).replay(), config.batch_size, 0.0
    if isinstance(replay, TransitionReplay):
        minibatch, drawn = replay.size, _drawn_bytes(replay, batch // step, step)
    shards = shard_count(minibatch, 1, net.size)
    tiles = 8 * learner_tile * min(shards, cores()) * len(networks)
    models = 4 * parameters * (config.lag + shards + 16) + tiles + local_actors * actor_model

    needs = {  # the bytes, by the options that would lower them
        _size_options(rollouts, schedule): data,
        "queue_size" if queue_size > actors else "actors": queue_size * trajectory,
        "replay_size": _buffer_bytes(config, rollouts, schedule, step) if replay else 0,
        "replay_ratio, sample_size or batch_size": drawn,
        "model, hidden or lag" if net.module else "hidden or lag": models,
        "actors or envs_per_actor": local_actors * child,
    }
    total, limit = sum(needs.values()), memory_bytes()
    if total > limit:
        raise InputError(
            f"These settings need about {total / 1e9:,.1f} GB of memory, but the limit here is "
            f"{limit / 1e9:,.1f} GB. Lower {max(needs, key=needs.__getitem__)}."
        )
    return Memory(
        actor=config.actor_memory or _reserved_megabytes(4 * trajectory + actor_model + 2 * child),
        # Each blocked push holds a trajectory, and each pull a copy of the weights.
        queue=_reserved_megabytes((queue_size + actors) * trajectory + 2 * batch),
        server=_reserved_megabytes(4 * parameters * (config.lag + 2 + actors)),
        here=total,
    )


def _reserved_megabytes(data_bytes: float) -> int:
    return round((_INSTANCE_BYTES + data_bytes) / 1e6)


def _child_bytes(net: Network, rollouts: RolloutSpec) -> float:
    """The memory of the processes that step one actor's environments."""
    total = 0 if rollouts.task.compiled else _CHILD_BYTES + rollouts.envs * _GYM_ENV_BYTES
    total += rollouts.envs * _WORKER_BYTES if rollouts.overlap else 0
    return total + (_TORCH_BYTES if net.module and not net.module.is_compiled else 0)


def _tile_numbers(config: Config, net: Network, lanes: int) -> tuple[int, int]:
    """How many activations an actor holds at once, and how many a thread of the learner does."""
    dense = TILE * net.units
    if net.module and net.module.is_compiled:  # it reads a few images at a time
        images = max(TILE_NUMBERS, net.units) + 4 * net.inputs
        return images, dense if config.uses_torch else images
    return lanes * net.units if net.module else dense, dense


def _drawn_bytes(replay: TransitionReplay, fresh_steps: int, step: int) -> float:
    """The memory of the transitions that one update draws, which are copied a few times."""
    rows = replay.rows(fresh_steps) + replay.size
    return 32 * rows + min(rows, max(DRAWN_BYTES / (2 * step), replay.size)) * (8 * step + 64)


def _size_options(rollouts: RolloutSpec, schedule: Schedule) -> str:
    """The options to blame for large trajectories. Each follows from the others, unless given."""
    if rollouts.room > max(rollouts.envs, schedule.batch_size / rollouts.room):
        return "episode_cap" if rollouts.whole_episodes else "unroll"
    return "batch_size, envs_per_actor or actors"
