"""One run: start the roles, learn until a stop rule holds, and leave everything in order."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import msgspec
from threadpoolctl import threadpool_limits

from ..actors import collector
from ..learner.learner import Learner
from ..policy.codec import decode
from ..policy.errors import RunError
from ..policy.spaces import action_layout, measured
from ..replay.buffer import Versioned
from ..replay.trajectory import Trajectory
from .books import Books
from .compiling import announcing
from .display import Display
from .engines.base import Engine
from .fleet import Fleet
from .folder import Checkpoint, RunFolder
from .hub import Hub
from .judge import Judge
from .logs import mirroring
from .machine import cores, cpu_seconds
from .plan import Plan
from .signals import Interrupted, Signals

# Sees each metrics row, and stops the run by returning true.
Callback = Callable[[dict[str, Any]], object]

_WATCH_SECONDS = 0.25
_SLOW_SECONDS = 5.0


class Run:
    """The driver. It is the learner, and it supervises the actors."""

    def __init__(
        self,
        plan: Plan,
        engine: Engine,
        folder: RunFolder,
        display: Display,
        signals: Signals,
        callback: Callback | None,
    ) -> None:
        self._callback, self._stop_asked = callback, False
        self._plan, self._engine, self._folder = plan, engine, folder
        self._display, self._signals = display, signals
        self._watched, self._patience = 0.0, _SLOW_SECONDS

    def _learn(self) -> None:
        learner, books, hub = self._learner, self._books, self._hub
        hub.publish(learner.state.weights)
        while not self._finished():
            version = learner.state.weights.version
            parcels = hub.batch(version)
            if parcels:
                began = time.perf_counter()
                trajectories = [decode(parcel.payload, Trajectory) for parcel in parcels]
                pairs = zip(parcels, trajectories, strict=True)
                fresh = [Versioned(parcel.stamp.version, item.steps) for parcel, item in pairs]
                began = self._charge("transport", began)
                if not learner.update(fresh, called_off=self._signals.received):
                    break
                began = self._charge("gradient", began)
                hub.publish(learner.state.weights)
                hub.intake.consume(version)
                began = self._charge("transport", began)
                books.add(parcels, trajectories)
                books.count(hub.intake.ledger, hub.intake.held_steps)
                self._judge.offer(learner.state.weights, learner.state.env_steps)
                books.write_what_is_due()
                self._call_back()
                self._charge("bookkeeping", began)
            self._watch()

    def execute(self, checkpoint: Checkpoint | None, launched: float) -> dict[str, Any]:
        """Train, save and return the summary. A signal raises `Interrupted` after the save."""
        plan, config, task = self._plan, self._plan.config, self._plan.task
        with contextlib.ExitStack() as stack:
            stack.enter_context(threadpool_limits(1, "blas"))
            groups, threads = action_layout(task.action_space).groups, config.learner_threads
            self._learner = learner = Learner(
                config,
                plan.rollouts.network,
                groups,
                measured(task.observation_space),
                config.seed,
                threads or cores(),
            )
            stack.callback(learner.close)
            if checkpoint:
                learner.state = checkpoint.learner
            elif first := plan.first_policy():
                learner.start_from(first.network, first.weights)
            self._books = books = Books(plan, self._folder, learner, checkpoint)
            stack.callback(books.close)
            stack.callback(self._display.close)
            stack.enter_context(mirroring(self._folder, config, self._display.notice))
            books.save("running")
            try:
                with contextlib.suppress(Interrupted), contextlib.ExitStack() as roles:
                    self._start(roles)
                    books.startup_seconds = time.perf_counter() - launched
                    used, began = cpu_seconds(), time.perf_counter()
                    books.start_clock()
                    self._learn()
                    books.cores_busy = (cpu_seconds() - used) / (time.perf_counter() - began)
            except Exception:
                with contextlib.suppress(RunError):  # the first failure is the one to report
                    books.save("failed")
                raise
            status = "interrupted" if self._signals.number else "finished"
            books.save(status)
            self._call_back()
        summary = books.summary(status)
        self._display.end(summary)
        if self._signals.number:
            raise Interrupted(self._signals.number, summary)
        return summary

    def _start(self, roles: contextlib.ExitStack) -> None:
        """Bring the roles up. `roles` takes them down again, in reverse order."""
        plan, tally, notify = self._plan, self._books.tally, self._display.notice
        with announcing(self._display.remark, self._signals):
            collector.load_kernels(plan.rollouts)  # once here, not in every child at once
            self._judge = Judge(plan, tally, notify)
            roles.callback(self._judge.close)
            roles.push(self._last_evaluation)
            self._judge.start()

            version = self._learner.state.weights.version
            self._hub = Hub(plan, self._engine, tally, version, self._signals)
            roles.callback(self._hub.release)
            self._hub.open(plan.schedule)
            self._fleet = Fleet(plan, self._engine, self._hub, tally, notify)
            roles.callback(self._stop_actors)
            self._fleet.start()
            self._learner.load_kernels()

        while not (self._signals.received() or (self._fleet.ready and self._judge.ready)):
            time.sleep(0.01)
            self._fleet.supervise()

    def _stop_actors(self) -> None:
        self._fleet.stop()
        self._books.count(self._hub.close(), self._hub.intake.held_steps)
        self._fleet.close()

    def _last_evaluation(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            state = self._learner.state
            self._judge.finish(state.weights, state.env_steps, self._signals.received)

    def _call_back(self) -> None:
        while self._books.unseen_rows:
            row = self._books.unseen_rows.pop(0)
            if self._callback and self._callback(msgspec.to_builtins(row)):
                self._stop_asked = True

    def _finished(self) -> bool:
        config, books = self._plan.config, self._books
        return (
            self._signals.received()
            or self._stop_asked
            or (self._done() or 0) >= 1
            or (config.target_return is not None and books.reached(config.target_return))
        )

    def _done(self) -> float | None:
        """The share of its steps or of its time that the run has used, whichever is more."""
        config = self._plan.config
        used = (
            (self._learner.state.env_steps, config.steps),
            (self._books.seconds, config.seconds),
        )
        return max((amount / limit for amount, limit in used if limit), default=None)

    def _watch(self) -> None:
        """A few times a second: supervise the actors and show progress."""
        began, books = time.perf_counter(), self._books
        due = self._hub.lost or began - self._watched >= _WATCH_SECONDS
        if not due or self._signals.received():
            return
        self._watched = began
        self._fleet.supervise()
        if (waited := books.seconds - books.tally.train_seconds) > self._patience:
            self._patience = 4 * waited
            self._display.notice(
                f"No batch for {waited:.0f} s. A slow environment is waited for: an actor "
                f"is replaced only if one step takes {self._plan.config.hang_seconds:g} s."
            )
        self._display.show(lambda: books.summary("running"), self._done())
        self._charge("bookkeeping", began)

    def _charge(self, part: str, since: float) -> float:
        """Add the time since then to a part of the learner's loop. Returns the time now."""
        now, times = time.perf_counter(), self._books.tally.learner_time
        setattr(times, part, getattr(times, part) + now - since)
        return now
