"""The bounded queue between the actors and the learner."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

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
    latest: dict[int, Stamp] = msgspec.field(default_factory=dict)  # by actor

    def written_off(self, held: int) -> "Ledger":
        """The counts that a new queue goes on from, once this one and `held` steps are lost."""
        return replace(self, lost=self.lost + self.queued + held, queued=0, depth=0)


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

    A cluster may repeat a call or deliver it late. Neither adds or loses a trajectory.
    """

    def __init__(
        self,
        schedule: Schedule,
        capacity: int,
        drop_oldest: bool,
        max_staleness: int | None,
        inherited: Ledger,
    ) -> None:
        self._capacity, self._drop_oldest = capacity, drop_oldest
        self._batch_size, self._lag = schedule.batch_size, schedule.lag
        self._least = schedule.least_trajectories
        self._max_staleness = None if schedule.barrier else max_staleness
        self._changed = threading.Condition()
        self._parcels: list[Parcel] = []
        self._received: dict[int, Stamp] = {}  # each actor's last, in this queue
        self._retired: dict[int, int] = {}  # each actor's last incarnation to be given up
        self._tickets: dict[int, _Ticket] = {}
        self._ledger = replace(inherited, latest=dict(inherited.latest))
        self._popping = threading.Lock()
        self._pops, self._delivery = 0, Delivery([], inherited, 0.0)
        self._version = -1  # the learner's, as of its last pop
        self._wanted = _Wanted(self._batch_size, self._least)  # to complete its batch
        self._largest = schedule.trajectory_steps or schedule.share(0, 0)
        self._usual_seconds = 0.0
        self._closed = False

    def admit(self, actor: int, incarnation: int) -> Receipt:
        """Wait for leave to start a trajectory."""
        with self._changed:
            if self._heeds(actor, incarnation):
                self._tickets.pop(actor, None)
            admitted, waited = self._wait(
                lambda: self._heeds(actor, incarnation) and self._may_start()
            )
            if admitted:
                self._tickets[actor] = _Ticket(self._version - self._lag, time.monotonic())
            return Receipt(True, admitted, waited)

    def push(self, parcel: Parcel) -> Receipt:
        """Wait for room, add a trajectory, then `admit` its actor, which saves it a call."""
        caller = parcel.stamp.actor, parcel.stamp.incarnation
        with self._changed:
            room, waited = self._wait(lambda: self._heeds(*caller) and self._has_room())
            if not room:
                return Receipt(False, False, waited)
            self._add(parcel)
            receipt = self.admit(*caller)
            return Receipt(True, receipt.admitted, waited + receipt.waited)

    def pop(self, number: int, version: int, steps: int, count: int = 0) -> Delivery:
        """Take at least `count` trajectories and `steps` steps, oldest version first.

        When patience ends, the answer is what there is. Pops are numbered from 1, so that a
        repeated one gets the same answer.
        """
        with self._popping, self._changed:
            if number <= self._pops:
                return self._delivery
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
            self._pops, self._delivery = number, Delivery(taken, self.ledger(), waited)
            return self._delivery

    def ledger(self) -> Ledger:
        """The counts so far."""
        with self._changed:
            queued = sum(parcel.stamp.steps for parcel in self._parcels)
            latest = dict(self._ledger.latest)
            return replace(self._ledger, queued=queued, depth=len(self._parcels), latest=latest)

    def retire(self, actor: int, incarnation: int) -> list[Stamp]:
        """Take no more from a failed actor, should it come back. Returns its last stamp, if any."""
        with self._changed:
            if self._heeds(actor, incarnation):
                self._retired[actor] = incarnation
                self._tickets.pop(actor, None)
                self._changed.notify_all()
            return [self._received[actor]] if actor in self._received else []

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

    def _heeds(self, actor: int, incarnation: int) -> bool:
        return incarnation > self._retired.get(actor, -1)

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
        stamp, ledger = parcel.stamp, self._ledger
        last = ledger.latest.get(stamp.actor)
        if last and (stamp.incarnation, stamp.sequence) <= (last.incarnation, last.sequence):
            return  # a repeated call
        new = stamp.sent - (last.sent if last and last.incarnation == stamp.incarnation else 0)
        ledger.sent += new
        ledger.lost += new - stamp.steps
        ledger.latest[stamp.actor] = self._received[stamp.actor] = stamp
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
