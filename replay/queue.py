"""The bounded queue between the actors and the learner."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from .schedule import Schedule
from .trajectory import EncodedTrajectory, Header

# No call blocks for longer, so that callers can notice a stop.
PATIENCE = 0.05


class QueueCounts(msgspec.Struct):
    """What became of the steps that actors sent. Each is counted on its own."""

    sent: int = 0  # from the actors' counts in their headers
    dropped: int = 0
    lost: int = 0
    queued: int = 0
    depth: int = 0  # in trajectories
    max_depth: int = 0
    latest: dict[int, Header] = msgspec.field(default_factory=dict)  # by actor

    def written_off(self, held: int) -> "QueueCounts":
        """The counts that a new queue goes on from, once this one and `held` steps are lost."""
        return replace(self, lost=self.lost + self.queued + held, queued=0, depth=0)


class PushResult(msgspec.Struct, frozen=True):
    """The answer to an actor."""

    accepted: bool  # the queue has the trajectory
    admitted: bool  # the actor may start another
    waited: float


class PopResult(msgspec.Struct, frozen=True):
    """The answer to the learner."""

    items: list[EncodedTrajectory]
    counts: QueueCounts
    waited: float
    found: int = 0  # trajectories in the queue when the learner came


class QueueRules(NamedTuple):
    """The bounds of a queue."""

    capacity: int  # in trajectories
    drop_oldest: bool  # when it is full, in place of making actors wait
    max_staleness: int | None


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

    def __init__(self, schedule: Schedule, rules: QueueRules, inherited: QueueCounts) -> None:
        self._capacity, self._drop_oldest, max_staleness = rules
        self._batch_size, self._lag = schedule.batch_size, schedule.lag
        self._least = schedule.least_trajectories
        self._max_staleness = None if schedule.barrier else max_staleness
        self._changed = threading.Condition()
        self._items: list[EncodedTrajectory] = []
        self._received: dict[int, Header] = {}  # each actor's last, in this queue
        self._retired: dict[int, int] = {}  # each actor's last incarnation to be given up
        self._tickets: dict[int, _Ticket] = {}
        self._counts = replace(inherited, latest=dict(inherited.latest))
        self._popping = threading.Lock()
        self._pops, self._last_pop = 0, PopResult([], inherited, 0.0)
        self._version = -1  # the learner's, as of its last pop
        self._wanted = _Wanted(self._batch_size, self._least)  # to complete its batch
        self._largest = schedule.trajectory_steps or schedule.share(0, 0)
        self._usual_seconds = 0.0
        self._closed = False

    def admit(self, actor: int, incarnation: int, sequence: int) -> PushResult:
        """Wait for leave to start the trajectory of this number."""

        def settled() -> bool:
            return self._has(actor, incarnation, sequence) or actor in self._tickets

        with self._changed:
            admitted, waited = self._wait(
                lambda: self._accepts(actor, incarnation) and (settled() or self._may_start())
            )
            if admitted and not settled():  # a repeated call takes no second place
                self._tickets[actor] = _Ticket(self._version - self._lag, time.monotonic())
            return PushResult(True, admitted, waited)

    def push(self, item: EncodedTrajectory) -> PushResult:
        """Wait for room, add a trajectory, then `admit` its actor, which saves it a call."""
        caller, sequence = (item.header.actor, item.header.incarnation), item.header.sequence
        with self._changed:
            room, waited = self._wait(
                lambda: (
                    self._accepts(*caller) and (self._has_room() or self._has(*caller, sequence))
                )
            )
            if not room:
                return PushResult(False, False, waited)
            if not self._has(*caller, sequence):
                self._add(item)
            result = self.admit(*caller, sequence + 1)
            return PushResult(True, result.admitted, waited + result.waited)

    def pop(self, number: int, version: int, steps: int, count: int = 0) -> PopResult:
        """Take at least `count` trajectories and `steps` steps, oldest version first.

        When patience ends, the answer is what there is. Pops are numbered from 1, so that a
        repeated one gets the same answer.
        """
        with self._popping, self._changed:
            if number <= self._pops:
                return self._last_pop
            self._version, self._wanted = version, _Wanted(steps, count)
            self._changed.notify_all()
            taken, found = list[EncodedTrajectory](), len(self._items)

            def fill() -> bool:
                while self._items and self._places() and not self._awaits_straggler():
                    item = self._remove_oldest()
                    if self._spare_updates(item.header.version) < 0:
                        self._counts.dropped += item.header.steps
                    else:
                        self._wanted.steps -= item.header.steps
                        self._wanted.count -= 1
                        taken.append(item)
                return not self._places()

            _, waited = self._wait(fill)
            self._pops, self._last_pop = number, PopResult(taken, self.counts(), waited, found)
            return self._last_pop

    def counts(self) -> QueueCounts:
        """The counts so far."""
        with self._changed:
            queued = sum(item.header.steps for item in self._items)
            latest = dict(self._counts.latest)
            return replace(self._counts, queued=queued, depth=len(self._items), latest=latest)

    def retire(self, actor: int, incarnation: int) -> list[Header]:
        """Shut a failed actor out, should it come back. Returns its last header, if any."""
        with self._changed:
            if self._accepts(actor, incarnation):
                self._retired[actor] = incarnation
                self._tickets.pop(actor, None)
                self._changed.notify_all()
            return [self._received[actor]] if actor in self._received else []

    def close(self) -> QueueCounts:
        """Accept nothing more, release all who wait, and return the final counts."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            return self.counts()

    def _wait(self, ready: Callable[[], bool]) -> tuple[bool, float]:
        start = time.perf_counter()
        came = self._changed.wait_for(lambda: self._closed or ready(), PATIENCE)
        return came and not self._closed, time.perf_counter() - start

    def _accepts(self, actor: int, incarnation: int) -> bool:
        return incarnation > self._retired.get(actor, -1)

    def _has(self, actor: int, incarnation: int, sequence: int) -> bool:
        """Whether this trajectory, or a later one of its actor, has come already."""
        last = self._counts.latest.get(actor)
        return last is not None and (incarnation, sequence) <= (last.incarnation, last.sequence)

    def _has_room(self) -> bool:
        return self._drop_oldest or len(self._items) < self._capacity

    def _may_start(self) -> bool:
        # A trajectory begun behind a full queue would only grow stale while it waits.
        if self._max_staleness is None:
            return self._has_room()
        batch = self._places(_Wanted(self._batch_size, self._least))
        room = self._places() + (self._max_staleness - self._lag) * batch
        return self._has_room() and len(self._items) + len(self._tickets) < room

    def _places(self, wanted: _Wanted | None = None) -> int:
        """The trajectories that it takes to complete the learner's batch, or another."""
        wanted = wanted or self._wanted
        return max(-(-wanted.steps // self._largest), wanted.count, 0)

    def _add(self, item: EncodedTrajectory) -> None:
        header, counts = item.header, self._counts
        last = counts.latest.get(header.actor)
        new = header.sent - (last.sent if last and last.incarnation == header.incarnation else 0)
        counts.sent += new
        counts.lost += new - header.steps
        counts.latest[header.actor] = self._received[header.actor] = header
        # Guessing high admits too few, which a later call mends. Guessing low wastes samples.
        self._largest = max(header.steps, int(0.95 * self._largest))
        if ticket := self._tickets.pop(header.actor, None):
            self._usual_seconds += 0.1 * (time.monotonic() - ticket.issued - self._usual_seconds)
        if len(self._items) == self._capacity:
            counts.dropped += self._remove_oldest().header.steps
        self._items.append(item)
        counts.max_depth = max(counts.max_depth, len(self._items))
        self._changed.notify_all()

    def _remove_oldest(self) -> EncodedTrajectory:
        versions = [item.header.version for item in self._items]
        self._changed.notify_all()
        return self._items.pop(versions.index(min(versions)))

    def _spare_updates(self, version: int) -> float:
        """How many more updates a trajectory of this version can wait."""
        if self._max_staleness is None:
            return float("inf")
        return version + self._max_staleness - self._version

    def _awaits_straggler(self) -> bool:
        """Whether to keep a place in this batch for trajectories that the next would drop."""
        if self._max_staleness is None or len(self._items) == self._capacity:
            return False
        if any(self._spare_updates(item.header.version) <= 0 for item in self._items):
            return False
        # Waiting for longer would let one slow actor set everyone's pace.
        overdue = time.monotonic() - 2 * self._usual_seconds - 0.01
        due = sum(
            self._spare_updates(ticket.version) == 0 and ticket.issued > overdue
            for ticket in self._tickets.values()
        )
        return due >= self._places()
