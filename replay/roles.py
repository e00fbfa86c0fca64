"""What the roles know of each other, so that none imports another."""

from typing import Protocol

import msgspec


class LostError(ConnectionError):
    """A call to another role failed or got no answer. It may have taken effect all the same."""


class PullResult(msgspec.Struct, frozen=True):
    """The answer to a pull."""

    version: int | None  # None: not published yet, so ask again
    weights: bytes | None  # None: the actor has them
    waited: float


class WeightSource(Protocol):
    """The actor's side of the parameter server."""

    def pull(self, held: int, lag: int = 0, gate: int | None = None) -> PullResult:
        """The weights to act with next."""
