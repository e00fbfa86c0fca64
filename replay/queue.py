"""The bounded queue between the actors and the learner."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from .schedule import Schedule
from .trajectory import Parcel, Stamp

# No call blocks for longer, so that callers can notice a stop.
PATIENCE = 0.05


class Ledger(msgspec.Struct):
    """What became of the steps that actors sent. Each is counted on its own."""

    sent: int = 0  # from the actors' counts in their stamps
    dropped: int = 0
    lost: int = 0
    queued: int = 0
    depth: int = 0  # in trajectories
    max_depth: int = 0


class Receipt(msgspec.Struct, frozen=True):
    """The answer to an actor."""

    accepted: bool  # the queue has the trajectory
    admitted: bool  # the actor may start another
    waited: float


class Delivery(msgspec.Struct, frozen=True):
    """The answer to the learner."""

    parcels: list[Parcel]
    ledger: Ledger
    waited: float


class _Wanted(msgspec.Struct):
    steps: int
    count: int


class _Ticket(NamedTuple):
    """A trajectory that is being collected."""

    version: int
    issued: float


class TrajectoryQueue:
    """Holds at most `capacity` trajectories. When it is full, actors wait or the oldest goes.

    With `max_staleness` K it also paces the actors: one may start only while the trajectories that
    are queued, being collected or with the learner fill less than K + 1 batches. What comes too
    late all the same is dropped.
    """

    def __init__(
        self, schedule: Schedule, capacity: int, drop_oldest: bool, max_staleness: int | None
    ) -> None:
        self._capacity, self._drop_oldest = capacity, drop_oldest
        self._batch_size, self._lag = schedule.batch_size, schedule.lag
        self._least = schedule.least_trajectories
        self._max_staleness = None if schedule.barrier else max_staleness
        self._changed = threading.Condition()
        self._parcels: list[Parcel] = []
        self._latest: dict[int, Stamp] = {}
        self._tickets: dict[int, _Ticket] = {}
        self._ledger = Ledger()
        self._version = -1  # the learner's, as of its last pop
        self._wanted = _Wanted(self._batch_size, self._least)  # to complete its batch
        self._largest = schedule.trajectory_steps or schedule.share(0, 0)
        self._usual_seconds = 0.0
        self._closed = False

    def admit(self, actor: int) -> Receipt:
        """Wait for leave to start a trajectory."""
        with self._changed:
            self._tickets.pop(actor, None)
            admitted, waited = self._wait(self._may_start)
            if admitted:
                self._tickets[actor] = _Ticket(self._version - self._lag, time.monotonic())
            return Receipt(True, admitted, waited)

    def push(self, parcel: Parcel) -> Receipt:
        """Wait for room, add a trajectory, then `admit` its actor, which saves it a call."""
        with self._changed:
            room, waited = self._wait(self._has_room)
            if not room:
                return Receipt(False, False, waited)
            self._add(parcel)
            receipt = self.admit(parcel.stamp.actor)
            return Receipt(True, receipt.admitted, waited + receipt.waited)

    def pop(self, version: int, steps: int, count: int = 0) -> Delivery:
        """Take at least `count` trajectories and `steps` steps, oldest version first.

        When patience ends, the answer is what there is.
        """
        with self._changed:
            self._version, self._wanted = version, _Wanted(steps, count)
            self._changed.notify_all()
            taken: list[Parcel] = []

            def fill() -> bool:
                while self._parcels and self._places() and not self._awaits_straggler():
                    parcel = self._remove_oldest()
                    if self._spare_updates(parcel.stamp.version) < 0:
                        self._ledger.dropped += parcel.stamp.steps
                    else:
                        self._wanted.steps -= parcel.stamp.steps
                        self._wanted.count -= 1
                        taken.append(parcel)
                return not self._places()

            _, waited = self._wait(fill)
            return Delivery(taken, self.ledger(), waited)

    def ledger(self) -> Ledger:
        """The counts so far."""
        with self._changed:
            queued = sum(parcel.stamp.steps for parcel in self._parcels)
            return msgspec.structs.replace(self._ledger, queued=queued, depth=len(self._parcels))

    def retire(self, actor: int) -> list[Stamp]:
        """Stop expecting a failed actor's trajectory. Returns its last stamp, if it has one."""
        with self._changed:
            self._tickets.pop(actor, None)
            self._changed.notify_all()
            return [self._latest[actor]] if actor in self._latest else []

    def close(self) -> Ledger:
        """Accept nothing more, release all who wait, and return the final counts."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            return self.ledger()

    def _wait(self, ready: Callable[[], bool]) -> tuple[bool, float]:
        start = time.perf_counter()
        came = self._changed.wait_for(lambda: self._closed or ready(), PATIENCE)
        return came and not self._closed, time.perf_counter() - start

    def _has_room(self) -> bool:
        return self._drop_oldest or len(self._parcels) < self._capacity

    def _may_start(self) -> bool:
        # A trajectory begun behind a full queue would only grow stale while it waits.
        if self._max_staleness is None:
            return self._has_room()
        batch = self._places(_Wanted(self._batch_size, self._least))
        room = self._places() + (self._max_staleness - self._lag) * batch
        return self._has_room() and len(self._parcels) + len(self._tickets) < room

    def _places(self, wanted: _Wanted | None = None) -> int:
        """The trajectories that it takes to complete the learner's batch, or another."""
        wanted = wanted or self._wanted
        return max(-(-wanted.steps // self._largest), wanted.count, 0)

    def _add(self, parcel: Parcel) -> None:
        stamp, last, ledger = parcel.stamp, self._latest.get(parcel.stamp.actor), self._ledger
        if last and (stamp.incarnation, stamp.sequence) <= (last.incarnation, last.sequence):
            return  # a repeated call
        new = stamp.sent - (last.sent if last and last.incarnation == stamp.incarnation else 0)
        ledger.sent += new
        ledger.lost += new - stamp.steps
        self._latest[stamp.actor] = stamp
        # Guessing high admits too few, which a later call mends. Guessing low wastes samples.
        self._largest = max(stamp.steps, int(0.95 * self._largest))
        if ticket := self._tickets.pop(stamp.actor, None):
            self._usual_seconds += 0.1 * (time.monotonic() - ticket.issued - self._usual_seconds)
        if len(self._parcels) == self._capacity:
            ledger.dropped += self._remove_oldest().stamp.steps
        self._parcels.append(parcel)
        ledger.max_depth = max(ledger.max_depth, len(self._parcels))
        self._changed.notify_all()

    def _remove_oldest(self) -> Parcel:
        versions = [parcel.stamp.version for parcel in self._parcels]
        self._changed.notify_all()
        return self._parcels.pop(versions.index(min(versions)))

    def _spare_updates(self, version: int) -> float:
        """How many more updates a trajectory of this version can wait."""
        if self._max_staleness is None:
            return float("inf")
        return version + self._max_staleness - self._version

    def _awaits_straggler(self) -> bool:
        """Whether to keep a place in this batch for trajectories that the next would drop."""
        if self._max_staleness is None or len(self._parcels) == self._capacity:
            return False
        if any(self._spare_updates(parcel.stamp.version) <= 0 for parcel in self._parcels):
            return False
        # Waiting for longer would let one slow actor set everyone's pace.
        overdue = time.monotonic() - 2 * self._usual_seconds - 0.01
        due = sum(
            self._spare_updates(ticket.version) == 0 and ticket.issued > overdue
            for ticket in self._tickets.values()
        )
        return due >= self._places()
