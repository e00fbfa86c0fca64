"""One run: start the roles, learn until a stop rule holds, and leave everything in order."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any

import msgspec

from ...actors import collector
from ...core.errors import DivergedError, InputError, RunError
from ...kernels.precompiling import precompile
from ...kernels.threads import one_blas_thread
from ...learner.loop import Hook, Stopwatch, learn
from ...replay.buffer import ReplayBuffer
from ...replay.roles import EnvCallError
from ...replay.sources import BatchSource, ReplaySource
from ...replay.transitions import TransitionBuffer
from ..diagnostics.machine import cores
from ..display import Display
from ..engines.base import Engine
from ..options.files import to_toml
from ..planning.memory import frames_each, replay_room
from ..planning.plan import Plan
from ..playing.best_check import check_best
from ..playing.periodic_evaluation import PeriodicEvaluator
from ..progress.best import Version, challenger, verdict_on
from ..progress.counters import Counters
from ..progress.records import Status, Summary
from ..storage.folder import Checkpoint, RunFolder
from ..storage.logs import mirroring
from ..storage.replay_store import ReplayStore
from ..supervision.actor_handle import ActorSpec
from ..supervision.compiling import announcing
from ..supervision.services import Services
from ..supervision.signals import Interrupted, Signals
from ..supervision.supervisor import Supervisor
from .handle import OnUpdate, RunHandle, call_with
from .learning import for_actors, new_learner
from .recorder import Recorder
from .resuming import at_target, used_up
from .tracker import Tracker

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
_SLOW_SECONDS, _SLOW_START_SECONDS = 5.0, 10.0


@dataclasses.dataclass
class Run:
    """The driver. It puts the roles together, runs the learner's loop and supervises the rest."""

    _plan: Plan
    _engine: Engine
    _folder: RunFolder
    _display: Display
    _signals: Signals
    _callbacks: Callbacks

    def __post_init__(self) -> None:
        self._config, self._stop_asked = self._plan.config, False
        self._supervised, self._patience = 0.0, _SLOW_SECONDS
        self._buffer: ReplayBuffer | None = None

    def execute(self, checkpoint: Checkpoint | None, launched: float) -> Summary:
        """Train, save and return the summary. A signal raises `Interrupted` after the save."""
        self._folder.write(self._folder.config_file, to_toml(self._config))
        self._display.remark(self._plan.description())
        for warning in self._plan.warnings:
            self._display.notice(warning)
        with contextlib.ExitStack() as stack:
            with one_blas_thread():
                self._restore(checkpoint, stack)
            recorder = self._recorder
            stack.callback(self._display.close)
            stack.enter_context(mirroring(self._folder, self._config, self._display.notice))
            recorder.save("running")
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
                self._tracker.diverged = isinstance(error, DivergedError)
                if isinstance(error, EnvCallError):  # or a resume would fail on it, or on its like
                    calls = self._counters.requests.calls
                    calls[:] = [call for call in calls if call.number < error.args[1]]
                if not self._signals.insisted:
                    with contextlib.suppress(RunError):  # the first failure is the one to report
                        if self._tracker.diverged:
                            self._check_best()
                        recorder.save("failed" if isinstance(error, Exception) else "interrupted")
                raise
            status: Status = "interrupted" if self._signals.number else "finished"
            recorder.save(status)
            self._call_back()
        summary = recorder.summary(status)
        number = self._signals.number  # a pipe that closes from here on has stopped nothing
        self._display.end(summary)
        if number:
            raise Interrupted(number, summary)
        return summary

    def _train(self, launched: float) -> None:
        first = self._learner.state.weights.version
        with one_blas_thread(), contextlib.closing(self._learner), contextlib.ExitStack() as roles:
            self._start(roles)
            with self._tracker.training(launched):
                needed = not self._finished()
                self._learn()
        state = self._learner.state
        if state.weights.version > first and not self._tracker.figures().gradient_steps:
            self._display.notice(
                "Warning: the run ended before its first gradient step, so it has learnt nothing. "
                f"Give it more steps, a --warmup below {self._config.warmup:,} or a higher "
                "--replay-ratio."
            )
        if state.weights.version > first or self._signals.received():
            return
        if needed and (failure := self._supervisor.first_failure):
            raise RunError(f"No update was made, because an actor failed:\n{failure}")
        if needed or not (first or self._stop_asked):
            policy = "is as it was" if first or self._config.init else "is untrained"
            self._display.notice(
                f"Warning: the run ended before it made an update, so its policy {policy}. "
                f"Its actors collected {self._counters.actors.usage.steps:,} steps. Unless they "
                "are stuck, give it more --seconds, or a smaller --batch-size."
            )

    def _check_best(self) -> None:
        state = self._learner.state
        if challenger(self._counters) and not verdict_on(self._counters, state.env_steps):
            self._recorder.save("running")  # the check takes a while, and may be cut short
            last = Version(state.weights, state.env_steps)
            check_best(self._plan, self._counters, last, self._display, self._signals.received)

    def _learn(self) -> None:
        plan, recorder, services = self._plan, self._recorder, self._services
        source: BatchSource = services
        if self._buffer and (replay := plan.algorithm.replay()):
            trained = self._learner.state.env_steps - self._counters.resumes.emptied_at
            source = ReplaySource(source, self._buffer, replay, trained, plan.config.seed)
        # Counters first: the later hooks write them down.
        hooks: list[Hook] = [
            self._tracker.add,
            recorder.add,
            self._count_queue,
            self._evaluator.after_update,
            *self._on_update(),
            recorder.log_if_due,
            recorder.save_if_due,
            self._call_back,
        ]
        published = for_actors(plan, self._counters.pool)
        learn(
            self._learner,
            source,
            hooks,
            self._stopwatch,
            go_on=self._supervise_and_go_on,
            publish=lambda weights: services.publish(published(weights)),
            called_off=self._signals.received,
        )

    def _count_queue(self, *_: object) -> None:
        queue = self._services.source
        self._tracker.count(queue.counts, queue.held_steps, queue.depth)
        self._tracker.depth_at_update = queue.depth

    def _restore(self, checkpoint: Checkpoint | None, stack: contextlib.ExitStack) -> None:
        """Make the learner and the recorder, as the checkpoint has them or new."""
        plan, config, task = self._plan, self._config, self._plan.task
        learner, sizes = new_learner(plan, resumed=bool(checkpoint)), plan.rollouts.sizes
        self._learner = stack.enter_context(contextlib.closing(learner))
        if checkpoint:
            learner.restore(checkpoint.learner)
            counters = checkpoint.counters
        else:
            counters = Counters.first(learner.state.weights, plan.environments, task.fingerprint)
        self._counters, self._stopwatch = counters, Stopwatch(counters.learner_time)
        self._tracker, store = Tracker(plan, learner, counters), None
        room = replay_room(config, plan.rollouts, plan.schedule)
        if sizes.linked:
            self._buffer = TransitionBuffer(sizes, plan.rollouts.stacking, *room, frames_each(task))
            store = ReplayStore(self._folder, self._buffer)
            store.load(checkpoint.replay if checkpoint else (), self._display.notice)
        elif plan.algorithm.replay():
            self._buffer = ReplayBuffer(sizes, *room)
        recorder = Recorder(plan, self._folder, learner, self._tracker, store)
        self._recorder = stack.enter_context(contextlib.closing(recorder))

    def _start(self, roles: contextlib.ExitStack) -> None:
        """Bring the roles up. `roles` takes them down again, in reverse order."""
        plan, config, counters = self._plan, self._config, self._counters
        engine, weights, notify = self._engine, self._learner.state.weights, self._display.notice
        with announcing(self._display.remark, self._signals):
            precompile(self._load_kernels, cores())
            collector.load_kernels(plan.rollouts)  # once here, not in every child at once
            after_actors = plan.evaluated.numbered_from(plan.environments)
            self._evaluator = evaluator = PeriodicEvaluator(
                config,
                plan.objective,
                after_actors,
                plan.policy(weights),
                counters.evaluations,
                notify,
            )
            roles.callback(evaluator.close)
            roles.push(self._last_evaluation)
            evaluator.start()

            waited, calls = self._stopwatch.waited, counters.requests.calls
            self._services = services = Services(
                engine, plan.queue, plan.memory, weights.version, waited, self._signals, calls
            )
            roles.callback(services.release)
            services.open(plan.schedule)
            limits = config.actor_cpus, plan.memory.actor, config.hang_seconds
            spec = ActorSpec(plan.rollouts, plan.delay, *limits)
            self._supervisor = supervisor = Supervisor(
                config, spec, engine, services, counters.actors, counters.progress, notify
            )
            roles.callback(self._stop_actors)
            supervisor.start()
            self._load_learners_kernels()

        notice_at = time.monotonic() + _SLOW_START_SECONDS
        while not (self._signals.received() or (supervisor.ready and evaluator.ready())):
            time.sleep(0.01)
            supervisor.supervise()
            if time.monotonic() > notice_at:
                notice_at = math.inf
                notify(f"Waiting for the {'evaluator' if supervisor.ready else 'actors'} to start.")

    def _load_kernels(self) -> None:
        collector.load_kernels(self._plan.rollouts)
        self._load_learners_kernels()

    def _load_learners_kernels(self) -> None:
        self._learner.load_kernels()
        if isinstance(self._buffer, TransitionBuffer):
            self._buffer.load_kernels()

    def _stop_actors(self) -> None:
        def save_meanwhile() -> None:
            self._display.remark("Waiting for the environments to close.")
            with contextlib.suppress(RunError):  # the last save will report it
                self._recorder.save("running")

        self._supervisor.stop()
        counts = self._services.close()
        self._tracker.count(counts, self._services.source.held_steps, counts.depth)
        self._supervisor.close(if_slow=save_meanwhile)

    def _last_evaluation(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self._evaluator.finish(self._learner.state, self._signals.received)

    def _call_back(self, *_: object) -> None:
        for row in self._recorder.new_rows():
            if self._callbacks.callback and self._callbacks.callback(msgspec.to_builtins(row)):
                self._ask_to_stop()

    def _ask_to_stop(self) -> None:
        self._stop_asked = True

    def _on_update(self) -> list[Hook]:
        if not (function := self._callbacks.on_update):
            return []
        handle = RunHandle(self._recorder, self._counters.requests, self._ask_to_stop)
        return [functools.partial(call_with, handle, function)]

    def _supervise_and_go_on(self) -> bool:
        """Called at every turn of the loop. False once a stop rule holds."""
        self._supervise()
        return not self._finished()

    def _finished(self) -> bool:
        return (
            self._signals.received()
            or self._stop_asked
            or (self._share_used() or 0) >= 1
            or self._stops_at_target()
        )

    def _stops_at_target(self) -> bool:
        stops = self._config.target_return is not None and not self._counters.resumes.past_target
        return stops and self._tracker.at_target

    def _share_used(self) -> float | None:
        """The share of its steps or of its time that the run has used, whichever is more."""
        used = (
            (self._learner.state.env_steps, self._config.steps),
            (self._tracker.seconds, self._config.seconds),
        )
        return max((amount / limit for amount, limit in used if limit), default=None)

    def _supervise(self) -> None:
        """A few times a second: replace what has failed, and show progress."""
        now, recorder = time.perf_counter(), self._recorder
        due = self._services.lost or now - self._supervised >= _SUPERVISE_SECONDS
        if not due or self._signals.received():
            return
        self._supervised = now
        self._supervisor.supervise()
        if (
            waited := self._tracker.seconds - self._counters.progress.train_seconds
        ) > self._patience:
            self._patience = 4 * waited
            self._display.notice(
                f"No batch for {waited:.0f} s. A slow environment is waited for: an actor "
                f"is replaced only if one step takes {self._config.hang_seconds:g} s."
            )
        self._display.show(lambda: recorder.summary("running"), self._share_used())
