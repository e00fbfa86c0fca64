"""Lets the many actors of one process share their pulls."""

import threading
import time

from ..replay.roles import EnvCall, PullResult, WeightSource, calls_between


class SharedPulls:
    """The version last pulled. With it, all the actors together make one call for each version."""

    def __init__(self, server: WeightSource, lag: int) -> None:
        self._server, self._lag, self._lock = server, lag, threading.Lock()
        self._latest: tuple[int, bytes | None] = -1, None
        self._calls: list[EnvCall] = []

    def pull(self, held: int, least: int) -> PullResult:
        """It asks the server only if the version here is older than the `least`, the queue's."""
        began, least = time.perf_counter(), max(least, 0)
        # Until the first version, each waits in the server, or they would give up one by one.
        if self._latest[0] < 0 and self._server.pull(-1).version is None:
            return PullResult(None, None, time.perf_counter() - began)
        if self._latest[0] < least:
            with self._lock:
                if self._latest[0] < least and not self._refresh():
                    return PullResult(None, None, time.perf_counter() - began)
        version, weights = self._latest
        calls = calls_between(self._calls, held, version)
        return PullResult(version, None if version == held else weights, 0.0, calls)

    def _refresh(self) -> bool:
        pulled = self._server.pull(self._latest[0], self._lag)
        if pulled.version is not None and pulled.weights is not None:
            self._calls += pulled.calls
            self._latest = pulled.version, pulled.weights
        return pulled.version is not None
