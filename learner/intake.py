"""Forms batches from the queue, by the rules of the mode."""

import itertools
import time

import msgspec

from ..replay.queue import Ledger, TrajectoryQueue
from ..replay.schedule import Schedule
from ..replay.trajectory import Parcel


class LearnerTime(msgspec.Struct):
    """Seconds that the learner spent on each part of its loop."""

    gradient: float = 0.0
    transport: float = 0.0
    waiting: float = 0.0
    bookkeeping: float = 0.0


class Intake:
    """Holds what has left the queue and has not been trained on yet."""

    def __init__(
        self, queue: TrajectoryQueue, schedule: Schedule, ledger: Ledger, times: LearnerTime
    ) -> None:
        self._queue, self._schedule, self._times = queue, schedule, times
        self._held: list[Parcel] = []
        self._pops = itertools.count(1)
        self.ledger = ledger  # the queue's, as of the last pop

    @property
    def held_steps(self) -> int:
        """Steps that wait here."""
        return sum(parcel.stamp.steps for parcel in self._held)

    def batch(self, version: int) -> list[Parcel]:
        """The batch for this version, or nothing if it is not whole after a short wait."""
        if any(missing := self._missing(version)):
            start = time.perf_counter()
            delivery = self._queue.pop(next(self._pops), version, *missing)
            self._held += delivery.parcels
            self.ledger = delivery.ledger
            self._times.waiting += delivery.waited
            self._times.transport += time.perf_counter() - start - delivery.waited
            if any(self._missing(version)):
                return []
        if not self._schedule.barrier:
            return self._held
        # Ordered by actor, the batch does not depend on who finished first.
        due = (parcel for parcel in self._held if parcel.stamp.update == version)
        return sorted(due, key=lambda parcel: parcel.stamp.actor)

    def consume(self, version: int) -> None:
        """Let go of the batch that this version was trained on."""
        later = [parcel for parcel in self._held if parcel.stamp.update > version]
        self._held = later if self._schedule.barrier else []

    def _missing(self, version: int) -> tuple[int, int]:
        """The fewest steps and trajectories that could complete the batch."""
        schedule = self._schedule
        if not schedule.barrier:
            steps = schedule.batch_size - self.held_steps
            return max(steps, 0), max(schedule.least_trajectories - len(self._held), 0)
        owed = [schedule.share(actor, version) for actor in range(schedule.actors)]
        for parcel in self._held:
            if parcel.stamp.update == version:
                owed[parcel.stamp.actor] = parcel.stamp.owed
        return sum(owed), sum(steps > 0 for steps in owed)
