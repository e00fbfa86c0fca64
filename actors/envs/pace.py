"""What a step costs an environment: the time that it waits, and the time that it computes."""

import contextlib
import heapq
import os
import resource
import sys
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from ...core.arrays import ceil_div

# The processor time that it takes to bring a step to a worker and back.
_PASSING_SECONDS = 150e-6
# A shorter wait gains nothing from being overlapped.
LEAST_WAIT = 2 * _PASSING_SECONDS
# An environment may load or connect something at its first reset and at its first step. So the two
# longest waits count only as much as the third, and a few short ones count for nothing.
_LONGEST, _ENOUGH_WAITS, _ENOUGH_SECONDS = 3, 16, 0.1
_RUN_QUEUE = "/proc/thread-self/schedstat"

Limit = Literal["allowed", "steps", "cores", "memory", "start", "files", "failure", "simulator"]
_LIMITS: dict[Limit, str] = {
    "allowed": "that is the most that a run adds by itself",
    "steps": "more might each get too few of the run's steps to end an episode",
    "cores": "more would find no free core",
    "memory": "more would take over half of the free memory",
    "start": "more would take too long to start",
    "files": "more would pass the limit on open files, which `ulimit -n` sets",
    "failure": "a further one failed",
    "simulator": "more only waited longer",
}


class Pace(msgspec.Struct, frozen=True):
    """What a step costs one copy, with its share of the resets, and how many copies run."""

    waiting: float  # seconds
    computing: float
    copies: int = 1
    limit: Limit | None = None  # why there are no more; None while more may be added
    error: str | None = None  # that of the copy which failed
    is_overlapped: bool = False

    @classmethod
    def of_all(cls, paces: Sequence["Pace"]) -> "Pace":
        """The joint pace of several actors' copies. It has a limit once every actor has one."""
        leading = max(paces, key=lambda own: (own.is_overlapped, bool(own.error)))
        limit = leading.limit if all(own.limit for own in paces) else None
        return msgspec.structs.replace(
            leading, copies=sum(own.copies for own in paces), limit=limit
        )

    @property
    def work(self) -> float:
        """The processor time of a step that is overlapped."""
        return self.computing + _PASSING_SECONDS

    @property
    def waits(self) -> bool:
        """Whether steps wait so long that overlapping gains more than its messages cost."""
        return self.is_overlapped or self.waiting > max(self.computing, LEAST_WAIT)

    @property
    def rate(self) -> float:
        """The steps a second of all the copies, if they are overlapped."""
        return self.copies / (self.waiting + self.work)

    def cost_words(self) -> str:
        """The start of a sentence on what a step costs."""
        return f"A step waits {_ms(self.waiting)} and computes for {_ms(self.computing)}"

    def copies_words(self) -> str:
        """Words that say how many copies run, and why there are no more."""
        assert self.limit
        count = f"{self.copies} copies run at once" if self.copies > 1 else "one copy runs"
        return f"{count}; {_LIMITS[self.limit]}" + (f": {self.error}" if self.error else "")


class Overlap(NamedTuple):
    """The rules for an actor whose environments each run in a process of their own."""

    even: bool  # all take as many steps, so that timing decides nothing
    carries: bool  # a step that is under way at a trajectory's end goes into the next
    hang_seconds: float
    max_restarts: int


class Growth(NamedTuple):
    """How far one actor may add copies, and what its trajectories then hold."""

    overlap: Overlap
    most: int
    limit: Limit  # what has set `most`
    numbers: range  # the `env_index` of each copy that is added
    steps: int  # that a trajectory should have
    unrolls: range  # the steps that it may have of each copy
    cores: float  # the actor's share of the machine's cores
    memory: float  # and of its memory, in bytes
    spares: int = 0  # copies that it gives up if one fails, since an evaluator needs a licence too

    def unroll(self, copies: int) -> int:
        """The steps of each copy in a trajectory. More copies shorten this, down to a floor."""
        return min(max(ceil_div(self.steps, copies), self.unrolls[0]), self.unrolls[-1])


class Lap(NamedTuple):
    """The seconds that some steps spent waiting and computing."""

    waited: float = 0.0
    computed: float = 0.0


class Clock:
    """Splits time into waiting and computing. Time lost to other processes counts as neither."""

    def __init__(self) -> None:
        self._last = _reading()

    def lap(self) -> Lap:
        """The time since the last lap."""
        before, self._last = self._last, _reading()
        seconds, computed, held_up, sleeps = (
            b - a for a, b in zip(before, self._last, strict=True)
        )
        # Only Linux counts each sleep. There, a process that never slept was throttled or paused.
        has_slept = sleeps or sys.platform != "linux"
        return Lap(max(seconds - computed - held_up, 0) if has_slept else 0.0, computed)


class PaceMeter:
    """Measures the pace of environments that are stepped in turn. Call `lap` after slow steps."""

    def __init__(self) -> None:
        self._clock, self._steps, self._waits = Clock(), 0, 0
        self._waited = self._computed = 0.0
        self._longest = [0.0] * _LONGEST

    def resume(self) -> None:
        """Leave out the time since the last lap."""
        self._clock.lap()

    def lap(self) -> None:
        """Count the time since the last lap."""
        waited, computed = self._clock.lap()
        self._waited, self._computed = self._waited + waited, self._computed + computed
        self._waits += waited > LEAST_WAIT
        heapq.heappushpop(self._longest, waited)

    def count(self, steps: int, choosing_seconds: float) -> None:
        """Add steps to the count, and take off the time that went into choosing their actions."""
        self._steps += steps
        self._computed = max(self._computed - choosing_seconds, 0)

    def pace(self, uncounted_steps: int = 0) -> Pace:
        """The pace so far. Waits count only once there have been enough of them to be sure."""
        waited = self._waited - sum(self._longest) + _LONGEST * self._longest[0]
        is_sure = self._waits >= _ENOUGH_WAITS or waited >= _ENOUGH_SECONDS
        steps = max(self._steps + uncounted_steps, 1)
        return Pace(max(waited, 0) / steps if is_sure else 0.0, self._computed / steps)

    @property
    def may_wait(self) -> bool:
        """Whether the steps would count as waiting, if each wait so far were to come again."""
        return self._waited > max(self._computed, LEAST_WAIT * self._steps)


def _reading() -> tuple[float, float, float, int]:
    """The wall clock, the processor time, the time spent waiting for a core, and the sleeps."""
    held_up = 0.0
    with contextlib.suppress(OSError):  # other systems, and some sandboxes, do not tell
        file = os.open(_RUN_QUEUE, os.O_RDONLY)  # a third of the time that `open` takes
        held_up = int(os.read(file, 128).split()[1]) / 1e9
        os.close(file)
    sleeps = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    return time.perf_counter(), time.process_time(), held_up, sleeps


def _ms(seconds: float) -> str:
    return f"{float(f'{1000 * seconds:.2g}'):g} ms"
