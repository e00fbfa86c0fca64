"""Follows a run's progress, and writes it down as metrics rows, summaries and checkpoints."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from msgspec import to_builtins

from ...learner.learner import Learner, LearnerState
from ...learner.staleness import Staleness, count_batch
from ...policy.stored import StoredPolicy
from ...replay.queue import QueueCounts
from ...replay.sources import Batch
from ..config.plan import Plan
from ..diagnostics.forecast import Beside, Costs, Saturation, forecast
from ..diagnostics.machine import Load, LoadMeter, cores
from ..playing.scores import rewards_drift
from .folder import Checkpoint, RunFolder
from .metrics import MetricsLog
from .migrations import SUMMARY_FORMAT
from .milestones import Milestone, thinned
from .peak import PeakFinder
from .progress import Counters, Samples
from .replay_store import ReplayStore
from .returns import Episodes, Returns


class RunRecorder:
    """Writes `counters.progress`, and only reads the other counters."""

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        learner: Learner,
        counters: Counters,
        store: ReplayStore | None = None,
    ) -> None:
        self._store, self._cores = store, cores()
        self._plan, self._folder, self._learner, self._counters = plan, folder, learner, counters
        self._policy, self._keys = (
            plan.policy(learner.state.weights),
            [key.name for key in plan.task.info],
        )
        self._progress = progress = counters.progress
        self._target, self.diverged = plan.target, False
        target = self._target.value if self._target else None
        if progress.target != target:  # reaching another target says nothing of this one
            progress.target = target
            progress.steps_to_target = progress.seconds_to_target = None
        rule = plan.config.best_by, rewards_drift(plan.task.reward_wrappers)
        self._peaks = PeakFinder(learner.state.weights, plan.environments, *rule)
        self.at_target = self._solves()  # as of the last update
        self._startup_seconds, self._depth, self._depth_at_update = 0.0, 0, 0
        self._load: Load | None = None
        self._unseen_rows: list[dict[str, Any]] = []
        self._last_row: dict[str, Any] = {}
        self._before = progress.samples
        self._origin = self._saved = time.perf_counter()
        version = learner.state.weights.version
        self._log = MetricsLog(folder.metrics_file, version, progress.train_seconds)
        self._start_row()
        self.count(QueueCounts(), held=0, depth=0)

    @contextlib.contextmanager
    def training(self, launched: float) -> Iterator[None]:
        """Training time runs inside this."""
        self._startup_seconds, meter = time.perf_counter() - launched, LoadMeter()
        self._saved = began = time.perf_counter()
        self._origin = self._saved - self._progress.train_seconds
        yield
        self._progress.stopped_seconds = max(self._progress.stopped_seconds, self.seconds)
        self._load, watched = meter.read(), time.perf_counter() - began
        self._progress.watched_seconds += watched
        self._progress.taken_seconds += watched * self._load.others

    @property
    def seconds(self) -> float:
        """Training time up to now."""
        return time.perf_counter() - self._origin

    def add(self, state: LearnerState, batch: Batch) -> None:
        """Take in the batch of the update that has just ended."""
        progress = self._progress
        progress.train_seconds = self.seconds
        count_batch(batch, state.weights.version - 1, self._recent, self._recent_replay)
        progress.snapshots.update(batch.snapshots)
        if len(batch.episodes):
            progress.episodes += len(batch.episodes)
            progress.window.add(Episodes.of(batch.episodes, self._keys, state.env_steps))
            self.at_target = self._solves()
        window, weights = progress.window, state.weights
        progress.peak = self._peaks.after(progress.peak, window, batch, weights, state.env_steps)
        if self.at_target and progress.steps_to_target is None:
            progress.steps_to_target = state.env_steps
            progress.seconds_to_target = progress.train_seconds

    def count_update(self, counts: QueueCounts, held: int, depth: int) -> None:
        """As `count`, with the depth that the learner found when it came for its batch."""
        self._depth_at_update = depth
        self.count(counts, held, depth)

    def count(self, counts: QueueCounts, held: int, depth: int) -> None:
        """Take in the queue's counts, and the steps that the learner holds untrained."""
        before = self._before
        self._progress.samples = Samples(
            sent=before.sent + counts.sent,
            trained=self._learner.state.env_steps,
            dropped=before.dropped + counts.dropped,
            unconsumed=counts.queued + held,
            # What was queued at the checkpoint went with its process.
            lost=before.lost + before.unconsumed + counts.lost,
        )
        self._progress.max_depth = max(self._progress.max_depth, counts.max_depth)
        self._depth, self._queue_seconds = depth, counts.cpu_seconds

    def log_if_due(self, state: LearnerState, _: Batch) -> None:
        """Add a metrics row, if its time has come."""
        if self._log.due(state.weights.version, self._progress.train_seconds):
            self._write_row()

    def save_if_due(self, *_: object) -> None:
        """Write a checkpoint, if its time has come."""
        if time.perf_counter() - self._saved >= self._plan.config.checkpoint_seconds:
            self.save("running")

    def row(self) -> dict[str, Any]:
        """The metrics row of the present version, whether or not it is written."""
        batches, recent = self._returns().batches, self._recent
        if not recent.samples:  # it has just been
            return self._last_row | self._figures()
        return self._figures() | {
            "steps_per_second": recent.samples / (self._progress.train_seconds - self._row_seconds),
            "min_return": min((batch.low for batch in batches), default=None),
            "max_return": max((batch.high for batch in batches), default=None),
            "staleness_mean": recent.mean,
            "staleness_max": recent.max,
            "replay_staleness": self._recent_replay.mean if self._recent_replay.samples else None,
            "queue_depth": self._depth_at_update,
            **self._learner.diagnostics(),
        }

    def policy(self) -> StoredPolicy:
        """The present version."""
        return self._policy.with_weights(self._learner.state.weights)

    def new_rows(self) -> Iterator[dict[str, Any]]:
        """The metrics rows that nobody has asked for yet."""
        while self._unseen_rows:
            yield to_builtins(self._unseen_rows.pop(0))

    def save(self, status: str) -> None:
        """Write a checkpoint, the policy and the summary."""
        state = self._learner.state
        if state.weights.version > self._log.version:
            self._write_row()
        self._log.sync()
        segments = self._store.save(state.weights.version) if self._store else ()
        checkpoint = Checkpoint(state, self._counters, self.policy(), segments)
        self._folder.save(checkpoint, self.summary(status), self._plan.config.keep_checkpoints)
        if self._store:
            self._store.prune()
        self._saved = time.perf_counter()

    def close(self) -> None:
        """Close the metrics file."""
        self._log.close()

    def summary(self, status: str) -> dict[str, Any]:
        """The run so far."""
        config, task, progress = self._plan.config, self._plan.task, self._progress
        state, scores = self._learner.state, self._counters.evaluations
        seconds, watched = progress.train_seconds, progress.watched_seconds
        of_task, peak = self._target and self._target.of_task, progress.peak
        summary: dict[str, Any] = to_builtins(
            {
                "format": SUMMARY_FORMAT.version,
                "run": str(self._folder.path),
                "status": status,
                "diverged": self.diverged,
                "env": task.factory.name,
                "task": {
                    "name": task.title,
                    "fingerprint": self._counters.resumes.task,
                    "reward_wrappers": task.reward_wrappers,
                },
                "changes": self._counters.resumes.changes,
                "native": task.compiled is not None,
                "algo": config.algo,
                "mode": config.mode,
                "engine": config.engine,
                "actors": config.actors,
                "hosts": self._counters.actors.hosts,
                "recoveries": self._counters.actors.recoveries,
                **self._figures(),
                "steps_per_second": state.env_steps / seconds if seconds else 0.0,
                "startup_seconds": self._startup_seconds,
                "cores": self._cores,
                "cores_busy": self._load and self._load.own,
                "cores_taken": progress.taken_seconds / watched if watched else None,
                "saturation": self._saturation(),
                "target_return": progress.target,
                "target_of": "task_return" if of_task else "mean_return",
                "solved": progress.steps_to_target is not None,
                "steps_to_target": progress.steps_to_target,
                "seconds_to_target": progress.seconds_to_target,
                "best_eval": None if scores.outdated else scores.best,
                "peak": peak and {"env_steps": peak.env_steps, "mean_return": peak.mean_return},
                "weights_sha256": state.weights.sha256(),
                "staleness": state.staleness.summary(),
                "replay": {
                    "samples": state.replay_staleness.samples,
                    "staleness": state.replay_staleness.summary(),
                },
                "queue": {
                    "capacity": config.queue_size,
                    "depth": self._depth,
                    "max_depth": progress.max_depth,
                },
                "samples": progress.samples,
            }
        )
        return summary

    def _returns(self) -> Returns:
        return self._progress.window.recent(self._plan.environments)

    def _solves(self) -> bool:
        target, window = self._target, self._progress.window
        return target is not None and window.solves(target, self._plan.environments)

    def _saturation(self) -> Saturation | None:
        counters, config, steps = self._counters, self._plan.config, self._learner.state.env_steps
        if not (self._load and steps > self._before.trained and counters.actors.usage.steps):
            return None
        queue = self._queue_seconds / (steps - self._before.trained)
        embedded, compiled = config.engine == "embedded", self._plan.task.compiled is not None
        beside = Beside(compiled, self._learner.threads) if embedded else Beside()
        costs = Costs.of(counters.actors.usage, counters.learner_time, steps, queue, beside)
        return forecast(costs, config, self._load, steps / self._progress.train_seconds)

    def _figures(self) -> dict[str, Any]:
        """The figures that metrics rows and the summary share."""
        counters, progress, state = self._counters, self._progress, self._learner.state
        returns = self._returns()
        return {
            "simulated": self._plan.config.simulated(),
            "env_steps": state.env_steps,
            "updates": state.weights.version,
            "gradient_steps": state.gradient_steps,
            "episodes": progress.episodes,
            "train_seconds": progress.train_seconds,
            "recent_episodes": returns.number,
            "mean_return": returns.mean,
            "task_return": returns.task_mean if self._plan.task.has_wrappers else returns.mean,
            "mean_length": returns.mean_length,
            "info": returns.info,
            "logged": dict(counters.requests.logged),
            "last_eval": counters.evaluations.last,
            "actor_restarts": sum(counters.actors.restarts.values()),
            # The actors are asked only a few times a second, but all that they sent was collected.
            "collected_steps": max(counters.actors.usage.steps, progress.samples.sent),
            "time": {"actors": counters.actors.usage.seconds(), "learner": counters.learner_time},
        }

    def _write_row(self) -> None:
        row = self._last_row = self.row()
        self._learner.reset_diagnostics()
        self._folder.lock.check()
        self._log.write(row)
        self._unseen_rows.append(row)
        state = self._learner.state
        latest = Milestone(state.weights, state.env_steps, row["mean_return"])
        self._progress.milestones = thinned([*self._progress.milestones, latest])
        self._start_row()

    def _start_row(self) -> None:
        self._recent, self._recent_replay = Staleness(), Staleness()
        self._row_seconds = self._progress.train_seconds
