"""The learner's side of the parameter server and the queue: weights go out, batches come in."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from ..core.codec import encode
from ..policy.weights import Weights
from ..replay.queue import QueueCounts, TrajectoryQueue
from ..replay.roles import EnvCall, LostError, calls_between
from ..replay.sources import Batch, QueueSource
from ..replay.trajectory import Header
from .server import ParameterServer
from .timing import Midway, Timing


class Caller(Protocol):
    """What the client needs of an engine."""

    @property
    def patience(self) -> float:
        """The seconds after which a call counts as lost."""

    def start(self, role: Any, method: str, *args: Any) -> Callable[[float], Any]:
        """Begin a call. Returns a function that waits some seconds for its answer."""


class Connection(NamedTuple):
    """One parameter server and one queue."""

    server: ParameterServer
    queue: TrajectoryQueue
    source: QueueSource  # on that queue
    waits_for_publish: bool  # or its answer travels beside the next pop
    on_publish: Callable[[int], None]  # is given each version's number as it goes out
    asks_ahead: bool = False  # for a batch, during the update before


class _Request(NamedTuple):
    """A pop that was begun during an update."""

    answer: Callable[[float], Any]
    version: int
    asked: float


# For so many versions, the client remembers how much of its update each lacked.
_RECENT_VERSIONS = 1024


class Client:
    """Publishes weights and takes batches. After a lost call, `lost` is set until `connect`."""

    def __init__(self, caller: Caller, version: int, calls: Sequence[EnvCall]) -> None:
        self._caller, self._calls = caller, calls  # the run goes on adding to these
        self.version = version  # the latest
        self._weights: bytes | None = None
        self._answer: Callable[[float], object] | None = None  # to the last publish
        self._timing, self._unfinished = Timing(), dict[int, float]()  # see `Batch.unfinished`
        self._request: _Request | None = None
        self._holds_actors = False  # the last pop that was begun lets them start on one batch only
        self.lost: str | None = None

    def connect(self, connection: Connection, wait_until_up: Callable[[], None]) -> None:
        """Go on with a new server and queue, and send the latest version there."""
        self._connection, self._answer, self._published = connection, None, -1
        self.lost, self._request = "They are not up yet.", None
        wait_until_up()
        self.lost = None
        self._send_weights()

    @property
    def source(self) -> QueueSource:
        """The batch source on the present queue, which has the queue's counts."""
        return self._connection.source

    def publish(self, weights: Weights) -> None:
        """Hand the actors a version, unless they were given it during its update."""
        if weights.version not in self._unfinished:
            self.version, self._weights = weights.version, encode(weights)
            self._send_weights()

    def midway(self, for_actors: Callable[[Weights], Weights]) -> Midway[Weights] | None:
        """As an update begins: when in it to publish its weights and ask for the next batch."""

        def ask(weights: Weights, unfinished: float) -> None:
            self.publish(for_actors(weights))
            self._unfinished[weights.version] = unfinished
            self._begin_pop(ahead=self._timing.seconds)

        due = self._timing.begin_update()
        if due and self._connection.asks_ahead:
            return Midway(due, ask)
        if self._holds_actors:
            self._begin_pop(ahead=0)
        return None

    def take(self, version: int) -> Batch | None:
        """The queue's batch for this version, or None if it is not complete yet."""
        self._unfinished.pop(version - _RECENT_VERSIONS, None)
        with self._noticing_loss():
            self._finish_pop()
            if not self.lost and (batch := self.source.take(version)):
                self._timing.note_batch(self.source.whole_at, self.source.rollout_seconds)
                return batch._replace(unfinished=self._unfinished)
        return None

    def consume(self, batch: Batch) -> None:
        """Tell the source that the batch last taken has been trained on."""
        self._timing.end_update()
        self.source.consume(batch)

    def retire(self, actor: int, incarnation: int) -> Header | None:
        """Shut a failed actor out. Returns the last header that this queue had from it."""
        with self._noticing_loss():
            if not self.lost:
                return next(iter(self._connection.queue.retire(actor, incarnation)), None)
        return None

    def check_server(self) -> None:
        """Set `lost` if the server is gone. No batch would come then, so no publish would tell."""
        if not self.lost:
            with self._noticing_loss():
                self._connection.server.latest()

    def close(self) -> QueueCounts:
        """Release all who wait. Returns the queue's final counts, or the last that it gave."""
        if not self.lost:
            with self._noticing_loss():
                self._confirm()
                self._connection.server.close()
                counts = self._connection.queue.close()
                self._finish_pop()  # or its steps would be in no count
                return counts
        return self.source.counts

    def _begin_pop(self, ahead: float) -> None:
        """Ask the queue for any next batch. `ahead` is as in `TrajectoryQueue.pop`."""
        self._holds_actors, asked = bool(ahead), time.monotonic()
        if pop := self.source.next_pop():
            answer = self._caller.start(self._connection.queue, "pop", *pop, ahead)
            self._request = _Request(answer, version=pop[1], asked=asked)

    def _finish_pop(self) -> None:
        """Give the source what any pop that was begun has brought."""
        request, self._request, needed = self._request, None, time.monotonic()
        if request:
            popped = self._awaited(request.answer)
            self.source.receive(popped, request.version, request.asked, needed)

    def _send_weights(self) -> None:
        """Start publishing the latest version, once the previous publish is confirmed."""
        if self._weights and not self.lost:
            with self._noticing_loss():
                self._confirm()
                connection, version = self._connection, self.version
                calls = calls_between(self._calls, self._published, version)
                self._published = version
                self._answer = self._caller.start(
                    connection.server, "publish", version, self._weights, calls
                )
                connection.on_publish(version)
                if connection.waits_for_publish:
                    self._confirm()

    def _confirm(self) -> None:
        """Wait for the answer to the last publish."""
        answer, self._answer = self._answer, None
        if answer:
            self._awaited(answer)

    def _awaited(self, answer: Callable[[float], Any]) -> Any:
        if (result := answer(self._caller.patience)) is None:
            raise LostError(f"No answer in {self._caller.patience:g} s (--node-seconds).")
        return result

    @contextlib.contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        """Catch a `LostError`, and keep its reason in `lost`."""
        try:
            yield
        except LostError as error:
            self.lost = str(error) or "It gave no reason."
