"""The rules that make the three modes. Actors and the learner both follow them."""

from typing import Literal

import msgspec

Mode = Literal["async", "pipelined", "sync"]


class Schedule(msgspec.Struct, frozen=True):
    """When an actor may pull, and what the learner waits for."""

    mode: Mode
    actors: int
    batch_size: int  # fresh steps per update
    trajectory_steps: int | None  # None where they are whole episodes
    lag: int  # simulated: versions by which actors stay behind
    absent: frozenset[int] = frozenset()  # actors with no node, whose shares go to the others

    @property
    def barrier(self) -> bool:
        """Whether each batch is split among the actors beforehand."""
        return self.mode != "async"

    @property
    def least_trajectories(self) -> int:
        """The fewest in a batch. Whole episodes vary, so a barrier needs one from each actor;
        `async` takes as many, from any actors, or its batches would be smaller.
        """
        return self.actors if self.trajectory_steps is None else 1

    def gate(self, update: int) -> int:
        """The version that must exist before actors collect for this update."""
        return update - (self.mode == "pipelined")

    def share(self, actor: int, update: int) -> int:
        """The steps that an actor owes to an update, under a barrier."""
        if actor in self.absent:
            return 0
        present = self.actors - len(self.absent)
        if self.trajectory_steps is None:
            return -(-self.batch_size // present)
        # Trajectories are dealt round the actors, so a batch is as large as it is in `async`.
        count = -(-self.batch_size // self.trajectory_steps)
        rank = actor - sum(other < actor for other in self.absent)
        return len(range((rank - update * count) % present, count, present)) * self.trajectory_steps
