"""What an actor tells its supervisor."""

from collections.abc import Sequence

import msgspec

from .envs.pace import Pace


class ActorUsage(msgspec.Struct):
    """What an actor has collected, and the seconds it spent on each part of its loop."""

    steps: int = 0
    environment: float = 0.0
    simulated: float = 0.0
    inference: float = 0.0
    transport: float = 0.0
    waiting: float = 0.0
    restarts: int = 0  # of single environments

    @classmethod
    def total(cls, usages: list["ActorUsage"]) -> "ActorUsage":
        """The sum of several actors' usages."""
        return cls(*map(sum, zip(*map(msgspec.structs.astuple, usages), strict=True)))

    def seconds(self) -> dict[str, float]:
        """The fields that are times, by name."""
        return {
            k: v for k, v in msgspec.structs.asdict(self).items() if k not in ("steps", "restarts")
        }


class ActorStatus(msgspec.Struct):
    """An actor's answer to its supervisor."""

    usage: ActorUsage
    host: str = ""
    ready: bool = False
    is_made: bool = False  # it has an environment, which may be only the first
    awaits_sizes: bool = False  # it has played any first steps, and waits for the final spec
    pace: Pace | None = None
    is_translated: bool = False  # its last rollout
    is_compiling: bool = False  # or that was Python's, because its translation was not ready
    first_seconds: float = 0.0  # the time that its first steps took
    in_environment: bool = True
    cut_off: bool = False  # its last call to the server or the queue was lost
    closing: bool = False  # it has stopped, and bounds its own wait for its environments
    ticks: int = 0
    episodes: int = 0
    failure: str | None = None  # a traceback
    killed: bool = False  # the failure is its process's death by SIGKILL, so from outside
    diverged: bool = False  # the failure is the network's, whose output was not finite
    bad_input: bool = False  # the failure is a message, and a new actor would fare no better
    bad_call: int | None = None  # the number of the `EnvCall` that was that input
    notices: Sequence[str] = ()  # for the user
