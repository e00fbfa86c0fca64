"""The actor. It pulls weights, collects a trajectory and pushes it, on its own, until stopped."""

import contextlib
import dataclasses
import itertools
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from ..core.child import Child, ChildError
from ..core.errors import DivergedError, InputError, RunError, traced
from ..core.heartbeat import STOP, new_heartbeat
from ..core.watchdog import Activity
from ..replay.queue import PATIENCE
from ..replay.roles import EnvCallError, PullResult
from ..replay.trajectory import EncodedTrajectory, Header
from .collector import Collected, Collector, RolloutSpec
from .delay import Delay
from .status import ActorStatus, ActorUsage
from .transport import Binding, OverlappedTransport, Transport


@dataclasses.dataclass(frozen=True)
class ActorIdentity:
    """Which actor this is, and where it starts from."""

    index: int
    incarnation: int
    seed: np.random.SeedSequence
    snapshot: bytes | None


class _StoppedError(Exception):
    """Unwinds the loop from wherever it waits."""


class _ReboundError(Exception):
    """Unwinds the loop, to start it again under a new binding."""


class Actor:
    """`run` is one long call; `status`, `rebind` and `stop` are answered beside it."""

    def __init__(
        self, identity: ActorIdentity, binding: Binding, spec: RolloutSpec, delay: Delay
    ) -> None:
        self._identity, self._spec, self._delay = identity, spec, delay
        self._binding = self._next_binding = binding
        self._running, self._rebinding = threading.Lock(), threading.Lock()
        self._heartbeat, self._stopped = new_heartbeat(), threading.Event()
        self._activity = Activity(self._heartbeat)
        self._status = ActorStatus(ActorUsage(), socket.gethostname())
        self._usage = self._status.usage
        self._collector: Collector | Child | None = None
        self._delay_rng = np.random.default_rng(identity.seed.spawn(1)[0])
        self._version, self._sent, self._sequence = -1, 0, 0

    def _loop(self, transport: Transport) -> None:
        who = self._identity.index, self._identity.incarnation
        for update, owed in self._shares():
            while owed > 0:
                with self._timed(transport):
                    pulled = transport.pull(self._version, self._sequence, update)
                self._version = pulled.version or 0
                collected = self._collect(pulled)
                steps = collected.steps
                self._sent, owed = self._sent + steps, max(owed - steps, 0)
                place = (self._sequence, self._version, steps, self._sent, update, owed)
                self._sequence += 1
                with self._timed(transport):
                    transport.push(EncodedTrajectory(Header(*who, *place), collected.payload))

    def run(self) -> bool:
        """Work until stopped or failed. A repeated call only waits for the first."""
        with self._running:
            if not (self._stopped.is_set() or self._status.failure):
                self._work()
        return True

    def _work(self) -> None:
        failure = None
        try:
            self._prepare()
            while True:
                self._binding = self._next_binding
                with (
                    contextlib.suppress(_ReboundError),
                    contextlib.closing(self._connect()) as link,
                ):
                    self._loop(link)
        except _StoppedError:
            pass
        except (InputError, RunError) as error:
            self._status.bad_input, failure = isinstance(error, InputError), str(error)
            self._status.diverged = isinstance(error, DivergedError)
            self._status.bad_call = error.args[1] if isinstance(error, EnvCallError) else None
        except BaseException as error:  # even SystemExit, which an engine would lose
            failure = traced(error)
        self._status.in_environment, self._status.closing = False, True
        try:
            if isinstance(self._collector, Child):
                self._collector.close()
        finally:  # only now, so that its replacement finds ports and licences free
            self._status.failure = failure

    def status(self) -> ActorStatus:
        """How it is doing."""
        usage = msgspec.structs.replace(self._usage)
        activity = (
            self._collector.activity if isinstance(self._collector, Child) else self._activity
        )
        return msgspec.structs.replace(self._status, usage=usage, ticks=activity.ticks())

    def rebind(self, binding: Binding) -> bool:
        """Go on with a new server and queue. What it has not delivered yet is lost."""
        with self._rebinding:
            if binding.epoch > self._next_binding.epoch:
                self._next_binding = binding
        return True

    def stop(self) -> bool:
        """Ask `run` to return."""
        self._heartbeat[STOP] = 1
        self._stopped.set()
        return True

    def _shares(self) -> Iterator[tuple[int, int]]:
        """Each update that it collects for, with the steps owed. Without a barrier, any one."""
        binding, schedule, index = self._binding, self._binding.schedule, self._identity.index
        if not schedule.barrier:
            yield from itertools.repeat((0, 1))
        while index in schedule.absent:
            self._check_requests(PATIENCE)
        if binding.owed is not None:
            yield binding.update, binding.owed
        for update in itertools.count(binding.update + (binding.owed is not None)):
            yield update, schedule.share(index, update)

    def _prepare(self) -> None:
        identity = self._identity
        arguments = (self._spec.of_actor(identity.index), identity.seed, identity.snapshot)
        if self._spec.task.compiled:
            self._collector = Collector(self._heartbeat, *arguments)
        else:
            self._collector = Child(Collector, *arguments)
            self._result(self._collector)
        self._status.ready, self._status.in_environment = True, False

    def _connect(self) -> Transport:
        binding, who = self._binding, (self._identity.index, self._identity.incarnation)
        # Under a barrier, the next weights do not exist before the push has arrived.
        kind = (
            OverlappedTransport if binding.overlap and not binding.schedule.barrier else Transport
        )
        return kind(binding, who, self._status, self._check_requests)

    @contextlib.contextmanager
    def _timed(self, transport: Transport) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            seconds = time.perf_counter() - began
            waited = min(transport.take_waited(), seconds)
            if self._version >= 0:  # the wait for the run to begin is no part of it
                self._usage.waiting += waited
                self._usage.transport += seconds - waited

    def _collect(self, pulled: PullResult) -> Collected:
        collector, usage, start = self._collector, self._usage, time.perf_counter()
        self._status.in_environment = True
        if isinstance(collector, Child):
            collector.send("collect", pulled.weights, pulled.calls)
            collected: Collected | None = self._result(collector)
        else:
            assert collector is not None
            collected = collector.collect(pulled.weights, pulled.calls)
        self._status.in_environment = False
        if collected is None:
            raise _StoppedError
        finished = time.perf_counter()
        usage.environment += collected.environment_seconds
        usage.inference += collected.inference_seconds
        usage.transport += finished - start
        usage.transport -= collected.environment_seconds + collected.inference_seconds
        if self._delay.seconds:
            delay = self._delay.total(self._identity.index, collected.rounds, self._delay_rng)
            stopped = self._stopped.wait(delay)
            usage.simulated += time.perf_counter() - finished
            if stopped:
                raise _StoppedError
        usage.steps += collected.steps
        usage.restarts = collected.restarts
        self._status.episodes += collected.episodes
        self._status.notices = collected.notices or self._status.notices
        return collected

    def _check_requests(self, pause: float) -> None:
        if self._stopped.wait(pause) if pause else self._stopped.is_set():
            raise _StoppedError
        if self._next_binding is not self._binding:
            raise _ReboundError

    def _result(self, child: Child) -> Any:
        try:
            result = child.result(called_off=self._stopped.is_set)
        except ChildError as error:
            self._status.killed = error.death == "SIGKILL"
            raise
        if self._stopped.is_set():
            raise _StoppedError
        return result
