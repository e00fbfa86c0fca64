"""One run: start the roles, learn until a stop rule holds, and leave everything in order."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from ...actors import collector
from ...actors.envs.pace import Pace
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
from ..planning.memory import frames_each, replay_room
from ..planning.plan import Plan
from ..playing.best_check import check_best
from ..playing.periodic_evaluation import PeriodicEvaluator
from ..progress.best import Version, challenger, verdict_on
from ..progress.counters import Counters
from ..progress.records import Status, Summary
from ..storage.folder import RunFolder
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
from .resuming import Resumed, at_target, used_up
from .sizing import first_steps_of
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
        self._held, self._is_mirrored = contextlib.ExitStack(), False
        self._told_limit: object = None

    def execute(self, resumed: Resumed | None, launched: float) -> Summary:
        """Train, save and return the summary. A signal raises `Interrupted` after the save."""
        self._checkpoint = checkpoint = resumed.checkpoint if resumed else None
        is_changed = bool(resumed and resumed.is_changed)
        if not self._plan.sizer:
            self._display.remark(self._plan.description())
        for warning in self._plan.warnings:
            self._display.notice(warning)
        with self._held:
            with one_blas_thread():
                self._equip()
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
        summary = self._recorder.summary(status)
        number = self._signals.number  # a pipe that closes from here on has stopped nothing
        self._display.end(summary)
        if number:
            raise Interrupted(number, summary)
        return summary

    def _save(self, status: Status, even_untrained: bool = False) -> None:
        self._recorder.save(status, even_untrained)
        self._mirror()

    def _mirror(self, *_: object) -> None:
        """Start the copies of the metrics, which are written anew, once the run has been saved."""
        if self._recorder.has_saved and not self._is_mirrored:
            self._is_mirrored = True
            self._held.enter_context(mirroring(self._folder, self._config, self._display.notice))

    def _save_after(self, error: BaseException, is_changed: bool) -> None:
        self._tracker.diverged = isinstance(error, DivergedError)
        drops_calls = isinstance(error, EnvCallError) and self._drop_calls(error, is_changed)
        if not self._signals.insisted:
            with contextlib.suppress(RunError):  # the first failure is the one to report
                if self._tracker.diverged:
                    self._check_best()
                self._save("failed" if isinstance(error, Exception) else "interrupted", drops_calls)

    def _drop_calls(self, error: EnvCallError, is_changed: bool) -> bool:
        """Drop a call that has failed, and all later ones, or every resume would fail on it.

        One that earlier steps have had stays, if a resume has only failed to repeat it.
        """
        calls, state, number = self._counters.requests.calls, self._learner.state, error.args[1]
        if not self._recorder.has_saved:
            reached = state.weights.version - (state.staleness.max or 0) - 1
            if is_changed or any(x.number == number and x.version < reached for x in calls):
                return False
        calls[:] = [call for call in calls if call.number < number]
        what, _, cause = str(error).partition(": ")
        error.args = f"{what}, and is dropped from the run with all later calls: {cause}", number
        return True

    def _train(self, launched: float) -> None:
        first, needed = self._learner.state.weights.version, True
        with one_blas_thread(), contextlib.ExitStack() as roles:
            roles.callback(lambda: self._learner.close())
            if self._start(roles):
                with self._tracker.training(launched, self._supervisor.first_seconds):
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
            self._mirror,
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

    def _equip(self, counters: Counters | None = None) -> None:
        """Make the plan's learner, buffer and recorder, as the checkpoint has them or new."""
        plan, config, task, checkpoint = self._plan, self._config, self._plan.task, self._checkpoint
        learner, sizes = new_learner(plan, resumed=bool(checkpoint)), plan.rollouts.sizes
        self._learner = self._held.enter_context(contextlib.closing(learner))
        if checkpoint:
            learner.restore(checkpoint.learner)
            counters = checkpoint.counters
        else:
            new = Counters.first(learner.state.weights, plan.environments, task)
            counters = counters or new  # the roles may hold them already
            counters.progress.window, counters.progress.milestones = (
                new.progress.window,
                new.progress.milestones,
            )
        counters.resumes.adds_copies = bool(plan.adding)
        counters.resumes.shortens_unroll = bool(plan.adding and plan.adding.shortens_unroll)
        pace = plan.fit.pace
        counters.actors.pace = pace and replace(
            pace, limit=pace.limit or (None if plan.adding else "allowed")
        )
        self._counters, self._stopwatch = counters, Stopwatch(counters.learner_time)
        self._tracker, store, self._buffer = Tracker(plan, learner, counters), None, None
        room = replay_room(config, plan.rollouts, plan.schedule)
        if sizes.linked:
            self._buffer = TransitionBuffer(sizes, plan.rollouts.stacking, *room, frames_each(task))
            store = ReplayStore(self._folder, self._buffer)
            store.load(checkpoint.replay if checkpoint else (), self._display.notice)
        elif plan.algorithm.replay():
            self._buffer = ReplayBuffer(sizes, *room)
        recorder = Recorder(plan, self._folder, learner, self._tracker, store, checkpoint)
        self._recorder = self._held.enter_context(contextlib.closing(recorder))

    def _start(self, roles: contextlib.ExitStack) -> bool:
        """Bring the roles up, unless the run ends first. `roles` takes them down again."""
        plan, counters, weights = self._plan, self._counters, self._learner.state.weights
        evaluating = roles.enter_context(contextlib.ExitStack())  # it ends after the actors
        spec, first_steps = self._actor_spec(), None
        with announcing(self._display.remark, self._signals):
            precompile(self._load_kernels, cores())
            collector.load_kernels(plan.rollouts)  # once here, not in every child at once
            if plan.sizer:
                rollouts, first_steps = first_steps_of(plan, weights)
                spec = spec._replace(rollouts=rollouts)
            else:
                self._start_evaluator(evaluating)
            self._services = services = Services(
                engine=self._engine,
                rules=plan.queue,
                memory=plan.memory,
                version=weights.version,
                waited=lambda seconds: self._stopwatch.waited(seconds),
                signals=self._signals,
                calls=counters.requests.calls,
                steps_left=self._steps_left,
            )
            roles.callback(services.release)
            services.open(plan.schedule)
            history = counters.actors, counters.progress
            self._supervisor = supervisor = Supervisor(
                self._config,
                spec,
                self._engine,
                services,
                *history,
                self._display.notice,
                first_steps,
            )
            roles.callback(self._stop_actors)
            supervisor.start()
            self._load_learners_kernels()
        if plan.sizer:
            self._wait_for(lambda: supervisor.first_pace or supervisor.is_stepping)
            deadline = time.monotonic() + (self._config.seconds or math.inf)
            self._wait_for(lambda: supervisor.first_pace or time.monotonic() > deadline)
            if self._signals.received() or not supervisor.first_pace:
                return False
            self._resize(supervisor.first_pace)
            self._start_evaluator(evaluating)
        self._wait_for(lambda: supervisor.ready and self._evaluator.ready())
        return True

    def _resize(self, pace: Pace) -> None:
        """Put the final plan in place of the provisional one. The first copy lives on."""
        self._plan = plan = self._plan.at_pace(pace)
        self._config, services = plan.config, self._services
        self._display.remark(plan.description())
        self._learner.close()
        self._equip(self._counters)
        with announcing(self._display.remark, self._signals):
            precompile(self._load_kernels, cores())
            collector.load_kernels(plan.rollouts)
            services.rules, services.memory = plan.queue, plan.memory
            services.open(plan.schedule)
            self._supervisor.resize(plan.config, self._actor_spec())
            self._load_learners_kernels()
        self._save("running")

    def _actor_spec(self) -> ActorSpec:
        plan, config = self._plan, self._config
        return ActorSpec(
            plan.rollouts, plan.delay, config.actor_cpus, plan.memory.actor, config.hang_seconds
        )

    def _steps_left(self) -> int | None:
        """What the environments may still be asked for. A compiled one finishes its batch."""
        if not self._config.steps or self._plan.task.compiled:
            return None
        return self._config.steps - self._learner.state.env_steps

    def _start_evaluator(self, stack: contextlib.ExitStack) -> None:
        plan = self._plan
        self._evaluator = PeriodicEvaluator(
            plan.config,
            plan.objective,
            plan.evaluated.numbered_from(plan.environments),
            plan.policy(self._learner.state.weights),
            self._counters.evaluations,
            self._display.notice,
        )
        stack.callback(self._evaluator.close)
        stack.push(self._last_evaluation)
        self._evaluator.start()

    def _wait_for(self, is_done: Callable[[], object]) -> None:
        notice_at, supervisor = time.monotonic() + _SLOW_START_SECONDS, self._supervisor
        while not (self._signals.received() or is_done()):
            time.sleep(0.01)
            supervisor.supervise()
            if time.monotonic() > notice_at:
                notice_at, who = math.inf, "evaluator" if supervisor.ready else "actors"
                self._display.notice(f"Waiting for the {who} to start.")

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

    def _tell_limit(self) -> None:
        """Say once why no more copies are added. The user may be able to lift some limits."""
        pace = self._counters.actors.pace
        if pace and pace.is_overlapped and pace.limit and not self._told_limit:
            self._told_limit, display = pace.limit, self._display
            tell = (
                display.notice if pace.limit in ("failure", "files", "memory") else display.remark
            )
            tell(f"{pace.cost_words()}, so {pace.copies_words().rstrip('.')}.")

    def _supervise(self) -> None:
        """A few times a second: replace what has failed, and show progress."""
        now, recorder = time.perf_counter(), self._recorder
        due = self._services.lost or now - self._supervised >= _SUPERVISE_SECONDS
        if not due or self._signals.received():
            return
        self._supervised = now
        self._supervisor.supervise()
        self._tell_limit()
        if (
            waited := self._tracker.seconds - self._counters.progress.train_seconds
        ) > self._patience:
            self._patience = 4 * waited
            self._display.notice(
                f"No batch for {waited:.0f} s. A slow environment is waited for: an actor "
                f"is replaced only if one step takes {self._config.hang_seconds:g} s."
            )
        self._display.show(lambda: recorder.summary("running"), self._share_used())
