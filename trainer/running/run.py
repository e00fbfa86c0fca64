"""One run: start the roles, learn until a stop rule holds, and leave everything in order."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from ...core.errors import DivergedError, InputError, RunError
from ...kernels.threads import one_blas_thread
from ...learner.loop import Hook, learn
from ...replay.roles import EnvCallError
from ..display import Display
from ..engines.base import Engine
from ..planning.plan import Plan
from ..playing.best_check import check_best
from ..playing.closing import greedy_warning, training_warnings
from ..progress.best import TrainedWeights, challenger, verdict_on
from ..progress.records import Status, Summary
from ..storage.writer import RunWriter
from ..supervision.signals import Interrupted, Signals
from .handle import OnUpdate, RunHandle, call_with
from .learning import for_actors
from .resuming import Resumed, why_finished
from .roles import Roles
from .training import Training

# Sees each metrics row, and stops the run by returning true.
Callback = Callable[[dict[str, Any]], object]


@dataclasses.dataclass(frozen=True)
class Callbacks:
    """The functions that the user has given `train` or `resume`, to be called during the run."""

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
    _folder: RunWriter
    _display: Display
    _signals: Signals
    _callbacks: Callbacks

    def __post_init__(self) -> None:
        self._stop_asked = False
        self._supervised_at, self._patience = 0.0, _SLOW_SECONDS

    def execute(self, resumed: Resumed | None, launched: float) -> Summary:
        """Train, save and return the summary. A signal raises `Interrupted` after the save."""
        display, checkpoint = self._display, resumed.checkpoint if resumed else None
        is_changed = bool(resumed and resumed.is_changed)
        if not self._plan.sizer:
            display.remark(self._plan.description())
        for warning in self._plan.warnings:
            display.notice(warning)
        with one_blas_thread():
            training = Training(self._plan, self._folder, checkpoint, display.notice)
        self._training = training
        with contextlib.closing(training), contextlib.closing(display):
            training.recorder.save("running")
            if checkpoint and (reason := why_finished(checkpoint, self._plan)):
                display.notice(f"{self._folder.path} has nothing left to train: {reason}")
                self._ask_to_stop()
            first_version = training.state.version
            with self._saving_on_failure(is_changed), contextlib.suppress(Interrupted):
                if not self._stop_asked:  # or simulators would be started for nothing
                    self._train(launched)
                    self._check_best()
            status: Status = "interrupted" if self._signals.number else "finished"
            training.recorder.save(status, even_untrained=status == "finished" and not is_changed)
            self._call_back()
        closing = self._closing_lines() if training.state.version > first_version else []
        summary = training.recorder.summary(status)
        number = self._signals.number  # a pipe that closes from here on has stopped nothing
        display.end(summary, training.recorder.has_saved, closing)
        if number:
            raise Interrupted(number, summary)
        return summary

    @contextlib.contextmanager
    def _saving_on_failure(self, is_changed: bool) -> Iterator[None]:
        """If training raises, save the run before the error is passed on."""
        try:
            yield
        except BaseException as error:  # a callback may also exit, or be interrupted
            diverged = self._training.tracker.diverged = isinstance(error, DivergedError)
            call = error.args[1] if isinstance(error, EnvCallError) else None
            dropped = call is not None and self._drop_calls(call, is_changed)
            status: Status = "failed" if isinstance(error, Exception) else "interrupted"
            if not self._signals.was_repeated:
                with contextlib.suppress(RunError):  # the first failure is the one to report
                    if diverged:
                        self._check_best()
                    self._training.recorder.save(status, even_untrained=dropped)
            if dropped:
                message = f"{error}\nThat call is dropped from the run, with all later calls."
                raise EnvCallError(message, call) from None
            raise

    def _drop_calls(self, number: int, is_changed: bool) -> bool:
        """Drop a failed `call_envs` and all later ones, or every resume would fail on it.

        Returns False, and keeps them, if a resume has failed before its first save on a call that
        worked earlier, or under changed options.
        """
        calls, state = self._training.counters.requests.calls, self._training.state
        if not self._training.recorder.has_saved:
            reached = state.version - (state.staleness.max or 0) - 1
            if is_changed or any(x.number == number and x.version < reached for x in calls):
                return False
        calls[:] = [call for call in calls if call.number < number]
        return True

    def _train(self, launched: float) -> None:
        """Start the roles, run the learner's loop, and stop the roles again."""
        training = self._training
        first_version, needed_update = training.state.version, True
        self._roles = roles = Roles(training, self._engine, self._display, self._signals)
        with one_blas_thread(), contextlib.ExitStack() as stack:
            stack.callback(lambda: training.learner.close())  # the final plan makes a new learner
            if stack.enter_context(roles).start():
                with training.tracker.training(launched, roles.supervisor.first_seconds):
                    needed_update = not self._should_stop()
                    self._learn()
        if training.state.version == first_version:
            self._explain_no_update(needed_update)
        elif not training.state.gradient_steps:
            self._display.notice(
                "Warning: the run ended before its first gradient step, so it has learnt nothing. "
                f"Give it more steps, a --warmup below {training.plan.config.warmup:,} or a higher "
                "--replay-ratio."
            )

    def _explain_no_update(self, needed_update: bool) -> None:
        """Raise or warn because training has ended without an update, unless that was asked for."""
        training = self._training
        if self._signals.received():
            return
        if needed_update and (failure := self._roles.supervisor.first_failure):
            raise RunError(f"No update was made, because an actor failed:\n{failure}")
        was_trained = training.state.version > 0
        if needed_update or not (was_trained or self._stop_asked):
            policy = "is as it was" if was_trained or training.plan.config.init else "is untrained"
            self._display.notice(
                f"Warning: the run ended before it made an update, so its policy {policy}. "
                f"Its actors collected {training.counters.actors.usage.steps:,} steps. Unless they "
                "are stuck, give it more --seconds, or a smaller --batch-size."
            )

    def _check_best(self) -> None:
        """If an earlier version may be better than the last one, play both on new episodes."""
        training, counters = self._training, self._training.counters
        last = TrainedWeights(training.state.weights, training.state.env_steps)
        if challenger(counters) and not verdict_on(counters, last.env_steps):
            training.recorder.save("running")  # the check takes a while, and may be cut short
            check_best(training.plan, counters, last, self._display, self._signals.received)

    def _closing_lines(self) -> list[str]:
        """Warnings about what the run has learnt. A quiet run plays no episodes for them."""
        plan, counters, state = self._training.plan, self._training.counters, self._training.state
        if self._signals.received():
            return []
        lines = list(training_warnings(plan, counters, state))
        if self._display.shows_progress:
            lines += filter(None, [greedy_warning(plan, counters, state, self._signals.received)])
        return lines

    def _learn(self) -> None:
        """Run the learner's loop, with the hooks that follow each update."""
        training, roles, recorder = self._training, self._roles, self._training.recorder
        # Counters first: the later hooks write them down.
        hooks: list[Hook] = [
            training.tracker.add,
            recorder.add,
            roles.count_queue,
            roles.evaluator.after_update,
            *self._on_update_hooks(),
            recorder.log_if_due,
            recorder.save_if_due,
            self._call_back,
        ]
        published, previewed = (
            for_actors(training.plan, training.counters.pool, are_final=x) for x in (True, False)
        )
        learn(
            training.learner,
            training.with_replay(roles.client),
            hooks,
            training.stopwatch,
            should_continue=self._should_continue,
            publish=lambda weights: roles.client.publish(published(weights)),
            is_cancelled=self._signals.received,
            midway=lambda: roles.client.midway(previewed),
        )

    def _call_back(self, *_: object) -> None:
        """Give the user's `callback` each metrics row that it has not seen."""
        for row in self._training.recorder.new_rows():
            if self._callbacks.callback and self._callbacks.callback(msgspec.to_builtins(row)):
                self._ask_to_stop()

    def _ask_to_stop(self) -> None:
        self._stop_asked = True

    def _on_update_hooks(self) -> list[Hook]:
        """The hook that calls the user's `on_update`, if there is one."""
        if not (function := self._callbacks.on_update):
            return []
        requests = self._training.counters.requests
        handle = RunHandle(self._training.recorder, requests, stop=self._ask_to_stop)
        return [functools.partial(call_with, handle, function)]

    def _should_continue(self) -> bool:
        """Supervise the roles, at every turn of the loop. Returns False once a stop rule holds."""
        self._supervise()
        return not self._should_stop()

    def _should_stop(self) -> bool:
        return self._signals.received() or self._stop_asked or self._training.is_complete()

    def _supervise(self) -> None:
        """A few times a second: replace what has failed, and show progress."""
        now, training = time.perf_counter(), self._training
        is_due = self._roles.client.lost or now - self._supervised_at >= _SUPERVISE_SECONDS
        if not is_due or self._signals.received():
            return
        self._supervised_at = now
        self._roles.supervise()
        waited = training.tracker.seconds - training.counters.progress.train_seconds
        if waited > self._patience:
            self._patience = 4 * waited
            self._display.notice(
                f"No batch for {waited:.0f} s. A slow environment is waited for: an actor "
                f"is replaced only if one step takes {training.plan.config.hang_seconds:g} s."
            )
        self._display.show(lambda: training.recorder.summary("running"), training.share_used())
