"""An actor's calls to the parameter server and the queue: in turn, or while it collects."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from ..replay.queue import PATIENCE, PushResult, TrajectoryQueue
from ..replay.roles import LostError, PullResult, WeightSource
from ..replay.schedule import Schedule
from ..replay.trajectory import EncodedTrajectory
from .shared_calls import SharedPushes
from .status import ActorStatus

Answer = TypeVar("Answer", PullResult, PushResult)


@dataclasses.dataclass(frozen=True)
class Binding:
    """The server and the queue that an actor calls, and the schedule that it follows."""

    epoch: int  # rises when the server and the queue are made again
    server: WeightSource
    queue: TrajectoryQueue | SharedPushes
    schedule: Schedule
    update: int  # barrier modes: the first update to collect for
    steps_left: int | None = None  # and, if a predecessor sent part of it, the steps that remain
    is_remote: bool = False  # calls cross a network, so they are worth making ahead


class Transport:
    """Makes each call when it is needed. `check(seconds)` pauses, and raises to end a wait."""

    _calls_ahead = False

    def __init__(
        self,
        binding: Binding,
        caller: tuple[int, int],
        status: ActorStatus,
        check: Callable[[float], None],
    ) -> None:
        self._binding, self._caller, self._status, self._pause_or_raise = (
            binding,
            caller,
            status,
            check,
        )
        self._admitted = self._least_version = 0  # as of the queue's last answer
        self._limits: Mapping[int, int] = {}
        self._waited = 0.0  # inside the server and the queue, since the last call of `take_waited`

    def pull(self, held: int, sequence: int, update: int) -> PullResult:
        """Wait until the queue admits the next trajectory, and fetch the weights for it."""
        self._await_admission(sequence)
        return self._count_wait(self._pull(held, update))

    def push(self, item: EncodedTrajectory) -> None:
        """Deliver a trajectory, or begin to."""
        self.push_and_wait(item)

    def push_and_wait(self, item: EncodedTrajectory) -> None:
        """Deliver a trajectory, and return only once the queue has it. First steps need this."""
        self._note_admission(self._push(item))

    def limit(self, sequence: int) -> int | None:
        """The most steps that a trajectory may have, if the run has a budget."""
        return self._limits.get(sequence)

    def take_waited(self) -> float:
        """The seconds spent waiting for the learner, since this was last asked."""
        waited, self._waited = self._waited, 0.0
        return waited

    def close(self) -> None:
        """Make no more calls."""

    def _await_admission(self, sequence: int) -> None:
        if self._admitted <= sequence:
            admit, arguments = (
                self._binding.queue.admit,
                (*self._caller, sequence, self._calls_ahead),
            )
            self._note_admission(
                self._call_until(admit, *arguments, until=lambda a: a.admitted > sequence)
            )

    def _pull(self, held: int, update: int) -> PullResult:
        schedule = self._binding.schedule
        arguments = held, schedule.lag, schedule.gate(update) if schedule.barrier else None
        return self._call_until(self._binding.server.pull, *arguments, until=_has_version)

    def _push(self, item: EncodedTrajectory) -> PushResult:
        return self._call_until(
            self._binding.queue.push, item, self._calls_ahead, until=lambda a: a.accepted
        )

    def _note_admission(self, answer: PushResult) -> None:
        if self._count_wait(answer).admitted > self._admitted:
            self._admitted, self._least_version = answer.admitted, answer.version
            self._limits = answer.limits

    def _count_wait(self, answer: Answer) -> Answer:
        self._waited += answer.waited
        return answer

    def _call_until(
        self, method: Callable[..., Answer], *arguments: Any, until: Callable[[Answer], bool]
    ) -> Answer:
        """Repeat a call until its answer satisfies `until`. Every call is safe to make twice."""
        while True:
            answer = None
            with contextlib.suppress(LostError):
                answer = method(*arguments)
            self._status.cut_off = answer is None
            if answer is not None and until(answer):
                self._pause_or_raise(0)
                return answer
            # One that is lost or closed says so at once.
            self._pause_or_raise(
                max(PATIENCE - (self._count_wait(answer).waited if answer else 0), 0)
            )


class BackgroundTransport(Transport):
    """Makes the last push and the next pull during a rollout. At most one of each is in flight."""

    _calls_ahead = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._threads = ThreadPoolExecutor(2)
        self._pushing: Future[PushResult] | None = None
        self._pulling: Future[PullResult] | None = None
        self._collected = threading.Event()
        self._began = self._rollout_seconds = self._pull_seconds = 0.0

    def pull(self, held: int, sequence: int, update: int) -> PullResult:
        if self._admitted <= sequence:
            self._finish_push()
        self._await_admission(sequence)
        pulled = self._pulling.result() if self._pulling else None
        # After a wait for room, what was pulled ahead may be older than the queue counts on.
        if pulled is None or (pulled.version or 0) < self._least_version:
            pulled = self._count_wait(self._pull(held, update))
        self._collected.clear()
        self._began = time.perf_counter()
        self._pulling = self._threads.submit(self._pull_in_time, pulled.version or 0, update)
        return pulled

    def push(self, item: EncodedTrajectory) -> None:
        self._rollout_seconds = time.perf_counter() - self._began
        self._collected.set()
        self._finish_push()
        self._pushing = self._threads.submit(self._push, item)

    def close(self) -> None:
        self._pause_or_raise = _abandon
        self._collected.set()
        self._threads.shutdown(wait=False)

    def _finish_push(self) -> None:
        if pushing := self._pushing:
            self._pushing = None
            self._note_admission(pushing.result())

    def _pull_in_time(self, held: int, update: int) -> PullResult:
        """Pull as late as possible, so that the newest weights arrive as the rollout ends."""
        self._collected.wait(0.9 * self._rollout_seconds - 1.25 * self._pull_seconds)
        began = time.perf_counter()
        pulled = self._pull(held, update)
        self._pull_seconds = time.perf_counter() - began - pulled.waited
        return pulled


def _has_version(answer: PullResult) -> bool:
    return answer.version is not None


def _abandon(_pause: float) -> None:
    raise LostError("The actor has moved on.")
