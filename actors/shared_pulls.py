"""Lets async actors in the learner's process share their pulls."""

import threading

from ..replay.roles import EnvCall, PullResult, WeightSource, calls_between


class SharedPulls:
    """Stands in for the server. All the actors together then make one call for each version."""

    def __init__(self, server: WeightSource) -> None:
        self.published = -1  # the learner sets it, so no pull misses a version
        self._server, self._lock = server, threading.Lock()
        self._version, self._weights = -1, b""
        self._calls: list[EnvCall] = []

    def pull(self, held: int, lag: int = 0, gate: int | None = None) -> PullResult:
        """As the server's, without a gate."""
        if self.published < 0:  # each waits in the server, or they would time out one by one
            return self._server.pull(held, lag)
        with self._lock:
            if self._version < max(self.published - lag, held, 0):
                pulled = self._server.pull(self._version, lag)
                if pulled.version is None:
                    return pulled
                self._calls += pulled.calls
                self._version, self._weights = pulled.version, pulled.weights or self._weights
            weights = None if self._version == held else self._weights
            return PullResult(
                self._version, weights, 0, calls_between(self._calls, held, self._version)
            )
