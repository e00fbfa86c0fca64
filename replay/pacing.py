"""Keeps actors from starting trajectories that would be too stale to train on."""

import math
import sys
import time
from typing import NamedTuple

from ..core.arrays import ceil_div
from .schedule import Schedule
from .trajectory import Header


class _Ticket(NamedTuple):
    """A trajectory that is being collected or sent."""

    version: int
    issued: float
    steps: int  # the most that it may have


class Pacing:
    """The queue's view of the learner's batch, and of the trajectories that are under way.

    With `max_staleness` K, an actor may start only while the trajectories that are queued, under
    way or with the learner fill less than K + 1 batches. What still comes too late is dropped.
    While the learner has asked ahead, they must fill less than the batch that it has asked for.
    With a budget, it may start only while they leave some of that, and the last one is short.
    """

    def __init__(self, schedule: Schedule, max_staleness: int | None) -> None:
        self._schedule = schedule
        self._max_staleness = None if schedule.barrier else max_staleness
        self._tickets: dict[tuple[int, int], _Ticket] = {}  # by actor and sequence number
        self._held: dict[int, int] = {}  # how many tickets each actor has, if it has any
        self._version = -1  # the learner's, as of its last pop
        self._steps, self._count = schedule.batch_size, schedule.least_trajectories  # still wanted
        self._expected_steps = schedule.trajectory_steps or schedule.share(0, 0)
        self._is_ahead = False  # the learner has asked for this batch before it needs it
        self._usual_seconds = 0.0
        # The steps that the learner has yet to take, and those of them that are under way.
        self._budget, self._promised = None if schedule.barrier else schedule.budget, 0

    @property
    def actors_version(self) -> int:
        """The version that an actor would be given if it pulled now."""
        return self._version - self._schedule.lag

    @property
    def idle_actors(self) -> int:
        """The number of actors with no trajectory under way."""
        return self._schedule.actors - len(self._held)

    def begin_batch(self, version: int, steps: int, count: int, ahead: bool) -> None:
        """Note that the learner, at this version, wants `steps` steps and `count` trajectories."""
        self._version, self._steps, self._count, self._is_ahead = version, steps, count, ahead

    def places(self) -> int:
        """The number of trajectories that the learner's batch still lacks."""
        return self._trajectories_for(self._steps, self._count)

    def take(self, header: Header) -> bool:
        """Count a trajectory into the batch. Returns False instead if it is too stale."""
        if self._spare_updates(header.version) < 0:
            return False
        self._steps, self._count = self._steps - header.steps, self._count - 1
        self._budget = None if self._budget is None else self._budget - header.steps
        return True

    def unspent(self, queued_steps: int) -> int:
        """The steps of the budget that are left for one more trajectory.

        None are given out before the learner's first pop, by when any first steps have come.
        """
        if self._budget is None:
            return sys.maxsize
        return self._budget - queued_steps - self._promised if self._version >= 0 else 0

    def limits(self, actor: int, sequences: range) -> dict[int, int]:
        """The most steps of each of these trajectories of an actor. Empty without a budget."""
        tickets = ((number, self._tickets.get((actor, number))) for number in sequences)
        return {n: x.steps for n, x in tickets if x and self._budget is not None}

    def has_time(self, queued: int) -> bool:
        """Whether one more trajectory, behind `queued` others, would be trained on in time."""
        if self._is_ahead:
            return queued + len(self._punctual_tickets()) < self.places()
        if self._max_staleness is None:
            return True
        schedule = self._schedule
        batch = self._trajectories_for(schedule.batch_size, schedule.least_trajectories)
        room = self.places() + (self._max_staleness - schedule.lag) * batch
        return queued + len(self._tickets) < room

    def expects(self, actor: int, sequence: int) -> bool:
        """Whether this trajectory is under way."""
        return (actor, sequence) in self._tickets

    def issue(self, actor: int, sequence: int, queued_steps: int) -> None:
        """Note that an actor starts this trajectory."""
        steps = min(self.unspent(queued_steps), self._schedule.most_steps)
        self._tickets[actor, sequence] = _Ticket(self.actors_version, time.monotonic(), steps)
        self._promised += steps
        self._held[actor] = self._held.get(actor, 0) + 1

    def arrive(self, header: Header) -> None:
        """Note that a trajectory has come."""
        # Guessing high admits too few, which a later call mends. Guessing low wastes samples.
        self._expected_steps = max(header.steps, int(0.95 * self._expected_steps))
        if self.expects(header.actor, header.sequence):
            ticket = self._remove_ticket(header.actor, header.sequence)
            self._usual_seconds += 0.1 * (time.monotonic() - ticket.issued - self._usual_seconds)

    def withdraw(self, actor: int) -> None:
        """Expect nothing more of an actor."""
        for key in [key for key in self._tickets if key[0] == actor]:
            self._remove_ticket(*key)

    def awaits_straggler(self, oldest: int) -> bool:
        """Whether to keep a place in this batch for trajectories that the next would drop.

        `oldest` is the oldest version in the queue.
        """
        if self._max_staleness is None or self._spare_updates(oldest) <= 0:
            return False
        last = self._version - self._max_staleness
        return sum(ticket.version == last for ticket in self._punctual_tickets()) >= self.places()

    def _punctual_tickets(self) -> list[_Ticket]:
        """The tickets that are worth waiting for. One slow actor must not set everyone's pace."""
        overdue = time.monotonic() - 2 * self._usual_seconds - 0.01
        return [ticket for ticket in self._tickets.values() if ticket.issued > overdue]

    def _remove_ticket(self, actor: int, sequence: int) -> _Ticket:
        if others := self._held.pop(actor) - 1:
            self._held[actor] = others
        ticket = self._tickets.pop((actor, sequence))
        self._promised -= ticket.steps
        return ticket

    def _trajectories_for(self, steps: int, count: int) -> int:
        """The number of trajectories that should hold `steps` steps, but at least `count`."""
        return max(ceil_div(steps, self._expected_steps), count, 0)

    def _spare_updates(self, version: int) -> float:
        """How many more updates a trajectory of this version can wait."""
        if self._max_staleness is None:
            return math.inf
        return version + self._max_staleness - self._version
