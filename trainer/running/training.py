"""What a run trains and keeps in the driver: its learner, buffer, counters and recorder."""

import contextlib
from collections.abc import Callable

from msgspec.structs import replace

from ...learner.learner import LearnerState
from ...learner.loop import Stopwatch
from ...policy.weights import same_networks
from ...replay.buffer import ReplayBuffer
from ...replay.sources import BatchSource, ReplaySource
from ...replay.transitions import TransitionBuffer
from ..planning.memory import frames_each, replay_room
from ..planning.plan import Plan
from ..progress.counters import Counters
from ..storage.checkpoint import Checkpoint
from ..storage.replay_store import ReplayStore
from ..storage.writer import RunWriter
from .learning import new_learner
from .recorder import Recorder
from .tracker import Tracker


class Training:
    """The learner, buffer, tracker and recorder, made from a plan and any checkpoint."""

    def __init__(
        self,
        plan: Plan,
        folder: RunWriter,
        checkpoint: Checkpoint | None,
        notify: Callable[[str], None],
    ) -> None:
        self._folder, self._checkpoint, self._notify = folder, checkpoint, notify
        self._held = contextlib.ExitStack()
        self._buffer: ReplayBuffer | None = None
        self._build(plan, checkpoint.counters if checkpoint else Counters.first(plan.task))
        self.stopwatch = Stopwatch(self.counters.learner_time)

    @property
    def state(self) -> LearnerState:
        """The learner's state after its latest update."""
        return self.learner.state

    def replan(self, plan: Plan) -> None:
        """Replace a provisional plan by the final one, before any update. The counters stay."""
        self.close()
        self._build(plan, self.counters)

    def load_kernels(self) -> None:
        """Compile the kernels of an update, or load them from the cache."""
        self.learner.load_kernels()
        if isinstance(self._buffer, TransitionBuffer):
            self._buffer.load_kernels()

    def with_replay(self, source: BatchSource) -> BatchSource:
        """The source, behind the replay buffer if the algorithm has one."""
        if not (self._buffer and (replay := self.plan.algorithm.replay())):
            return source
        trained = self.state.env_steps - self.counters.resumes.emptied_at
        return ReplaySource(source, self._buffer, replay, trained, self.plan.config.seed)

    def steps_left(self) -> int | None:
        """The steps that the environments may still make. A compiled one finishes its batch."""
        steps = self.plan.config.steps
        return steps - self.state.env_steps if steps and not self.plan.task.compiled else None

    def share_used(self) -> float | None:
        """The share of its steps or of its time that the run has used, whichever is more."""
        config = self.plan.config
        used = (self.state.env_steps, config.steps), (self.tracker.seconds, config.seconds)
        return max((amount / limit for amount, limit in used if limit), default=None)

    def is_complete(self) -> bool:
        """Whether the run has used its steps or its time, or has reached a target that stops it."""
        stops_at_target = self.counters.resumes.stops_at(self.plan.config.target_return)
        return (self.share_used() or 0) >= 1 or (stops_at_target and self.tracker.at_target)

    def close(self) -> None:
        """End the learner's threads, and close the metrics file."""
        self._held.close()

    def _build(self, plan: Plan, counters: Counters) -> None:
        """Make the learner, any buffer, the tracker and the recorder for this plan."""
        # A run that ended in its first steps has learnt nothing, and may yet change its algorithm.
        saved = self._checkpoint
        saved = saved if saved and same_networks(saved.policy.networks, plan.networks) else None
        learner = new_learner(plan, saved.learner if saved else None)
        self.plan, self.learner = plan, self._held.enter_context(contextlib.closing(learner))
        self.counters = counters
        if not saved:  # the final plan may have another network
            counters.progress.start(learner.state.weights, plan.environments)
        counters.resumes.adds_copies = bool(plan.adding)
        counters.resumes.asked = plan.asked
        pace = plan.fit.pace
        is_settled = pace and not (pace.limit or plan.adding)
        counters.actors.pace = replace(pace, limit="allowed") if pace and is_settled else pace
        self.tracker, store = Tracker(plan, learner, counters), self._make_buffer()
        folder, resumed = self._folder, self._checkpoint
        recorder = Recorder(plan, folder, learner, self.tracker, store, resumed, self._notify)
        self.recorder = self._held.enter_context(contextlib.closing(recorder))

    def _make_buffer(self) -> ReplayStore | None:
        """Make any replay buffer. If it outlives a resume, load it and return its store."""
        plan, sizes, self._buffer = self.plan, self.plan.rollouts.sizes, None
        room = replay_room(plan.config, plan.rollouts, plan.schedule)
        if sizes.linked:
            stacking, frames = plan.rollouts.stacking, frames_each(plan.task)
            self._buffer = TransitionBuffer(sizes, stacking, *room, frames)
        elif plan.algorithm.replay():
            self._buffer = ReplayBuffer(sizes, *room)
        # Stretches are soon replaced. They are worth their files only where a resume is exact.
        if not (self._buffer and (sizes.linked or plan.schedule.barrier)):
            return None
        store = ReplayStore(self._folder, self._buffer)
        store.load(self._checkpoint.replay if self._checkpoint else (), self._notify)
        return store
