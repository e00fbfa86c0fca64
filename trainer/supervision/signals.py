"""SIGINT, SIGTERM, SIGHUP and a closed pipe as a request to stop at the next safe point."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

# `timeout` and process groups deliver one signal twice, which is no second Ctrl-C.
_ECHO_SECONDS = 0.05


class Interrupted(KeyboardInterrupt):
    """A run was stopped by a signal. `summary` is what it saved, unless it had no time to."""

    def __init__(self, number: int, summary: object = None) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number, self.summary = number, summary


def _interrupt_now(number: int) -> NoReturn:
    raise KeyboardInterrupt  # it can land in the middle of anything, so nothing more is saved


class Signals:
    """Remembers the first signal, and calls `on_second` for the next."""

    def __init__(self, on_second: Callable[[int], NoReturn] = _interrupt_now) -> None:
        self.number: int | None = None
        self.was_repeated = False  # a second one came
        self._on_second, self._when = on_second, 0.0

    def received(self) -> bool:
        """Whether the run should stop."""
        return self.number is not None

    def pipe_closed(self) -> None:
        """Ask the run to stop because its output has closed. Python itself ignores SIGPIPE."""
        self.number = self.number or signal.SIGPIPE

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        """Handle the signals inside this block. Outside the main thread, it does nothing."""
        main = threading.current_thread() is threading.main_thread()
        has_handler = signal.getsignal(signal.SIGHUP) != signal.SIG_DFL  # by nohup, or the program
        numbers = [signal.SIGINT, signal.SIGTERM] if main else []
        if main and not has_handler:
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _frame: object) -> None:
        if self.number is None:
            self.number, self._when = number, time.monotonic()
        # A terminal that closes sends SIGHUP more than once, and nobody is there to insist.
        elif number != signal.SIGHUP and time.monotonic() - self._when > _ECHO_SECONDS:
            self.was_repeated = True
            self._on_second(number)
