"""Tells a slow environment from a hung one, says what is being waited for, and ends the wait."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

import psutil

from ..errors import RunError, warn
from .heartbeat import TICKS, Heartbeat

_NOTICE_SECONDS = 4.0
START_SECONDS = 300.0
_UNWIND_SECONDS = 3.0

# Is given the reason, when code that hangs in this process cannot be interrupted.
on_stuck: Callable[[str], object] = warn


class Activity:
    """Tells whether a process is making progress."""

    def __init__(self, heartbeat: Heartbeat, pid: int | None = None) -> None:
        self._heartbeat, self._pid, self._started, self._cpu_ticks = (
            heartbeat,
            pid,
            time.monotonic(),
            0,
        )

    def ticks(self) -> int:
        """A number that changes while the process gets on with its work.

        Before its first tick a process is importing libraries, so processor time stands in a while.
        """
        if not self._heartbeat[TICKS] and time.monotonic() - self._started < START_SECONDS:
            with contextlib.suppress(psutil.Error):  # it has died
                self._cpu_ticks = round(20 * sum(psutil.Process(self._pid).cpu_times()[:2]))
        return self._heartbeat[TICKS] or -self._cpu_ticks


class Watchdog:
    """Times how long a count of ticks has stood still."""

    def __init__(self, limit: float, notify: Callable[[str], None] = warn) -> None:
        self.limit, self._notify, self._has_notified = limit, notify, False
        self._ticks, self._seconds, self._checked = 0, 0.0, time.monotonic()

    def too_long(self, ticks: int, awaited: str | None) -> bool:
        """Whether the ticks have stood still too long. `awaited` names the work; None if idle."""
        now = time.monotonic()
        # Capped, so that one stall of the watcher itself, as of a sleeping laptop, is never a hang.
        elapsed = min(now - self._checked, 2.0, self.limit / 2)
        self._seconds = self._seconds + elapsed if awaited and ticks == self._ticks else 0.0
        self._ticks, self._checked = ticks, now
        if self.limit >= self._seconds > _NOTICE_SECONDS and not self._has_notified:
            self._has_notified = True
            self._notify(f"Waiting for {awaited}. After {self.limit:g} s it counts as hung.")
        return self._seconds > self.limit


class _Hung(BaseException):
    """Interrupts hung code. No `except Exception` in the environment can swallow it."""


@contextlib.contextmanager
def watched(heartbeat: Heartbeat, limit: float, awaited: str) -> Iterator[None]:
    """Raise `RunError` in this thread if its ticks, once begun, stop for `limit` seconds.

    Only the main thread can be interrupted. Where that fails, `on_stuck` is called.
    """
    done, thread = threading.Event(), threading.current_thread()
    main, watchdog = thread is threading.main_thread(), Watchdog(limit)
    reason = f"The environment hung: waited {limit:g} s, the run's hang_seconds, for {awaited}."

    def watch() -> None:
        while not done.wait(0.25):
            if watchdog.too_long(heartbeat[TICKS], awaited if heartbeat[TICKS] else None):
                if main and thread.ident:
                    signal.pthread_kill(thread.ident, signal.SIGURG)
                if not done.wait(_UNWIND_SECONDS):
                    on_stuck(reason)
                return

    def interrupt(*_: object) -> None:
        if not watcher.is_alive() or not watchdog.too_long(heartbeat[TICKS], awaited):
            return  # it has just moved on, or the signal is somebody else's
        raise _Hung

    watcher = threading.Thread(target=watch, daemon=True)
    before = signal.signal(signal.SIGURG, interrupt) if main else None
    watcher.start()
    try:
        yield
    except _Hung:
        raise RunError(reason) from None
    finally:
        done.set()
        watcher.join()
        if main:
            signal.signal(signal.SIGURG, before or signal.SIG_DFL)
