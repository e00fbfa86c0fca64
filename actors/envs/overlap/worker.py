"""The process of one environment, and the template from which all of an actor's are forked.

It imports neither numba nor `yr`. The template runs none of the user's code, so that no two
environments share what a module opens when it is imported.
"""

import atexit
import contextlib
import ctypes
import gc
import os
import pickle
import select
import socket
import struct
import sys
import time
import warnings
from collections.abc import Callable, Collection, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ....core.errors import InputError, explained, traced
from ....core.garbage import flush_files
from ....core.processes import lifelines
from ....core.processes.heartbeat import new_heartbeat
from ....kernels.global_generators import seed_all
from ....replay.columns import GOES_ON, Sizes
from ...acting.lanes import Lanes
from ..factory import maker_of
from ..faults import api_checked
from ..gym.separate import SeparateEnvs
from ..pace import Clock, Lap
from ..task import Task

# A request is one of these, and its arguments.
STEP, CALL, RESTART, CLOSE = range(4)
# A reply is one of these, and its contents.
# STEPPED: an episode has ended, and READY will follow the reset.
FORKED, IMPORTED, READY, STEPPED, STEPPED_AND_READY, CLOSING, FAILED = range(7)
# Between the template and its parent: a worker's number, and its exit code.
NOTE = struct.Struct("qq")
# The fields of `Lanes` that a worker sends back.
RESULTS = ("obs", "final_obs", "rewards", "ends", "masks", "final_masks", "info")
_QUICK_SECONDS = 1e-3


class WorkerSpec(NamedTuple):
    """The environment that a worker is to run, and how it starts."""

    task: Task  # whose `first_index` is this environment's
    sizes: Sizes
    seed: int
    is_first: bool  # only the first warns and checks, since the others would repeat it
    calls: Sequence[tuple[Any, ...]]  # that the others have had
    pause: float  # seconds before it starts


class Failure(NamedTuple):
    """Why a worker has ended."""

    text: str
    bad_input: bool = False  # another would fare no better
    of_call: str | None = None  # the error in a line, if it was that of a CALL


def row_type(lanes: Lanes) -> np.dtype[Any]:
    """The structured type in which the `RESULTS` of one lane travel."""
    arrays = {name: getattr(lanes, name) for name in RESULTS}
    return np.dtype([(name, a.dtype, a.shape[1:]) for name, a in arrays.items()], align=True)


class Server:
    """Answers the requests for one environment, which is in the first lane of `envs`."""

    def __init__(self, link: Connection, envs: SeparateEnvs) -> None:
        self._link, self._envs, self._request = link, envs, STEP
        self._row = np.zeros(1, row_type(envs.lanes))
        self._columns = [(self._row[name], getattr(envs.lanes, name)[:1]) for name in RESULTS]

    def run(self, prepare: Callable[[], None] = lambda: None) -> None:
        """Call `prepare`, serve until told to close or until a failure, and then close."""
        try:
            with api_checked(self._envs.task.factory.name):
                prepare()
                self._serve()
            self._link.send((CLOSING,))
        except BaseException as error:  # even SystemExit
            bad_input = isinstance(error, InputError)
            of_call = explained(error) if self._request == CALL else None
            failure = Failure(str(error) if bad_input else traced(error), bad_input, of_call)
            with contextlib.suppress(OSError):
                self._link.send((FAILED, failure))
        finally:
            self._envs.close()

    def _serve(self) -> None:
        """Send the lane's results, wait for a request and carry it out, until told to close."""
        envs, link, lanes, kind, slow_reset = self._envs, self._link, self._envs.lanes, READY, True
        commands, clock = lanes.commands[0].data.cast("B"), None
        lanes.live[0] = 0

        def answer(kind: int) -> None:
            lap = clock.lap() if clock else Lap()
            for column, source in self._columns:
                column[...] = source
            extras = envs.notices(), envs.relabelled()
            link.send_bytes(pickle.dumps((kind, self._row.tobytes(), *lap, *extras)))

        while True:
            answer(kind)
            self._request, *arguments = link.recv()
            kind = STEPPED_AND_READY if self._request == STEP else READY
            clock = Clock() if self._request == STEP and arguments[1] else None
            if self._request == CLOSE:
                return
            if self._request == CALL:
                envs.call(*arguments)
                continue
            if self._request == STEP:
                commands[:] = arguments[0]
                envs.step(1, reset=False)
                if lanes.ends[0] == GOES_ON:
                    continue
                if slow_reset:  # the step's trajectory need not wait for it
                    answer(STEPPED)
                    kind = READY
            began = time.perf_counter()
            envs.restart()
            slow_reset = time.perf_counter() - began > _QUICK_SECONDS


def _run_worker(link: Connection, lifeline: int) -> None:
    """A forked worker's life: receive its spec, make its environment, and serve it."""
    link.send((FORKED,))
    os.environ.update(lifelines.new_mark())
    os.setpgrp()
    lifelines.attach(lifeline)
    is_first, pickled = link.recv()
    if not is_first:
        warnings.simplefilter("ignore")
    try:
        spec: WorkerSpec = pickle.loads(pickled)
    except BaseException as error:
        return link.send((FAILED, Failure(traced(error))))
    seed, lanes = np.random.SeedSequence(spec.seed), Lanes.empty(1, spec.sizes, spec.task.figures)
    envs = SeparateEnvs(spec.task, lanes, np.random.default_rng(seed.spawn(1)[0]), new_heartbeat())

    def make_environment() -> None:
        maker_of(spec.task.factory.source)
        time.sleep(spec.pause)
        link.send((IMPORTED,))
        seed_all(seed)
        envs.fill(1)
        if is_first:
            envs.watch_precision()
        for call in spec.calls:
            envs.call(*call)
        if spec.calls:  # its first episode began without them
            envs.restart()

    return Server(link, envs).run(make_environment)


def _exit(inherited_modules: Collection[str]) -> NoReturn:
    """End a worker as a script ends, so that its files are whole.

    Python's own exit would also take the template's modules apart, at 30 ms for each worker.
    """
    try:
        atexit._run_exitfuncs()
        for name in sys.modules.keys() - inherited_modules:
            del sys.modules[name]
        flush_files()
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
    finally:
        os._exit(0)


def run_template(descriptor: int) -> None:
    """The template's main function. `descriptor` is its socket to the actor's child."""
    with contextlib.suppress(ConnectionError):  # the parent has gone
        _fork_workers(descriptor)


def _fork_workers(descriptor: int) -> None:
    """Fork a worker for each request, and report each that ends, until the parent is gone."""
    control, numbers = socket.socket(fileno=descriptor), dict[int, int]()
    modules = set(sys.modules)
    gc.freeze()  # or each worker would copy the pages that the collector walks
    while True:
        while numbers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            control.sendall(NOTE.pack(numbers.pop(ended[0]), os.waitstatus_to_exitcode(ended[1])))
        if not select.select([control], [], [], 0.02)[0]:
            continue
        request, given, *_ = socket.recv_fds(control, NOTE.size, 2)
        if not request:
            return
        number, link = NOTE.unpack(request)[0], Connection(given[0])
        try:
            numbers[pid := os.fork()] = number
        except OSError as error:
            link.send((FAILED, Failure(f"Cannot start its process: {error}.")))
            control.sendall(NOTE.pack(number, 1))
        else:
            if not pid:
                try:
                    control.close()
                    os.set_inheritable(given[0], False)
                    _run_worker(link, given[1])
                finally:
                    _exit(modules)
        link.close()
        os.close(given[1])
