"""Periodic evaluation, in a child process beside the training."""

import contextlib
import dataclasses
import functools
import math
import statistics
import time
from collections.abc import Callable

import msgspec

from ...actors.envs.task import Task
from ...actors.playing.evaluator import start_evaluator
from ...actors.playing.series import Outcome, Series, default_copies
from ...core.arrays import ceil_div
from ...core.errors import InputError, RunError
from ...core.processes.child import Child, ChildError
from ...learner.learner import LearnerState
from ...policy.stored import StoredPolicies
from ...policy.weights import Weights
from ...replay.sources import Batch
from ..options.config import Config
from ..progress.best import TrainedWeights
from ..progress.counters import EvaluationHistory, Lead, Rated
from ..progress.objective import Objective, Rank
from ..progress.paired import Paired
from ..progress.scores import Score
from .rating import rating_error, rating_of, rivals_in
from .scoring import ENDLESS, Contender, choosing_seed, conditions_of, ranks_of, score_of

# Of the versions that wait for their evaluation, and of the scores that are kept.
_MOST_DUE, _DUE_BYTES, _MOST_KEPT = 20, 100_000_000, 400
_RATED_KEPT = 2  # the latest versions to be rated, which later ones play against
_CATCH_UP_SECONDS = 5.0


@dataclasses.dataclass
class PeriodicEvaluator:
    """Scores a version every `eval_every` steps, the newest first if it lags, and keeps the leader.

    A failed evaluation is skipped and its child replaced. Training goes on whatever happens here.
    """

    _config: Config
    _objective: Objective
    _task: Task
    _policy: StoredPolicies  # any version
    _scores: EvaluationHistory  # which only this class writes
    _notify: Callable[[str], None]

    def __post_init__(self) -> None:
        scores = self._scores
        self._child: Child | None = None
        self._pending: TrainedWeights | None = None  # the version that is being played
        self._rivals: list[Rated] = []  # the opponents of that version
        # The leader of an earlier start is scored again: the environment's data may have changed.
        # A rating is not, since later ratings rest on it.
        self._is_rated = bool(self._objective.against)
        self._leader_is_checked = scores.leader is None or (self._is_rated and not scores.outdated)
        self._due: list[TrainedWeights] = []  # the versions that wait, the newest last
        self._last_due_steps = scores.last.env_steps if scores.last else 0
        self._failures, self._finishing = 0, False
        # One seed for all, so that versions are compared on the same episodes.
        self._series = Series(
            episodes=self._config.eval_episodes,
            seed=choosing_seed(self._config.seed, stage=1),
            copies=default_copies(self._task, self._config.envs_per_actor),
            against="random" if self._is_rated else None,
        )
        self._notify_once = functools.cache(self._notify)

    def start(self) -> None:
        """Start the child, if the run asks for evaluation."""
        if self._config.eval_every:
            self._child = start_evaluator(self._task, self._config.hang_seconds)

    def ready(self) -> bool:
        """Whether the child, if there is one, is up."""
        with contextlib.suppress(ChildError):  # the first evaluation will report it
            return self._child is None or self._child.done()
        return True

    def after_update(self, state: LearnerState, _: Batch) -> None:
        """Keep the score of a finished evaluation, and start one of this version if it is due."""
        every = self._config.eval_every
        self._take_result()
        if every and state.env_steps // every > self._last_due_steps // every:
            self._put_in_line(state)
        self._submit()

    def finish(self, state: LearnerState, is_cancelled: Callable[[], bool]) -> None:
        """Wait for an evaluation of the last version, and a little for those that were put off."""
        self._finishing, deadline = True, time.monotonic() + _CATCH_UP_SECONDS
        while self._child and not is_cancelled():
            if self._pending:
                self._take_result(seconds=0.05)
            elif state.env_steps > (self._scores.last.env_steps if self._scores.last else 0):
                self._put_in_line(state)
                self._submit()
            elif self._due and time.monotonic() < deadline:
                self._submit()
            else:
                return

    def close(self) -> None:
        """End the child."""
        if self._child:
            self._child.close()
        self._child = self._pending = None

    def _put_in_line(self, state: LearnerState) -> None:
        """Put this version first in line. Ratings rest on those before, so they skip the rest."""
        most = 0 if self._is_rated else min(_MOST_DUE, _DUE_BYTES // state.weights.nbytes)
        due = [own for own in self._due if own.env_steps < state.env_steps] if most else []
        self._due = [
            *(due[1::2] if len(due) > most else due),
            TrainedWeights(weights=state.weights, env_steps=state.env_steps),
        ]
        self._last_due_steps = state.env_steps

    def _submit(self) -> None:
        """Send the next version to the child, unless it is busy or none is due."""
        if self._pending or not (self._child and self._due):
            return
        scores = self._scores
        if scores.leader and scores.leader_weights and not self._leader_is_checked:
            self._pending = TrainedWeights(
                weights=scores.leader_weights, env_steps=scores.leader.env_steps
            )
        else:
            self._pending = self._due.pop()
        self._rivals = rivals_in(scores) if self._is_rated else []
        each = [self._series, *map(self._series_against, self._rivals)]
        self._child.send("play", self._policy.with_weights(self._pending.weights), each)

    def _series_against(self, rival: Rated) -> Series:
        """One rival's share of the games. Moves are sampled, or all games might be the same."""
        sides = len(self._task.game.sides) if self._task.game else 1
        games = ceil_div(self._series.episodes, len(self._rivals) * sides) * sides
        opponent = self._policy.with_weights(rival.weights)
        return self._series._replace(episodes=games, sample=True, against=opponent)

    def _take_result(self, seconds: float = 0) -> None:
        """Score the pending version, if its episodes end within `seconds`."""
        pending, scores = self._pending, self._scores
        try:
            if not (pending and self._child and self._child.done(seconds)):
                return
            played: list[list[Outcome]] = self._child.result()
        except (InputError, RunError) as error:
            return self._on_failure(error)
        self._pending, self._failures = None, 0
        weights, env_steps = pending.weights, pending.env_steps
        conditions = conditions_of(self._task, self._series, played[0], self._objective.against)
        score = score_of(Contender(weights.sha256(), env_steps), played[0], conditions)
        if self._is_rated:
            rating = rating_of([0, *(rival.rating for rival in self._rivals)], played)
            score = msgspec.structs.replace(score, rating=rating)
            scores.rated = [*scores.rated, Rated(weights, rating)][-_RATED_KEPT:]
        self._record_score(score, weights, ranks_of(self._objective, played[0]))

    def _record_score(self, score: Score, weights: Weights, ranks: list[Rank]) -> None:
        """Add a score to the history, and make its version the leader if it is the highest."""
        scores = self._scores
        if self._leader_is_checked:
            if not scores.last or score.env_steps >= scores.last.env_steps:
                scores.last, scores.last_ranks = score, ranks
            kept = scores.history[::2] if len(scores.history) >= _MOST_KEPT else scores.history
            scores.history = sorted([*kept, score], key=lambda own: own.env_steps)
        else:
            scores.leader, scores.outdated, self._leader_is_checked = None, False, True
            scores.last_ranks = []  # those were played before the resume
        if score.cut_episodes:
            self._notify_once(f"Warning: a score with a cut episode cannot be the best. {ENDLESS}")
        elif scores.leader is None or self._rank(score) >= self._rank(scores.leader):
            scores.leader, scores.leader_weights, scores.leader_ranks = score, weights, ranks
        scores.lead = self._lead()

    def _rank(self, score: Score) -> tuple[float, ...]:
        return *self._objective.rank(score, score.rating), score.env_steps

    def _lead(self) -> Lead:
        """How sure it is that the leader is better than the latest version."""
        scores = self._scores
        leader, last = scores.leader, scores.last
        if not (leader and last) or leader.env_steps == last.env_steps:
            return "none"
        if last.cut_episodes:
            return "clear"
        if self._objective.measure == "rating":
            gap = (leader.rating or 0) - (last.rating or 0)
            error = rating_error(self._series.episodes)
            return "clear" if gap > 3 * error else "possible" if gap > error else "none"
        if len(scores.leader_ranks) != len(scores.last_ranks):
            return "none"
        _, ours, theirs = self._objective.deciding(scores.leader_ranks, scores.last_ranks)
        # The highest of many scores leads through luck alone, so the interval covers them all.
        if (Paired.of(ours, theirs, among=len(scores.history)).low or 0) > 0:
            return "clear"
        gaps = [one - other for one, other in zip(ours, theirs, strict=True)]
        error = statistics.pstdev(gaps) / math.sqrt(len(gaps))
        return "possible" if statistics.fmean(gaps) > error else "none"

    def _on_failure(self, cause: Exception) -> None:
        self.close()
        self._failures += 1
        # At the end the user waits, and has been told for how long.
        hung = self._finishing and isinstance(cause, ChildError) and not cause.death
        again = self._failures <= self._config.max_restarts and not hung
        self._notify(f"An evaluation failed{'' if again else ', and no more will run'}: {cause}")
        if again:
            self.start()
