"""The parameter server and the queue, as the driver keeps them. Both can be made again."""

import contextlib
import re
import time
from collections.abc import Iterator

from ..actors.actor import Binding
from ..learner.intake import Intake
from ..learner.server import ParameterServer
from ..policy.codec import encode
from ..policy.errors import InputError, RunError
from ..policy.weights import Weights
from ..replay.queue import Ledger, TrajectoryQueue
from ..replay.roles import LostError
from ..replay.schedule import Schedule
from ..replay.trajectory import Parcel, Stamp
from .engines.base import JOIN_SECONDS, Engine, Needs
from .plan import Plan
from .signals import Interrupted, Signals
from .tally import Tally


def check_packages(failure: str) -> None:
    """A role that could not start for want of a package would fare no better a second time."""
    if missing := re.search(r"No module named '[\w.]+'|DependencyNotInstalled: .*", failure):
        raise InputError(
            f"A node lacks a package: {missing[0]}. Install yimpala, its extras and the "
            "environment's own code on every node, in the Python that the node was started with."
        )


class Hub:
    """A call that is lost raises nothing here: it sets `lost`, and `open` mends that."""

    intake: Intake
    binding: Binding  # what actors are given

    def __init__(
        self, plan: Plan, engine: Engine, tally: Tally, version: int, signals: Signals
    ) -> None:
        self._plan, self._engine, self._tally, self._signals = plan, engine, tally, signals
        self._version, self._epoch = version, 0
        self._weights: bytes | None = None
        self._instances: list[object] = []
        self.lost: str | None = None

    def open(self, schedule: Schedule) -> None:
        """Make both, in place of any before. What waited in the queue or the intake is lost."""
        config, memory = self._plan.config, self._plan.memory
        ledger = self.close().written_off(self.intake.held_steps) if self._epoch else Ledger()
        self.release()
        self._epoch, self.lost = self._epoch + 1, None
        # Blocked pushes and pulls must leave threads for the learner's calls.
        callers, spawn = schedule.actors + 2, self._engine.spawn
        self._server = spawn(
            ParameterServer, config.lag + 2, needs=Needs(callers, 0, memory.server)
        )
        self._instances.append(self._server)
        rules = (self._plan.queue_size, config.queue_full == "drop-oldest", config.max_staleness)
        needs = Needs(callers, 0, memory.queue)
        self._queue = spawn(TrajectoryQueue, schedule, *rules, ledger, needs=needs)
        self._instances.append(self._queue)
        self.intake = Intake(self._queue, schedule, ledger, self._tally.learner_time)
        self.binding = Binding(self._epoch, self._server, self._queue, schedule, self._version)
        self._await_instances()
        self._send_weights()

    def publish(self, weights: Weights) -> None:
        """Hand the actors a version."""
        self._version, self._weights = weights.version, encode(weights)
        self._send_weights()

    def batch(self, version: int) -> list[Parcel]:
        """The batch for this version, or nothing yet."""
        with self._noting():
            return [] if self.lost else self.intake.batch(version)
        return []

    def retire(self, actor: int, incarnation: int) -> Stamp | None:
        """Shut a failed actor out. Returns the last stamp that this queue had of its post."""
        with self._noting():
            return None if self.lost else next(iter(self._queue.retire(actor, incarnation)), None)
        return None

    def check(self) -> None:
        """Without a server no batch would come, and nothing would be published to find it out."""
        if self._engine.remote and not self.lost:
            with self._noting():
                self._server.latest()

    def close(self) -> Ledger:
        """Release all who wait. Returns the queue's final counts, or the last that it gave."""
        if not self.lost:
            with self._noting():
                self._server.close()
                return self._queue.close()
        return self.intake.ledger

    def release(self) -> None:
        """End both instances."""
        while self._instances:
            self._engine.release(self._instances.pop())

    def _send_weights(self) -> None:
        if self._weights and not self.lost:
            with self._noting():
                self._server.publish(self._version, self._weights)

    def _await_instances(self) -> None:
        """Creation is asynchronous on a cluster, so only an answer shows that one is up."""
        deadline, self.lost = time.monotonic() + JOIN_SECONDS, "They are not up yet."
        try:
            for role, method in ((self._server, "latest"), (self._queue, "ledger")):
                answer = self._engine.start(role, method)
                while answer(1) is None:
                    if self._signals.number:
                        raise Interrupted(self._signals.number)
                    if time.monotonic() > deadline:
                        raise LostError(f"No answer in {JOIN_SECONDS} s.")
        except LostError as error:
            check_packages(str(error))
            memory = self._plan.memory
            raise RunError(
                f"The cluster could not start the parameter server and the queue, which need "
                f"{memory.server} and {memory.queue} MB on a node (on Ray, on this one).\n{error}"
            ) from None
        self.lost = None

    @contextlib.contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except LostError as error:
            self.lost = str(error) or "It gave no reason."
