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
        if self.trajectory_steps is None:
            return -(-self.batch_size // self.actors)
        # Trajectories are dealt round the actors, so a batch is as large as it is in `async`.
        count = -(-self.batch_size // self.trajectory_steps)
        return len(range((actor - update * count) % self.actors, count, self.actors)) * (
            self.trajectory_steps
        )
