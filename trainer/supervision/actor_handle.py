"""One actor as the driver sees it, through a thread, so that a silent node holds up no update."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from ...actors.actor import Actor, ActorIdentity
from ...actors.delay import Delay
from ...actors.spec import RolloutSpec
from ...actors.status import ActorStatus, ActorUsage
from ...actors.transport import Binding
from ...core.processes.watchdog import Watchdog
from ...replay.roles import LostError
from ..engines.base import Engine, Needs

STOP_SECONDS = 3
# An actor is asked for its status this often, but all together no more often than the rate.
_POLL_SECONDS, _POLLS_PER_SECOND, _LONGEST_POLL_SECONDS = 0.25, 100, 3


class ActorSpec(NamedTuple):
    """What every actor of a run is made with."""

    rollouts: RolloutSpec
    delay: Delay
    cpus: float  # that it reserves on a cluster
    megabytes: int
    hang_seconds: float


class ActorHandle:
    """Creates an actor, starts it once it has a node, and keeps its latest status."""

    def __init__(
        self,
        spec: ActorSpec,
        engine: Engine,
        identity: ActorIdentity,
        binding: Binding,
        notify: Callable[[str], None],
    ) -> None:
        self.identity, self.binding = identity, binding  # a new binding is passed on to the actor
        self.status = ActorStatus(ActorUsage())
        self.born = time.monotonic()
        self.placed = False
        self.lost: str | None = None
        self.bug: Exception | None = None  # an error in a call, which no new actor would mend
        self.ready_since: float | None = None
        self.watchdog = Watchdog(spec.hang_seconds, notify)
        slowed = min(binding.schedule.actors / _POLLS_PER_SECOND, spec.hang_seconds / 4)
        self._period = min(max(slowed, _POLL_SECONDS), _LONGEST_POLL_SECONDS)
        self._engine, self._stopping, self._ended = engine, threading.Event(), False
        # Two threads for `run` and a repeat of it, and two for the short calls.
        needs = Needs(4, spec.cpus, spec.megabytes, spread=True)
        self._actor = engine.spawn(Actor, identity, binding, spec.rollouts, spec.delay, needs=needs)
        self._final: RolloutSpec | None = None
        self._wake_up = threading.Event()  # the thread has something to pass on
        self._thread = threading.Thread(target=self._poll, args=(binding,), daemon=True)
        self._thread.start()

    def resize(self, rollouts: RolloutSpec, binding: Binding) -> None:
        """Give the actor the run's final spec."""
        self.binding, self._final, self.born = binding, rollouts, time.monotonic()
        self._wake_up.set()

    def stop(self) -> None:
        """Tell the actor to stop."""
        self._stopping.set()
        self._wake_up.set()

    def wait(self, seconds: float) -> bool:
        """Wait this long for the actor to stop. Returns whether it has."""
        self._thread.join(seconds if self.placed or not self._engine.remote else 0)
        return not (self.placed and self._thread.is_alive())

    def close(self, seconds: float) -> bool:
        """Wait a while for the actor to stop, and release it. Returns whether it had stopped."""
        self.stop()
        self.wait(seconds)
        while self.status.closing and not self.wait(1):
            pass
        self._engine.release(self._actor, stuck=not self._ended)
        return self._ended

    def _poll(self, bound: Binding) -> None:
        """The handle's thread: start the actor, send it changes, fetch its status, stop it."""
        try:
            answer = self._engine.start(self._actor, "status")
            while (status := answer(1)) is None:
                if self._stopping.is_set():
                    return
            self.status, self.placed = status, True
            ended = self._engine.start(self._actor, "run")
            while not self._stopping.is_set():
                if self._wake_up.wait(self._seconds_to_next_poll()):
                    self._wake_up.clear()
                if final := self._final:
                    self._final = None
                    self._actor.resize(final, bound := self.binding)
                elif self.binding is not bound:
                    self._actor.rebind(bound := self.binding)
                self.status = self._actor.status()
                if self.status.ready and self.ready_since is None:
                    self.ready_since = time.monotonic()
            self._actor.stop()
            deadline = time.monotonic() + STOP_SECONDS
            while not self._ended and (self.status.closing or time.monotonic() < deadline):
                self._ended = ended(1) is not None
                self.status = self._actor.status()
        except LostError as error:
            self.lost = str(error) or repr(error)
        except Exception as error:
            self.bug = error

    def _seconds_to_next_poll(self) -> float:
        """The pause between polls: short at first, so the run starts once actors are ready."""
        early = 0.005 * self._period / _POLL_SECONDS + (time.monotonic() - self.born) / 20
        early = min(early, 0.02) if self.status.is_made else early  # its first steps are under way
        return self._period if self.status.ready else min(early, self._period)
