"""Starts the actors, watches them, and replaces what fails. It never touches their data."""

import collections
import dataclasses
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from ..actors.actor import Binding, Effort, Post
from ..policy.errors import InputError, RunError
from .engines.base import JOIN_SECONDS, Engine
from .hub import Hub, check_packages
from .member import STOP_SECONDS, Member
from .plan import Plan
from .tally import Tally


class _History(NamedTuple):
    """What came before an actor, or before the server and the queue."""

    fruitless: int = 0  # predecessors in a row that made no progress
    cause: str | None = None  # what the last of them failed of
    trained: int = 0  # the run's steps at that time


class Fleet:
    """The actors of one run."""

    def __init__(
        self, plan: Plan, engine: Engine, hub: Hub, tally: Tally, notify: Callable[[str], None]
    ) -> None:
        self._plan, self._engine, self._hub, self._tally = plan, engine, hub, tally
        self._notify, self._first_version = notify, hub.binding.update
        self._members: dict[int, Member] = {}
        self._histories: dict[int, _History] = {}
        self._hub_history = _History()
        self._past, self._past_hosts = tally.effort, collections.Counter(tally.hosts)
        self._first_failure: str | None = None
        self._refusal = ""  # the cluster's last reason for not placing an actor
        self._absent: frozenset[int] = frozenset()  # actors that the run goes on without
        self._placed: set[int] = set()
        self._changed = time.monotonic()  # when an actor last came or went
        self._limit: float = JOIN_SECONDS  # of the time without any

    def start(self) -> None:
        """Create the actors. They wait for the first version to be published."""
        for index in range(self._plan.schedule.actors):
            self._histories[index] = _History(trained=self._tally.samples.trained)
            self._spawn(index, self._hub.binding)

    @property
    def ready(self) -> bool:
        """Whether every actor that is waited for has built its environments."""
        return all(m.status.ready or index in self._absent for index, m in self._members.items())

    def supervise(self) -> None:
        """Replace what has failed, hangs or is lost, and take up actors that have found a node."""
        self._hub.check()
        if self._hub.lost:
            self._recover(self._hub.lost)
        for member in list(self._members.values()):
            self._inspect(member)
        if self._engine.reserves:
            self._call_the_roll()
        self._book_effort()

    def stop(self) -> None:
        """Tell all actors to stop."""
        for member in self._members.values():
            member.stop()

    def close(self) -> None:
        """Wait a short while for the actors to stop, and release them."""
        deadline = time.monotonic() + STOP_SECONDS
        for member in list(self._members.values()):
            self._retire(member, max(deadline - time.monotonic(), 0.1))
        self._book_effort()

    def _spawn(self, index: int, binding: Binding) -> None:
        plan, incarnation = self._plan, self._tally.restarts.get(index, 0)
        # After a resume, Gymnasium environments start new episodes and must not repeat old ones.
        resumed = 0 if plan.task.compiled else self._first_version
        seed = np.random.SeedSequence(plan.config.seed, spawn_key=(1, index, incarnation, resumed))
        intact = plan.task.compiled and not self._histories[index].cause
        post = Post(index, incarnation, seed, self._tally.actors.get(index) if intact else None)
        self._members[index] = Member(plan, self._engine, post, binding)

    def _inspect(self, member: Member) -> None:
        status, limit = member.status, self._plan.config.hang_seconds
        if self._engine.remote and not status.ready:
            check_packages(member.lost or status.failure or "")
        if member.lost and not member.placed:  # the cluster gave up looking for room
            if time.monotonic() - member.born > 1:
                self._refusal = f"\nThe cluster said: {member.lost}"
                self._retire(member, 0)
                self._spawn(member.post.index, member.binding)
        elif member.lost:
            self._replace(member, f"It was lost: {member.lost}")
        elif status.failure is not None:
            if status.bad_input:
                raise InputError(status.failure)
            self._replace(member, status.failure)
        elif member.silence.too_long(
            status.ticks, member.placed and (status.in_environment or status.cut_off)
        ):
            hung = f"Its environment hung: no step ended in {limit:g} s (--hang-seconds)."
            cut_off = f"It could not reach the parameter server or the queue for {limit:g} s."
            self._replace(member, cut_off if status.cut_off else hung)

    def _call_the_roll(self) -> None:
        """Go on without actors that find no node, and with them once they have."""
        config, members, now = self._plan.config, self._members, time.monotonic()
        placed = {index for index, member in members.items() if member.placed}
        if placed != self._placed:
            self._placed, self._changed = placed, now
            self._limit = max(self._limit, config.hang_seconds)
        if not placed and now - self._changed > self._limit:
            raise RunError(
                f"No node has started an actor for {self._limit:g} s. If none has the "
                f"{config.actor_cpus:g} cores and {self._plan.memory.actor} MB that one reserves, "
                f"add a node, or lower --actor-cpus or --actor-memory.{self._refusal}"
            )
        absent = {index for index in self._absent if not members[index].status.ready}
        if absent & placed:  # a node's actors join together, since each change costs a batch
            absent = set(self._absent)
        if placed and now - self._changed > config.node_seconds:
            absent |= members.keys() - placed
        if absent != self._absent and len(absent) < len(members):
            self._absent = frozenset(absent)
            rest = "; the rest join as nodes have room for them" if absent else ""
            self._notify(
                f"Going on with {len(members) - len(absent)} of {len(members)} actors{rest}."
            )
            if self._plan.schedule.barrier:
                self._regroup()

    def _regroup(self) -> None:
        """Start the batch again on a new server and queue, dealt among the actors present."""
        self._hub.open(msgspec.structs.replace(self._plan.schedule, absent=self._absent))
        for member in self._members.values():
            member.binding = self._hub.binding

    def _recover(self, cause: str) -> None:
        trained, before = self._tally.samples.trained, self._hub_history
        fruitless = 0 if trained > before.trained else before.fruitless
        what = "The parameter server or the queue was lost"
        self._check_progress(what, fruitless, cause)
        self._notify(f"{what}, and both are being made again: {cause.splitlines()[-1]}")
        self._hub_history = _History(fruitless + 1, cause, trained)
        self._tally.recoveries += 1
        self._regroup()

    def _replace(self, member: Member, cause: str) -> None:
        post, plan, status = member.post, self._plan, member.status
        if not self._retire(member, STOP_SECONDS + 1) and not self._engine.remote:
            raise RunError(
                f"Actor {post.index} failed. {cause} Compiled code cannot be killed, so the run "
                "ends. With --no-native it would run in a process that can."
            )
        last, before = self._hub.retire(post.index, post.incarnation), self._histories[post.index]
        trained = self._tally.samples.trained
        # An environment that breaks before any episode's end would otherwise be restarted for
        # ever, and teach only how episodes begin.
        delivered = last is not None and last.incarnation == post.incarnation
        brief = status.effort.steps < plan.rollouts.envs * (plan.config.episode_cap or 0)
        same_bug = cause == before.cause and brief and not (status.episodes or status.killed)
        # Killed from outside while the others carried the run on, it is not to blame.
        excused = status.killed and trained > before.trained
        fruitless = 0 if excused or (delivered and not same_bug) else before.fruitless
        self._check_progress(f"Actor {post.index} failed", fruitless, cause)

        shown = cause.splitlines()[-1] if self._first_failure else f"\n{cause}"
        self._first_failure = self._first_failure or cause
        self._notify(f"Actor {post.index} failed and is being replaced: {shown}")
        self._tally.restarts[post.index] = post.incarnation + 1
        self._histories[post.index] = _History(fruitless + 1, cause, trained)
        place = {"update": last.update, "owed": last.owed} if last else {}
        self._spawn(post.index, dataclasses.replace(member.binding, **place))  # type: ignore[arg-type]

    def _check_progress(self, what: str, fruitless: int, cause: str) -> None:
        if fruitless >= self._plan.config.max_restarts:
            again = f" {fruitless + 1} times in a row with no progress" if fruitless else ""
            raise RunError(f"{what}{again}:\n{cause}")

    def _retire(self, member: Member, seconds: float) -> bool:
        """Release an actor. Returns whether it had stopped."""
        ended = member.close(seconds)
        self._past = Effort.total([self._past, member.status.effort])
        self._past_hosts[member.status.host] += member.status.effort.steps
        del self._members[member.post.index]
        return ended

    def _book_effort(self) -> None:
        statuses = [member.status for member in self._members.values()]
        self._tally.effort = Effort.total([self._past, *(status.effort for status in statuses)])
        hosts = self._past_hosts.copy()
        for status in statuses:
            hosts[status.host] += status.effort.steps
        self._tally.hosts = dict(+hosts)
