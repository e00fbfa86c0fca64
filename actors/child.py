"""Keeps an object in a child process, where it has its own GIL and can be killed."""

import contextlib
import ctypes
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import loky

from .pulse import Pulse

_THREAD_SETTINGS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
_PR_SET_PDEATHSIG = 1

_resident: dict[str, Any] = {}  # in the child: its pulse and its object


class Child:
    """A one-worker executor. Make it in a thread that outlives it: it dies with that thread."""

    def __init__(self, pulse: Pulse, build: Callable[..., Any], *arguments: Any) -> None:
        environment = dict.fromkeys(_THREAD_SETTINGS, "1")
        # loky would restart a worker that has grown, and the environments would be gone.
        environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(2**62)
        self._pool = loky.ProcessPoolExecutor(
            1, initializer=_settle, initargs=(pulse, os.getpid()), env=environment
        )
        # The child inherits the mask, which shields it from Ctrl-C until it has settled.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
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
        with contextlib.suppress(Exception):  # it may be dead, hung or half built
            self.call("close").result(grace)
        if self._pid.done() and not self._pid.exception():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid.result(), signal.SIGKILL)
        self._pool.shutdown(kill_workers=True)


def _settle(pulse: Pulse, parent: int) -> None:
    _resident["pulse"] = pulse
    os.setsid()  # Ctrl-C is for the driver, which stops its children in order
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
