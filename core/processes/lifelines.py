"""Ends a child process and all that it has started, when its parent says so or dies.

A lifeline is a socket whose other end only the parent holds. A reaper is a shell that waits for the
lifeline to close, and then kills every process that has the child's mark in its environment.
"""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence

_PR_SET_PDEATHSIG = 1
# All that a child starts inherits this variable, even what leaves its process group.
_MARK = "YIMPALA_CHILD"
# Waits for the end of a connection that only the parent holds, so it acts even if that is killed.
_REAPER = f"""read _
for pid in $(grep -lszx "{_MARK}=$0" /proc/[0-9]*/environ | cut -d/ -f3); do
    [ "$pid" = "$PPID" ] || kill -9 "$pid"
done
kill -9 0"""
_REAPING_SECONDS = 3.0
_guards: list[socket.socket] = []  # the lifeline of any guard in this process


def new_mark() -> dict[str, str]:
    """A new mark, as an environment variable for a child."""
    return {_MARK: uuid.uuid4().hex}


def attach(lifeline: int) -> None:
    """In a marked child that leads its process group, hand the lifeline's end to a reaper."""
    _die_with_parent()  # a fork of the parent would hold the lifeline open
    _start_reaper(lifeline, os.environ[_MARK]).returncode = 0  # it outlives this process
    os.close(lifeline)


@contextlib.contextmanager
def guarded(keep_on_success: bool) -> Iterator[None]:
    """End the processes that are started in here, if this one fails or is killed meanwhile.

    Without `keep_on_success`, they are also ended after a normal end. Only Linux can find them.
    """
    if _MARK in os.environ:  # a child, or a second guard: they have a reaper already
        yield
        return
    os.environ.update(new_mark())
    reader, lifeline = socket.socketpair()
    with reader:
        reader.setblocking(True)
        reaper = _start_reaper(reader.fileno(), os.environ[_MARK], start_new_session=True)
    _guards.append(lifeline)
    try:
        yield
        if keep_on_success:
            reaper.kill()
    finally:
        del os.environ[_MARK]
        cut([_guards.pop()], _REAPING_SECONDS)
        reaper.wait()


def _in_fork() -> None:
    """Close the guards' lifelines in a fork, which no reaper can find, and tie it to its parent."""
    while _guards:
        _guards.pop().close()
        _die_with_parent()


os.register_at_fork(after_in_child=_in_fork)


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _start_reaper(
    lifeline: int, mark: str, start_new_session: bool = False
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _REAPER, mark],
        stdin=lifeline,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        cwd="/",
        start_new_session=start_new_session,
    )


def cut(lifelines: Sequence[socket.socket], seconds: float) -> None:
    """In the parent, close lifelines, and wait so many seconds for each reaper to do its work."""
    for lifeline in lifelines:
        with contextlib.suppress(OSError):
            lifeline.shutdown(socket.SHUT_WR)
    for lifeline in lifelines:
        with lifeline, contextlib.suppress(OSError):
            lifeline.settimeout(seconds)
            lifeline.recv(1)


def cause_of(exit_code: int) -> str:
    """The signal or the exit status that a process died of, in words."""
    return signal.Signals(-exit_code).name if exit_code < 0 else f"exit status {exit_code}"
