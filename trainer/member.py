"""One actor as the driver sees it, through a thread, so that a silent node holds up no update."""

import threading
import time

from ..actors.actor import Actor, Binding, Effort, Post, Status
from ..actors.pulse import Silence
from .engines.base import Engine, Needs
from .plan import Plan

STOP_SECONDS = 3
_POLL_SECONDS = 0.25


class Member:
    """Asks for the actor, starts it once it has a node, and keeps its latest status."""

    def __init__(self, plan: Plan, engine: Engine, post: Post, binding: Binding) -> None:
        self.post, self.binding = post, binding  # a new binding is passed on to the actor
        self.status = Status(Effort())
        self.born = time.monotonic()
        self.placed = False
        self.lost: str | None = None
        self.silence = Silence(plan.config.hang_seconds)
        self._engine, self._stopping, self._ended = engine, threading.Event(), False
        # Two threads for `run` and a repeat of it, and two for the short calls.
        needs = Needs(4, plan.config.actor_cpus, plan.memory.actor, spread=True)
        self._actor = engine.spawn(Actor, post, binding, plan.rollouts, plan.delay, needs=needs)
        self._thread = threading.Thread(target=self._attend, args=(binding,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Tell the actor to stop."""
        self._stopping.set()

    def close(self, seconds: float) -> bool:
        """Wait a while for the actor to stop, and release it. Returns whether it had stopped."""
        self.stop()
        self._thread.join(seconds if self.placed or not self._engine.remote else 0)
        self._engine.release(self._actor, stuck=not self._ended)
        return self._ended

    def _attend(self, bound: Binding) -> None:
        try:
            answer = self._engine.start(self._actor, "status")
            while (status := answer(1)) is None:
                if self._stopping.is_set():
                    return
            self.status, self.placed = status, True
            ended = self._engine.start(self._actor, "run")
            while not self._stopping.wait(self._pause()):
                if self.binding is not bound:
                    self._actor.rebind(bound := self.binding)
                self.status = self._actor.status()
            self._actor.stop()
            self._ended = ended(STOP_SECONDS) is not None
            self.status = self._actor.status()
        except Exception as error:
            self.lost = str(error) or repr(error)

    def _pause(self) -> float:
        """Short at first, so that the run starts as soon as its actors are ready."""
        age = time.monotonic() - self.born
        return _POLL_SECONDS if self.status.ready else min(0.005 + age / 20, _POLL_SECONDS)
