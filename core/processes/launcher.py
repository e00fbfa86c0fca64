"""Starts a new Python process. Every child process that runs Python is started here.

`multiprocessing.Process.start` would run the user's script again in the child, which a script with
no main guard cannot bear. It also takes no environment variables, and refuses to work in a worker
of a `Pool`. So this starts the interpreter itself, and runs only the child's half of a spawn.
"""

import contextlib
import functools
import multiprocessing.process
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing import resource_tracker
from typing import Any

from ..errors import RunError

ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), "1")
_PROGRAM = "from multiprocessing.spawn import spawn_main; spawn_main({}, tracker_fd={})"
_SPAWN_FLAG = "--multiprocessing-fork"  # which `spawn_main` insists on


class _BuiltOnLoad(functools.partial[Any]):
    """A call that is made when it is unpickled, for a result that cannot be pickled itself."""

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(self.func, *self.args, **self.keywords), ()


def launch(
    main: Callable[..., None], descriptors: Sequence[int], variables: Mapping[str, str] = {}
) -> subprocess.Popen[bytes]:
    """Start a process that calls `main(*descriptors)`, with these added environment variables.

    The child has the descriptors under the same numbers. It leads a process group of its own,
    since Ctrl-C is for the driver, which stops its children in order.
    """
    process = _BuiltOnLoad(multiprocessing.Process, target=main, args=tuple(descriptors))
    # A child with a tracker of its own would delete the user's shared memory as it ended.
    tracker, (reader, writer) = resource_tracker.getfd() or 0, os.pipe()
    with os.fdopen(writer, "wb") as pipe:
        # The child inherits the mask, which shields it from the terminal.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGHUP])
        try:
            child = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM.format(reader, tracker), _SPAWN_FLAG],
                stdin=subprocess.DEVNULL,
                env={**os.environ, **ONE_THREAD, **variables},
                pass_fds=[reader, tracker, *descriptors],
                process_group=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(reader)
        pipe.write(pickle.dumps(_inherited_state()) + pickle.dumps(process))
    return child


@contextlib.contextmanager
def starting_process() -> Iterator[None]:
    """Turn a lack of memory, processes or descriptors into a message."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot start a process: {error}.") from None


def _inherited_state() -> dict[str, Any]:
    """What a child takes over from this process, in the form that `spawn_main` reads."""
    first_folder = vars(multiprocessing.process)["ORIGINAL_DIR"] or ""
    method = multiprocessing.get_start_method(allow_none=True)
    return {
        "sys_path": [str(folder or first_folder) for folder in sys.path],
        "sys_argv": list(map(str, sys.argv)),
        "authkey": bytes(multiprocessing.current_process().authkey),  # for the user's managers
        # An environment that starts processes must get the kind that it would get in the driver.
        "start_method": method or multiprocessing.get_all_start_methods()[0],
    }


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Two connected sockets that block, whatever default timeout the user's code has set."""
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(True)
    return ends
