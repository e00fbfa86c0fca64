"""The bounded queue between the actors and the learner."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from .pacing import Pacing
from .schedule import Schedule
from .trajectory import EncodedTrajectory, Header

# No call of the learner's blocks for longer, so that it can notice a stop.
PATIENCE = 0.05


class QueueCounts(msgspec.Struct):
    """What became of the steps that actors sent. No count is derived from the others."""

    sent: int = 0  # from the actors' counts in their headers
    dropped: int = 0
    lost: int = 0
    queued: int = 0
    depth: int = 0  # in trajectories
    max_depth: int = 0
    latest: dict[int, Header] = msgspec.field(default_factory=dict)  # by actor
    cpu_seconds: float = 0.0  # of the process that the queue is in

    def after_loss(self, held: int) -> "QueueCounts":
        """The counts that a new queue goes on from, once this one and `held` steps are lost."""
        return replace(self, lost=self.lost + self.queued + held, queued=0, depth=0)


class PushResult(msgspec.Struct, frozen=True):
    """The queue's answer to an actor."""

    accepted: bool  # the queue has the trajectory
    admitted: int  # the actor may start those with a lower sequence number
    version: int  # the oldest that they should be collected with
    waited: float
    limits: dict[int, int] = {}  # by sequence number: the most steps, under a budget


class PopResult(msgspec.Struct, frozen=True):
    """The queue's answer to the learner."""

    items: list[EncodedTrajectory]
    counts: QueueCounts  # whose `latest` has only the actors that pushed since the last pop
    waited: float
    found: int = 0  # trajectories in the queue when the learner came
    idle: float = 0.0  # seconds since the last one arrived


class QueueRules(NamedTuple):
    """The bounds of a queue."""

    capacity: int  # in trajectories
    drop_oldest: bool  # when it is full, in place of making actors wait
    max_staleness: int | None
    patience: float = PATIENCE  # the longest that an actor's call blocks


class TrajectoryQueue:
    """Holds at most `capacity` trajectories. When it is full, actors wait or the oldest goes.

    A cluster may repeat a call or deliver it late. Neither adds or loses a trajectory.
    """

    def __init__(self, schedule: Schedule, rules: QueueRules, inherited: QueueCounts) -> None:
        self._rules, self._pacing = rules, Pacing(schedule, rules.max_staleness)
        self._lock = threading.RLock()
        # Each kind of caller waits apart, and one is woken at a time, however many there are.
        self._conditions = [threading.Condition(self._lock) for _ in range(4)]
        self._arrival, self._room, self._admission, self._closing = self._conditions
        self._items: list[tuple[int, int, EncodedTrajectory]] = []  # a heap, by version and arrival
        self._arrivals, self._last_arrival = itertools.count(), time.perf_counter()
        self._received: dict[int, Header] = {}  # each actor's last, in this queue
        self._unreported: dict[int, Header] = {}
        self._retired: dict[int, int] = {}  # each actor's last incarnation to be given up
        self._counts = replace(inherited, latest=dict(inherited.latest))
        self._popping = threading.Lock()
        self._pops, self._last_pop = 0, PopResult([], inherited, 0.0)
        self._cpu_origin: float | None = None
        self._closed = False

    def admit(self, actor: int, incarnation: int, sequence: int, ahead: bool = False) -> PushResult:
        """Wait until an actor may start the trajectory `sequence` and, if `ahead`, the next."""
        with self._lock:
            began = time.perf_counter()
            return self._admit(actor, incarnation, sequence, ahead, began, self._rules.patience)

    def push(self, item: EncodedTrajectory, ahead: bool = False) -> PushResult:
        """Wait for room, add a trajectory, then `admit` its actor, which saves it a call."""
        with self._lock:
            return self._push(item, ahead, time.perf_counter(), self._rules.patience)

    def offer(self, items: list[EncodedTrajectory]) -> list[PushResult]:
        """Push several actors' trajectories in one call, without waiting."""
        with self._lock:
            return [self._push(item, False, time.perf_counter(), 0) for item in items]

    def pop(
        self, number: int, version: int, steps: int, count: int = 0, ahead: float = 0
    ) -> PopResult:
        """Take at least `count` trajectories and `steps` steps, oldest version first.

        When patience ends, the answer is what there is. Pops are numbered from 1, so that a
        repeated one gets the same answer. A learner that pops `ahead` is busy for at most so many
        seconds. Until its next pop, the actors start no more than this one lacks.
        """
        with self._popping, self._lock:
            if number <= self._pops:
                return self._last_pop
            pacing, began = self._pacing, time.perf_counter()
            pacing.begin_batch(version, steps, count, bool(ahead))
            taken, found = list[EncodedTrajectory](), len(self._items)

            def fill() -> bool:
                while self._items and pacing.places() and not self._awaits_straggler():
                    item = self._remove_oldest()
                    if pacing.take(item.header):
                        taken.append(item)
                    else:
                        self._counts.dropped += item.header.steps
                self._wake_actors()
                return not pacing.places()

            self._arrival.wait_for(lambda: self._closed or fill(), min(ahead or 1, PATIENCE))
            counts, self._unreported = self._report(self._unreported), {}
            waited, idle = (time.perf_counter() - x for x in (began, self._last_arrival))
            self._pops, self._last_pop = number, PopResult(taken, counts, waited, found, idle)
            return self._last_pop

    def counts(self) -> QueueCounts:
        """The counts so far."""
        with self._lock:
            return self._report(dict(self._counts.latest))

    def retire(self, actor: int, incarnation: int) -> list[Header]:
        """Shut a failed actor out, should it come back. Returns its last header, if any."""
        with self._lock:
            if self._accepts(actor, incarnation):
                self._retired[actor] = incarnation
                self._pacing.withdraw(actor)
                self._wake_all()
            return [self._received[actor]] if actor in self._received else []

    def close(self) -> QueueCounts:
        """Accept nothing more, release all who wait, and return the final counts."""
        with self._lock:
            self._closed = True
            self._wake_all()
            return self.counts()

    def _push(
        self, item: EncodedTrajectory, ahead: bool, began: float, patience: float
    ) -> PushResult:
        caller, sequence = (item.header.actor, item.header.incarnation), item.header.sequence

        def fits() -> bool:
            return self._has_room() or self._has_received(*caller, sequence)

        if not self._actor_waits(self._room, *caller, fits, began + patience):
            return PushResult(False, admitted=0, version=0, waited=time.perf_counter() - began)
        if not self._has_received(*caller, sequence):
            self._add(item)
        return self._admit(*caller, sequence + 1, ahead, began, patience)

    def _admit(
        self,
        actor: int,
        incarnation: int,
        sequence: int,
        ahead: bool,
        began: float,
        patience: float,
    ) -> PushResult:
        """Do what `admit` does, under the lock. The call `began` at that time."""
        pacing, admitted = self._pacing, sequence

        def has_place(number: int) -> bool:  # a repeated call takes no second place
            return self._has_received(actor, incarnation, number) or pacing.expects(actor, number)

        def may_start() -> bool:
            return has_place(sequence) or self._may_start()

        if self._actor_waits(self._admission, actor, incarnation, may_start, began + patience):
            for number in range(sequence, sequence + 1 + ahead):
                if not has_place(number):
                    if number > sequence and not self._may_start_early():
                        break
                    pacing.issue(actor, number, self._counts.queued)
                admitted = number + 1
        self._wake_actors()
        limits = pacing.limits(actor, range(sequence, admitted))
        waited = time.perf_counter() - began
        return PushResult(True, admitted, pacing.actors_version, waited, limits)

    def _actor_waits(
        self,
        condition: threading.Condition,
        actor: int,
        incarnation: int,
        ready: Callable[[], bool],
        deadline: float,
    ) -> bool:
        """Wait until `ready`. Returns False at the deadline, or if the actor is shut out."""

        def shut_out() -> bool:
            return self._closed or not self._accepts(actor, incarnation)

        came = condition.wait_for(lambda: shut_out() or ready(), deadline - time.perf_counter())
        if shut_out():  # it must neither spin nor take a turn that was meant for another
            self._closing.wait_for(lambda: self._closed, deadline - time.perf_counter())
            return False
        return came

    def _wake_actors(self) -> None:
        """Wake one actor that waits for room, and one for admission. Each wakes the next."""
        if self._has_room():
            self._room.notify()
            if self._may_start():
                self._admission.notify()

    def _wake_all(self) -> None:
        for condition in self._conditions:
            condition.notify_all()

    def _report(self, latest: dict[int, Header]) -> QueueCounts:
        """A copy of the counts, with the present depth and CPU time, and these headers."""
        used = 0 if self._cpu_origin is None else time.process_time() - self._cpu_origin
        cpu_seconds = self._counts.cpu_seconds + used
        return replace(self._counts, depth=len(self._items), latest=latest, cpu_seconds=cpu_seconds)

    def _accepts(self, actor: int, incarnation: int) -> bool:
        """Whether this incarnation of an actor has not been retired."""
        return incarnation > self._retired.get(actor, -1)

    def _has_received(self, actor: int, incarnation: int, sequence: int) -> bool:
        """Whether this trajectory, or a later one of its actor, has come already."""
        last = self._counts.latest.get(actor)
        return last is not None and (incarnation, sequence) <= (last.incarnation, last.sequence)

    def _has_room(self) -> bool:
        return self._rules.drop_oldest or len(self._items) < self._rules.capacity

    def _may_start(self) -> bool:
        """Whether there is room, budget and time for one more trajectory."""
        # A trajectory begun behind a full queue would only grow stale while it waits.
        return self._has_room() and self._has_steps() and self._pacing.has_time(len(self._items))

    def _has_steps(self) -> bool:
        return self._pacing.unspent(self._counts.queued) > 0

    def _may_start_early(self) -> bool:
        """Whether an actor may have a second trajectory under way."""
        staying = len(self._items) - self._pacing.places()  # the learner is waiting for the rest
        room = self._rules.drop_oldest or staying < self._rules.capacity
        has_time = self._pacing.has_time(len(self._items) + self._pacing.idle_actors)
        return room and has_time and self._has_steps()

    def _add(self, item: EncodedTrajectory) -> None:
        """Queue a trajectory, and count it. If the queue is full, the oldest is dropped."""
        header, counts, self._last_arrival = item.header, self._counts, time.perf_counter()
        if self._cpu_origin is None:
            self._cpu_origin = time.process_time()
        last = counts.latest.get(header.actor)
        new = header.sent - (last.sent if last and last.incarnation == header.incarnation else 0)
        counts.sent += new
        counts.lost += new - header.steps
        for headers in (counts.latest, self._received, self._unreported):
            headers[header.actor] = header
        self._pacing.arrive(header)
        if len(self._items) == self._rules.capacity:
            counts.dropped += self._remove_oldest().header.steps
        heapq.heappush(self._items, (header.version, next(self._arrivals), item))
        counts.queued += header.steps
        counts.max_depth = max(counts.max_depth, len(self._items))
        self._arrival.notify()

    def _remove_oldest(self) -> EncodedTrajectory:
        item = heapq.heappop(self._items)[2]
        self._counts.queued -= item.header.steps
        return item

    def _awaits_straggler(self) -> bool:
        full = len(self._items) == self._rules.capacity
        return not full and self._pacing.awaits_straggler(oldest=self._items[0][0])
