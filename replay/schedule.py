"""The rules that make the three modes. Actors and the learner both follow them."""

import sys
from typing import Literal

import msgspec

from ..core.arrays import ceil_div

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
        """The fewest trajectories in a batch: 1 or, with whole episodes, the number of actors.

        A barrier needs one from each. `async` takes as many, so that its batches are no smaller.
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
            return ceil_div(self.batch_size, present)
        # Trajectories are dealt round the actors, so a batch is as large as it is in `async`.
        # Each update's deal goes on where the one before stopped.
        length, budget = self.trajectory_steps, self.budget_left(update)
        trajectories = ceil_div(self.batch_size, length)
        rank = actor - sum(other < actor for other in self.absent)
        dealt = range((rank - update * trajectories) % present, trajectories, present)
        return sum(min(max(budget - before * length, 0), length) for before in dealt)

    def budget_left(self, update: int) -> int:
        """The steps that remain for an update and all later ones, under a barrier."""
        if self.budget is None or self.trajectory_steps is None:  # whole episodes are finished
            return sys.maxsize
        batch = ceil_div(self.batch_size, self.trajectory_steps) * self.trajectory_steps
        return self.budget - (update - self.since) * batch

    def limit(self, update: int, share_left: int) -> int | None:
        """The most steps in an actor's next trajectory, or None for the usual length.

        In a run's short last batch, that is what is left of the actor's share.
        """
        return share_left if self.barrier and self.budget_left(update + 1) < 0 else None
