"""Runs an experiment's runs one after another in this process, or several at once in children."""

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

Result = TypeVar("Result")


class Job(NamedTuple, Generic[Result]):
    """A function that does one run, and one that gives its result if its process is lost."""

    run: Callable[[Signals], Result]
    if_lost: Callable[[RunError], Result]


def count_jobs(plans: Collection[Plan], asked: int | None, is_timed: bool) -> int:
    """How many runs go at once: as `asked`, or else as many as fit. Timed runs go alone."""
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
    if (
        is_timed
        or indexed
        or any(plan.config.seconds or _needs_more_than_cores(plan) for plan in plans)
    ):
        return 1
    return max(min(cores() // max(map(_cores_of, plans)), int(memory_bytes() / 2 / memory)), 1)


def _needs_more_than_cores(plan: Plan) -> bool:
    """Whether a run needs a cluster, a GPU, or a simulator that may serve only so many copies."""
    config, pace = plan.config, plan.fit.pace
    elsewhere = config.engine != "embedded" or config.device != "cpu"
    return elsewhere or bool(config.overlap or (pace and pace.waits))


def _cores_of(plan: Plan) -> int:
    """The cores that a run keeps busy. Under a barrier, one learner thread is as good as more."""
    config, actors = plan.config, plan.schedule.actors
    usual = default_threads(config, plan.task) if config.mode == "async" else 1
    threads = config.learner_threads or usual
    return max(actors, threads) if config.mode == "sync" else actors + threads


class _Worker:
    """The object in a child process that runs its jobs."""

    def __init__(self, _heartbeat: object) -> None:
        pass

    def run(self, work: Callable[[Signals], Result]) -> Result | None:
        """Do one run and return its result, or None if a signal has stopped it."""
        with contextlib.suppress(Interrupted):
            return work(Signals())
        gc.collect()  # the semaphores of its own children, which would be reported as leaks
        return None


def run_jobs(
    jobs: Iterable[Job[Result] | None], count: int, signals: Signals
) -> Generator[Result, None, None]:
    """Run `count` jobs at a time, and yield their results in the order in which they end.

    A None among the `jobs` means: wait for one more result before asking for the next job. Close
    the iterator to stop the jobs that are still running. They save their work first.
    """
    if count == 1:
        yield from (job.run(signals) for job in jobs if job)
        return
    with signals.caught(), contextlib.closing(_Pool[Result](count, signals)) as pool:
        for job in jobs:
            if job:
                pool.start(job)
            if not job or len(pool.busy) == count:
                yield pool.next_result()
        while pool.busy:
            yield pool.next_result()


class _Pool(Generic[Result]):
    """Child processes for jobs. Each is used again, since it takes seconds to start."""

    def __init__(self, count: int, signals: Signals) -> None:
        self._signals, self._idle = signals, list[Child]()
        self.busy: dict[Child, Job[Result]] = {}
        self._variables = {JOBS: str(count)}

    def start(self, job: Job[Result]) -> None:
        child = self._idle.pop() if self._idle else Child(_Worker, variables=self._variables)
        self.busy[child] = job
        child.send("run", job.run)

    def next_result(self) -> Result:
        """Wait for any busy child, and return its job's result."""
        while not self._signals.number:
            for child in filter(_has_ended, self.busy):
                job = self.busy.pop(child)
                self._idle.append(child)
                try:
                    if (result := child.result()) is None:  # it was stopped from outside
                        raise ChildError("SIGTERM")
                    return result  # type: ignore[no-any-return]
                except ChildError as error:
                    self._idle.pop().close()
                    return job.if_lost(error)
            time.sleep(_POLL_SECONDS)
        raise Interrupted(self._signals.number)

    def close(self) -> None:
        """Tell the running jobs to save and stop, wait for them, and end all children."""
        with contextlib.ExitStack() as ending:
            for child in (*self._idle, *self.busy):
                ending.callback(child.close)
            running = [child for child in self.busy if not _has_ended(child)]
            for child in running:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(child.pid, signal.SIGTERM)
            while not (self._signals.was_repeated or all(map(_has_ended, running))):
                time.sleep(_POLL_SECONDS)


def _has_ended(child: Child) -> bool:
    with contextlib.suppress(ChildError):
        return child.done()
    return True
