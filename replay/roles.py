"""What the roles know of each other, so that none imports another."""

import bisect
from collections.abc import Sequence
from typing import Protocol

import msgspec

from ..core.errors import InputError


class LostError(ConnectionError):
    """A call to another role failed or got no answer. It may have taken effect all the same."""


class EnvCall(msgspec.Struct, frozen=True, array_like=True):
    """A method to call on each training environment, before `version` or a later one acts."""

    number: int  # rises from 1
    version: int
    method: str
    arguments: bytes  # msgpack of the positional and the keyword arguments


class EnvCallError(InputError):
    """An environment refused a call. The arguments are the message and the call's number."""

    def __str__(self) -> str:
        return str(self.args[0])


class PullResult(msgspec.Struct, frozen=True):
    """The parameter server's answer to an actor."""

    version: int | None  # None: not published yet, so ask again
    weights: bytes | None  # None: the actor has them
    waited: float
    calls: Sequence[EnvCall] = ()  # those of the versions since the actor's own


class WeightSource(Protocol):
    """The actor's side of the parameter server."""

    def pull(self, held: int, lag: int = 0, gate: int | None = None) -> PullResult:
        """The weights to act with next."""


def calls_between(calls: Sequence[EnvCall], held: int, version: int) -> Sequence[EnvCall]:
    """The calls of the versions after `held`, up to and including `version`."""
    first, stop = (bisect.bisect(calls, v, key=lambda call: call.version) for v in (held, version))
    return calls[first:stop]
