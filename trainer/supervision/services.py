"""Makes the parameter server and the queue, and makes them again if they are lost."""

import re
import time
from collections.abc import Callable

from msgspec.structs import replace

from ...actors.shared_calls import MANY_ACTORS, SharedPulls, SharedPushes
from ...actors.transport import Binding
from ...core.errors import InputError, RunError
from ...learner.client import Client, Connection
from ...learner.server import ParameterServer
from ...replay.queue import QueueCounts, TrajectoryQueue
from ...replay.roles import LostError
from ...replay.schedule import Schedule
from ...replay.sources import QueueSource
from ..engines.base import JOIN_SECONDS, Engine, Needs
from ..planning.plan import Plan
from .signals import Interrupted, Signals


def check_packages(failure: str) -> None:
    """Raise an InputError if a role failed for want of a package, since a retry would not help."""
    if missing := re.search(r"No module named '[\w.]+'|DependencyNotInstalled: .*", failure):
        raise InputError(
            f"A node lacks a package: {missing[0]}. Install yimpala, its extras and the "
            "environment's own code on every node, in the Python that the node was started with. "
            "`yimpala doctor` on a node gives commands that are safe there."
        )


class Services:
    """The instances of the parameter server and the queue, which the learner's `client` uses."""

    binding: Binding  # what actors are given

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        client: Client,
        signals: Signals,
        waited: Callable[[float], None],
        steps_left: Callable[[], int | None],
    ) -> None:
        self.plan, self.client = plan, client  # a new plan counts from the next `open`
        self._engine, self._signals = engine, signals
        self._waited, self._steps_left = waited, steps_left
        self._epoch, self._instances = 0, list[object]()

    def open(self, schedule: Schedule) -> None:
        """Make a new server and queue, in place of any before. Untrained steps are lost."""
        client, rules, memory = self.client, self.plan.queue, self.plan.memory
        schedule = replace(schedule, budget=self._steps_left(), since=client.version)
        counts = QueueCounts()
        if self._epoch:
            counts = client.close().after_loss(client.source.held_steps)
        self.release()
        self._epoch += 1
        # Blocked pushes and pulls must leave threads for the learner's calls.
        callers, spawn, remote = schedule.actors + 2, self._engine.spawn, self._engine.remote
        needs = Needs(callers, 0, memory.server)
        server = spawn(ParameterServer, schedule.lag + 2, rules.patience, needs=needs)
        self._instances.append(server)
        needs = Needs(callers, 0, memory.queue)
        queue = spawn(TrajectoryQueue, schedule, rules, counts, needs=needs)
        self._instances.append(queue)
        pulls = None if remote or schedule.barrier else SharedPulls(server)
        pushes = SharedPushes(queue) if pulls and schedule.actors >= MANY_ACTORS else None
        roles = pulls or server, pushes or queue
        self.binding = Binding(self._epoch, *roles, schedule, client.version, is_remote=remote)
        # The user has said how stale samples may be, or how far actors may run ahead.
        is_regulated = bool(schedule.lag) or rules.max_staleness is not None
        is_regulated |= rules.drop_oldest or rules.capacity > schedule.actors
        connection = Connection(
            server=server,
            queue=queue,
            source=QueueSource(queue, schedule, counts, self._waited),
            # Pacing counts on the actors that a pop admits getting this version.
            waits_for_publish=rules.max_staleness is not None,
            on_publish=pulls.on_publish if pulls else lambda _: None,
            asks_ahead=bool(pulls) and not is_regulated,
        )
        client.connect(connection, self._wait_until_up)

    def release(self) -> None:
        """End the server and the queue."""
        while self._instances:
            self._engine.release(self._instances.pop())

    def _wait_until_up(self) -> None:
        """Wait until the server and the queue answer: on a cluster, creation is asynchronous."""
        deadline = time.monotonic() + JOIN_SECONDS
        try:
            for role, method in zip(self._instances, ("latest", "counts"), strict=True):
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
            memory = self.plan.memory
            raise RunError(
                f"The cluster could not start the parameter server and the queue, which need "
                f"{memory.server} and {memory.queue} MB on a node (on Ray, on this one).\n{error}"
            ) from None
