"""The actor. It pulls weights, collects a trajectory and pushes it, on its own, until stopped."""

import contextlib
import dataclasses
import itertools
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
import numpy as np

from ..core.child import Child, ChildError
from ..core.errors import InputError, RunError
from ..core.heartbeat import STOP, new_heartbeat
from ..core.watchdog import Activity
from ..replay.queue import PATIENCE, PushResult, TrajectoryQueue
from ..replay.roles import LostError, PullResult, WeightSource
from ..replay.schedule import Schedule
from ..replay.trajectory import EncodedTrajectory, Header, Snapshot
from .collector import Collected, Collector, RolloutSpec
from .delay import Delay

Answer = TypeVar("Answer", PullResult, PushResult)


@dataclasses.dataclass(frozen=True)
class ActorIdentity:
    """Which actor this is, and where it starts from."""

    index: int
    incarnation: int
    seed: np.random.SeedSequence
    snapshot: Snapshot | None


@dataclasses.dataclass(frozen=True)
class Binding:
    """Whom an actor talks to, and by which rules."""

    epoch: int  # rises when the server and the queue are made again
    server: WeightSource
    queue: TrajectoryQueue
    schedule: Schedule
    update: int  # barrier modes: the first update to collect for
    owed: int | None = None  # and, if a predecessor sent part of it, the steps that remain


class ActorUsage(msgspec.Struct):
    """What an actor has collected, and the seconds it spent on each part of its loop."""

    steps: int = 0
    environment: float = 0.0
    simulated: float = 0.0
    inference: float = 0.0
    transport: float = 0.0
    waiting: float = 0.0

    @classmethod
    def total(cls, usages: list["ActorUsage"]) -> "ActorUsage":
        """Their sum."""
        return cls(*map(sum, zip(*map(msgspec.structs.astuple, usages), strict=True)))

    def seconds(self) -> dict[str, float]:
        """The times alone."""
        return {k: v for k, v in msgspec.structs.asdict(self).items() if k != "steps"}


class ActorStatus(msgspec.Struct):
    """An actor's answer to its supervisor."""

    usage: ActorUsage
    host: str = ""
    ready: bool = False
    in_environment: bool = True
    cut_off: bool = False  # its last call to the server or the queue was lost
    closing: bool = False  # it has stopped, and bounds its own wait for its environments
    ticks: int = 0
    episodes: int = 0
    failure: str | None = None  # a traceback
    killed: bool = False  # the failure is its process's death by SIGKILL, so from outside
    bad_input: bool = False  # the failure is a message, and a new actor would fare no better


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
        self._admitted = False

    def _loop(self) -> None:
        who = self._identity.index, self._identity.incarnation
        for update, owed in self._shares():
            while owed > 0:
                while not self._admitted:
                    answer = self._ask(self._binding.queue.admit, *who, self._sequence)
                    self._admitted = answer.admitted
                collected = self._collect(self._pull(update))
                steps = collected.steps
                self._sent, owed = self._sent + steps, max(owed - steps, 0)
                place = (self._sequence, self._version, steps, self._sent, update, owed)
                self._sequence += 1
                self._push(EncodedTrajectory(Header(*who, *place), collected.payload))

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
                self._binding, self._admitted = self._next_binding, False
                with contextlib.suppress(_ReboundError):
                    self._loop()
        except _StoppedError:
            pass
        except (InputError, RunError) as error:
            self._status.bad_input, failure = isinstance(error, InputError), str(error)
        except BaseException:  # even SystemExit, which an engine would lose
            failure = traceback.format_exc().rstrip()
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
        arguments = (self._spec, self._identity.seed, self._identity.snapshot)
        if self._spec.task.compiled:
            self._collector = Collector(self._heartbeat, *arguments)
        else:
            self._collector = Child(Collector, *arguments)
            self._result(self._collector)
        self._status.ready, self._status.in_environment = True, False

    def _pull(self, update: int) -> bytes | None:
        """The weights to act with, or None if the collector has them already."""
        schedule = self._binding.schedule
        gate = schedule.gate(update) if schedule.barrier else None
        while True:
            pulled = self._ask(self._binding.server.pull, self._version, schedule.lag, gate)
            if pulled.version is not None:
                self._version = pulled.version
                return pulled.weights

    def _collect(self, weights: bytes | None) -> Collected:
        collector, usage, start = self._collector, self._usage, time.perf_counter()
        self._status.in_environment = True
        if isinstance(collector, Child):
            collector.send("collect", weights)
            collected: Collected | None = self._result(collector)
        else:
            assert collector is not None
            collected = collector.collect(weights)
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
        self._status.episodes += collected.episodes
        return collected

    def _push(self, item: EncodedTrajectory) -> None:
        while not (result := self._ask(self._binding.queue.push, item)).accepted:
            pass
        self._admitted = result.admitted

    def _ask(self, method: Callable[..., Answer], *arguments: Any) -> Answer:
        """Call the server or the queue until it answers. Both are safe to ask twice."""
        start, answer = time.perf_counter(), None
        while answer is None:
            with contextlib.suppress(LostError):
                answer = method(*arguments)
            self._status.cut_off = answer is None
            self._check_requests(PATIENCE if answer is None else 0)
        if self._version >= 0:  # the wait for the run to begin is no part of it
            self._usage.waiting += answer.waited
            self._usage.transport += time.perf_counter() - start - answer.waited
        return answer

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
