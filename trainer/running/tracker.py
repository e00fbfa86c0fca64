"""Follows a run's progress: its time, its returns, its best policy and the fate of its samples."""

import contextlib
import time
from collections.abc import Iterator

import msgspec
import numpy as np

from ...learner.learner import Learner, LearnerState
from ...replay.queue import QueueCounts
from ...replay.sources import Batch
from ...replay.trajectory import RETURN
from ..diagnostics.forecast import Costs, LocalKernels, Saturation, forecast
from ..diagnostics.machine import Load, LoadMeter, jobs
from ..planning.plan import Plan
from ..progress.counters import Counters, SampleCounts
from ..progress.peak import PeakFinder
from ..progress.records import Figures
from ..progress.returns import Episodes, Returns

_LENGTH_EPISODES = 20  # the fewest whose mean length counts


class Tracker:
    """Keeps `counters.progress` up to date, and only reads the other counters."""

    def __init__(self, plan: Plan, learner: Learner, counters: Counters) -> None:
        self._plan, self._learner, self.counters = plan, learner, counters
        self._progress = progress = counters.progress
        self._keys, self._target = [key.name for key in plan.task.info], plan.target
        target = self._target.value if self._target else None
        if progress.target != target:  # reaching another target says nothing of this one
            progress.target = target
            progress.steps_to_target = progress.seconds_to_target = None
        state = learner.state
        self._peaks = PeakFinder(plan.objective, state.weights, state.env_steps)
        self.at_target, self.diverged = self._is_at_target(), False  # as of the last update
        self.load: Load | None = None
        self.startup_seconds, self._origin = 0.0, time.perf_counter()
        self._before = progress.samples
        self.count(QueueCounts(), held=0, depth=0)
        self.depth_at_update = 0  # of the queue, when the learner came for its batch

    @contextlib.contextmanager
    def training(self, launched: float, first_seconds: float) -> Iterator[None]:
        """Count the time inside this as training time, after `first_seconds` of any first steps."""
        self.startup_seconds, meter = time.perf_counter() - launched - first_seconds, LoadMeter()
        progress, began = self._progress, time.perf_counter()
        self._origin = began - progress.train_seconds - first_seconds
        progress.jobs = max(progress.jobs, jobs())
        yield
        progress.stopped_seconds = max(progress.stopped_seconds, self.seconds)
        self.load, watched = meter.read(), time.perf_counter() - began
        progress.watched_seconds += watched
        progress.taken_seconds += watched * self.load.others

    @property
    def environments(self) -> int:
        """How many copies of the environment are training now."""
        pace = self.counters.actors.pace
        return pace.copies if pace and pace.is_overlapped else self._plan.environments

    @property
    def seconds(self) -> float:
        """Training time up to now."""
        return time.perf_counter() - self._origin

    def add(self, state: LearnerState, batch: Batch) -> None:
        """Take in the batch of the update that has just ended."""
        progress = self._progress
        progress.train_seconds = self.seconds
        progress.snapshots.update(batch.snapshots)
        progress.window.least = max(progress.window.least, self.environments)
        if len(batch.episodes):
            progress.episodes += len(batch.episodes)
            if (explored := np.isnan(batch.episodes[:, RETURN])).any():
                batch = batch._replace(episodes=batch.episodes[~explored])
        if len(batch.episodes):
            agents = self._plan.task.agents
            progress.window.add(Episodes.of(batch.episodes, self._keys, state.env_steps, agents))
            self.at_target = self._is_at_target()
            if progress.window.number >= _LENGTH_EPISODES:
                latest = Returns(progress.window.batches)
                progress.longest = max(progress.longest, latest.mean_length or 0)
                if progress.lowest is None or (latest.mean_return or 0) < progress.lowest:
                    progress.lowest = latest.mean_return
        progress.has_rare_rewards = any(x.scales and x.scales.are_rare for x in state.policies)
        if self._plan.objective.training_counts:
            peak, window = progress.peak, progress.window
            progress.peak = self._peaks.after(peak, window, batch, state, self.environments)
        if self.at_target and progress.steps_to_target is None:
            progress.steps_to_target = state.env_steps
            progress.seconds_to_target = progress.train_seconds

    def count(self, counts: QueueCounts, held: int, depth: int) -> None:
        """Take in the queue's counts, and the steps that the learner holds untrained."""
        before = self._before
        self._progress.samples = SampleCounts(
            sent=before.sent + counts.sent,
            trained=self._learner.state.env_steps,
            dropped=before.dropped + counts.dropped,
            unconsumed=counts.queued + held,
            # What was queued at the checkpoint went with its process.
            lost=before.lost + before.unconsumed + counts.lost,
        )
        self._progress.max_depth = max(self._progress.max_depth, counts.max_depth)
        self.depth, self._queue_seconds = depth, counts.cpu_seconds

    def returns(self) -> Returns:
        """The returns of the latest training episodes."""
        return self._progress.window.recent(self.environments)

    def figures(self) -> Figures:
        """The present figures that a metrics row and the summary share."""
        counters, progress, state = self.counters, self._progress, self._learner.state
        returns, usage = self.returns(), counters.actors.usage
        task = self._plan.task
        beneath = None if task.game else returns.task_return  # a game's is not known
        return Figures(
            simulated=self._plan.config.simulated(),
            env_steps=state.env_steps,
            updates=state.version,
            gradient_steps=state.gradient_steps,
            episodes=progress.episodes,
            train_seconds=progress.train_seconds,
            recent_episodes=returns.number,
            mean_return=returns.mean_return,
            task_return=beneath if task.has_wrappers else returns.mean_return,
            mean_length=returns.mean_length,
            agents={**returns.agents},
            info={**returns.info},
            logged={**counters.requests.logged},
            steps_to_target=progress.steps_to_target,
            seconds_to_target=progress.seconds_to_target,
            last_eval=counters.evaluations.last,
            actor_restarts=sum(counters.actors.restarts.values()) + usage.restarts,
            # The actors are asked only a few times a second, but all that they sent was collected.
            collected_steps=max(usage.steps, progress.samples.sent),
            time={
                "actors": usage.seconds(),
                "learner": msgspec.structs.asdict(counters.learner_time),
            },
        )

    def saturation(self) -> Saturation | None:
        """The forecast of what limits the run's speed. None until training has ended."""
        counters, config, steps = self.counters, self._plan.config, self._learner.state.env_steps
        if not (self.load and steps > self._before.trained and counters.actors.usage.steps):
            return None
        queue = self._queue_seconds / (steps - self._before.trained)
        local = LocalKernels()
        if config.engine == "embedded":
            local = LocalKernels(self._plan.task.compiled is not None, self._learner.threads)
        costs = Costs.of(counters.actors.usage, counters.learner_time, steps, queue, local)
        return forecast(costs, config, self.load, steps / self._progress.train_seconds)

    def _is_at_target(self) -> bool:
        target, window = self._target, self._progress.window
        return target is not None and window.solves(target, self.environments)
