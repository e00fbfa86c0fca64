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
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.reduction import DupFd
from typing import Any

import loky

from .pulse import PULSE_BYTES, STOP, new_pulse

_THREAD_SETTINGS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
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
        environment = dict.fromkeys(_THREAD_SETTINGS, "1")
        # loky would restart a worker that has grown, and the environments would be gone.
        environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(2**62)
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
                self._pid = self._pool.submit(os.getpid)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.built: Future[None] = self._pool.submit(_build, build, *arguments)

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Call a method of the object."""
        future: Future[Any] = self._pool.submit(_call, method, *arguments)
        return future

    def close(self, grace: float) -> None:
        """Give the object `grace` seconds to close, then kill the child and all it started."""
        self.pulse[STOP] = 1
        with contextlib.suppress(Exception):  # it may be dead, hung or half built
            self.call("close").result(grace)
        if self._pid.done() and not self._pid.exception():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid.result(), signal.SIGKILL)
        self._pool.shutdown(kill_workers=True)
        self.pulse = new_pulse()  # frees the file now, whoever still refers to this object


def exit_codes(error: BaseException) -> str:
    """The sentence of loky's long message that says how a child died."""
    lines = str(error).splitlines()
    return next((line.strip() for line in lines if "exit codes" in line), "")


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


def _build(build: Callable[..., Any], *arguments: Any) -> None:
    _resident["object"] = build(_resident["pulse"], *arguments)
    gc.freeze()  # the collector need not walk numba's heap again


def _call(method: str, *arguments: Any) -> Any:
    try:
        return getattr(_resident["object"], method)(*arguments)
    finally:
        sys.stdout.flush()  # the child is killed in the end, so nothing else would
