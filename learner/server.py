"""The parameter server."""

import threading
import time

from ..replay.queue import PATIENCE
from ..replay.roles import PullResult


class ParameterServer:
    """Holds the last `history` versions of the weights, each as immutable msgpack."""

    def __init__(self, history: int) -> None:
        self._history = history
        self._versions: dict[int, bytes] = {}
        self._latest = -1
        self._changed = threading.Condition()
        self._closed = False

    def publish(self, version: int, weights: bytes) -> int:
        """Add a version. A repeated or late call changes nothing. Returns the latest."""
        with self._changed:
            if version > self._latest:
                self._versions[version], self._latest = bytes(weights), version
                if len(self._versions) > self._history:
                    del self._versions[next(iter(self._versions))]
                self._changed.notify_all()
            return self._latest

    def pull(self, held: int, lag: int = 0, gate: int | None = None) -> PullResult:
        """The version `lag` before the latest or, once it exists, before `gate`.

        An actor that already holds that version is sent no weights.
        """
        start = time.perf_counter()
        with self._changed:
            ready = self._changed.wait_for(
                lambda: self._closed or self._latest >= max(gate or 0, 0), PATIENCE
            )
            waited = time.perf_counter() - start
            if self._closed or not ready:
                return PullResult(None, None, waited)
            # A run has no versions from before its start or its resume.
            oldest = next(iter(self._versions))
            version = max((self._latest if gate is None else gate) - lag, oldest)
            return PullResult(version, None if version == held else self._versions[version], waited)

    def latest(self) -> int:
        """The newest version, or -1. An answer also shows that the server is up."""
        return self._latest

    def close(self) -> int:
        """Release all who wait. Returns the latest version."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            return self._latest
