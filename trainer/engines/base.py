"""What an engine must provide, and what all of them share."""

import abc
import dataclasses
import socket
import textwrap
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from ...core.errors import InputError, RunError
from ...replay.roles import LostError

Role = TypeVar("Role")

# With Python's start and the imports, a missing cluster is then reported within a minute.
JOIN_SECONDS = 40


class NoAnswerError(Exception):
    """A call's result has not come yet. A TimeoutError from the method itself is not this."""


class Needs(NamedTuple):
    """What an instance asks of its node."""

    concurrency: int  # calls that it serves at once
    cpus: float
    megabytes: int
    spread: bool = False  # away from others of its kind, and not beside the learner


@dataclasses.dataclass(frozen=True)
class Engine(abc.ABC):
    """Creates instances of roles and calls them. It travels in handles, so holds no connection."""

    patience: float  # seconds after which an unanswered call counts as lost
    # Whether instances are processes, which can be lost and can be killed.
    remote: ClassVar[bool] = True

    @property
    def reserves(self) -> bool:
        """Whether an actor needs room on a node, and so may find none."""
        return self.remote

    @abc.abstractmethod
    def create(self, role: type, arguments: tuple[Any, ...], needs: Needs) -> Any:
        """Ask for an instance of a role. It may be placed much later, or never."""

    @abc.abstractmethod
    def invoke(self, instance: Any, method: str, arguments: tuple[Any, ...]) -> Any:
        """Begin a call, and return a reference to its result."""

    @abc.abstractmethod
    def fetch(self, reference: Any, seconds: float) -> Any:
        """Wait some seconds for a call's result, and raise NoAnswerError if it has not come."""

    @abc.abstractmethod
    def destroy(self, instance: Any, stuck: bool) -> None:
        """End an instance whose calls have all returned or, if `stuck`, may never."""

    def is_instance_lost(self, error: Exception) -> bool:
        """Whether an error means a dead process or node, and not a fault in the code called."""
        return False

    def spawn(self, role: Callable[..., Role], *arguments: Any, needs: Needs) -> Role:
        """Create an instance, and return a handle whose methods are called like the role's own."""
        try:
            return cast(
                Role, Handle(self, self._detecting_loss(self.create, role, arguments, needs))
            )
        except LostError as error:
            raise RunError(f"The cluster refused to make an instance: {error}") from error

    def start(self, role: object, method: str, *arguments: Any) -> Callable[[float], Any]:
        """Begin a call. Returns a function that waits some seconds for the result, else None."""
        reference = self._detecting_loss(
            self.invoke, cast(Handle, role).instance, method, arguments
        )

        def result(seconds: float) -> Any:
            try:
                return self._detecting_loss(self.fetch, reference, seconds)
            except NoAnswerError:
                return None

        return result

    def release(self, role: object, stuck: bool = False) -> None:
        """End an instance that `spawn` made."""
        self.destroy(cast(Handle, role).instance, stuck)

    def _detecting_loss(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """Call `step`, and raise LostError in place of an error that means a dead instance."""
        try:
            return step(*arguments)
        except Exception as error:
            if self.is_instance_lost(error):
                raise LostError(str(error).strip()) from error
            raise


class Handle:
    """Calls an instance's methods, from the driver or from another instance."""

    def __init__(self, engine: Engine, instance: Any) -> None:
        self.engine, self.instance = engine, instance

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)

        def call(*arguments: Any) -> Any:
            # No method of a role returns None, and each bounds its own waits.
            result = self.engine.start(self, method, *arguments)(self.engine.patience)
            if result is None:
                raise LostError(f"No answer in {self.engine.patience:g} s (--node-seconds).")
            return result

        return call


def reach(address: str, remedy: str) -> str:
    """Check that something listens at an address, and return it as IP:PORT.

    The engines' clients would retry for minutes. `remedy` ends the error's message.
    """
    host, _, port = address.strip().rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and int(port) < 2**16):
        raise InputError(f"Bad address {address!r}: write HOST:PORT.")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout=10) as connection:
            ip = connection.getpeername()[0]
    except (OSError, UnicodeError) as error:
        raise InputError(f"No cluster answers at {address}: {error}. {remedy}") from None
    return f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"


def join(initialise: Callable[[], object], remedy: str) -> None:
    """Run a client's start-up under a time limit, since it has none of its own."""
    done: Future[None] = Future()

    def attempt() -> None:
        try:
            initialise()
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        done.result(JOIN_SECONDS)
    except Exception as error:
        # A web server at the address answers with a whole page.
        reason = textwrap.shorten(str(error), 300).rstrip(".") or f"no answer in {JOIN_SECONDS} s"
        raise InputError(f"Cannot join the cluster: {reason}. {remedy}") from None
