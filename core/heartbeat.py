"""Two numbers that busy code shares with whoever watches it, even from a child process."""

import mmap
import time

Heartbeat = memoryview

# TICKS rises with each environment step, which tells a slow rollout from a hung one.
# STOP asks the rollout to end early.
TICKS, STOP = range(2)
HEARTBEAT_BYTES = 16

# Before its first tick a child is importing libraries, which says nothing of its environment.
_START_SECONDS = 300.0


def new_heartbeat(descriptor: int = -1) -> Heartbeat:
    """A heartbeat in the file with this descriptor, or in private memory."""
    return memoryview(mmap.mmap(descriptor, HEARTBEAT_BYTES)).cast("q")


class Watchdog:
    """Times how long a heartbeat has stood still."""

    def __init__(self, limit: float) -> None:
        self._limit, self._ticks = limit, 0
        self._seconds, self._checked = 0.0, time.monotonic()

    def too_long(self, ticks: int, busy: bool) -> bool:
        """Whether it has not ticked, though it should have, for longer than the limit."""
        now = time.monotonic()
        # Capped, so that a suspended driver or a sleeping laptop is not taken for a hang.
        elapsed = min(now - self._checked, 2.0)
        self._seconds = self._seconds + elapsed if busy and ticks == self._ticks else 0.0
        self._ticks, self._checked = ticks, now
        return self._seconds > (self._limit if ticks else max(self._limit, _START_SECONDS))
