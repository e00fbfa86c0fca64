"""Keeps an object in a child process, where it has its own GIL and can be killed."""

import contextlib
import faulthandler
import gc
import math
import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, TypeVar

import cloudpickle

from ..errors import InputError, RunError, traced
from ..garbage import flush_files, gc_paused
from . import answers, lifelines
from .heartbeat import CLOSING, HEARTBEAT_BYTES, STOP, TICKS, new_heartbeat
from .launcher import launch, socket_pair, starting_process
from .link import Link
from .watchdog import Activity, Watchdog

_POLL_SECONDS, _EXIT_POLL_SECONDS = 0.05, 0.005
# How long a child that is being closed may take over its last step, and over each environment.
STEP_SECONDS, CLOSE_SECONDS = 3.0, 10.0

Result = TypeVar("Result")


class ChildError(RunError):
    """The child died or hangs. `death` is what ended it, if anything has."""

    def __init__(self, death: str | None) -> None:
        super().__init__(f"Its process died of {death}." if death else "Its environment hung.")
        self.death = death


class Child:
    """A process that holds one object, and calls the object's methods one after another.

    Make it in a thread that outlives it, since the process dies with that thread.
    """

    @starting_process()
    def __init__(
        self,
        build: Callable[..., Any],
        *arguments: Any,
        hang_seconds: float = math.inf,
        purpose: str | None = None,
        variables: Mapping[str, str] = {},
        descriptors: Sequence[int] = (),
    ) -> None:
        """Start the child, and begin to make its object with `build(heartbeat, *arguments)`.

        Given a `purpose`, to name in a notice, the child is watched for hangs. It has the
        `descriptors` under the same numbers as this process.
        """
        self._hang_seconds, self._purpose, self._is_exiting = hang_seconds, purpose, False
        (ours, link), (self._lifeline, lifeline) = socket_pair(), socket_pair()
        with link, lifeline, _shared_memory() as memory:
            self.heartbeat = new_heartbeat(memory.fileno())
            inherited = link.fileno(), lifeline.fileno(), memory.fileno(), *descriptors
            self._process = launch(_serve, inherited, {**variables, **lifelines.new_mark()})
            self._memory = os.fdopen(os.dup(memory.fileno()), "rb", buffering=0)
        self.pid, self.activity = self._process.pid, Activity(self.heartbeat, self._process.pid)
        self._link, self._unanswered = Link(ours), 0
        self.rebuild(build, *arguments)

    @property
    def lifeline(self) -> int:
        """The descriptor by which another process can end the child. See `lifelines.cut`."""
        return self._lifeline.fileno()

    def rebuild(self, build: Callable[..., Any], *arguments: Any) -> None:
        """Begin to replace the object with `build(heartbeat, *arguments)`."""
        self._submit(None, (build, *arguments))

    def send(self, method: str, *arguments: Any) -> None:
        """Begin a call of one of the object's methods."""
        self._submit(method, arguments)

    def send_last(self, method: str, *arguments: Any) -> None:
        """Begin a call after which the child exits, as a script does: its files are flushed."""
        self._is_exiting = True
        self._submit(method, arguments)

    def done(self, seconds: float = 0) -> bool:
        """Whether the last call has ended, within `seconds`. Raises if the child died or hangs."""
        if self._await_answers(seconds):
            return True
        # The link may outlive the child, in a process that the child has forked.
        if (code := self._process.poll()) is not None:
            raise ChildError(lifelines.cause_of(code))
        if self._watchdog.too_long(self.activity.ticks(), self._purpose):
            raise ChildError(None)
        return False

    def result(self, is_cancelled: Callable[[], bool] = lambda: False) -> Any:
        """Wait for the last call's result, or raise its error. None if it is cancelled first."""
        while not self.done(_POLL_SECONDS):
            if is_cancelled():
                return None
        if self._unsent:
            raise self._unsent
        result, failure = answers.unpickled(self._answer, self._memory.fileno())
        if failure:
            raise failure
        return result

    def close(self) -> None:
        """Let the object close while it makes progress, then kill the child and all it started."""
        self.heartbeat[STOP] = 1
        if self.heartbeat[TICKS]:  # or it has made nothing yet
            if not self._is_exiting:
                self.send_last("close")  # which it may lack
            watchdog = Watchdog(STEP_SECONDS)
            while self._process.poll() is None:
                watchdog.limit = CLOSE_SECONDS * self.heartbeat[CLOSING] or STEP_SECONDS
                if watchdog.too_long(self.heartbeat[TICKS], "an environment to close"):
                    break
                if self._await_answers(_EXIT_POLL_SECONDS):  # an unread one would hold it up
                    time.sleep(_EXIT_POLL_SECONDS)
        lifelines.cut([self._lifeline], STEP_SECONDS if self.heartbeat[TICKS] else 0)
        with contextlib.suppress(ProcessLookupError, PermissionError):  # the group has gone
            os.killpg(self.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._link.close()
        self._memory.close()
        # Frees the memory now, whoever still refers to this object.
        self.heartbeat = new_heartbeat()
        self.activity = Activity(self.heartbeat)

    def _submit(self, method: str | None, arguments: Sequence[Any]) -> None:
        """Send one request. If it cannot be pickled, `result` raises that error."""
        self._watchdog, self._answer = Watchdog(self._hang_seconds), bytearray()
        self._unsent: Exception | None = None
        try:
            pickled = cloudpickle.dumps(arguments)
        except Exception as error:
            self._unsent = error
        else:
            self._link.post(pickle.dumps((method, pickled, self._is_exiting)))
            self._unanswered += 1

    def _await_answers(self, seconds: float) -> bool:
        """Wait some seconds for each answer that is due, and keep the last. True if all came."""
        try:
            while self._unanswered and (answer := self._link.receive(seconds)):
                self._answer, self._unanswered = answer, self._unanswered - 1
        except EOFError:  # the child is on its way out
            time.sleep(min(seconds, _EXIT_POLL_SECONDS))
        return not self._unanswered


def in_main_thread(function: Callable[[], Result]) -> Result:
    """Call a function here or, off the main thread, in a child process.

    Only a main thread can seed the global generators for itself, and be interrupted in a hang.
    """
    if threading.current_thread() is threading.main_thread():
        return function()
    with contextlib.closing(Child(lambda _heartbeat: function)) as child:
        child.result()
        child.send("__call__")
        result: Result = child.result()
    return result


@contextlib.contextmanager
def _shared_memory() -> Iterator[IO[bytes]]:
    """A file for a heartbeat and large answers. On Linux it takes no room in a folder."""
    create = getattr(os, "memfd_create", None)  # which some builds for Linux lack too
    with os.fdopen(create("yimpala"), "r+b") if create else tempfile.TemporaryFile() as file:
        file.write(bytes(HEARTBEAT_BYTES))
        file.flush()
        yield file


def _serve(link_end: int, lifeline: int, memory: int, *descriptors: int) -> None:
    """The child's main function: answer each request of `Child._submit`, until the last."""
    for descriptor in (link_end, memory, *descriptors):
        os.set_inheritable(descriptor, False)
    lifelines.attach(lifeline)
    faulthandler.enable()  # a simulator that crashes shows where
    link, heartbeat = Link(socket.socket(fileno=link_end)), new_heartbeat(memory)
    held, is_last = None, False
    with contextlib.suppress(EOFError, OSError):  # the parent has gone
        while not is_last:
            method, pickled, is_last = pickle.loads(link.receive() or b"")
            try:
                result = None
                if method:
                    result = getattr(held, method)(*cloudpickle.loads(pickled))
                else:
                    with gc_paused():  # its imports
                        build, *arguments = cloudpickle.loads(pickled)
                    gc.freeze()  # the collector need not walk numba's heap, only what is built
                    held = build(heartbeat, *arguments)
                answer = answers.pickled((result, None), memory)
            except BaseException as error:  # the user's exception may not unpickle, but text does
                is_ours = isinstance(error, InputError | RunError)
                answer = cloudpickle.dumps((None, error if is_ours else RunError(traced(error))))
            with contextlib.suppress(OSError):
                sys.stdout.flush()  # the child may be killed
            link.send(answer)
    del held
    flush_files()  # now, since a thread that the object has left behind may hold up the exit
