"""Decides how many copies of a waiting environment are worth running, while they train."""

import contextlib
import math
import os
import resource
import statistics
import time
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from ..pace import LEAST_WAIT, Growth, Lap, Limit, Pace

# Copies must leave this share of the memory free, and take no longer than this to start.
_FREE_SHARE, _START_SECONDS = 0.5, 15.0
# A copy has two descriptors, and two more while it starts. A few are kept for other uses.
_STARTING_FILES, _SPARE_FILES = 4, 16
# A number of copies is judged after so many waits of each, or after fewer and these seconds.
_WAITS_EACH, _LEAST_WAITS, _FEWEST_WAITS, _ROUND_SECONDS = 2, 8, 3, 0.25
# Copies queue if they wait this many times as long as fewer did. A few more then keep it busy.
_QUEUEING, _MARGIN = 1.5, 1.25


class _Round(NamedTuple):
    """The waits that were measured with one number of copies."""

    copies: int
    mean: float  # of the logarithms of their waits, which a rare long reset does not swamp
    error: float  # half the width of its 95% interval


class Grower:
    """Multiplies the copies, round by round, until they queue or meet a limit."""

    def __init__(self, growth: Growth, pace: Pace, template: int) -> None:
        """The workers are children of the process `template`."""
        self._growth, self._template = growth, template
        self.pace = pace
        self._rounds: list[_Round] = []
        self._log_waits: dict[int, list[float]] = {}  # by lane
        self._steps, self._total = 0, Lap()
        self._bounds: dict[Limit, float] = {}
        self._grown = self._ready = time.monotonic()

    def note(self, lane: int, lap: Lap, steps: int) -> None:
        """Count the time that a worker's step or reset took."""
        self._steps += steps
        self._total = Lap(self._total.waited + lap.waited, self._total.computed + lap.computed)
        if lap.waited > LEAST_WAIT:
            self._log_waits.setdefault(lane, []).append(math.log(lap.waited))

    def joined(self, copies: int) -> None:
        """Note that a copy has started, which makes `copies`. The round begins anew."""
        self._log_waits, self._ready = {}, time.monotonic()
        self.pace = replace(
            self.pace, copies=max(copies - self._growth.spares * bool(self.pace.error), 1)
        )

    def failed(self, copies: int, error: str) -> None:
        """Note that an added copy failed before its first step. No more will be added."""
        error = self.pace.error or error.splitlines()[-1]
        copies = max(copies - self._growth.spares, 1)
        self.pace = replace(self.pace, copies=copies, limit="failure", error=error)

    def wanted(self) -> int:
        """How many copies there should be. Ask only while none is starting."""
        copies, now = self.pace.copies, time.monotonic()
        # Each must have answered, since a server may starve some while it serves others at once.
        if self.pace.limit or len(self._log_waits) < copies:
            return copies
        is_long = now - self._ready > _ROUND_SECONDS
        enough = _FEWEST_WAITS if is_long else max(_WAITS_EACH * copies, _LEAST_WAITS)
        if sum(map(len, self._log_waits.values())) < enough:
            return copies
        waiting, computing = (seconds / max(self._steps, 1) for seconds in self._total)
        self.pace = replace(self.pace, waiting=waiting, computing=computing)
        if worth_keeping := self._copies_worth_keeping():
            self.pace = replace(self.pace, copies=worth_keeping, limit="simulator")
            return worth_keeping
        bounds = self._room_by_resource()
        limit = min(bounds, key=bounds.__getitem__)
        if bounds[limit] < copies + 1:
            self.pace = replace(self.pace, limit=limit)
            return copies
        # Slow rounds must be few. The first adds one copy, which shows what each will take.
        is_slow_to_start, is_slow = self._ready - self._grown > 0.5, now - self._grown > 0.25
        factor = 2 if copies == 1 else 8 if is_slow_to_start else 4 if is_slow else 2
        self._grown = now
        return int(min(factor * copies, bounds[limit]))

    def _copies_worth_keeping(self) -> int | None:
        """How many copies are worth keeping, by Little's law, or None unless they clearly queue."""
        each, copies = self._log_waits.values(), self.pace.copies
        logs = [log for own in each for log in own]
        # Student's t, roughly: the spread of a few waits is itself unsure.
        error = (2 + 8 / len(logs)) * statistics.stdev(logs) / math.sqrt(len(logs))
        now = _Round(copies, statistics.fmean(map(statistics.fmean, each)), error)
        best = min(self._rounds, key=lambda own: own.mean + own.error, default=now)
        self._rounds.append(now)
        # The first round has so few waits that it may have been lucky, so it decides nothing alone.
        is_rising = len(self._rounds) > 2 and now.mean > self._rounds[-2].mean + math.log(_QUEUEING)
        if not is_rising or now.mean - now.error <= best.mean + best.error + math.log(_QUEUEING):
            return None
        # Keep the fewest that were surely as fast as these, and never fewer than are being served.
        rate, earlier = len(logs) / (time.monotonic() - self._ready), self._rounds[:-1]
        as_fast = (x.copies for x in earlier if x.copies / math.exp(x.mean + x.error) > 0.9 * rate)
        worth_keeping = math.ceil(_MARGIN * rate * math.exp(min(own.mean for own in earlier)))
        return min(max(worth_keeping, min(as_fast, default=earlier[-1].copies)), copies)

    def _room_by_resource(self) -> dict[Limit, float]:
        """The most copies that each resource has room for."""
        growth, pace = self._growth, self.pace
        if not self._bounds and (workers := psutil.Process(self._template).children()):
            memory, seconds = (
                sum(x) / len(workers) for x in zip(*map(_usage, workers), strict=True)
            )
            free = min(psutil.virtual_memory().available, growth.memory)
            self._bounds["memory"] = pace.copies + _FREE_SHARE * free / max(memory, 1)
            started = growth.cores * _START_SECONDS / max(seconds, 1e-3)
            self._bounds["start"] = max(started, 2 * growth.cores)
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - len(os.listdir("/dev/fd"))  # noqa: PTH208
        return {
            growth.limit: growth.most,
            **self._bounds,
            # Twice over, since first steps compute for longer than later ones do.
            "cores": 2 * growth.cores * (pace.waiting + pace.work) / pace.work,
            "files": pace.copies + (files - _SPARE_FILES) // _STARTING_FILES,
        }


def _usage(worker: psutil.Process) -> tuple[float, float]:
    """The memory and the processor time that a worker has taken, with all that it has started."""
    memory = seconds = 0.0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (worker, *worker.children(recursive=True)):
            seconds += sum(process.cpu_times()[:4])
            try:
                memory += process.memory_full_info().uss
            except psutil.AccessDenied:  # as on macOS
                memory += process.memory_info().rss  # with shared pages, so it errs safely
    return memory, seconds
