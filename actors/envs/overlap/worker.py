"""The process of one environment, and the template from which all of an actor's are forked.

It imports neither numba nor `yr`. The template runs none of the user's code, so that no two
environments share what a module opens when it is imported.
"""

import contextlib
import gc
import os
import pickle
import resource
import select
import socket
import struct
import sys
import time
import warnings
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from ....core import lifelines
from ....core.errors import InputError, explained, traced
from ....core.heartbeat import new_heartbeat
from ....kernels.global_generators import seed_all
from ....replay.columns import GOES_ON, Sizes
from ...lanes import Lanes
from ..factory import maker_of
from ..faults import api_checked
from ..gym_envs import GymEnvs
from ..starting import gym_envs
from ..task import Task

# A request is one of these, and its arguments.
STEP, CALL, RESTART, CLOSE = range(4)
# So is a reply. STEPPED: an episode has ended, and READY will follow the reset.
IMPORTED, READY, STEPPED, STEPPED_AND_READY, CLOSING, FAILED = range(6)
# Between the template and its parent: a worker's number, and its exit code.
NOTE = struct.Struct("qq")
# What a worker tells of its lane.
RESULTS = ("obs", "final_obs", "rewards", "ends", "masks", "final_masks", "info")
_QUICK_SECONDS = 1e-3


class Job(NamedTuple):
    """What a worker is to run."""

    task: Task  # whose `first_index` is this environment's
    sizes: Sizes
    seed: int
    first: bool = False  # it speaks for all, in warnings and checks that would only be repeated
    calls: Sequence[tuple[Any, ...]] = ()  # that the others have had
    pause: float = 0.0  # before it starts
    timed: bool = False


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


class _Server:
    """Answers the requests for one environment."""

    def __init__(self, link: Connection, job: Job) -> None:
        self._link, self._job, self._request = link, job, STEP
        self._row = np.zeros(1, row_type(job.sizes, job.task.figures))
        views: Any = {name: self._row[name] for name in RESULTS}
        self._lanes = Lanes.empty(1, job.sizes, job.task.figures)._replace(**views)
        self._envs: GymEnvs | None = None

    def run(self) -> None:
        try:
            with api_checked(self._job.task.factory.name):
                self._serve(self._start())
            self._link.send((CLOSING,))
        except BaseException as error:  # even SystemExit
            bad_input = isinstance(error, InputError)
            of_call = explained(error) if self._request == CALL else None
            failure = Failure(str(error) if bad_input else traced(error), bad_input, of_call)
            with contextlib.suppress(OSError):
                self._link.send((FAILED, failure))
        if self._envs:
            self._envs.close()

    def _start(self) -> GymEnvs:
        job, seed = self._job, np.random.SeedSequence(self._job.seed)
        maker_of(job.task.factory.source)
        time.sleep(job.pause)
        self._link.send((IMPORTED,))
        seed_all(seed)
        rng = np.random.default_rng(seed.spawn(1)[0])
        self._envs = envs = gym_envs(job.task, self._lanes, rng, new_heartbeat())
        if job.first:
            envs.watch_precision()
        for call in job.calls:
            envs.call(*call)
        if job.calls:  # its first episode began without them
            envs.restart()
        return envs

    def _serve(self, envs: GymEnvs) -> None:
        link, lanes, kind, slow_reset = self._link, self._lanes, READY, True
        commands, clock = lanes.commands.data.cast("B"), _Clock() if self._job.timed else None

        def answer(kind: int) -> None:
            times = clock.lap() if clock else (0.0, 0.0)
            told = envs.notices(), envs.relabelled()
            link.send_bytes(pickle.dumps((kind, self._row.tobytes(), *times, *told)))

        while True:
            answer(kind)
            self._request, *arguments = link.recv()
            kind = STEPPED_AND_READY if self._request == STEP else READY
            if clock:
                clock.lap()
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
                if slow_reset or clock:  # the step's trajectory need not wait for it
                    answer(STEPPED)
                    kind = READY
            began = time.perf_counter()
            envs.restart()
            slow_reset = time.perf_counter() - began > _QUICK_SECONDS


class _Clock:
    """Tells waiting from computing."""

    def __init__(self) -> None:
        self._last = 0.0, 0.0, 0

    def lap(self) -> tuple[float, float]:
        """The seconds of each since the last lap."""
        sleeps = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        before, self._last = self._last, (time.perf_counter(), time.process_time(), sleeps)
        seconds, computed = self._last[0] - before[0], self._last[1] - before[1]
        # A process that never gave up its core was only kept from it, by a busy machine.
        return max(seconds - computed, 0) if sleeps > before[2] else 0.0, computed


def _work(link: Connection, lifeline: int, start_method: str) -> None:
    os.environ.update(lifelines.new_mark())
    _reaper = lifelines.settle(lifeline, start_method)
    first, packed = link.recv()
    if not first:
        warnings.simplefilter("ignore")
    try:
        job = pickle.loads(packed)
    except BaseException as error:
        return link.send((FAILED, Failure(traced(error))))
    return _Server(link, job).run()


def template(descriptor: int, start_method: str) -> None:
    """Fork a worker for each request, and tell of each that ends, until the parent is gone."""
    control, numbers = socket.socket(fileno=descriptor), dict[int, int]()
    gc.freeze()  # or each worker would copy the pages that the collector walks
    while True:
        while numbers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            control.sendall(NOTE.pack(numbers.pop(ended[0]), os.waitstatus_to_exitcode(ended[1])))
        if not select.select([control], [], [], 0.02)[0]:
            continue
        request, given, *_ = socket.recv_fds(control, NOTE.size, 2)
        if not request:
            return
        if not (pid := os.fork()):
            try:
                control.close()
                os.set_inheritable(given[0], False)
                _work(Connection(given[0]), given[1], start_method)
                sys.stdout.flush()
            finally:
                os._exit(0)
        numbers[pid] = NOTE.unpack(request)[0]
        for descriptor in given:
            os.close(descriptor)
