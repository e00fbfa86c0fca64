"""Keeps a run's books: the tally, metrics rows, the summary and checkpoints."""

import time
from typing import Any

import numpy as np
from msgspec import to_builtins

from ..learner.learner import Learner
from ..learner.staleness import Staleness
from ..policy.codec import FORMAT
from ..replay.queue import Ledger
from ..replay.trajectory import Parcel, Trajectory
from .folder import Checkpoint, RunFolder
from .metrics import MetricsLog
from .milestones import Milestone, thinned
from .plan import Plan
from .tally import MIN_EPISODES, ReturnWindow, Samples, Tally


class Books:
    """Goes on from a checkpoint, if one is given."""

    def __init__(
        self, plan: Plan, folder: RunFolder, learner: Learner, checkpoint: Checkpoint | None
    ) -> None:
        self._plan, self._folder, self._learner = plan, folder, learner
        least = max(MIN_EPISODES, plan.schedule.actors * plan.rollouts.envs)
        blank = Tally(ReturnWindow(least), thinned([Milestone(learner.state.weights, 0, None)]))
        self.tally = checkpoint.tally if checkpoint else blank
        if self.tally.target != plan.target:  # reaching another target says nothing of this one
            self.tally.target = plan.target
            self.tally.steps_to_target = self.tally.seconds_to_target = None
        self.startup_seconds = 0.0
        self.cores_busy: float | None = None
        self.unseen_rows: list[dict[str, Any]] = []  # for the run to take
        self._before = self.tally.samples
        self._origin = self._saved = time.perf_counter()
        self._depth = 0
        kept, version = checkpoint.metrics_bytes if checkpoint else 0, learner.state.weights.version
        self._log = MetricsLog(folder.metrics_file, kept, version, self.tally.train_seconds)
        self._recent = Staleness()
        self._row_seconds = self.tally.train_seconds
        self.count(Ledger(), held=0)

    def start_clock(self) -> None:
        """Training time runs from now."""
        self._saved = time.perf_counter()
        self._origin = self._saved - self.tally.train_seconds

    @property
    def seconds(self) -> float:
        """Training time up to now."""
        return time.perf_counter() - self._origin

    def add(self, parcels: list[Parcel], trajectories: list[Trajectory]) -> None:
        """Book the batch of the update that has just ended."""
        tally, state, target = self.tally, self._learner.state, self._plan.target
        tally.train_seconds = self.seconds
        for parcel, trajectory in zip(parcels, trajectories, strict=True):
            stamp = parcel.stamp
            self._recent.add(state.weights.version - 1 - stamp.version, stamp.steps)
            if trajectory.snapshot:
                tally.actors[stamp.actor] = trajectory.snapshot
        returns = np.concatenate([trajectory.returns for trajectory in trajectories])
        tally.episodes += len(returns)
        tally.window.add(returns)
        if tally.steps_to_target is None and target is not None and self.reached(target):
            tally.steps_to_target, tally.seconds_to_target = state.env_steps, tally.train_seconds

    def count(self, ledger: Ledger, held: int) -> None:
        """Book the queue's counts, and the steps that the learner holds untrained."""
        before = self._before
        self.tally.samples = Samples(
            sent=before.sent + ledger.sent,
            trained=self._learner.state.env_steps,
            dropped=before.dropped + ledger.dropped,
            unconsumed=ledger.queued + held,
            # What was queued at the checkpoint went with its process.
            lost=before.lost + before.unconsumed + ledger.lost,
        )
        self.tally.max_depth = max(self.tally.max_depth, ledger.max_depth)
        self._depth = ledger.depth

    def reached(self, target: float) -> bool:
        """Whether the mean return is at the target now."""
        mean = self.tally.window.mean
        return self.tally.window.full and mean is not None and mean >= target

    def write_what_is_due(self) -> None:
        """Add a metrics row and a checkpoint, each if its time has come."""
        if self._log.due(self._learner.state.weights.version, self.tally.train_seconds):
            self._write_row()
        if time.perf_counter() - self._saved >= self._plan.config.checkpoint_seconds:
            self.save("running")

    def save(self, status: str) -> None:
        """Write a checkpoint, the policy and the summary."""
        state = self._learner.state
        if state.weights.version > self._log.version:
            self._write_row()
        self._log.sync()
        checkpoint = Checkpoint(state, self.tally, self._plan.policy(state.weights), self._log.size)
        self._folder.save(checkpoint, self.summary(status), self._plan.config.keep_checkpoints)
        self._saved = time.perf_counter()

    def close(self) -> None:
        """Close the metrics file."""
        self._log.close()

    def summary(self, status: str) -> dict[str, Any]:
        """The run so far."""
        plan, tally, state = self._plan, self.tally, self._learner.state
        seconds = tally.train_seconds
        summary: dict[str, Any] = to_builtins(
            {
                "format": FORMAT,
                "run": str(self._folder.path),
                "status": status,
                "env": plan.task.recipe.name,
                "native": plan.task.compiled is not None,
                "algo": plan.config.algo,
                "mode": plan.config.mode,
                "engine": plan.config.engine,
                "actors": plan.schedule.actors,
                "hosts": tally.hosts,
                "recoveries": tally.recoveries,
                **self._progress(),
                "steps_per_second": state.env_steps / seconds if seconds else 0.0,
                "startup_seconds": self.startup_seconds,
                "cores_busy": self.cores_busy,
                "target_return": plan.target,
                "solved": tally.steps_to_target is not None,
                "steps_to_target": tally.steps_to_target,
                "seconds_to_target": tally.seconds_to_target,
                "best_eval": tally.best_score,
                "weights_sha256": state.weights.sha256(),
                "staleness": state.staleness.summary(),
                "replay": {
                    "samples": state.replay_staleness.samples,
                    "staleness": state.replay_staleness.summary(),
                },
                "queue": {
                    "capacity": plan.queue_size,
                    "depth": self._depth,
                    "max_depth": tally.max_depth,
                },
                "samples": tally.samples,
            }
        )
        return summary

    def _progress(self) -> dict[str, Any]:
        """The figures that metrics rows and the summary share."""
        tally, state = self.tally, self._learner.state
        return {
            "simulated": self._plan.config.simulated(),
            "env_steps": state.env_steps,
            "updates": state.weights.version,
            "gradient_steps": state.gradient_steps,
            "episodes": tally.episodes,
            "train_seconds": tally.train_seconds,
            "mean_return": tally.window.mean,
            "last_eval": tally.last_score,
            "actor_restarts": sum(tally.restarts.values()),
            "collected_steps": tally.effort.steps,
            "time": {"actors": tally.effort.seconds(), "learner": tally.learner_time},
        }

    def _write_row(self) -> None:
        batches, recent = self.tally.window.batches, self._recent
        row = self._progress() | {
            "steps_per_second": recent.samples / (self.tally.train_seconds - self._row_seconds),
            "min_return": min((batch.low for batch in batches), default=None),
            "max_return": max((batch.high for batch in batches), default=None),
            "staleness_mean": recent.mean,
            "staleness_max": recent.max,
            "queue_depth": self._depth,
            **self._learner.diagnostics(),
        }
        self._log.write(row)
        self.unseen_rows.append(row)
        state = self._learner.state
        latest = Milestone(state.weights, state.env_steps, self.tally.window.mean)
        self.tally.milestones = thinned([*self.tally.milestones, latest])
        self._recent, self._row_seconds = Staleness(), self.tally.train_seconds
