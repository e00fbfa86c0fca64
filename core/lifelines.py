"""Ends a child process and all that it has started, when its parent says so or dies."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import uuid
from collections.abc import Sequence

_PR_SET_PDEATHSIG = 1
# All that a child starts inherits this variable, even what leaves its process group.
_MARK = "YIMPALA_CHILD"
# Waits for the end of a connection that only the parent holds, so it acts even if that is killed.
_REAPER = f"""read _
for pid in $(grep -lszx "{_MARK}=$0" /proc/[0-9]*/environ | cut -d/ -f3); do
    [ "$pid" = "$PPID" ] || kill -9 "$pid"
done
kill -9 0"""


def new_mark() -> dict[str, str]:
    """The variable for a child's environment."""
    return {_MARK: uuid.uuid4().hex}


def start_method() -> str:
    """That of `multiprocessing` in this process."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]


def settle(lifeline: int, method: str) -> object:
    """In a marked child, hand its end of the lifeline to a reaper. Keep the result alive."""
    # An environment that starts processes must get the kind that it would get in the driver.
    multiprocessing.set_start_method(method, force=True)
    os.setpgrp()  # Ctrl-C is for the driver, which stops its children in order
    if sys.platform == "linux":  # a fork of the parent would hold the lifeline open
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    reaper = subprocess.Popen(
        ["/bin/sh", "-c", _REAPER, os.environ[_MARK]],
        stdin=lifeline,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        cwd="/",
    )
    os.close(lifeline)
    return reaper


def cut(lifelines: Sequence[socket.socket], seconds: float) -> None:
    """In the parent, set the reapers off, and wait so long for each to do its work."""
    for lifeline in lifelines:
        with contextlib.suppress(OSError):
            lifeline.shutdown(socket.SHUT_WR)
    for lifeline in lifelines:
        with lifeline, contextlib.suppress(OSError):
            lifeline.settimeout(seconds)
            lifeline.recv(1)


def cause_of(exit_code: int) -> str:
    """What a process died of."""
    return signal.Signals(-exit_code).name if exit_code < 0 else f"exit status {exit_code}"
