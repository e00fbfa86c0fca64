"""Follows a run's progress, and writes it down as metrics rows, summaries and checkpoints."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import to_builtins

from ...learner.learner import Learner, LearnerState
from ...learner.staleness import Staleness, count_batch
from ...policy.stored import StoredPolicy
from ...replay.queue import QueueCounts
from ...replay.sources import Batch
from ..config.options import Config
from ..diagnostics.forecast import Beside, Costs, Saturation, forecast
from ..diagnostics.machine import Load, LoadMeter, cores
from .folder import Checkpoint, RunFolder
from .metrics import MetricsLog
from .migrations import SUMMARY_FORMAT
from .milestones import Milestone, thinned
from .progress import Counters, Samples
from .replay_store import ReplayStore


class About(NamedTuple):
    """What a run's files say of it that never changes."""

    config: Config
    env: str
    compiled: bool
    target: float | None
    policy: StoredPolicy  # any version
    info: tuple[str, ...]  # the keys in a table of episodes


class RunRecorder:
    """Writes `counters.progress`, and only reads the other counters."""

    def __init__(
        self,
        about: About,
        folder: RunFolder,
        learner: Learner,
        counters: Counters,
        store: ReplayStore | None = None,
    ) -> None:
        self._store, self._cores = store, cores()
        self._about, self._folder, self._learner, self._counters = about, folder, learner, counters
        self._progress = progress = counters.progress
        if progress.target != about.target:  # reaching another target says nothing of this one
            progress.target = about.target
            progress.steps_to_target = progress.seconds_to_target = None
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
        self._saved = time.perf_counter()
        self._origin = self._saved - self._progress.train_seconds
        yield
        self._load = meter.read()

    @property
    def seconds(self) -> float:
        """Training time up to now."""
        return time.perf_counter() - self._origin

    def add(self, state: LearnerState, batch: Batch) -> None:
        """Take in the batch of the update that has just ended."""
        progress, target = self._progress, self._about.target
        progress.train_seconds = self.seconds
        count_batch(batch, state.weights.version - 1, self._recent, self._recent_replay)
        progress.snapshots.update(batch.snapshots)
        progress.episodes += len(batch.episodes)
        progress.window.add(batch.episodes, self._about.info)
        if progress.steps_to_target is None and target is not None and self.reached(target):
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

    def reached(self, target: float) -> bool:
        """Whether the mean return is at the target now."""
        mean = self._progress.window.mean
        return self._progress.window.full and mean is not None and mean >= target

    def log_if_due(self, state: LearnerState, _: Batch) -> None:
        """Add a metrics row, if its time has come."""
        if self._log.due(state.weights.version, self._progress.train_seconds):
            self._write_row()

    def save_if_due(self, *_: object) -> None:
        """Write a checkpoint, if its time has come."""
        if time.perf_counter() - self._saved >= self._about.config.checkpoint_seconds:
            self.save("running")

    def row(self) -> dict[str, Any]:
        """The metrics row of the present version, whether or not it is written."""
        batches, recent = self._progress.window.batches, self._recent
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
        return self._about.policy.with_weights(self._learner.state.weights)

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
        self._folder.save(checkpoint, self.summary(status), self._about.config.keep_checkpoints)
        if self._store:
            self._store.prune()
        self._saved = time.perf_counter()

    def close(self) -> None:
        """Close the metrics file."""
        self._log.close()

    def summary(self, status: str) -> dict[str, Any]:
        """The run so far."""
        about, progress, state = self._about, self._progress, self._learner.state
        seconds = progress.train_seconds
        summary: dict[str, Any] = to_builtins(
            {
                "format": SUMMARY_FORMAT.version,
                "run": str(self._folder.path),
                "status": status,
                "env": about.env,
                "native": about.compiled,
                "algo": about.config.algo,
                "mode": about.config.mode,
                "engine": about.config.engine,
                "actors": about.config.actors,
                "hosts": self._counters.actors.hosts,
                "recoveries": self._counters.actors.recoveries,
                **self._figures(),
                "steps_per_second": state.env_steps / seconds if seconds else 0.0,
                "startup_seconds": self._startup_seconds,
                "cores": self._cores,
                "cores_busy": self._load and self._load.own,
                "cores_taken": self._load and self._load.others,
                "saturation": self._saturation(),
                "target_return": about.target,
                "solved": progress.steps_to_target is not None,
                "steps_to_target": progress.steps_to_target,
                "seconds_to_target": progress.seconds_to_target,
                "best_eval": self._counters.evaluations.best,
                "weights_sha256": state.weights.sha256(),
                "staleness": state.staleness.summary(),
                "replay": {
                    "samples": state.replay_staleness.samples,
                    "staleness": state.replay_staleness.summary(),
                },
                "queue": {
                    "capacity": about.config.queue_size,
                    "depth": self._depth,
                    "max_depth": progress.max_depth,
                },
                "samples": progress.samples,
            }
        )
        return summary

    def _saturation(self) -> Saturation | None:
        counters, config, steps = self._counters, self._about.config, self._learner.state.env_steps
        if not (self._load and steps > self._before.trained and counters.actors.usage.steps):
            return None
        queue = self._queue_seconds / (steps - self._before.trained)
        embedded = config.engine == "embedded"
        beside = Beside(self._about.compiled, self._learner.threads) if embedded else Beside()
        costs = Costs.of(counters.actors.usage, counters.learner_time, steps, queue, beside)
        return forecast(costs, config, self._load, steps / self._progress.train_seconds)

    def _figures(self) -> dict[str, Any]:
        """The figures that metrics rows and the summary share."""
        counters, progress, state = self._counters, self._progress, self._learner.state
        return {
            "simulated": self._about.config.simulated(),
            "env_steps": state.env_steps,
            "updates": state.weights.version,
            "gradient_steps": state.gradient_steps,
            "episodes": progress.episodes,
            "train_seconds": progress.train_seconds,
            "mean_return": progress.window.mean,
            "mean_length": progress.window.mean_length,
            "info": progress.window.info,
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
        latest = Milestone(state.weights, state.env_steps, self._progress.window.mean)
        self._progress.milestones = thinned([*self._progress.milestones, latest])
        self._start_row()

    def _start_row(self) -> None:
        self._recent, self._recent_replay = Staleness(), Staleness()
        self._row_seconds = self._progress.train_seconds
