"""Keeps an object in a child process, where it has its own GIL and can be killed."""

import concurrent.futures
import contextlib
import ctypes
import gc
import math
import multiprocessing
import operator
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from multiprocessing.reduction import DupFd
from typing import Any

import loky

from .errors import InputError, RunError
from .heartbeat import HEARTBEAT_BYTES, STOP, TICKS, Watchdog, new_heartbeat

ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), "1")
_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.05

_resident: dict[str, Any] = {}  # in the child: its heartbeat and its object


class _Inherited:
    """A file descriptor that the child receives as it starts."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("detach"), (DupFd(self._descriptor),)


class ChildError(RunError):
    """The child died or hangs. `death` is what ended it, if anything has."""

    def __init__(self, death: str | None) -> None:
        super().__init__(f"Its process died of {death}." if death else "Its environment hung.")
        self.death = death


class Child:
    """A one-worker executor. Make it in a thread that outlives it: it dies with that thread."""

    def __init__(
        self, build: Callable[..., Any], *arguments: Any, hang_seconds: float = math.inf
    ) -> None:
        """Start the child, and begin the first call: `build(heartbeat, *arguments)`."""
        self._hang_seconds = hang_seconds
        # loky would restart a worker that has grown, and the environments would be gone.
        environment = ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": str(2**62)}
        # The child inherits the mask, which shields it from Ctrl-C until it has settled.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with tempfile.TemporaryFile() as file:
                file.truncate(HEARTBEAT_BYTES)
                self.heartbeat = new_heartbeat(file.fileno())
                settings = (_Inherited(file.fileno()), os.getpid(), _start_method())
                self._pool = loky.ProcessPoolExecutor(
                    1, initializer=_settle, initargs=settings, env=environment
                )
                self._pool.submit(os.getpid)  # loky starts its worker at the first call
                [self._process] = self._pool._processes.values()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        # While this end of the pipe is open here too, a child that is killed halfway through an
        # answer leaves loky waiting for the rest for ever.
        self._pool._result_queue._writer.close()
        self._submit(_build, build, *arguments)

    def send(self, method: str, *arguments: Any) -> None:
        """Begin a call of one of the object's methods."""
        self._submit(_call, method, *arguments)

    def done(self, seconds: float = 0) -> bool:
        """Whether the last call has ended, within `seconds`. Raises if the child died or hangs."""
        if not concurrent.futures.wait([self._call], seconds).done:
            if self._watchdog.too_long(self.heartbeat[TICKS], busy=True):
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

    def close(self, grace: float) -> None:
        """Give the object `grace` seconds to close, then kill the child and all it started."""
        self.heartbeat[STOP] = 1
        with contextlib.suppress(Exception):  # dead, hung, half built or with no `close`
            self.send("close")
            self._call.result(grace)
        with contextlib.suppress(ProcessLookupError, PermissionError):  # no group, yet or any more
            os.killpg(self._process.pid, signal.SIGKILL)
        self._pool.shutdown(kill_workers=True)
        self.heartbeat = new_heartbeat()  # frees the file now, whoever still refers to this object

    def _submit(self, *call: Any) -> None:
        """A dead child shows in the future, as any other failure does."""
        self._watchdog = Watchdog(self._hang_seconds)
        try:
            self._call: Future[Any] = self._pool.submit(*call)
        except BrokenExecutor as error:
            self._call = Future()
            self._call.set_exception(error)

    def _death(self) -> str:
        for _ in range(100):  # loky is reaping it in another thread
            if (code := self._process.exitcode) is not None:
                return signal.Signals(-code).name if code < 0 else f"exit status {code}"
            time.sleep(0.01)
        return "an unknown cause"


def _start_method() -> str:
    chosen = multiprocessing.get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]


def _settle(descriptor: int, parent: int, start_method: str) -> None:
    # An environment that starts processes must get the kind that it would get in the driver.
    multiprocessing.set_start_method(start_method, force=True)
    _resident["heartbeat"] = new_heartbeat(descriptor)
    os.setpgrp()  # Ctrl-C is for the driver, which stops its children in order
    if sys.platform == "linux":
        # The thread below cannot run while a stuck simulator holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    """A failure travels as the text of its traceback: the user's exception may not unpickle."""
    try:
        yield
    except InputError:
        raise
    except BaseException:
        raise RunError(traceback.format_exc().rstrip()) from None
    finally:
        sys.stdout.flush()  # the child is killed in the end, so nothing else would


def _build(build: Callable[..., Any], *arguments: Any) -> None:
    with _reporting():
        _resident["object"] = build(_resident["heartbeat"], *arguments)
    gc.freeze()  # the collector need not walk numba's heap again


def _call(method: str, *arguments: Any) -> Any:
    with _reporting():
        return getattr(_resident["object"], method)(*arguments)
