"""Brings up the parameter server, the queue, the actors and the evaluator, and takes them down."""

import contextlib
import math
import time
from collections.abc import Callable

from ...actors import collector
from ...actors.envs.pace import Pace
from ...core.errors import RunError
from ...kernels.precompiling import precompile
from ...learner.client import Client
from ..diagnostics.machine import cores
from ..display import Display
from ..engines.base import Engine
from ..playing.periodic_evaluation import PeriodicEvaluator
from ..supervision.actor_handle import ActorSpec
from ..supervision.compiling import announcing
from ..supervision.services import Services
from ..supervision.signals import Signals
from ..supervision.supervisor import Supervisor
from .sizing import first_steps_of
from .training import Training

_SLOW_START_SECONDS = 10.0


class Roles(contextlib.ExitStack):
    """A run's roles, as a context. Leaving it stops the actors, then scores the last version."""

    services: Services
    supervisor: Supervisor
    evaluator: PeriodicEvaluator

    def __init__(
        self, training: Training, engine: Engine, display: Display, signals: Signals
    ) -> None:
        super().__init__()
        self._training, self._engine = training, engine
        self._display, self._signals = display, signals
        self._evaluating = self.enter_context(contextlib.ExitStack())
        self._has_reported_limit = False
        calls = training.counters.requests.calls
        self.client = Client(engine, training.state.version, calls)

    def start(self) -> bool:
        """Start all roles, under the final plan. False if the run has ended before it had one."""
        training, plan = self._training, self._training.plan
        spec, first_steps, counters = self._actor_spec(), None, training.counters
        with announcing(self._display.remark, self._signals):
            self._compile()
            if plan.sizer:
                rollouts, first_steps = first_steps_of(plan, training.state.weights)
                spec = spec._replace(rollouts=rollouts)
            else:
                self._start_evaluator()
            self.services = Services(
                engine=self._engine,
                plan=plan,
                client=self.client,
                signals=self._signals,
                waited=training.stopwatch.waited,
                steps_left=training.steps_left,
            )
            self.callback(self.services.release)
            self.services.open(plan.schedule)
            self.supervisor = Supervisor(
                config=plan.config,
                spec=spec,
                engine=self._engine,
                services=self.services,
                history=counters.actors,
                progress=counters.progress,
                notify=self._display.notice,
                first_steps=first_steps,
            )
            self.callback(self._stop_actors)
            self.supervisor.start()
            training.load_kernels()
        if plan.sizer:
            if not (pace := self._first_pace()):
                return False
            self._resize(pace)
            self._start_evaluator()
        self._wait_for(lambda: self.supervisor.ready and self.evaluator.ready())
        return True

    def supervise(self) -> None:
        """Replace what has failed, and say once why no more copies are added."""
        self.supervisor.supervise()
        self._report_limit()

    def count_queue(self, *_: object) -> None:
        """After an update: pass the queue's counts on to the tracker."""
        queue, tracker = self.client.source, self._training.tracker
        tracker.count(queue.counts, queue.held_steps, queue.depth)
        tracker.depth_at_update = queue.depth

    def _first_pace(self) -> Pace | None:
        """Wait for the pace of the first steps. None after a signal, or if the run's time is up."""
        supervisor, last = self.supervisor, time.monotonic()
        seconds_left = self._training.plan.config.seconds or math.inf

        def is_over() -> bool:
            nonlocal last, seconds_left
            before, last = last, time.monotonic()
            seconds_left -= last - before if supervisor.is_stepping else 0
            return bool(supervisor.first_pace) or seconds_left < 0

        self._wait_for(is_over)
        return None if self._signals.received() else supervisor.first_pace

    def _resize(self, pace: Pace) -> None:
        """Put the final plan in place of the provisional one. The first copy lives on."""
        training, services = self._training, self.services
        training.replan(plan := training.plan.at_pace(pace))
        self._display.remark(plan.description())
        with announcing(self._display.remark, self._signals):
            self._compile()
            services.plan = plan
            services.open(plan.schedule)
            self.supervisor.resize(plan.config, self._actor_spec())
            training.load_kernels()
        training.recorder.save("running")

    def _compile(self) -> None:
        """Compile the kernels of the actors and the learner, or load them from the cache."""
        rollouts = self._training.plan.rollouts

        def load_all() -> None:
            collector.load_kernels(rollouts)
            self._training.load_kernels()

        precompile(load_all, cores())
        collector.load_kernels(rollouts)  # once here, not in every child at once

    def _actor_spec(self) -> ActorSpec:
        plan, config = self._training.plan, self._training.plan.config
        return ActorSpec(
            rollouts=plan.rollouts,
            delay=plan.delay,
            cpus=config.actor_cpus,
            megabytes=plan.memory.actor,
            hang_seconds=config.hang_seconds,
        )

    def _start_evaluator(self) -> None:
        training, plan = self._training, self._training.plan
        self.evaluator = PeriodicEvaluator(
            plan.config,
            plan.objective,
            plan.evaluated.numbered_from(plan.environments),
            plan.policy(training.state.weights),
            training.counters.evaluations,
            self._display.notice,
        )
        self._evaluating.callback(self.evaluator.close)
        self._evaluating.push(self._last_evaluation)
        self.evaluator.start()

    def _wait_for(self, is_done: Callable[[], object]) -> None:
        """Supervise the actors until `is_done` or a signal. Tell the user if that takes long."""
        notice_at = time.monotonic() + _SLOW_START_SECONDS
        while not (self._signals.received() or is_done()):
            time.sleep(0.002)
            self.supervisor.supervise()
            if time.monotonic() > notice_at:
                notice_at, who = math.inf, "evaluator" if self.supervisor.ready else "actors"
                self._display.notice(f"Waiting for the {who} to start.")

    def _report_limit(self) -> None:
        """Say, once, what keeps the run from adding more copies of its environment."""
        pace, display = self._training.counters.actors.pace, self._display
        if pace and pace.is_overlapped and pace.limit and not self._has_reported_limit:
            self._has_reported_limit = True
            can_be_lifted = pace.limit in ("failure", "files", "memory")
            show = display.notice if can_be_lifted else display.remark
            show(f"{pace.cost_words()}, so {pace.copies_words().rstrip('.')}.")

    def _stop_actors(self) -> None:
        """Stop the actors and take the queue's last counts. Save meanwhile if they close slowly."""

        def save_meanwhile() -> None:
            self._display.remark("Waiting for the environments to close.")
            with contextlib.suppress(RunError):  # the last save will report it
                self._training.recorder.save("running")

        self.supervisor.stop()
        counts = self.client.close()
        self._training.tracker.count(counts, self.client.source.held_steps, counts.depth)
        self.supervisor.close(if_slow=save_meanwhile)
        self._report_limit()

    def _last_evaluation(self, failure: type[BaseException] | None, *_: object) -> None:
        """On leaving: have the evaluator score the last version, unless the run has failed."""
        if failure is None:
            self.evaluator.finish(self._training.state, self._signals.received)
