"""The learner's side of the parameter server and the queue: weights go out, batches come in."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from ..core.codec import encode
from ..policy.weights import Weights
from ..replay.queue import QueueCounts, TrajectoryQueue
from ..replay.roles import EnvCall, LostError, calls_between
from ..replay.sources import Batch, QueueSource
from ..replay.trajectory import Header
from .server import ParameterServer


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


class Client:
    """Publishes weights and takes batches. After a lost call, `lost` is set until `connect`."""

    def __init__(self, caller: Caller, version: int, calls: Sequence[EnvCall]) -> None:
        self._caller, self._calls = caller, calls  # the run goes on adding to these
        self.version = version  # the latest
        self._weights: bytes | None = None
        self._answer: Callable[[float], object] | None = None  # to the last publish
        self.lost: str | None = None

    def connect(self, connection: Connection, wait_until_up: Callable[[], None]) -> None:
        """Go on with a new server and queue, and send the latest version there."""
        self._connection, self._answer, self._published = connection, None, -1
        self.lost = "They are not up yet."
        wait_until_up()
        self.lost = None
        self._send_weights()

    @property
    def source(self) -> QueueSource:
        """The batch source on the present queue, which has the queue's counts."""
        return self._connection.source

    def publish(self, weights: Weights) -> None:
        """Hand the actors a version."""
        self.version, self._weights = weights.version, encode(weights)
        self._send_weights()

    def take(self, version: int) -> Batch | None:
        """The queue's batch for this version, or None if it is not complete yet."""
        with self._noticing_loss():
            return None if self.lost else self.source.take(version)
        return None

    def consume(self, batch: Batch) -> None:
        """Tell the source that the batch last taken has been trained on."""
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
                return self._connection.queue.close()
        return self.source.counts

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
        if answer and answer(self._caller.patience) is None:
            raise LostError(f"No answer in {self._caller.patience:g} s (--node-seconds).")

    @contextlib.contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        """Catch a `LostError`, and keep its reason in `lost`."""
        try:
            yield
        except LostError as error:
            self.lost = str(error) or "It gave no reason."
