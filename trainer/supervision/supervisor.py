"""Starts the actors, watches them, and replaces what fails. It never touches their data."""

import collections
import dataclasses
import functools
import time
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from ...actors.actor import ActorIdentity
from ...actors.envs.pace import Pace
from ...actors.first_steps import FirstSteps
from ...actors.status import ActorStatus, ActorUsage
from ...actors.transport import Binding
from ...core.errors import DivergedError, InputError, RunError
from ...replay.roles import EnvCallError
from ..engines.base import Engine
from ..options.config import Config
from ..progress.counters import ActorHistory, Progress
from .actor_handle import STOP_SECONDS, ActorHandle, ActorSpec
from .failures import Failures
from .placement import Placement
from .services import Services, check_packages


@dataclasses.dataclass
class Supervisor:
    """Keeps a run's actors, parameter server and queue alive."""

    config: Config
    spec: ActorSpec
    engine: Engine
    services: Services
    history: ActorHistory  # only the supervisor writes it
    progress: Progress  # only read
    notify: Callable[[str], None]
    first_steps: FirstSteps | None = None  # if given, the spec is provisional until `resize`

    def __post_init__(self) -> None:
        services, history = self.services, self.history
        self._schedule, self._first_version = services.binding.schedule, services.binding.update
        self._actors: dict[int, ActorHandle] = {}
        self._failures: dict[int, Failures] = {}
        self._paces: dict[int, Pace] = {}  # each actor's latest
        self._translated: dict[int, bool] = {}
        self._service_failures = Failures()
        self._past, self._past_hosts = history.usage, collections.Counter(history.hosts)
        self.first_failure: str | None = None
        self.first_pace: Pace | None = None  # once the first steps have shown it
        self.first_seconds = 0.0  # that they took
        self._notify_once = functools.cache(self.notify)
        self._placement = Placement(self.config, self.spec.megabytes)

    def start(self) -> None:
        """Create the actors. They wait for the first version to be published."""
        # On a cluster, any other actor might take the only node that has room for the first.
        count = 1 if self.first_steps and self.engine.remote else self._schedule.actors
        for index in [index for index in range(count) if index not in self._actors]:
            self._failures[index] = Failures(trained=self.progress.samples.trained)
            self._spawn(index, self.services.binding)

    def resize(self, config: Config, spec: ActorSpec) -> None:
        """Go on under the final plan, for which the services have been opened."""
        binding = self.services.binding
        self.config, self.spec, self._schedule = config, spec, binding.schedule
        self.first_steps = None
        for index, actor in list(self._actors.items()):
            if index < self._schedule.actors:
                actor.resize(spec.rollouts, binding)
            else:
                self._release(actor, STOP_SECONDS)
        self.start()

    @property
    def is_stepping(self) -> bool:
        """Whether an actor has made an environment, or has failed at it."""
        return bool(self.first_failure) or any(a.status.is_made for a in self._actors.values())

    @property
    def ready(self) -> bool:
        """Whether every actor that is waited for has built its environments."""
        return all(
            a.status.ready or index in self._placement.absent for index, a in self._actors.items()
        )

    def supervise(self) -> None:
        """Replace what has failed, hangs or is lost, and take up actors that have found a node."""
        if self.engine.remote:
            self.services.client.check_server()
        if cause := self.services.client.lost:
            self._recover_services(cause)
        for actor in list(self._actors.values()):
            self._inspect(actor)
        if self.engine.reserves and self._placement.update(self._actors):
            self._continue_with_placed_actors()
        self._count_usage()

    def stop(self) -> None:
        """Tell all actors to stop."""
        for actor in self._actors.values():
            actor.stop()

    def close(self, if_slow: Callable[[], None]) -> None:
        """Wait for the actors to stop and to close their environments, and release them."""
        began = time.monotonic()
        try:
            actors, soon = self._actors.values(), began + 1.5
            if not all(actor.wait(max(soon - time.monotonic(), 0)) for actor in actors):
                if_slow()
        finally:
            for actor in list(self._actors.values()):
                self._release(actor, max(began + STOP_SECONDS - time.monotonic(), 0.1))
                self.first_failure = self.first_failure or actor.status.failure
                if actor.status.is_compiling:
                    self._notify_once("The run has ended before its environment was compiled.")
        self._count_usage()

    def _spawn(self, index: int, binding: Binding) -> None:
        """Create the actor of this index, with its own seed and any snapshot to go on from."""
        compiled = self.spec.rollouts.task.compiled
        incarnation = self.history.restarts.get(index, 0)
        # Without a snapshot, a resume starts new episodes, which must not repeat old ones.
        resumed = 0 if compiled and index in self.progress.snapshots else self._first_version
        seed = np.random.SeedSequence(self.config.seed, spawn_key=(1, index, incarnation, resumed))
        intact = compiled and not self._failures[index].cause
        # So that a fault in a translation cannot end the run.
        may_translate = self._failures[index].in_a_row < 2
        if self.spec.rollouts.task.translation and not may_translate:
            self.notify(f"Actor {index} goes on in Python, because it has failed again.")
        identity = ActorIdentity(
            index=index,
            incarnation=incarnation,
            seed=seed,
            snapshot=self.progress.snapshots.get(index) if intact else None,
            is_sized=not self.first_steps,
            first_steps=None if index or self.first_pace else self.first_steps,
            may_translate=may_translate,
        )
        self._actors[index] = ActorHandle(
            self.spec, self.engine, identity, binding, self._notify_once
        )

    def _inspect(self, actor: ActorHandle) -> None:
        """Replace an actor that has failed, hangs or is lost. Raise if no new one would help."""
        status, limit = actor.status, self.config.hang_seconds
        if self.engine.remote and not status.ready:
            check_packages(actor.lost or status.failure or str(actor.bug))
        self._show_notices(status.notices)
        if status.awaits_sizes:
            self._take_first_pace(status)
        if actor.bug:
            raise actor.bug
        if actor.lost and not actor.placed:  # the cluster gave up looking for room
            if time.monotonic() - actor.born > 1:
                self._placement.refusal = f"\nThe cluster said: {actor.lost}"
                self._release(actor, 0)
                self._spawn(actor.identity.index, actor.binding)
        elif actor.lost:
            self._replace(actor, f"It was lost: {actor.lost}")
        elif status.failure is not None:
            if status.bad_call:
                raise EnvCallError(status.failure, status.bad_call)
            if status.bad_input:
                raise InputError(status.failure)
            self._replace(actor, status.failure)
        elif actor.watchdog.too_long(status.ticks, _awaited(status) if actor.placed else None):
            stage = "no step ended" if status.is_made else "it was not made and reset"
            hung = f"Its environment hung: {stage} in {limit:g} s (--hang-seconds)."
            cut_off = f"It could not reach the parameter server or the queue for {limit:g} s."
            self._replace(actor, cut_off if status.cut_off else hung)

    def _take_first_pace(self, status: ActorStatus) -> None:
        if self.first_steps and status.pace:
            self.first_pace, self.first_seconds = status.pace, status.first_seconds

    def _continue_with_placed_actors(self) -> None:
        count, absent = len(self._actors), len(self._placement.absent)
        rest = "; the rest join as nodes have room for them" if absent else ""
        self.notify(f"Going on with {count - absent} of {count} actors{rest}.")
        if self._schedule.barrier:
            self._reopen_services()

    def _reopen_services(self) -> None:
        """Start the batch again on a new server and queue, dealt among the actors present."""
        self.services.open(msgspec.structs.replace(self._schedule, absent=self._placement.absent))
        for actor in self._actors.values():
            actor.binding = self.services.binding

    def _recover_services(self, cause: str) -> None:
        """Make a lost server and queue again, unless that has happened too often in a row."""
        trained, before = self.progress.samples.trained, self._service_failures
        in_a_row = 1 if trained > before.trained else before.in_a_row + 1
        self._service_failures = Failures(in_a_row, cause, trained)
        what = "The parameter server or the queue was lost"
        self._raise_if_too_many(what, self._service_failures, RunError)
        self.notify(f"{what}, and both are being made again: {cause.splitlines()[-1]}")
        self.history.recoveries += 1
        self._reopen_services()

    def _replace(self, actor: ActorHandle, cause: str) -> None:
        """Release a failed actor and start its successor, unless it fails too often in a row."""
        identity = actor.identity
        self._take_first_pace(actor.status)  # a new copy might get no further
        if not self._release(actor, STOP_SECONDS + 1) and not self.engine.remote:
            raise RunError(
                f"Actor {identity.index} failed. {cause} Compiled code cannot be killed, so the "
                "run ends. With --no-native it would run in a process that can."
            )
        last = self.services.client.retire(identity.index, identity.incarnation)
        delivered = last is not None and last.incarnation == identity.incarnation
        episode_steps = self.spec.rollouts.envs * (self.config.episode_cap or 0)
        failures = self._failures[identity.index] = self._failures[identity.index].after(
            actor, cause, self.progress.samples.trained, delivered, episode_steps
        )
        error = DivergedError if actor.status.diverged else RunError
        self._raise_if_too_many(f"Actor {identity.index} failed", failures, error)
        shown = cause.splitlines()[-1] if self.first_failure else f"\n{cause}"
        self.first_failure = self.first_failure or cause
        self.notify(f"Actor {identity.index} failed and is being replaced: {shown}")
        self.history.restarts[identity.index] = identity.incarnation + 1
        place = {"update": last.update, "steps_left": last.steps_left} if last else {}
        self._spawn(identity.index, dataclasses.replace(actor.binding, **place))  # type: ignore[arg-type]

    def _raise_if_too_many(self, what: str, failures: Failures, error: type[RunError]) -> None:
        if (count := failures.in_a_row) > self.config.max_restarts:
            again = f" {count} times in a row (--max-restarts)" if count > 1 else ""
            raise error(f"{what}{again}:\n{failures.cause}")

    def _release(self, actor: ActorHandle, seconds: float) -> bool:
        """Release an actor. Returns whether it had stopped."""
        ended = actor.close(seconds)
        self._show_notices(actor.status.notices)
        self._past = ActorUsage.total([self._past, actor.status.usage])
        self._past_hosts[actor.status.host] += actor.status.usage.steps
        self._note_last_rollout(actor)
        del self._actors[actor.identity.index]
        return ended

    def _note_last_rollout(self, actor: ActorHandle) -> None:
        index, status = actor.identity.index, actor.status
        self._paces |= {index: status.pace} if status.pace else {}
        self._translated |= {index: status.is_translated} if status.usage.steps else {}

    def _show_notices(self, notices: Sequence[str]) -> None:
        for notice in notices:
            self._notify_once(notice)

    def _count_usage(self) -> None:
        """Write the usage, hosts and pace of all actors, past and present, to the history."""
        statuses = [actor.status for actor in self._actors.values()]
        self.history.usage = ActorUsage.total([self._past, *(status.usage for status in statuses)])
        hosts = self._past_hosts.copy()
        for status in statuses:
            hosts[status.host] += status.usage.steps
        self.history.hosts = dict(+hosts)
        for actor in self._actors.values():
            self._note_last_rollout(actor)
        self.history.are_translated = set(self._translated.values()) == {True}
        paces = [self._paces[i] for i in range(self._schedule.actors) if i in self._paces]
        is_growing = self.spec.rollouts.growth and not self.first_steps
        if is_growing and len(paces) == self._schedule.actors:
            self.history.pace = Pace.of_all(paces)


def _awaited(status: ActorStatus) -> str | None:
    """What an actor must get done within `hang_seconds`, in words. None if nothing."""
    if status.cut_off:
        return "an actor to reach the parameter server and the queue"
    if status.in_environment and status.is_made:
        return "a step of an actor's environment"
    return "an actor's environment to start" if status.in_environment else None
