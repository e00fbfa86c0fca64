"""Keeps an object in a child process, where it has its own GIL and can be killed."""

import contextlib
import ctypes
import gc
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

from ..policy.errors import InputError, RunError
from .pulse import PULSE_BYTES, STOP, new_pulse

ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), "1")
_PR_SET_PDEATHSIG = 1

_resident: dict[str, Any] = {}  # in the child: its pulse and its object


class _Inherited:
    """A file descriptor that the child receives as it starts."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("detach"), (DupFd(self._descriptor),)


class Child:
    """A one-worker executor. Make it in a thread that outlives it: it dies with that thread."""

    def __init__(self, build: Callable[..., Any], *arguments: Any) -> None:
        """Start the child, and `build(pulse, *arguments)` in it."""
        # loky would restart a worker that has grown, and the environments would be gone.
        environment = ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": str(2**62)}
        # The child inherits the mask, which shields it from Ctrl-C until it has settled.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with tempfile.TemporaryFile() as file:
                file.truncate(PULSE_BYTES)
                self.pulse = new_pulse(file.fileno())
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
        self.built = self._submit(_build, build, *arguments)

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Call a method of the object."""
        return self._submit(_call, method, *arguments)

    def death(self) -> str:
        """What ended the process, once a call has failed with `BrokenExecutor`."""
        for _ in range(100):  # loky is reaping it in another thread
            if (code := self._process.exitcode) is not None:
                return signal.Signals(-code).name if code < 0 else f"exit status {code}"
            time.sleep(0.01)
        return "an unknown cause"

    def close(self, grace: float) -> None:
        """Give the object `grace` seconds to close, then kill the child and all it started."""
        self.pulse[STOP] = 1
        with contextlib.suppress(Exception):  # it may be dead, hung or half built
            self.call("close").result(grace)
        with contextlib.suppress(ProcessLookupError, PermissionError):  # no group, yet or any more
            os.killpg(self._process.pid, signal.SIGKILL)
        self._pool.shutdown(kill_workers=True)
        self.pulse = new_pulse()  # frees the file now, whoever still refers to this object

    def _submit(self, *call: Any) -> Future[Any]:
        """A dead child shows in the future, as any other failure does."""
        future: Future[Any] = Future()
        try:
            future = self._pool.submit(*call)
        except BrokenExecutor as error:
            future.set_exception(error)
        return future


def _start_method() -> str:
    chosen = multiprocessing.get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]


def _settle(descriptor: int, parent: int, start_method: str) -> None:
    # An environment that starts processes must get the kind that it would get in the driver.
    multiprocessing.set_start_method(start_method, force=True)
    _resident["pulse"] = new_pulse(descriptor)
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
        _resident["object"] = build(_resident["pulse"], *arguments)
    gc.freeze()  # the collector need not walk numba's heap again


def _call(method: str, *arguments: Any) -> Any:
    with _reporting():
        return getattr(_resident["object"], method)(*arguments)
