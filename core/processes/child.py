"""Keeps an object in a child process, where it has its own GIL and can be killed."""

import concurrent.futures
import contextlib
import gc
import math
import multiprocessing
import operator
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future
from multiprocessing import connection
from multiprocessing.reduction import DupFd
from typing import IO, Any, TypeVar

import cloudpickle
import loky

from ..errors import InputError, RunError, traced
from ..garbage import flush_files, uncollected
from . import lifelines
from .heartbeat import CLOSING, HEARTBEAT_BYTES, STOP, TICKS, new_heartbeat
from .watchdog import Activity, Watchdog

ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), "1")
_POLL_SECONDS = 0.05
# How long a child that is being closed may take over its last step, and over each environment.
STEP_SECONDS, CLOSE_SECONDS = 3.0, 10.0
_starting = threading.Lock()

_resident: dict[str, Any] = {}  # in the child: its heartbeat and its object

Result = TypeVar("Result")


class _Inherited:
    """A file descriptor that the child receives as it starts."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("detach"), (DupFd(self._descriptor),)


class _Packed:
    """Arrives as a pickle. If loky could not load it, the child would end without a word."""

    def __init__(self, *contents: Any) -> None:
        self._contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (cloudpickle.dumps(self._contents),)


class ChildError(RunError):
    """The child died or hangs. `death` is what ended it, if anything has."""

    def __init__(self, death: str | None) -> None:
        super().__init__(f"Its process died of {death}." if death else "Its environment hung.")
        self.death = death


class Child:
    """A one-worker executor. Make it in a thread that outlives it: it dies with that thread."""

    def __init__(
        self,
        build: Callable[..., Any],
        *arguments: Any,
        hang_seconds: float = math.inf,
        purpose: str | None = None,
        variables: Mapping[str, str] = {},
        descriptors: Sequence[int] = (),
    ) -> None:
        """Start the child, and begin the first call: `build(heartbeat, *arguments)`.

        Given a `purpose`, to name in a notice, it is watched for hangs. The child finds
        its copies of the `descriptors` with `inherited_descriptors`.
        """
        self._hang_seconds, self._purpose = hang_seconds, purpose
        # loky would restart a worker that has grown, and the environments would be gone.
        own = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(2**62), **lifelines.new_mark()}
        with _may_start_process(), _shared_memory() as memory:
            self.heartbeat = new_heartbeat(memory.fileno())
            reader, self._lifeline = socket_pair()
            inherited = map(_Inherited, (memory.fileno(), reader.fileno(), *descriptors))
            settings = (lifelines.start_method(), *inherited)
            self._pool = loky.ProcessPoolExecutor(
                1, initializer=_settle, initargs=settings, env={**ONE_THREAD, **variables, **own}
            )
            with reader:
                self._pool.submit(os.getpid)  # loky starts its worker at the first call
            self._process = _lone_worker(self._pool)
        self.activity = Activity(self.heartbeat, self._process.pid)
        self._is_leaving = False
        self.rebuild(build, *arguments)

    @property
    def pid(self) -> int:
        """That of its process."""
        return int(self._process.pid)

    @property
    def lifeline(self) -> int:
        """The descriptor by which another process can end it. See `lifelines.cut`."""
        return self._lifeline.fileno()

    def rebuild(self, build: Callable[..., Any], *arguments: Any) -> None:
        """Begin to replace the object with `build(heartbeat, *arguments)`."""
        self._submit(_build, _Packed(build, *arguments))

    def send_last(self, method: str, *arguments: Any) -> None:
        """Begin a call after which the child exits, as a script does: its files are flushed."""
        self._submit(_call_last, method, *arguments)
        self._is_leaving = True
        self._pool.shutdown(wait=False)

    def send(self, method: str, *arguments: Any) -> None:
        """Begin a call of one of the object's methods."""
        self._submit(_call, method, *arguments)

    def done(self, seconds: float = 0) -> bool:
        """Whether the last call has ended, within `seconds`. Raises if the child died or hangs."""
        if not concurrent.futures.wait([self._call], seconds).done:
            if self._watchdog.too_long(self.activity.ticks(), self._purpose):
                raise ChildError(None)
            return False
        if isinstance(self._call.exception(), BrokenExecutor):
            raise ChildError(self._death())
        return True

    def result(self, called_off: Callable[[], bool] = lambda: False) -> Any:
        """Wait for the last call's result, or its error. None if it was called off first."""
        while not self.done(_POLL_SECONDS):
            if called_off():
                return None
        return self._call.result()

    def close(self) -> None:
        """Let the object close while it makes progress, then kill the child and all it started."""
        self.heartbeat[STOP] = 1
        if self.heartbeat[TICKS]:  # or it has made nothing yet
            if not self._is_leaving:
                self.send_last("close")  # which it may lack
            watchdog = Watchdog(STEP_SECONDS)
            while not connection.wait([self._process.sentinel], _POLL_SECONDS):
                watchdog.limit = CLOSE_SECONDS * self.heartbeat[CLOSING] or STEP_SECONDS
                if watchdog.too_long(self.heartbeat[TICKS], "an environment to close"):
                    break
        lifelines.cut([self._lifeline], STEP_SECONDS if self.heartbeat[TICKS] else 0)
        with contextlib.suppress(ProcessLookupError, PermissionError):  # no group, yet or any more
            os.killpg(self._process.pid, signal.SIGKILL)
        self._pool.shutdown(kill_workers=True)
        # Frees the memory now, whoever still refers to this object.
        self.heartbeat = new_heartbeat()
        self.activity = Activity(self.heartbeat)

    def _submit(self, *call: Any) -> None:
        """A dead child shows in the future, as any other failure does."""
        self._watchdog = Watchdog(self._hang_seconds)
        try:
            self._call: Future[Any] = self._pool.submit(*call)
        except BrokenExecutor as error:
            self._call = Future()
            self._call.set_exception(error)

    def _death(self) -> str:
        for _ in range(500):  # loky is reaping it in another thread
            if (code := self._process.exitcode) is not None:
                return lifelines.cause_of(code)
            time.sleep(0.002)
        return "an unknown cause"


def _lone_worker(pool: Any) -> Any:
    """The process of a pool that will start no other. loky has no public way to either."""
    [process] = pool._processes.values()
    # While this end of the pipe is open here too, a child that is killed halfway through an
    # answer leaves loky waiting for the rest for ever.
    pool._result_queue._writer.close()
    return process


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
def _may_start_process() -> Iterator[None]:
    """Also in a worker of `multiprocessing.Pool`, whose ban is meant to prevent orphans."""
    # The child inherits the mask, which shields it from the terminal until it has settled.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGHUP])
    with _starting, contextlib.ExitStack() as undo:
        undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        if (me := multiprocessing.current_process()).daemon:
            me.daemon = False
            undo.callback(setattr, me, "daemon", True)
        try:
            yield
        except OSError as error:
            raise RunError(
                f"Cannot start a process: {error}. Is /dev/shm or memory full?"
            ) from None


@contextlib.contextmanager
def _shared_memory() -> Iterator[IO[bytes]]:
    """On Linux it needs no room in the temporary folder."""
    create = getattr(os, "memfd_create", None)  # which some builds for Linux lack too
    with os.fdopen(create("yimpala"), "r+b") if create else tempfile.TemporaryFile() as file:
        file.write(bytes(HEARTBEAT_BYTES))
        file.flush()
        yield file


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Both ends block, whatever default timeout the user's code has set."""
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(True)
    return ends


def inherited_descriptors() -> Sequence[int]:
    """In a child, the descriptors that it was started with."""
    descriptors: Sequence[int] = _resident["descriptors"]
    return descriptors


def _settle(start_method: str, heartbeat: int, lifeline: int, *descriptors: int) -> None:
    _resident.update(heartbeat=new_heartbeat(heartbeat), descriptors=descriptors)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    lifelines.settle(lifeline, start_method)


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    """A failure travels as the text of its traceback: the user's exception may not unpickle."""
    try:
        yield
    except (InputError, RunError):
        raise
    except BaseException as error:
        raise RunError(traced(error)) from None
    finally:
        with contextlib.suppress(OSError):
            sys.stdout.flush()  # the child may be killed


def _build(packed: bytes) -> None:
    with _reporting():
        with uncollected():  # its imports
            build, *arguments = cloudpickle.loads(packed)
        gc.freeze()  # the collector need not walk numba's heap, but must see what is built
        _resident["object"] = build(_resident["heartbeat"], *arguments)


def _call(method: str, *arguments: Any) -> Any:
    with _reporting():
        return getattr(_resident["object"], method)(*arguments)


def _call_last(method: str, *arguments: Any) -> None:
    try:
        _call(method, *arguments)
    finally:  # now, since a thread that the object has left behind may hold up the exit
        _resident.pop("object", None)
        flush_files()
