"""The actor. It pulls weights, collects a trajectory and pushes it, on its own, until stopped."""

import contextlib
import dataclasses
import itertools
import socket
import threading
import time
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from ..core.errors import DivergedError, InputError, RunError, traced
from ..core.processes.child import ChildError
from ..core.processes.heartbeat import STOP, new_heartbeat
from ..core.processes.watchdog import Activity
from ..replay.queue import PATIENCE
from ..replay.roles import EnvCall, EnvCallError
from ..replay.trajectory import EncodedTrajectory, Header
from .collector import Collected, Collector
from .delay import Delay
from .first_steps import FirstSteps, as_one_trajectory
from .hosting import CollectorProcess, StoppedError
from .spec import RolloutSpec
from .status import ActorStatus, ActorUsage
from .transport import BackgroundTransport, Binding, Transport


@dataclasses.dataclass(frozen=True)
class ActorIdentity:
    """Which actor this is, and the seed and snapshot that it starts from."""

    index: int
    incarnation: int
    seed: np.random.SeedSequence
    snapshot: bytes | None
    is_sized: bool = True  # otherwise its spec is a provisional one, until `resize` is called
    first_steps: FirstSteps | None = None  # that it plays meanwhile
    may_translate: bool = True


class _ReboundError(Exception):
    """Unwinds the actor's loop, so that it starts again with a new server and queue."""


class Actor:
    """Collects trajectories for the learner.

    `run` is one long call. `status`, `rebind`, `resize` and `stop` are answered in other threads
    meanwhile.
    """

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
        self._collector: Collector | CollectorProcess | None = None
        self._has_sizes = threading.Event()
        self._delay_rng = np.random.default_rng(identity.seed.spawn(1)[0])
        self._version, self._sent, self._sequence = -1, 0, 0
        self._rollout_seconds = 0.0

    def _loop(self, transport: Transport) -> None:
        """Pull the weights, collect a trajectory and push it, again and again."""
        for update, steps_left in self._shares():
            while steps_left > 0:
                with self._timed(transport):
                    pulled = transport.pull(self._version, self._sequence, update)
                self._version = pulled.version or 0
                limit = self._binding.schedule.limit(update, steps_left)
                limit = limit or transport.limit(self._sequence)
                collected = self._collect(pulled.weights, limit, pulled.calls)
                steps_left = max(steps_left - collected.steps, 0)
                with self._timed(transport):
                    transport.push(
                        self._with_header(collected.payload, collected.steps, update, steps_left)
                    )
                self._adapt(collected)

    def _with_header(
        self, payload: bytes, steps: int, update: int = 0, steps_left: int = 0
    ) -> EncodedTrajectory:
        """Put the next header on a trajectory. Steps from before any pull are of version 0."""
        self._sent, self._sequence = self._sent + steps, self._sequence + 1
        header = Header(
            actor=self._identity.index,
            incarnation=self._identity.incarnation,
            sequence=self._sequence - 1,
            version=max(self._version, 0),
            steps=steps,
            sent=self._sent,
            update=update,
            steps_left=steps_left,
            seconds=self._rollout_seconds,
        )
        return EncodedTrajectory(header, payload)

    def run(self) -> bool:
        """Work until stopped or failed. A repeated call only waits for the first."""
        with self._running:
            if not (self._stopped.is_set() or self._status.failure):
                self._work()
        return True

    def _work(self) -> None:
        """Make the environments and run the loop. A failure is written to the status."""
        failure = None
        try:
            first_steps = self._prepare()
            while True:
                self._binding = self._next_binding
                with (
                    contextlib.suppress(_ReboundError),
                    contextlib.closing(self._connect()) as transport,
                ):
                    if first_steps:  # before it is ready, so that the queue counts them first
                        transport.push_and_wait(first_steps)
                    first_steps, self._status.ready = None, True
                    self._loop(transport)
        except StoppedError:
            pass
        except (InputError, RunError) as error:
            self._status.killed = isinstance(error, ChildError) and error.death == "SIGKILL"
            self._status.bad_input, failure = isinstance(error, InputError), str(error)
            self._status.diverged = isinstance(error, DivergedError)
            self._status.bad_call = error.args[1] if isinstance(error, EnvCallError) else None
        except BaseException as error:  # even SystemExit, which an engine would lose
            failure = traced(error)
        self._status.in_environment, self._status.closing = False, True
        try:
            if isinstance(self._collector, CollectorProcess):
                self._collector.close()
        finally:  # only now, so that its replacement finds ports and licences free
            self._status.failure = failure

    def status(self) -> ActorStatus:
        """A copy of the actor's present status, for its supervisor."""
        usage = msgspec.structs.replace(self._usage)
        process = self._collector
        activity = (
            process.child.activity if isinstance(process, CollectorProcess) else self._activity
        )
        return msgspec.structs.replace(self._status, usage=usage, ticks=activity.ticks())

    def rebind(self, binding: Binding) -> bool:
        """Switch to a new server and queue. A trajectory that is not yet delivered is lost."""
        with self._rebinding:
            if binding.epoch > self._next_binding.epoch:
                self._next_binding = binding
        return True

    def resize(self, spec: RolloutSpec, binding: Binding) -> bool:
        """Switch from the provisional spec to the run's final one."""
        self._spec = spec
        self.rebind(binding)
        self._has_sizes.set()
        return True

    def stop(self) -> bool:
        """Ask `run` to return."""
        self._heartbeat[STOP] = 1
        self._stopped.set()
        self._has_sizes.set()
        return True

    def _shares(self) -> Iterator[tuple[int, int]]:
        """Yield each update to collect for, with the actor's share of its steps.

        Without a barrier there are no shares, so it yields one step for ever.
        """
        binding, schedule, index = self._binding, self._binding.schedule, self._identity.index
        if not schedule.barrier:
            yield from itertools.repeat((0, 1))
        while index in schedule.absent:
            self._check_requests(PATIENCE)
        if binding.steps_left is not None:
            yield binding.update, binding.steps_left
        for update in itertools.count(binding.update + (binding.steps_left is not None)):
            while schedule.budget_left(update) <= 0:
                self._check_requests(PATIENCE)
            yield update, schedule.share(index, update)

    def _prepare(self) -> EncodedTrajectory | None:
        """Make the environments. Returns the trajectory of any first steps played meanwhile."""
        identity, status, played = self._identity, self._status, list[Collected]()
        spec = self._spec.of_actor(identity.index, identity.may_translate)
        if spec.task.compiled:
            self._collector = Collector(self._heartbeat, spec, identity.seed, identity.snapshot)
        else:
            self._collector = process = CollectorProcess(spec, identity.seed, self._stopped.is_set)
            if identity.first_steps:
                process.start(spec, first_only=True)
                status.is_made = True
                played = identity.first_steps.play(self._collect, self._adapt)
                status.first_seconds = sum(collected.seconds for collected in played)
            if not identity.is_sized:
                status.awaits_sizes, status.in_environment = True, False
                self._has_sizes.wait()
                status.awaits_sizes, status.in_environment, status.is_made = False, True, False
                spec = self._spec.of_actor(identity.index, identity.may_translate)
            process.start(spec)
        status.is_made, status.in_environment = True, False
        steps = sum(collected.steps for collected in played)
        return self._with_header(as_one_trajectory(played), steps) if played else None

    def _adapt(self, collected: Collected) -> None:
        """Let the collector go over to overlapping its steps, if they have proved to wait."""
        if isinstance(self._collector, CollectorProcess):
            # A second process may have to start, which is no step.
            self._status.in_environment, self._status.is_made = True, False
            self._collector.adapt(collected)
            self._status.in_environment, self._status.is_made = False, True

    def _connect(self) -> Transport:
        binding, caller = self._binding, (self._identity.index, self._identity.incarnation)
        # Under a barrier, the next weights do not exist before the push has arrived.
        kind = (
            BackgroundTransport if binding.is_remote and not binding.schedule.barrier else Transport
        )
        return kind(binding, caller, self._status, self._check_requests)

    @contextlib.contextmanager
    def _timed(self, transport: Transport) -> Iterator[None]:
        """Count the time of a call as waiting for the learner, or else as transport."""
        began = time.perf_counter()
        try:
            yield
        finally:
            seconds = time.perf_counter() - began
            waited = min(transport.take_waited(), seconds)
            if self._version >= 0:  # the wait for the run to begin is no part of it
                self._usage.waiting += waited
                self._usage.transport += seconds - waited

    def _collect(
        self, weights: bytes | None, limit: int | None, calls: Sequence[EnvCall] = ()
    ) -> Collected:
        """Collect one trajectory, sleep any simulated delay, and update the status."""
        assert self._collector is not None
        usage, start, self._status.in_environment = self._usage, time.perf_counter(), True
        collected = self._collector.collect(weights, calls, limit)
        self._status.in_environment = False
        if collected is None:
            raise StoppedError
        finished = time.perf_counter()
        usage.environment += collected.environment_seconds
        usage.inference += collected.inference_seconds
        usage.transport += finished - start - collected.seconds
        if self._delay.seconds:
            delay = self._delay.total(self._identity.index, collected.rounds, self._delay_rng)
            stopped = self._stopped.wait(delay)
            usage.simulated += time.perf_counter() - finished
            if stopped:
                raise StoppedError
        usage.steps += collected.steps
        self._rollout_seconds = time.perf_counter() - start
        usage.restarts = collected.restarts
        self._status.pace, self._status.is_translated = collected.pace, collected.is_translated
        self._status.is_compiling = collected.is_compiling
        self._status.episodes += collected.episodes
        self._status.notices = collected.notices or self._status.notices
        return collected

    def _check_requests(self, pause: float) -> None:
        """Pause so many seconds, and raise if the actor was told to stop or to rebind."""
        if self._stopped.wait(pause) if pause else self._stopped.is_set():
            raise StoppedError
        if self._next_binding is not self._binding:
            raise _ReboundError
