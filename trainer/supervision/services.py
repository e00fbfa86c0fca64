"""The parameter server and the queue, as the driver keeps them. Both can be made again."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from ...actors.shared_calls import MANY_ACTORS, SharedPulls, SharedPushes
from ...actors.transport import Binding
from ...core.codec import encode
from ...core.errors import InputError, RunError
from ...learner.server import ParameterServer
from ...policy.weights import Weights
from ...replay.queue import QueueCounts, QueueRules, TrajectoryQueue
from ...replay.roles import EnvCall, LostError, calls_between
from ...replay.schedule import Schedule
from ...replay.sources import Batch, QueueSource
from ...replay.trajectory import Header
from ..engines.base import JOIN_SECONDS, Engine, Needs
from ..planning.memory import Memory
from .signals import Interrupted, Signals


def check_packages(failure: str) -> None:
    """A role that could not start for want of a package would fare no better a second time."""
    if missing := re.search(r"No module named '[\w.]+'|DependencyNotInstalled: .*", failure):
        raise InputError(
            f"A node lacks a package: {missing[0]}. Install yimpala, its extras and the "
            "environment's own code on every node, in the Python that the node was started with. "
            "`yimpala doctor` on a node gives commands that are safe there."
        )


class Services:
    """A batch source that survives a lost call, which sets `lost` until the next `open`."""

    source: QueueSource
    binding: Binding  # what actors are given

    def __init__(
        self,
        engine: Engine,
        rules: QueueRules,
        memory: Memory,
        version: int,
        waited: Callable[[float], None],
        signals: Signals,
        calls: Sequence[EnvCall],
        steps_left: Callable[[], int | None],
    ) -> None:
        self._engine, self.rules, self.memory = engine, rules, memory  # as of the next `open`
        self._steps_left = steps_left
        self._waited, self._signals, self._calls = waited, signals, calls  # the calls grow
        self._version, self._epoch = version, 0
        self._weights: bytes | None = None
        self._publishing: Callable[[float], object] | None = None
        self._instances: list[object] = []
        self.lost: str | None = None

    def open(self, schedule: Schedule) -> None:
        """Make both, in place of any before. What had not been trained on is lost."""
        memory = self.memory
        schedule = replace(schedule, budget=self._steps_left(), since=self._version)
        counts = self.close().written_off(self.source.held_steps) if self._epoch else QueueCounts()
        self.release()
        self._epoch, self.lost, self._publishing = self._epoch + 1, None, None
        self._published = -1
        # Blocked pushes and pulls must leave threads for the learner's calls.
        callers, spawn = schedule.actors + 2, self._engine.spawn
        needs = Needs(callers, 0, memory.server)
        self._server = spawn(ParameterServer, schedule.lag + 2, self.rules.patience, needs=needs)
        self._instances.append(self._server)
        needs = Needs(callers, 0, memory.queue)
        self._queue = spawn(TrajectoryQueue, schedule, self.rules, counts, needs=needs)
        self._instances.append(self._queue)
        self.source = QueueSource(self._queue, schedule, counts, self._waited)
        remote = self._engine.remote
        self._shared = None if remote or schedule.barrier else SharedPulls(self._server)
        crowded = self._shared and schedule.actors >= MANY_ACTORS
        roles = self._shared or self._server, SharedPushes(self._queue) if crowded else self._queue
        self.binding = Binding(self._epoch, *roles, schedule, self._version, is_remote=remote)
        self._await_instances()
        self._send_weights()

    def publish(self, weights: Weights) -> None:
        """Hand the actors a version."""
        self._version, self._weights = weights.version, encode(weights)
        self._send_weights()

    def take(self, version: int) -> Batch | None:
        """The queue's batch for this version, or nothing yet."""
        with self._noticing_loss():
            return None if self.lost else self.source.take(version)
        return None

    def consume(self, batch: Batch) -> None:
        """Let go of the batch last taken."""
        self.source.consume(batch)

    def retire(self, actor: int, incarnation: int) -> Header | None:
        """Shut a failed actor out. Returns the last header that this queue had from it."""
        with self._noticing_loss():
            return None if self.lost else next(iter(self._queue.retire(actor, incarnation)), None)
        return None

    def check(self) -> None:
        """Without a server no batch would come, and nothing would be published to find it out."""
        if self._engine.remote and not self.lost:
            with self._noticing_loss():
                self._server.latest()

    def close(self) -> QueueCounts:
        """Release all who wait. Returns the queue's final counts, or the last that it gave."""
        if not self.lost:
            with self._noticing_loss():
                self._confirm()
                self._server.close()
                return self._queue.close()
        return self.source.counts

    def release(self) -> None:
        """End both instances."""
        while self._instances:
            self._engine.release(self._instances.pop())

    def _send_weights(self) -> None:
        if self._weights and not self.lost:
            with self._noticing_loss():
                self._confirm()
                calls = calls_between(self._calls, self._published, self._version)
                arguments, self._published = (self._version, self._weights, calls), self._version
                self._publishing = self._engine.start(self._server, "publish", *arguments)
                if self._shared:
                    self._shared.published = self._version
                # Pacing counts on the actors that a pop admits getting this version.
                if self.rules.max_staleness is not None:
                    self._confirm()

    def _confirm(self) -> None:
        """Wait for the answer to the last publish, which travels beside the next pop."""
        answer, self._publishing = self._publishing, None
        if answer and answer(self._engine.patience) is None:
            raise LostError(f"No answer in {self._engine.patience:g} s (--node-seconds).")

    def _await_instances(self) -> None:
        """Creation is asynchronous on a cluster, so only an answer shows that one is up."""
        deadline, self.lost = time.monotonic() + JOIN_SECONDS, "They are not up yet."
        try:
            for role, method in ((self._server, "latest"), (self._queue, "counts")):
                answer = self._engine.start(role, method)
                while answer(1) is None:
                    if self._signals.number:
                        raise Interrupted(self._signals.number)
                    if time.monotonic() > deadline:
                        raise LostError(f"No answer in {JOIN_SECONDS} s.")
        except Exception as error:
            if self._engine.remote:
                check_packages(str(error))
            if not isinstance(error, LostError):
                raise
            memory = self.memory
            raise RunError(
                f"The cluster could not start the parameter server and the queue, which need "
                f"{memory.server} and {memory.queue} MB on a node (on Ray, on this one).\n{error}"
            ) from None
        self.lost = None

    @contextlib.contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        try:
            yield
        except LostError as error:
            self.lost = str(error) or "It gave no reason."
