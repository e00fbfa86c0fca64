"""Runs an experiment's runs one after another here, or several at once in child processes."""

import contextlib
import gc
import os
import signal
import time
from collections.abc import Callable, Collection, Generator, Iterable
from typing import Generic, NamedTuple, TypeVar

from ...core.errors import InputError, RunError
from ...core.processes.child import Child, ChildError
from ...trainer.diagnostics.machine import JOBS, cores, memory_bytes
from ...trainer.planning.cores import default_threads
from ...trainer.planning.plan import Plan
from ...trainer.supervision.signals import Interrupted, Signals

_POLL_SECONDS = 0.01
_DRIVER_BYTES = 500e6

Found = TypeVar("Found")


class Job(NamedTuple, Generic[Found]):
    """One run, and what stands for its result if its process is lost."""

    run: Callable[[Signals], Found]
    lost: Callable[[RunError], Found]


def count_jobs(plans: Collection[Plan], asked: int | None, timed: bool) -> int:
    """Those `asked` for, or as many as the machine can carry. Runs that are `timed` go alone."""
    indexed = [plan.task.factory.name for plan in plans if plan.task.factory.takes_index]
    if indexed and (asked or 1) > 1:
        raise InputError(
            f"--jobs does not work with {indexed[0]}, which takes an env_index: copies in "
            "different runs would get the same one at the same time."
        )
    memory = max(plan.memory.here for plan in plans) + _DRIVER_BYTES
    if asked and asked > max(most := int(memory_bytes() / memory), 1):
        raise InputError(f"--jobs {asked} is too many: the memory here holds {most} of these runs.")
    if asked:
        return asked
    if timed or indexed or any(plan.config.seconds or _needs_more(plan) for plan in plans):
        return 1
    return max(min(cores() // max(map(_cores_of, plans)), int(memory_bytes() / 2 / memory)), 1)


def _needs_more(plan: Plan) -> bool:
    """Than this machine's cores: a cluster, a GPU, or a simulator that may serve only so many."""
    config, pace = plan.config, plan.fit.pace
    elsewhere = config.engine != "embedded" or config.device != "cpu"
    return elsewhere or bool(config.overlap or (pace and pace.waits))


def _cores_of(plan: Plan) -> int:
    """Under a barrier the learner's threads change no result, so one will do."""
    config, actors = plan.config, plan.schedule.actors
    usual = default_threads(config, plan.task) if config.mode == "async" else 1
    threads = config.learner_threads or usual
    return max(actors, threads) if config.mode == "sync" else actors + threads


class _Worker:
    """In a child."""

    def __init__(self, _heartbeat: object) -> None:
        pass

    def run(self, work: Callable[[Signals], Found]) -> Found | None:
        """None if a signal has stopped it."""
        with contextlib.suppress(Interrupted):
            return work(Signals())
        gc.collect()  # the semaphores of its own children, which would be reported as leaks
        return None


def results_of(
    jobs: Iterable[Job[Found] | None], count: int, signals: Signals
) -> Generator[Found, None, None]:
    """In the order in which they end. None among the `jobs` waits for one more result.

    Close the iterator to stop those that are still running. They save their work first.
    """
    if count == 1:
        yield from (job.run(signals) for job in jobs if job)
        return
    with signals.caught(), contextlib.closing(_Pool[Found](count, signals)) as pool:
        for job in jobs:
            if job:
                pool.start(job)
            if not job or len(pool.busy) == count:
                yield pool.next_result()
        while pool.busy:
            yield pool.next_result()


class _Pool(Generic[Found]):
    """Its children outlive their jobs, since each takes seconds to start."""

    def __init__(self, count: int, signals: Signals) -> None:
        self._signals, self._idle = signals, list[Child]()
        self.busy: dict[Child, Job[Found]] = {}
        self._share = {JOBS: str(count)}

    def start(self, job: Job[Found]) -> None:
        child = self._idle.pop() if self._idle else Child(_Worker, variables=self._share)
        self.busy[child] = job
        child.send("run", job.run)

    def next_result(self) -> Found:
        while not self._signals.number:
            for child in filter(_has_ended, self.busy):
                job = self.busy.pop(child)
                self._idle.append(child)
                try:
                    if (found := child.result()) is None:  # it was stopped from outside
                        raise ChildError("SIGTERM")
                    return found  # type: ignore[no-any-return]
                except ChildError as error:
                    self._idle.pop().close()
                    return job.lost(error)
            time.sleep(_POLL_SECONDS)
        raise Interrupted(self._signals.number)

    def close(self) -> None:
        with contextlib.ExitStack() as ending:
            for child in (*self._idle, *self.busy):
                ending.callback(child.close)
            running = [child for child in self.busy if not _has_ended(child)]
            for child in running:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(child.pid, signal.SIGTERM)
            while not (self._signals.insisted or all(map(_has_ended, running))):
                time.sleep(_POLL_SECONDS)


def _has_ended(child: Child) -> bool:
    with contextlib.suppress(ChildError):
        return child.done()
    return True
