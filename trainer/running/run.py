"""One run: start the roles, learn until a stop rule holds, and leave everything in order."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import msgspec

from ...core.errors import DivergedError, InputError, RunError
from ...kernels.threads import one_blas_thread
from ...learner.loop import Hook, learn
from ...replay.roles import EnvCallError
from ..display import Display
from ..engines.base import Engine
from ..options.config import Config
from ..planning.plan import Plan
from ..playing.best_check import check_best
from ..progress.best import Version, challenger, verdict_on
from ..progress.records import Status, Summary
from ..storage.folder import RunFolder
from ..storage.logs import mirroring
from ..supervision.signals import Interrupted, Signals
from .handle import OnUpdate, RunHandle, call_with
from .learning import for_actors
from .resuming import Resumed, at_target, used_up
from .roles import Roles
from .training import Training

# Sees each metrics row, and stops the run by returning true.
Callback = Callable[[dict[str, Any]], object]


@dataclasses.dataclass(frozen=True)
class Callbacks:
    """The user's functions."""

    callback: Callback | None = None
    on_update: OnUpdate | None = None

    def __post_init__(self) -> None:
        for name, given in (("callback", "one metrics row"), ("on_update", "the run's handle")):
            if not ((function := getattr(self, name)) is None or callable(function)):
                raise InputError(f"Bad {name} {function!r:.60}: give a function of {given}.")


_SUPERVISE_SECONDS = 0.25
_SLOW_SECONDS = 5.0


@dataclasses.dataclass
class Run:
    """The driver. It puts the roles together, runs the learner's loop and supervises the rest."""

    _plan: Plan  # which may be provisional
    _engine: Engine
    _folder: RunFolder
    _display: Display
    _signals: Signals
    _callbacks: Callbacks

    def __post_init__(self) -> None:
        self._stop_asked = False
        self._supervised, self._patience = 0.0, _SLOW_SECONDS
        self._held, self._is_mirrored = contextlib.ExitStack(), False

    @property
    def _config(self) -> Config:
        return self._training.plan.config

    def execute(self, resumed: Resumed | None, launched: float) -> Summary:
        """Train, save and return the summary. A signal raises `Interrupted` after the save."""
        checkpoint = resumed.checkpoint if resumed else None
        is_changed = bool(resumed and resumed.is_changed)
        if not self._plan.sizer:
            self._display.remark(self._plan.description())
        for warning in self._plan.warnings:
            self._display.notice(warning)
        with self._held:
            with one_blas_thread():
                training = Training(self._plan, self._folder, checkpoint, self._display.notice)
            self._training = self._held.enter_context(contextlib.closing(training))
            self._counters = training.counters
            self._held.callback(self._display.close)
            self._save("running")
            if reason := checkpoint and (
                used_up(checkpoint, self._config) or at_target(checkpoint, self._plan)
            ):
                self._display.notice(f"{self._folder.path} has nothing left to train: {reason}")
                self._ask_to_stop()
            try:
                with contextlib.suppress(Interrupted):
                    if not self._stop_asked:  # or simulators would be started for nothing
                        self._train(launched)
                        self._check_best()
            except BaseException as error:  # a callback may also exit, or be interrupted
                self._save_after(error, is_changed)
                raise
            status: Status = "interrupted" if self._signals.number else "finished"
            self._save(status, even_untrained=status == "finished" and not is_changed)
            self._call_back()
        summary = self._training.recorder.summary(status)
        number = self._signals.number  # a pipe that closes from here on has stopped nothing
        self._display.end(summary, self._training.recorder.has_saved)
        if number:
            raise Interrupted(number, summary)
        return summary

    def _save(self, status: Status, even_untrained: bool = False) -> None:
        self._training.recorder.save(status, even_untrained)
        self._mirror()

    def _mirror(self, *_: object) -> None:
        """Start the copies of the metrics, which are written anew, once the run has been saved."""
        if self._training.recorder.has_saved and not self._is_mirrored:
            self._is_mirrored = True
            self._held.enter_context(mirroring(self._folder, self._config, self._display.notice))

    def _save_after(self, error: BaseException, is_changed: bool) -> None:
        self._training.tracker.diverged = isinstance(error, DivergedError)
        drops_calls = isinstance(error, EnvCallError) and self._drop_calls(error, is_changed)
        if not self._signals.insisted:
            with contextlib.suppress(RunError):  # the first failure is the one to report
                if self._training.tracker.diverged:
                    self._check_best()
                self._save("failed" if isinstance(error, Exception) else "interrupted", drops_calls)

    def _drop_calls(self, error: EnvCallError, is_changed: bool) -> bool:
        """Drop a call that has failed, and all later ones, or every resume would fail on it.

        One that earlier steps have had stays, if a resume has only failed to repeat it.
        """
        calls, state, number = (
            self._counters.requests.calls,
            self._training.learner.state,
            error.args[1],
        )
        if not self._training.recorder.has_saved:
            reached = state.version - (state.staleness.max or 0) - 1
            if is_changed or any(x.number == number and x.version < reached for x in calls):
                return False
        calls[:] = [call for call in calls if call.number < number]
        what, _, cause = str(error).partition(": ")
        error.args = f"{what}, and is dropped from the run with all later calls: {cause}", number
        return True

    def _train(self, launched: float) -> None:
        first, needed = self._training.learner.state.version, True
        self._roles = roles = Roles(self._training, self._engine, self._display, self._signals)
        with one_blas_thread(), contextlib.ExitStack() as stack:
            stack.callback(lambda: self._training.learner.close())
            if stack.enter_context(roles).start():
                with self._training.tracker.training(
                    launched, self._roles.supervisor.first_seconds
                ):
                    needed = not self._finished()
                    self._learn()
        state = self._training.learner.state
        if state.version > first and not self._training.tracker.figures().gradient_steps:
            self._display.notice(
                "Warning: the run ended before its first gradient step, so it has learnt nothing. "
                f"Give it more steps, a --warmup below {self._config.warmup:,} or a higher "
                "--replay-ratio."
            )
        if state.version > first or self._signals.received():
            return
        if needed and (failure := self._roles.supervisor.first_failure):
            raise RunError(f"No update was made, because an actor failed:\n{failure}")
        if needed or not (first or self._stop_asked):
            policy = "is as it was" if first or self._config.init else "is untrained"
            self._display.notice(
                f"Warning: the run ended before it made an update, so its policy {policy}. "
                f"Its actors collected {self._counters.actors.usage.steps:,} steps. Unless they "
                "are stuck, give it more --seconds, or a smaller --batch-size."
            )

    def _check_best(self) -> None:
        state = self._training.learner.state
        if challenger(self._counters) and not verdict_on(self._counters, state.env_steps):
            self._training.recorder.save("running")  # the check takes a while, and may be cut short
            last = Version(state.weights, state.env_steps)
            check_best(
                self._training.plan, self._counters, last, self._display, self._signals.received
            )

    def _learn(self) -> None:
        plan, recorder, client = self._training.plan, self._training.recorder, self._roles.client
        # Counters first: the later hooks write them down.
        hooks: list[Hook] = [
            self._training.tracker.add,
            recorder.add,
            self._count_queue,
            self._roles.evaluator.after_update,
            *self._on_update(),
            recorder.log_if_due,
            recorder.save_if_due,
            self._mirror,
            self._call_back,
        ]
        published = for_actors(plan, self._counters.pool)
        learn(
            self._training.learner,
            self._training.with_replay(client),
            hooks,
            self._training.stopwatch,
            should_continue=self._should_continue,
            publish=lambda weights: client.publish(published(weights)),
            is_cancelled=self._signals.received,
        )

    def _count_queue(self, *_: object) -> None:
        queue = self._roles.client.source
        self._training.tracker.count(queue.counts, queue.held_steps, queue.depth)
        self._training.tracker.depth_at_update = queue.depth

    def _call_back(self, *_: object) -> None:
        for row in self._training.recorder.new_rows():
            if self._callbacks.callback and self._callbacks.callback(msgspec.to_builtins(row)):
                self._ask_to_stop()

    def _ask_to_stop(self) -> None:
        self._stop_asked = True

    def _on_update(self) -> list[Hook]:
        if not (function := self._callbacks.on_update):
            return []
        handle = RunHandle(self._training.recorder, self._counters.requests, self._ask_to_stop)
        return [functools.partial(call_with, handle, function)]

    def _should_continue(self) -> bool:
        """Supervise the roles, at every turn of the loop. Returns False once a stop rule holds."""
        self._supervise()
        return not self._finished()

    def _finished(self) -> bool:
        stops_at_target = self._counters.resumes.stops_at(self._config.target_return)
        return (
            self._signals.received()
            or self._stop_asked
            or (self._share_used() or 0) >= 1
            or (stops_at_target and self._training.tracker.at_target)
        )

    def _share_used(self) -> float | None:
        """The share of its steps or of its time that the run has used, whichever is more."""
        used = (
            (self._training.learner.state.env_steps, self._config.steps),
            (self._training.tracker.seconds, self._config.seconds),
        )
        return max((amount / limit for amount, limit in used if limit), default=None)

    def _supervise(self) -> None:
        """A few times a second: replace what has failed, and show progress."""
        now, recorder = time.perf_counter(), self._training.recorder
        due = self._roles.client.lost or now - self._supervised >= _SUPERVISE_SECONDS
        if not due or self._signals.received():
            return
        self._supervised = now
        self._roles.supervise()
        if (
            waited := self._training.tracker.seconds - self._counters.progress.train_seconds
        ) > self._patience:
            self._patience = 4 * waited
            self._display.notice(
                f"No batch for {waited:.0f} s. A slow environment is waited for: an actor "
                f"is replaced only if one step takes {self._config.hang_seconds:g} s."
            )
        self._display.show(lambda: recorder.summary("running"), self._share_used())
