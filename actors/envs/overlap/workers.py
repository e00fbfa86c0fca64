"""Starts the processes of environments, watches them and ends them."""

import dataclasses
import functools
import itertools
import pickle
import resource
import selectors
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle

from ....core.errors import RunError, warn
from ....core.processes import lifelines
from ....core.processes.child import CLOSE_SECONDS, STEP_SECONDS
from ....core.processes.launcher import launch, socket_pair, starting_process
from ....core.processes.watchdog import START_SECONDS, Watchdog
from ....replay.columns import Steps
from .worker import (
    CLOSE,
    CLOSING,
    FAILED,
    FORKED,
    IMPORTED,
    NOTE,
    STEPPED,
    Failure,
    WorkerSpec,
    run_template,
)

_WATCH_SECONDS = 0.1
_STARTING_REPLIES = 2  # FORKED and IMPORTED
_ENOUGH_FILES = 10_000  # macOS refuses more than 10,240, whatever its hard limit says


class Reply(NamedTuple):
    """A worker's answer."""

    kind: int
    row: bytes
    waited: float = 0.0  # seconds
    computed: float = 0.0
    notices: Sequence[str] = ()
    relabelled: Sequence[Steps] = ()


@dataclasses.dataclass
class _Worker:
    lane: int
    link: Connection
    lifeline: socket.socket
    watchdog: Watchdog
    is_forked: bool  # by the template, which tells of its end
    # The worker's ends, kept open until it has them. macOS loses a socket closed in transit.
    sent_sockets: Sequence[socket.socket] = ()
    unanswered: int = 1  # requests that it has yet to finish, its start among them
    number: int = 0
    replies: int = 0
    failure: Failure | None = None  # once it is on its way out
    queued: list[tuple[Any, ...]] = dataclasses.field(default_factory=list)

    @property
    def is_made(self) -> bool:
        return self.replies > _STARTING_REPLIES

    def close_sent_sockets(self) -> None:
        """Close our copies of the worker's sockets, now that it has them or never will."""
        for end in self.sent_sockets:
            end.close()

    def write(self, request: tuple[Any, ...]) -> None:
        with suppress(OSError):  # its death will be reported
            self.link.send_bytes(pickle.dumps(request))


class Workers:
    """The worker of each lane. A failure is reported once all that the worker started is gone."""

    def __init__(self, hang_seconds: float) -> None:
        _raise_file_limit()
        self._hang_seconds, self._notify = hang_seconds, functools.cache(warn)
        self._workers: dict[int, _Worker] = {}  # by their numbers, which are never used again
        self._of_lane: dict[int, _Worker] = {}
        self._numbers, self._watched = itertools.count(), 0.0
        self._control, theirs = socket_pair()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._control, selectors.EVENT_READ)
        with theirs, starting_process():
            self.template = launch(run_template, [theirs.fileno()])

    def start(self, lane: int, spec: WorkerSpec) -> None:
        """Have the template fork a worker, which begins to make a lane's environment."""
        with starting_process():
            (link, their_link), (lifeline, their_lifeline) = socket_pair(), socket_pair()
            number, theirs = next(self._numbers), (their_link, their_lifeline)
            socket.send_fds(self._control, [NOTE.pack(number, 0)], [s.fileno() for s in theirs])
        watchdog = Watchdog(START_SECONDS, notify=lambda _: None)  # while it imports
        worker = _Worker(
            lane, Connection(link.detach()), lifeline, watchdog, is_forked=True, sent_sockets=theirs
        )
        self._add(number, worker)
        worker.write((spec.is_first, cloudpickle.dumps(spec)))

    def adopt(self, lane: int, link: int, lifeline: int) -> None:
        """Take over a process that serves its environment through these descriptors."""
        watchdog = Watchdog(self._hang_seconds, self._notify)
        worker = _Worker(
            lane, Connection(link), socket.socket(fileno=lifeline), watchdog, is_forked=False
        )
        worker.replies = _STARTING_REPLIES
        self._add(next(self._numbers), worker)

    def dismiss(self, lane: int) -> None:
        """Have a lane's environment closed. Its end is reported as a failure."""
        self.send(lane, CLOSE)
        self._set_exit_deadline(self._of_lane[lane], Failure("It was closed."), STEP_SECONDS)

    def send(self, lane: int, *request: Any) -> None:
        """Send a request to a lane's worker. Requests are answered in their order."""
        worker = self._of_lane[lane]
        worker.unanswered += 1
        # A busy worker gets it later, or both might wait to write a long message.
        if worker.unanswered > 1 and request[0] != CLOSE:
            worker.queued.append(request)
        else:
            worker.write(request)

    def is_idle(self, lane: int) -> bool:
        """Whether a lane's worker has answered all its requests."""
        return not (worker := self._of_lane[lane]).unanswered and not worker.failure

    def receive(self) -> Iterator[tuple[int, Reply | Failure]]:
        """Yield each lane's new replies and failures, after a short wait for the first."""
        ready = [key.data for key, _ in self._selector.select(_WATCH_SECONDS)]
        for worker in filter(None, ready):
            if reply := self._read(worker):
                yield worker.lane, reply
            elif worker.link.closed and not worker.is_forked:
                yield self._remove(worker.number, "Its process died.")
        if None in ready:  # the socket of the process that forks the workers
            yield from self._read_exit()
        if time.monotonic() - self._watched > _WATCH_SECONDS:
            self._watched = time.monotonic()
            for number in [n for n, worker in self._workers.items() if self._hangs(worker)]:
                stage = "no step ended" if self._workers[number].is_made else "it was not made"
                hung = f"It hung: {stage} in {self._hang_seconds:g} s (--hang-seconds)."
                yield self._remove(number, hung)

    def close(self) -> Iterator[None]:
        """Let the workers close their environments, and end them. Yields while it waits."""
        try:
            for worker in self._workers.values():
                if not worker.failure:
                    self.dismiss(worker.lane)
            with suppress(RunError):
                while self._workers:
                    list(self.receive())
                    yield
        finally:
            lifelines.cut([worker.lifeline for worker in self._workers.values()], STEP_SECONDS)
            for worker in self._workers.values():
                worker.link.close()
                worker.close_sent_sockets()
            self._workers.clear()
            self._selector.close()
            self._control.close()
            self.template.kill()
            self.template.wait()

    def _add(self, number: int, worker: _Worker) -> None:
        worker.number, self._workers[number], self._of_lane[worker.lane] = number, worker, worker
        self._selector.register(worker.link, selectors.EVENT_READ, worker)

    def _read(self, worker: _Worker) -> Reply | None:
        """Read a worker's next message. Returns it only if it is a reply to a request."""
        try:
            kind, *rest = worker.link.recv()
        except (EOFError, OSError):  # the template will say what it died of
            self._selector.unregister(worker.link)
            worker.link.close()
            return None
        worker.replies += 1
        if kind == FORKED:
            worker.close_sent_sockets()
        elif kind in (FAILED, CLOSING):
            self._set_exit_deadline(worker, worker.failure or rest[0], CLOSE_SECONDS)
        elif kind == IMPORTED and not worker.failure:
            worker.watchdog = Watchdog(self._hang_seconds, self._notify)
        elif not worker.failure:
            if kind != STEPPED:  # which leaves the request open, for the reset that follows
                worker.unanswered -= 1
                if worker.queued:
                    worker.write(worker.queued.pop(0))
            return Reply(kind, *rest)
        return None

    def _set_exit_deadline(self, worker: _Worker, failure: Failure, seconds: float) -> None:
        worker.failure, worker.watchdog = failure, Watchdog(seconds, notify=lambda _: None)

    def _hangs(self, worker: _Worker) -> bool:
        awaited = "a step or a reset" if worker.is_made else "an environment to start"
        return worker.watchdog.too_long(
            worker.replies, awaited if worker.unanswered or worker.failure else None
        )

    def _read_exit(self) -> Iterator[tuple[int, Reply | Failure]]:
        """Read the template's note of a worker's exit, and yield its last replies and failure."""
        note = b""
        with suppress(OSError):
            note = self._control.recv(NOTE.size, socket.MSG_WAITALL)
        if len(note) < NOTE.size:
            cause = lifelines.cause_of(self.template.wait())
            raise RunError(f"The process that starts its environments died of {cause}.")
        number, code = NOTE.unpack(note)
        if dead := self._workers.get(number):
            while not dead.link.closed and dead.link.poll():
                if reply := self._read(dead):
                    yield dead.lane, reply
            yield self._remove(number, f"Its process died of {lifelines.cause_of(code)}.")

    def _remove(self, number: int, cause: str) -> tuple[int, Failure]:
        worker = self._workers.pop(number)
        worker.close_sent_sockets()
        if not worker.link.closed:
            self._selector.unregister(worker.link)
            worker.link.close()
        lifelines.cut([worker.lifeline], STEP_SECONDS)
        worker.failure = worker.failure or Failure(cause)
        return worker.lane, worker.failure


def _raise_file_limit() -> None:
    """Raise this process's soft limit on descriptors, which is as low as 256 on some systems."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = _ENOUGH_FILES if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
