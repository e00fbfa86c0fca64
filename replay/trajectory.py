"""What an actor sends to the learner."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..policy.arrays import Bytes, Doubles, Floats, Observations

# What follows a step. GOES_ON: the next row. TERMINATED: nothing, so the return ends.
# CUT: an observation that has no row, because of a time limit or the end of the trajectory.
GOES_ON, TERMINATED, CUT = range(3)


class Steps(msgspec.Struct, frozen=True):
    """Transitions, a row each, with one environment's after another's.

    `ends` marks where each stretch of consecutive steps stops, so stretches of any length, from
    any number of trajectories, share flat arrays and one backward scan computes all returns.
    """

    obs: Observations  # [N, input], raw
    actions: Floats  # [N, part], as sampled: not scaled, not clipped
    log_probs: Floats  # [N], under the version that acted
    rewards: Floats  # [N], raw
    discounted: Floats  # [N], the episode's discounted rewards so far, for scaling rewards
    ends: Bytes  # [N]
    final_obs: Observations  # [number of CUT rows, input]

    def __len__(self) -> int:
        return len(self.ends)

    @classmethod
    def join(cls, parts: Sequence["Steps"]) -> "Steps":
        """All the rows of `parts`, in order."""
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*map(msgspec.structs.astuple, parts), strict=True)))

    def tail(self, count: int) -> "Steps":
        """The last `count` rows, which still end where their stretches end."""
        *columns, final_obs = msgspec.structs.astuple(self)
        start = max(len(self) - count, 0)
        skipped = np.count_nonzero(self.ends[:start] == CUT)
        return Steps(*[column[start:] for column in columns] + [final_obs[skipped:]])


class Snapshot(msgspec.Struct, frozen=True):
    """An actor's compiled environments and random stream: enough to go on bit for bit."""

    arrays: tuple[NDArray[Any], ...]
    stream: str  # the generator's state as JSON, since msgpack has no 128-bit integers


class Trajectory(msgspec.Struct, frozen=True):
    """One rollout of an actor's environments under one version."""

    steps: Steps
    returns: Doubles  # raw, of the episodes that finished
    snapshot: Snapshot | None  # the actor after the last step

    def __post_init__(self) -> None:
        # Kernels do not check bounds, so the reader does.
        steps = self.steps
        *floats, ends, final_obs = msgspec.structs.astuple(steps)
        if not (
            [array.ndim for array in (*floats, ends, self.returns)] == [2, 2, 1, 1, 1, 1, 1]
            and all(len(array) == len(ends) > 0 for array in floats)
            and all(array.dtype == np.float32 for array in floats[1:])
            and final_obs.dtype == steps.obs.dtype in (np.float32, np.uint8)
            and ends.dtype == np.uint8
            and ends.max() <= CUT
            and ends[-1] != GOES_ON
            and final_obs.shape == (np.count_nonzero(ends == CUT), steps.obs.shape[1])
        ):
            raise ValueError("its arrays do not fit each other")


class Stamp(msgspec.Struct, frozen=True):
    """Where a trajectory comes from. The queue reads this and never opens the trajectory."""

    actor: int
    incarnation: int  # rises when the actor is replaced
    sequence: int  # of this trajectory within the incarnation
    version: int  # of the weights that acted
    steps: int
    sent: int  # the incarnation's own count of its steps, these included
    update: int = 0  # barrier modes: the update it is for
    owed: int = 0  # barrier modes: steps that the actor has yet to send for that update


class Parcel(msgspec.Struct, frozen=True):
    """An encoded trajectory and its stamp."""

    stamp: Stamp
    payload: bytes
