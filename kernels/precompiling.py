"""Fills the kernel cache from several processes at once."""

import contextlib
import io
import os
import sys
import time
import warnings
from collections.abc import Callable

import psutil
from numba.core.compiler_lock import global_compiler_lock

from .caching.cache import can_cache
from .compiler import typing_context
from .jit import only_listing

_PATIENCE_SECONDS = 60


def precompile(load_kernels: Callable[[], None], processes: int) -> None:
    """Compile the kernels that `load_kernels` needs, so that it then finds all in the cache.

    The helpers are forks, since importing numba would take a third of the time that one saves.
    Whatever they fail at is simply compiled later.
    """
    if processes < 2 or sys.platform != "linux" or not can_cache():
        return
    with only_listing() as listed:
        load_kernels()
    # Those that Python calls are the largest, so the small ones are left to even out the end.
    jobs = sorted(dict.fromkeys(listed), key=lambda job: job[0].targetoptions["no_cpython_wrapper"])
    if len(jobs) < 2:
        return
    typing_context()  # which loads the compiler: once here, not in every helper
    # Each byte in the pipe is a job, which goes to whoever reads it.
    reader, writer = os.pipe()
    os.write(writer, bytes(range(len(jobs))))
    os.close(writer)
    driver, helpers = os.getpid(), []

    def work() -> None:
        while driver in (os.getpid(), os.getppid()) and (claimed := os.read(reader, 1)):
            function, signature = jobs[claimed[0]]
            function.compile(signature)

    try:
        with contextlib.suppress(OSError):  # no more processes are allowed
            for _ in range(min(processes, len(jobs)) - 1):
                helpers.append(_fork(work, reader))
        work()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for helper in helpers:
            with contextlib.suppress(psutil.TimeoutExpired):
                helper.wait(max(deadline - time.monotonic(), 0))
    finally:
        os.close(reader)
        for helper in helpers:
            with contextlib.suppress(psutil.Error):
                helper.kill()
                helper.wait()


def _fork(work: Callable[[], None], needed: int) -> psutil.Process:
    """Run `work` in a fork, which keeps only the descriptor that is `needed`."""
    # The warning is of other threads' locks. The one that a helper needs is held by this thread.
    with warnings.catch_warnings(action="ignore"), global_compiler_lock:
        if pid := os.fork():
            return psutil.Process(pid)
    try:
        # It must neither hold the run's lock nor repeat what the driver says.
        os.closerange(3, needed)
        os.closerange(needed + 1, os.sysconf("SC_OPEN_MAX"))
        sys.stdout = sys.stderr = io.StringIO()
        work()
    finally:
        os._exit(0)
