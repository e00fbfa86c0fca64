"""Starts yimpala's children as forks of a template process, which has their imports and kernels.

A new interpreter takes over half a second, and the tests start hundreds. A fork gets the
same descriptors, variables, folder and program, and becomes a true child of the test's process.
"""

import contextlib
import ctypes
import fcntl
import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
import types
from pathlib import Path
from unittest import mock

import cloudpickle

from yimpala.core.processes import launcher, lifelines

_PR_SET_CHILD_SUBREAPER = 36
_MOST_BYTES, _MOST_DESCRIPTORS = 1 << 20, 32


class Fork:
    """As much of a `Popen` as a `Child` uses."""

    def __init__(self, pid):
        self.pid, self.returncode = pid, None

    def poll(self):
        if self.returncode is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def wait(self):
        while self.poll() is None:
            time.sleep(0.001)
        return self.returncode

    def kill(self):
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


class Template:
    """The process that forks. It starts with the first child, and loads the kernels of `specs`."""

    def __init__(self, specs):
        self._specs, self._lock, self._process = specs, threading.Lock(), None
        self._variables = {**os.environ, **launcher.ONE_THREAD}
        self._variables.pop(*lifelines.new_mark(), None)  # or a reaper would end it
        self._link, self._their_link = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def in_use(self):
        """A context in which the launcher has its children forked."""
        stand_in = types.SimpleNamespace(Popen=self.popen, DEVNULL=subprocess.DEVNULL)
        return mock.patch.object(launcher, "subprocess", stand_in)

    def popen(self, command, *, stdin, env, pass_fds, process_group):
        """Stands in for the launcher's `Popen`."""
        assert (stdin, process_group) == (subprocess.DEVNULL, 0)
        numbers = [1, 2, *pass_fds]
        request = pickle.dumps((command[command.index("-c") :], env, Path.cwd(), numbers))
        with self._lock:
            self._process = self._process or self._start()
            with _adopting_orphans():
                socket.send_fds(self._link, [request], numbers)
                return Fork(int(self._link.recv(_MOST_BYTES)))

    def close(self):
        self._link.close()
        self._their_link.close()
        if self._process:
            self._process.kill()
            self._process.wait()

    def _start(self):
        with self._their_link as link:
            command = [sys.executable, "-P", __file__, str(link.fileno())]
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, env=self._variables, pass_fds=[link.fileno()]
            )
        self._link.send(cloudpickle.dumps(self._specs))
        self._link.recv(1)
        return process


@contextlib.contextmanager
def _adopting_orphans():
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        yield
    finally:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 0)


def _load(specs):
    gc.disable()
    from yimpala.actors import hosting
    from yimpala.actors.playing import evaluator  # noqa: F401

    for spec in pickle.loads(specs):
        hosting.load_kernels(spec)
    gc.freeze()
    gc.enable()


def _fork_orphan():
    """Fork a process that leads a group and has lost its parent. Returns its id, or 0 inside it."""
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as reading, os.fdopen(writer, "wb", 0) as writing:
        if parent := os.fork():
            os.waitpid(parent, 0)
            return int(reading.read1())
        if pid := os.fork():
            os.setpgid(pid, pid)
            writing.write(b"%d" % pid)
            os._exit(0)
    return 0


def _become(arguments, variables, folder, numbers, descriptors):
    """Do in a fork what `Popen` would do in a new interpreter."""
    spares = [fcntl.fcntl(given, fcntl.F_DUPFD, max(numbers) + 1) for given in descriptors]
    for given in descriptors:
        os.close(given)
    for spare, number in zip(spares, numbers, strict=True):
        os.dup2(spare, number)
        os.close(spare)
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    program, sys.argv = arguments.pop(1), arguments
    exec(program, {})


def _serve(link):
    _load(link.recv(_MOST_BYTES))
    link.send(b"!")
    while (message := socket.recv_fds(link, _MOST_BYTES, _MOST_DESCRIPTORS))[0]:
        request, descriptors = message[:2]
        if not (pid := _fork_orphan()):
            link.close()
            return _become(*pickle.loads(request), descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        link.send(b"%d" % pid)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
