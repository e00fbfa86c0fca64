"""The process of one environment, and the template from which all of an actor's are forked.

It imports neither numba nor `yr`. The template runs none of the user's code, so that no two
environments share what a module opens when it is imported.
"""

import atexit
import contextlib
import ctypes
import functools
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
from ..gym.batch import GymEnvs
from ..kinds import gym_envs
from ..pace import Clock, Lap
from ..task import Task

# A request is one of these, and its arguments.
STEP, CALL, RESTART, CLOSE = range(4)
# So is a reply. STEPPED: an episode has ended, and READY will follow the reset.
FORKED, IMPORTED, READY, STEPPED, STEPPED_AND_READY, CLOSING, FAILED = range(7)
# Between the template and its parent: a worker's number, and its exit code.
NOTE = struct.Struct("qq")
# What a worker tells of its lane.
RESULTS = ("obs", "final_obs", "rewards", "ends", "masks", "final_masks", "info")
_QUICK_SECONDS = 1e-3


class WorkerSpec(NamedTuple):
    """What a worker is to run."""

    task: Task  # whose `first_index` is this environment's
    sizes: Sizes
    seed: int
    first: bool = False  # it speaks for all, in warnings and checks that would only be repeated
    calls: Sequence[tuple[Any, ...]] = ()  # that the others have had
    pause: float = 0.0  # before it starts


class Failure(NamedTuple):
    """Why a worker has ended."""

    text: str
    bad_input: bool = False  # another would fare no better
    of_call: str | None = None  # the error in a line, if it was that of a CALL


def row_type(sizes: Sizes, figures: int) -> np.dtype[Any]:
    """The `RESULTS` of one lane, as they travel."""
    lanes = Lanes.empty(1, sizes, figures)
    arrays = {name: getattr(lanes, name) for name in RESULTS}
    return np.dtype([(name, a.dtype, a.shape[1:]) for name, a in arrays.items()], align=True)


class Server:
    """Answers the requests for one environment, which is in the first of these lanes."""

    def __init__(self, link: Connection, name: str, lanes: Lanes, row_type: np.dtype[Any]) -> None:
        self._link, self._name, self._lanes, self._request = link, name, lanes, STEP
        self._row = np.zeros(1, row_type)
        self._columns = [(self._row[name], getattr(lanes, name)[:1]) for name in RESULTS]

    def run(self, start: Callable[[contextlib.ExitStack], GymEnvs]) -> None:
        """Serve what `start` returns, until it is closed or fails. The stack is unwound last."""
        with contextlib.ExitStack() as closing:
            try:
                with api_checked(self._name):
                    self._serve(start(closing))
                self._link.send((CLOSING,))
            except BaseException as error:  # even SystemExit
                bad_input = isinstance(error, InputError)
                of_call = explained(error) if self._request == CALL else None
                failure = Failure(str(error) if bad_input else traced(error), bad_input, of_call)
                with contextlib.suppress(OSError):
                    self._link.send((FAILED, failure))

    def _serve(self, envs: GymEnvs) -> None:
        link, lanes, kind, slow_reset = self._link, self._lanes, READY, True
        commands, clock = lanes.commands[0].data.cast("B"), None
        lanes.live[0] = 0

        def answer(kind: int) -> None:
            lap = clock.lap() if clock else Lap()
            for column, source in self._columns:
                column[...] = source
            told = envs.notices(), envs.relabelled()
            link.send_bytes(pickle.dumps((kind, self._row.tobytes(), *lap, *told)))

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


def _start(
    link: Connection, spec: WorkerSpec, lanes: Lanes, closing: contextlib.ExitStack
) -> GymEnvs:
    seed = np.random.SeedSequence(spec.seed)
    maker_of(spec.task.factory.source)
    time.sleep(spec.pause)
    link.send((IMPORTED,))
    seed_all(seed)
    envs = gym_envs(spec.task, lanes, np.random.default_rng(seed.spawn(1)[0]), new_heartbeat())
    closing.callback(envs.close)
    if spec.first:
        envs.watch_precision()
    for call in spec.calls:
        envs.call(*call)
    if spec.calls:  # its first episode began without them
        envs.restart()
    return envs


def _work(link: Connection, lifeline: int, start_method: str) -> None:
    link.send((FORKED,))
    os.environ.update(lifelines.new_mark())
    lifelines.settle(lifeline, start_method)
    first, packed = link.recv()
    if not first:
        warnings.simplefilter("ignore")
    try:
        spec = pickle.loads(packed)
    except BaseException as error:
        return link.send((FAILED, Failure(traced(error))))
    lanes, rows = (
        Lanes.empty(1, spec.sizes, spec.task.figures),
        row_type(spec.sizes, spec.task.figures),
    )
    server = Server(link, spec.task.factory.name, lanes, rows)
    return server.run(functools.partial(_start, link, spec, lanes))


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


def template(descriptor: int, start_method: str) -> None:
    """Fork a worker for each request, and tell of each that ends, until the parent is gone."""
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
                    _work(link, given[1], start_method)
                finally:
                    _exit(modules)
        link.close()
        os.close(given[1])
