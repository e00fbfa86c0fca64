"""When the learner asks for its next batch, so that rollouts start just in time."""

import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

Wanted = TypeVar("Wanted")

# The next batch is asked for later by this share of the time that the last lay idle, and sooner by
# all of the time that it was late.
_CAUTION = 0.4
# Asking earlier than this share of an update would make steps no fresher, and only risk a wait.
_LEAST_SHARE = 0.15


class Midway(NamedTuple, Generic[Wanted]):
    """A request for weights during their update, at a time of the monotonic clock."""

    nanoseconds: int
    receive: Callable[[Wanted, float], object]  # and the share of the update that is to come


class Timing:
    """Finds how long into an update the next batch can be asked for, to be whole by its end.

    While the actors are the bottleneck there is no such time, and they run freely.
    """

    def __init__(self) -> None:
        self._delay = self._began = 0.0
        self.seconds = 0.0  # of the last update

    def begin_update(self) -> int | None:
        """When to ask, in nanoseconds of the monotonic clock. None: only after the update."""
        self._began = time.monotonic()
        return int(1e9 * (self._began + self._delay)) if self._delay else None

    def end_update(self) -> None:
        """Note that the update has ended."""
        self.seconds = time.monotonic() - self._began

    def note_batch(self, whole_at: float, rollout_seconds: float) -> None:
        """Note the time at which the next batch was whole, and how long its rollouts took."""
        spare = self._began + self.seconds - whole_at
        delay = min(self._delay, self.seconds) + (_CAUTION * spare if spare > 0 else spare)
        # Many slow actors also keep a batch ready, but only while they all run at once.
        delay = min(delay, self.seconds - rollout_seconds)
        self._delay = delay if delay > _LEAST_SHARE * self.seconds else 0
