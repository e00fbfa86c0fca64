"""The rules that make the three modes. Actors and the learner both follow them."""

import sys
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
    # The steps that the actors may still make, from the update `since` on. None: any number.
    budget: int | None = None
    since: int = 0
    most_episode_steps: int = 2**40  # in a trajectory of whole episodes

    @property
    def barrier(self) -> bool:
        """Whether each batch is split among the actors beforehand."""
        return self.mode != "async"

    @property
    def most_steps(self) -> int:
        """The most steps in a trajectory."""
        return self.trajectory_steps or self.most_episode_steps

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
        """The number of steps that an actor must collect for an update, under a barrier."""
        if actor in self.absent:
            return 0
        present = self.actors - len(self.absent)
        if self.trajectory_steps is None:
            return -(-self.batch_size // present)
        # Trajectories are dealt round the actors, so a batch is as large as it is in `async`.
        size, left = self.trajectory_steps, self.steps_left(update)
        count, rank = -(-self.batch_size // size), actor - sum(x < actor for x in self.absent)
        places = range((rank - update * count) % present, count, present)
        return sum(min(max(left - place * size, 0), size) for place in places)

    def steps_left(self, update: int) -> int:
        """What remains of the budget for an update and all later ones, under a barrier."""
        if self.budget is None or self.trajectory_steps is None:  # whole episodes are finished
            return sys.maxsize
        batch = -(-self.batch_size // self.trajectory_steps) * self.trajectory_steps
        return self.budget - (update - self.since) * batch

    def limit(self, update: int, steps_left: int) -> int | None:
        """The most steps in an actor's next trajectory: `steps_left` in a short last batch."""
        return steps_left if self.barrier and self.steps_left(update + 1) < 0 else None
