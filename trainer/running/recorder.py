"""Writes a run down, as metrics rows, summaries and checkpoints."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import asdict, replace

from ...learner.learner import Learner, LearnerState
from ...learner.staleness import Staleness, count_batch
from ...policy.stored import StoredPolicies
from ...replay.sources import Batch
from ..diagnostics.machine import cores
from ..planning.plan import Plan
from ..progress import records
from ..progress.best import TrainedWeights, best_version, challenger, verdict_on
from ..progress.milestones import Milestone, thinned
from ..progress.records import Row, Status, Summary
from ..progress.scores import Score
from ..storage.checkpoint import Checkpoint
from ..storage.kinds import SUMMARY_FORMAT
from ..storage.logs import mirroring
from ..storage.metrics import MetricsLog
from ..storage.replay_store import ReplayStore
from ..storage.writer import RunWriter
from .tracker import Tracker


class Recorder:
    """Writes a run's rows, summary and checkpoints. Of the counters, it changes only milestones."""

    def __init__(
        self,
        plan: Plan,
        folder: RunWriter,
        learner: Learner,
        tracker: Tracker,
        store: ReplayStore | None,
        resumed: Checkpoint | None,
        notify: Callable[[str], None],
    ) -> None:
        # A resume writes nothing until it has made an update.
        self._resumed_version = resumed.learner.version if resumed else None
        self._set_aside, self.has_saved = resumed.set_aside if resumed else {}, False
        self._plan, self._folder, self._learner, self._store = plan, folder, learner, store
        self._tracker, self._progress = tracker, tracker.counters.progress
        self._policy, self._cores = plan.policy(learner.state.weights), cores()
        self._unseen_rows: list[Row] = []
        self._saved_seconds = seconds = self._progress.train_seconds
        self._log = MetricsLog(folder.metrics_file, learner.state.version, seconds)
        self._notify, self._open_files = notify, contextlib.ExitStack()
        self._open_files.callback(self._log.close)
        self._start_row()

    def add(self, state: LearnerState, batch: Batch) -> None:
        """Count a batch into the next row."""
        count_batch(batch, state.version - 1, self._recent, self._recent_replay)

    def log_if_due(self, state: LearnerState, _: Batch) -> None:
        """Add a metrics row, if its time has come."""
        if self._log.due(state.version, self._progress.train_seconds):
            self._write_row()

    def save_if_due(self, *_: object) -> None:
        """Write a checkpoint, if its time has come."""
        waited = self._tracker.seconds - self._saved_seconds
        if waited >= self._plan.config.checkpoint_seconds or not self.has_saved:
            self.save("running")

    def row(self) -> Row:
        """The metrics row of the present version, whether or not it is written."""
        figures = asdict(self._tracker.figures())
        recent, replayed = self._recent, self._recent_replay
        if not recent.samples:  # this version's row has just been written
            return replace(self._last_row, **figures)
        batches = self._tracker.returns().batches
        diagnostics: dict[str, Any] = self._learner.diagnostics()
        return records.row_type(self._plan.config.algo)(
            **figures,
            **diagnostics,
            entropies=self._learner.entropies(),
            steps_per_second=recent.samples / (self._progress.train_seconds - self._row_seconds),
            min_return=min((batch.low for batch in batches), default=None),
            max_return=max((batch.high for batch in batches), default=None),
            staleness_mean=recent.mean,
            staleness_max=recent.max,
            replay_staleness=replayed.mean if replayed.samples else None,
            queue_depth=self._tracker.depth_at_update,
        )

    def policy(self) -> StoredPolicies:
        """The policy with the learner's present weights."""
        return self._policy.with_weights(self._learner.state.weights)

    def new_rows(self) -> Iterator[Row]:
        """The metrics rows that have been written since the last call."""
        while self._unseen_rows:
            yield self._unseen_rows.pop(0)

    def save(self, status: Status, even_untrained: bool = False) -> None:
        """Write a checkpoint, the config, the policy and the summary.

        A resumed run that has made no update writes nothing, unless `even_untrained`.
        """
        state, counters = self._learner.state, self._tracker.counters
        if state.version == self._resumed_version and not even_untrained:
            return
        if state.version > self._log.version:
            self._write_row()
        self._log.sync()
        segments = self._store.save(state.version) if self._store else ()
        checkpoint = Checkpoint(state, counters, self.policy(), segments, self._set_aside)
        config = self._plan.config_at(counters.actors.pace)
        self._folder.save(checkpoint, config, self.summary(status))
        if not self.has_saved:  # the CSV and TensorBoard logs are rewritten, so not before a save
            self._open_files.enter_context(mirroring(self._folder, config, self._notify))
        self.has_saved = True
        if self._store:
            self._store.prune(self._set_aside)
        self._saved_seconds = max(self._tracker.seconds, self._progress.train_seconds)

    def close(self) -> None:
        """Close the metrics file, and finish its CSV and TensorBoard copies."""
        self._open_files.close()

    def summary(self, status: Status) -> Summary:
        """The summary of the run so far."""
        plan, tracker, progress = self._plan, self._tracker, self._progress
        task, counters, state = plan.task, tracker.counters, self._learner.state
        config = plan.config_at(counters.actors.pace)
        seconds, watched, peak = progress.train_seconds, progress.watched_seconds, progress.peak
        replayed, best = state.replay_staleness, self._best()
        return Summary(
            **asdict(tracker.figures()),
            format=SUMMARY_FORMAT.version,
            run=str(self._folder.path),
            status=status,
            diverged=tracker.diverged,
            env=task.factory.name,
            note=config.note,
            eval_env_args=config.eval_env_args,
            task=records.TaskSummary(
                name=task.title,
                fingerprint=counters.resumes.task,
                reward_wrappers=list(task.reward_wrappers),
                held_out=plan.held_out.fingerprint if plan.held_out else None,
            ),
            changes=counters.resumes.changes,
            native=task.compiled is not None or counters.actors.are_translated,
            algo=config.algo,
            mode=config.mode,
            engine=config.engine,
            actors=plan.schedule.actors,
            envs_per_actor=config.envs_per_actor,
            overlap=config.overlap if task.is_separate else None,
            model=config.model,
            epochs=config.epochs,
            pace=counters.actors.pace,
            hosts=counters.actors.hosts,
            recoveries=counters.actors.recoveries,
            steps_per_second=state.env_steps / seconds if seconds else 0.0,
            startup_seconds=tracker.startup_seconds,
            cores=self._cores,
            jobs=progress.jobs,
            cores_busy=tracker.load.own if tracker.load else None,
            cores_taken=progress.taken_seconds / watched if watched else None,
            saturation=tracker.saturation(),
            target_return=progress.target,
            target_of="task_return" if plan.target and plan.target.of_task else "mean_return",
            solved=progress.steps_to_target is not None,
            objective=plan.objective,
            best=best,
            best_eval=self._evaluation_of(best),
            peak=records.PeakSummary(peak.env_steps, peak.mean_return) if peak else None,
            weights_sha256=state.weights.sha256(),
            staleness=state.staleness.summary(),
            replay=records.ReplaySummary(replayed.samples, replayed.summary()),
            queue=records.QueueSummary(config.queue_size or 0, tracker.depth, progress.max_depth),
            samples=progress.samples,
        )

    def _best(self) -> records.BestSummary:
        """Which version is the best, and whether an earlier one is yet to be checked against it."""
        counters, state = self._tracker.counters, self._learner.state
        best = best_version(counters, TrainedWeights(state.weights, state.env_steps))
        verdict, earlier = verdict_on(counters, state.env_steps), challenger(counters)
        is_open = earlier and not verdict and earlier.env_steps != best.env_steps
        unchecked = earlier.env_steps if earlier and is_open else None
        return records.BestSummary(best.env_steps, verdict, unchecked)

    def _evaluation_of(self, best: records.BestSummary) -> Score | None:
        """The best policy's periodic evaluation or, if the last policy is best, the latest one."""
        scores = self._tracker.counters.evaluations
        if scores.leader and scores.leader.env_steps == best.env_steps and not scores.outdated:
            return scores.leader
        return scores.last if scores.last and not scores.last.cut_episodes else None

    def _write_row(self) -> None:
        """Write the present metrics row, and offer its version as a milestone."""
        row = self._last_row = self.row()
        self._learner.reset_diagnostics()
        self._folder.lock.check()
        self._log.write(row)
        self._unseen_rows.append(row)
        latest = Milestone(self._learner.state.weights, row.env_steps, row.mean_return)
        self._progress.milestones = thinned([*self._progress.milestones, latest])
        self._start_row()

    def _start_row(self) -> None:
        self._recent, self._recent_replay = Staleness(), Staleness()
        self._row_seconds = self._progress.train_seconds
