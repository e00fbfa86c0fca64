"""Merges the calls of async actors in the learner's process, since each call needs the GIL."""

import threading
from concurrent.futures import Future

from ..replay.queue import PushResult, TrajectoryQueue
from ..replay.roles import EnvCall, PullResult, WeightSource, calls_between
from ..replay.trajectory import EncodedTrajectory

# With fewer actors, pushes seldom meet, and one that finds the queue full would cost two calls.
MANY_ACTORS = 32


class SharedPulls:
    """Stands in for the server, so that all the actors make one call for each version."""

    def __init__(self, server: WeightSource) -> None:
        self._published = -1
        self._server, self._lock = server, threading.Lock()
        self._latest: tuple[int, bytes | None] = -1, None
        self._calls: list[EnvCall] = []

    def on_publish(self, version: int) -> None:
        """The learner says which version it has sent, so that no pull misses it."""
        self._published = version

    def pull(self, held: int, lag: int = 0, gate: int | None = None) -> PullResult:
        """Answer as `ParameterServer.pull` does. Async actors give no `gate`, so it is unused."""
        if self._published < 0:  # each waits in the server, or they would time out one by one
            return self._server.pull(held, lag)
        wanted = max(self._published - lag, held, 0)
        if self._latest[0] < wanted:  # a lock for every pull would make the actors queue for it
            with self._lock:
                if self._latest[0] < wanted:
                    pulled = self._server.pull(self._latest[0], lag)
                    if pulled.version is None:
                        return pulled
                    self._calls += pulled.calls
                    self._latest = pulled.version, pulled.weights or self._latest[1]
        version, weights = self._latest
        calls = calls_between(self._calls, held, version)
        return PullResult(version, None if version == held else weights, 0, calls)


class SharedPushes:
    """Stands in for the queue. Pushes that come during one call travel together in the next."""

    def __init__(self, queue: TrajectoryQueue) -> None:
        self._queue, self._lock, self.admit = queue, threading.Lock(), queue.admit
        self._calling = threading.Lock()
        self._items: list[EncodedTrajectory] = []
        self._answers: Future[list[PushResult]] = Future()

    def push(self, item: EncodedTrajectory, ahead: bool = False) -> PushResult:
        """Answer as `TrajectoryQueue.push` does, in one call with any other actors' pushes."""
        with self._lock:
            place, answers = len(self._items), self._answers
            self._items.append(item)
        if place == 0:  # the first calls for all
            with self._calling:
                with self._lock:
                    items, self._items, self._answers = self._items, [], Future()
                try:
                    answers.set_result(self._queue.offer(items))
                except Exception as error:
                    answers.set_exception(error)
        answer = answers.result()[place]
        return answer if answer.accepted else self._queue.push(item, ahead)
