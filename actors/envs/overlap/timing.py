"""Times an environment's first steps, and finds how many copies of it are worth running."""

import contextlib
import math
import statistics
import time
from collections import deque
from collections.abc import Collection
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import psutil

from ....core.errors import RunError
from ....policy.spaces import action_layout, observation_size
from ....policy.spaces.masks import MaskFormat
from ....replay.columns import Sizes
from ..task import Task
from .worker import READY, RESTART, STEP, Job, row_type
from .workers import Reply, Workers

# The processor time that it takes to bring a step to a worker and back.
_PASSING_SECONDS = 150e-6
# A round ends after so many steps or seconds, whichever is first.
_LEAST_STEPS, _STEPS_EACH, _ROUND_SECONDS = 16, 3, 0.5
_USUAL_EPISODE = 200
# Copies must leave this share of the memory free, and take no longer than this to start.
_FREE_SHARE, _START_SECONDS = 0.5, 15.0

Limit = Literal["allowed", "cores", "memory", "start", "failure", "simulator"]


class Pace(msgspec.Struct, frozen=True):
    """What a step costs one copy, with its share of the resets."""

    waiting: float  # seconds
    computing: float
    copies: int = 1  # that are worth running at once
    limit: Limit = "allowed"  # why not more

    @property
    def work(self) -> float:
        """The processor time of a step that is overlapped."""
        return self.computing + _PASSING_SECONDS

    @property
    def waits(self) -> bool:
        """Whether more is gained by overlapping steps than it costs to pass them around."""
        return self.waiting > max(self.computing, 2 * _PASSING_SECONDS)


class Machine(NamedTuple):
    """What copies have to share."""

    cores: int
    memory: float  # bytes that are free


def time_steps(task: Task, most: int, machine: Machine, hang_seconds: float) -> Pace | None:
    """With `most` copies at most. None if even one fails, which the run itself will report."""
    with contextlib.suppress(RunError), contextlib.closing(_Trial(task, hang_seconds)) as trial:
        return trial.run(most, machine)
    return None


class _Trial:
    """Its copies take a few steps each: the middle of a Box, and the first legal choice."""

    def __init__(self, task: Task, hang_seconds: float) -> None:
        self._task, self._layout = task, action_layout(task.action_space)
        self._format = MaskFormat(*task.spaces) if task.masked else None
        inputs, flags = observation_size(task.observation_space), self._layout.flags * task.masked
        self._sizes = Sizes(inputs, len(self._layout.centre), np.float32, flags)
        self._row_type = row_type(self._sizes, task.figures)
        self._workers = Workers(hang_seconds, quiet=True)  # the run will say it all again
        self._latest: dict[int, Reply] = {}  # of each copy that works
        self._failed: set[int] = set()
        self._count = 0

    def run(self, most: int, machine: Machine) -> Pace | None:
        began = time.monotonic()
        if not (self._grow(1, math.inf) and (steps := self._round())):
            return None
        first_round, reset = time.monotonic() - began, self._reset()
        if self._failed:
            return None
        episode = self._task.time_limit or _USUAL_EPISODE
        waits = [step.waited for step in steps]
        pace = Pace(
            waiting=_typical(waits) + reset.waited / episode,
            computing=_typical([step.computed for step in steps]) + reset.computed / episode,
        )
        if not pace.waits or most == 1:
            return pace
        bounds = {"allowed": most} | self._bounds(pace, machine)
        limit = min(bounds, key=bounds.__getitem__)
        # A simulator may start its copies one by one. One that lets no more in may never answer.
        patience = 2 + 3 * first_round
        found = self._add_copies(max(int(bounds[limit]), 1), waits, patience, first_round > 1)
        copies, limit = found or (self._count, limit)
        return msgspec.structs.replace(pace, copies=copies, limit=limit)

    def close(self) -> None:
        deque(self._workers.close(), 0)

    def _bounds(self, pace: Pace, machine: Machine) -> dict[str, float]:
        """The most copies that each resource has room for, by what the first has taken."""
        memory = started = 0.0
        for process in psutil.Process(self._workers.template.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                memory += process.memory_full_info().uss
                started += sum(process.cpu_times()[:4])
        return {
            # Twice over, since a first step computes for longer than later ones do.
            "cores": 2 * machine.cores * (pace.waiting + pace.work) / pace.work,
            "memory": _FREE_SHARE * machine.memory / max(memory, 1),
            "start": max(machine.cores * _START_SECONDS / max(started, 1e-3), 2 * machine.cores),
        }

    def _add_copies(
        self, most: int, waits: list[float], patience: float, slow: bool
    ) -> tuple[int, Limit] | None:
        """Go on up to `most`, unless the simulator sets a limit. Returns that, if it does."""
        alone = _mean_within(waits)[1]
        while self._count < most:
            if not self._grow(min(self._count * (4 if slow else 2), most), patience):
                return max(min(self._failed), 1), "failure"  # the run numbers its copies from 0
            waits = [step.waited for step in self._round(patience)]
            if len(self._latest) < self._count:
                return max(len(self._latest), 1), "failure"
            low, high = _mean_within(waits)
            if low > 1.5 * alone + 1e-3:  # they queue. By Little's law, so many are being served.
                served = self._count * alone / statistics.fmean(waits)
                return min(math.ceil(1.25 * served), self._count), "simulator"
            alone = min(alone, high)
        return None

    def _grow(self, count: int, patience: float) -> bool:
        """Start more copies. Returns whether all work."""
        new, self._count = range(self._count, count), count
        for lane in new:
            task = self._task.numbered_from(self._task.first_index + lane)
            self._workers.start(lane, Job(task, self._sizes, seed=lane, timed=True))
        self._await(new, patience)
        return len(self._latest) == count

    def _reset(self) -> Reply:
        """The second, since a simulator may do more at its first."""
        if not self._failed:
            self._workers.send(0, RESTART)
            self._await([0], math.inf)
        return self._latest.get(0, Reply(READY, b""))

    def _round(self, patience: float = math.inf) -> list[Reply]:
        """Step all that work, each as soon as it is ready."""
        steps, began = list[Reply](), time.monotonic()
        unsent = max(_LEAST_STEPS, _STEPS_EACH * len(self._latest))
        while self._latest and unsent and time.monotonic() - began < _ROUND_SECONDS:
            for lane in list(filter(self._workers.is_idle, self._latest))[:unsent]:
                self._workers.send(lane, STEP, self._command(lane))
                unsent -= 1
            steps += self._receive()[1]
        return steps + self._await(list(self._latest), patience)

    def _await(self, lanes: Collection[int], patience: float) -> list[Reply]:
        """Give up on those that are still busy once none has answered for so long."""
        steps, heard = list[Reply](), time.monotonic()
        while busy := [x for x in lanes if x not in self._failed and not self._workers.is_idle(x)]:
            answered, new = self._receive()
            steps, heard = steps + new, time.monotonic() if answered else heard
            if time.monotonic() - heard > patience:
                self._give_up(busy)
        return steps

    def _receive(self) -> tuple[bool, list[Reply]]:
        """Whether anything has come, and the steps among it."""
        replies, steps = list(self._workers.receive()), []
        for lane, reply in replies:
            if not isinstance(reply, Reply):
                self._give_up([lane])
            elif lane not in self._failed:
                self._latest[lane] = reply
                steps += [] if reply.kind == READY else [reply]
        return bool(replies), steps

    def _give_up(self, lanes: Collection[int]) -> None:
        self._failed.update(lanes)
        self._latest = {x: reply for x, reply in self._latest.items() if x not in lanes}

    def _command(self, lane: int) -> bytes:
        layout, command = self._layout, self._layout.centre.copy()
        if self._format:
            mask = np.frombuffer(self._latest[lane].row, self._row_type)["masks"][0]
            command[layout.order[: len(layout.groups)]] += self._format.first_legal(mask)
        return command.tobytes()


def _typical(seconds: list[float]) -> float:
    """The mean without the first, at which an environment may load or compile something."""
    return statistics.fmean(seconds[1:] or seconds)


def _mean_within(seconds: list[float]) -> tuple[float, float]:
    """Two standard errors either side of the mean."""
    mean, error = statistics.fmean(seconds), statistics.pstdev(seconds) / math.sqrt(len(seconds))
    return mean - 2 * error, mean + 2 * error
