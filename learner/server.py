"""The parameter server."""

import threading
import time
from collections.abc import Sequence

from ..replay.queue import PATIENCE
from ..replay.roles import EnvCall, PullResult, calls_between


class ParameterServer:
    """Holds the last `history` versions of the weights, each as immutable msgpack."""

    def __init__(self, history: int, patience: float = PATIENCE) -> None:
        self._history, self._patience = history, patience
        self._versions: dict[int, bytes] = {}
        self._calls: list[EnvCall] = []  # of all versions, for an actor that starts afresh
        self._latest = -1
        self._lock = threading.Lock()
        self._awaited: dict[int, threading.Event] = {}  # by version, so a publish wakes no others
        self._closed = False

    def publish(self, version: int, weights: bytes, calls: Sequence[EnvCall] = ()) -> int:
        """Add a version. A repeated or late one changes nothing. Returns the latest."""
        with self._lock:
            if version > self._latest:
                self._versions[version], self._latest = bytes(weights), version
                self._calls += calls
                if len(self._versions) > self._history:
                    del self._versions[next(iter(self._versions))]
                for awaited in [number for number in self._awaited if number <= version]:
                    self._awaited.pop(awaited).set()
            return self._latest

    def pull(self, held: int, lag: int = 0, gate: int | None = None) -> PullResult:
        """Get the version `lag` before the latest or, once `gate` exists, `lag` before that one.

        An actor that already holds that version is sent no weights.
        """
        start, least = time.perf_counter(), max(gate or 0, 0)
        with self._lock:
            late = self._latest < least and not self._closed
            published = self._awaited.setdefault(least, threading.Event()) if late else None
        if published:
            published.wait(self._patience)
        with self._lock:
            waited = time.perf_counter() - start
            if self._closed or self._latest < least:
                return PullResult(None, None, waited)
            # A run has no versions from before its start or its resume.
            oldest = next(iter(self._versions))
            version = max((self._latest if gate is None else gate) - lag, oldest)
            weights = None if version == held else self._versions[version]
            return PullResult(version, weights, waited, calls_between(self._calls, held, version))

    def latest(self) -> int:
        """The newest version, or -1. An answer also shows that the server is up."""
        return self._latest

    def close(self) -> int:
        """Release all who wait. Returns the latest version."""
        with self._lock:
            self._closed = True
            for published in self._awaited.values():
                published.set()
            return self._latest
