"""What an actor sends to the learner."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ..core.arrays import Bytes, Doubles, Ints
from ..core.codec import decode
from ..core.formats import Format
from .columns import Steps

# Checkpoints hold snapshots as they came, so these have a format of their own.
SNAPSHOT_FORMAT = Format()


class Snapshot(msgspec.Struct, frozen=True):
    """An actor's compiled environments and random stream: enough to go on bit for bit."""

    arrays: tuple[NDArray[Any], ...]
    stream: str  # the generator's state as JSON, since msgpack has no 128-bit integers
    call: int = 0  # the number of the last `EnvCall` that the arrays show


# The columns of a table of episodes. One for each logged key of `info` follows, NaN where absent.
# Under wrappers, two more end it: the task's own return, and whether the task ended the episode.
# A game's ends with each agent's return.
RETURN, LENGTH, FIRST_INFO = range(3)


def write_stacks(obs: NDArray[Any], frames: NDArray[Any], numbers: Ints) -> None:
    """Write the frames `numbers[i]` one after another to the start of each row `obs[i]`."""
    stack, width = numbers.shape[1], frames.shape[1]
    frames.take(numbers, 0, obs[:, : stack * width].reshape(len(obs), stack, width), mode="clip")


class StackedLeaf(msgspec.Struct, frozen=True):
    """One leaf of a trajectory's stacked observations, with each frame stored once."""

    start: int  # where the leaf starts in a row
    stack: int
    frames: Bytes
    lasts: Ints  # the number of each row's newest frame, which its other frames precede

    @classmethod
    def of(cls, obs: Bytes, start: int, stack: int, width: int) -> "StackedLeaf":
        """Extract a leaf. A row that shifts the previous one by a frame adds only that frame."""
        stacks = obs[:, start : start + stack * width].reshape(len(obs), stack, width)
        new = np.ones((len(obs), stack), bool)
        new[1:, :-1] = (stacks[1:, :-1] != stacks[:-1, 1:]).any(axis=(1, 2))[:, None]
        return cls(start, stack, stacks[new], new.sum(axis=1).cumsum() - 1)


class Trajectory(msgspec.Struct, frozen=True):
    """One rollout of an actor's environments under one version."""

    by_policy: dict[int, Steps]  # only a game has more than policy 0
    episodes: Doubles  # a row for each that finished, with its raw return, or NaN if it explored
    snapshot: bytes | None  # the actor after the last step. Only a resume decodes it.
    # Steps that were under way when the last trajectory ended: the version that chose each.
    late: Sequence[int] = ()
    relabelled: Sequence[Steps] = ()  # earlier steps again, with other goals
    frames: Sequence[
        StackedLeaf
    ] = ()  # in a message, these stand in for the observations of policy 0

    def with_frames_once(self, stack: int, leaves: Sequence[tuple[int, int]]) -> "Trajectory":
        """A copy to send, with each frame once. `leaves` has each one's start and frame width."""
        steps = self.by_policy[0]
        frames = [StackedLeaf.of(steps.obs, start, stack, width) for start, width in leaves]
        by_policy = self.by_policy | {0: replace(steps, obs=steps.obs[:0])}
        return replace(self, by_policy=by_policy, frames=frames)

    @classmethod
    def decoded(cls, payload: bytes) -> "Trajectory":
        """Decode a message. Raises `ValueError` unless its arrays fit together."""
        trajectory = decode(payload, cls)
        if trajectory.frames:
            steps = trajectory.by_policy[0]
            obs = np.zeros((len(steps), steps.obs.shape[1]), np.uint8)
            for leaf in trajectory.frames:
                numbers = leaf.lasts[:, None] + np.arange(1 - leaf.stack, 1)
                write_stacks(obs[:, leaf.start :], leaf.frames, numbers)
            by_policy = trajectory.by_policy | {0: replace(steps, obs=obs)}
            trajectory = replace(trajectory, by_policy=by_policy, frames=())
        for steps in (*trajectory.by_policy.values(), *trajectory.relabelled):
            steps.check()
        if trajectory.episodes.ndim != 2:
            raise ValueError("its episodes are no table")
        return trajectory


class Header(msgspec.Struct, frozen=True):
    """Where a trajectory comes from. The queue reads this and never opens the trajectory."""

    actor: int
    incarnation: int  # rises when the actor is replaced
    sequence: int  # of this trajectory within the incarnation
    version: int  # of the weights that acted
    steps: int
    sent: int  # the incarnation's own count of its steps, these included
    update: int = 0  # barrier modes: the update it is for
    steps_left: int = 0  # barrier modes: steps that the actor has yet to send for that update
    seconds: float = 0.0  # that collecting it took


class EncodedTrajectory(msgspec.Struct, frozen=True):
    """What an actor pushes."""

    header: Header
    payload: bytes


@dataclasses.dataclass
class Episode:
    """One episode as the environment gave it. It has one observation more than actions."""

    seed: int | None
    observations: list[Any]
    actions: list[Any]
    rewards: list[Any]
    terminated: bool = False
    masks: list[Any] = dataclasses.field(default_factory=list)  # one for each observation, or none
