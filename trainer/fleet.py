"""Starts the actors, watches them, and replaces those that fail. It never touches their data."""

import dataclasses
import time
from collections.abc import Callable

import numpy as np

from ..actors.actor import Actor, Effort, Post, Status
from ..actors.pulse import Silence
from ..learner.server import ParameterServer
from ..policy.errors import InputError, RunError
from ..replay.queue import TrajectoryQueue
from ..replay.trajectory import Stamp
from .engine import Engine
from .plan import Plan
from .tally import Tally

_STOP_SECONDS = 3


@dataclasses.dataclass
class _Member:
    post: Post
    actor: Actor
    ended: Callable[[int], bool]
    fruitless: int  # predecessors in a row that made no progress
    inherited: str | None  # what the last of them failed of
    trained: int  # the run's steps when it started
    silence: Silence
    status: Status = dataclasses.field(default_factory=lambda: Status(Effort()))


class Fleet:
    """The actors of one run."""

    def __init__(
        self,
        plan: Plan,
        engine: Engine,
        server: ParameterServer,
        queue: TrajectoryQueue,
        tally: Tally,
        notify: Callable[[str], None],
    ) -> None:
        self._plan, self._engine, self._server, self._queue = plan, engine, server, queue
        self._tally, self._notify = tally, notify
        self._members: dict[int, _Member] = {}
        self._past = [tally.effort]
        self._version = 0
        self._first_failure: str | None = None

    def start(self, version: int) -> None:
        """Create the actors. They wait for the first version to be published."""
        self._version = version
        for index in range(self._plan.schedule.actors):
            self._spawn(index, version, None, fruitless=0, cause=None)

    @property
    def ready(self) -> bool:
        """Whether every actor had built its environments, at the last `supervise`."""
        return all(member.status.ready for member in self._members.values())

    def effort(self) -> Effort:
        """The sum over all actors that the run has had, as of the last `supervise`."""
        return Effort.total([*self._past, *(m.status.effort for m in self._members.values())])

    def supervise(self) -> None:
        """Ask each actor how it is doing, and replace it if it has failed or hangs."""
        for member in list(self._members.values()):
            member.status = status = member.actor.status()
            if status.failure is not None:
                if status.bad_input:
                    raise InputError(status.failure)
                self._replace(member, status.failure)
            elif member.silence.too_long(status.ticks, status.in_environment):
                limit = self._plan.config.hang_seconds
                cause = f"Its environment hung: no step ended in {limit:g} s (--hang-seconds)."
                self._replace(member, cause)

    def stop(self) -> None:
        """Tell all actors to stop."""
        for member in self._members.values():
            member.actor.stop()

    def close(self) -> None:
        """Wait a short while for the actors to stop, and release them."""
        deadline = time.monotonic() + _STOP_SECONDS
        for member in list(self._members.values()):
            self._retire(member, max(round(deadline - time.monotonic()), 1))

    def _spawn(
        self, index: int, update: int, owed: int | None, fruitless: int, cause: str | None
    ) -> None:
        plan, incarnation = self._plan, self._tally.restarts.get(index, 0)
        # After a resume, Gymnasium environments start new episodes and must not repeat old ones.
        resumed = 0 if plan.task.compiled else self._version
        seed = np.random.SeedSequence(plan.config.seed, spawn_key=(1, index, incarnation, resumed))
        snapshot = self._tally.actors.get(index) if not cause and plan.task.compiled else None
        post = Post(index, incarnation, seed, snapshot, update, owed)
        arguments = (post, plan.rollouts, plan.schedule, plan.delay)
        actor = self._engine.spawn(Actor, *arguments, concurrency=2)
        ended = self._engine.start(actor, "run", self._server, self._queue)
        trained, silence = self._tally.samples.trained, Silence(plan.config.hang_seconds)
        self._members[index] = _Member(post, actor, ended, fruitless, cause, trained, silence)

    def _retire(self, member: _Member, seconds: int) -> bool:
        """Release an actor that has been told to stop. Returns whether it did."""
        ended = member.ended(seconds)
        self._past = [Effort.total([*self._past, member.actor.status().effort])]
        self._engine.release(member.actor, stuck=not ended)
        del self._members[member.post.index]
        return ended

    def _replace(self, member: _Member, cause: str) -> None:
        post = member.post
        member.actor.stop()
        if not self._retire(member, _STOP_SECONDS):
            raise RunError(
                f"Actor {post.index} failed. {cause} Compiled code cannot be killed, so the run "
                "ends. With --no-native it would run in a process that can."
            )
        last: Stamp | None = next(iter(self._queue.retire(post.index)), None)
        # An environment that breaks before any episode's end would otherwise be restarted for
        # ever, and teach only how episodes begin.
        delivered = last is not None and last.incarnation == post.incarnation
        status, plan = member.status, self._plan
        brief = status.effort.steps < plan.rollouts.envs * (plan.config.episode_cap or 0)
        same_bug = cause == member.inherited and brief and not (status.episodes or status.killed)
        # Killed from outside while the others carried the run on, it is not to blame.
        excused = status.killed and self._tally.samples.trained > member.trained
        fruitless = 0 if excused or (delivered and not same_bug) else member.fruitless
        if fruitless >= self._plan.config.max_restarts:
            again = f" {fruitless + 1} times in a row with no progress" if fruitless else ""
            raise RunError(f"Actor {post.index} failed{again}:\n{cause}")

        shown = cause.splitlines()[-1] if self._first_failure else f"\n{cause}"
        self._first_failure = self._first_failure or cause
        self._notify(f"Actor {post.index} failed and is being replaced: {shown}")
        self._tally.restarts[post.index] = post.incarnation + 1
        update, owed = (last.update, last.owed) if last else (post.update, post.owed)
        self._spawn(post.index, update, owed, fruitless + 1, cause)
