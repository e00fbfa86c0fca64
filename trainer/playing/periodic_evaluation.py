"""Periodic evaluation, in a child process beside the training."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable

import msgspec

from ...actors.envs.task import Task
from ...actors.episodes import Outcome, default_copies
from ...actors.evaluator import Evaluator
from ...core.child import Child, ChildError
from ...core.errors import InputError, RunError
from ...learner.learner import LearnerState
from ...policy.stored import StoredPolicy
from ...policy.weights import Weights
from ...replay.sources import Batch
from ..options.config import Config
from ..progress.counters import Evaluations, Rated, Score
from ..progress.peak import rank
from .rating import rating_of, remember, rivals_in
from .scores import ENDLESS, figures_of, rewards_drift

# Of the versions that wait for their evaluation, and of the scores that are kept.
_MOST_DUE, _DUE_BYTES, _MOST_KEPT = 20, 100_000_000, 400
_CATCH_UP_SECONDS = 5.0


@dataclasses.dataclass
class PeriodicEvaluator:
    """Scores a version every `eval_every` steps, the newest first if it lags, and keeps the best.

    A failed evaluation is skipped and its child replaced. Training goes on whatever happens here.
    """

    _config: Config
    _task: Task
    _policy: StoredPolicy  # any version
    _scores: Evaluations  # its own to write
    _notify: Callable[[str], None]

    def __post_init__(self) -> None:
        scores = self._scores
        self._child: Child | None = None
        self._pending: tuple[Weights, int] | None = None  # a version, and its steps
        self._rivals: list[Rated] = []  # those that it is playing
        # The best of an earlier start is scored again: the environment's data may have changed.
        # A rating is not, since later ratings rest on it.
        rated = self._config.self_play and not scores.outdated
        self._best_is_checked = scores.best is None or rated
        self._due: list[tuple[Weights, int]] = []  # those that wait, the newest last
        self._marked = scores.last.env_steps if scores.last else 0
        self._failures, self._finishing = 0, False
        self._notify_once = functools.cache(self._notify)

    def start(self) -> None:
        """Start the child, if the run asks for evaluation."""
        if self._config.eval_every:
            limit, purpose = self._config.hang_seconds, "the environment of an evaluation"
            self._child = Child(Evaluator, self._task, hang_seconds=limit, purpose=purpose)

    def ready(self) -> bool:
        """Whether the child, if there is one, is up."""
        with contextlib.suppress(ChildError):  # the first evaluation will report it
            return self._child is None or self._child.done()
        return True

    def after_update(self, state: LearnerState, _: Batch) -> None:
        """Take in a finished evaluation, and start one of this version if it is due."""
        every = self._config.eval_every
        self._collect()
        if every and state.env_steps // every > self._marked // every:
            self._mark(state)
        self._submit()

    def finish(self, state: LearnerState, called_off: Callable[[], bool]) -> None:
        """Wait for an evaluation of the last version, and a little for those that were put off."""
        self._finishing, deadline = True, time.monotonic() + _CATCH_UP_SECONDS
        while self._child and not called_off():
            if self._pending:
                self._collect(seconds=0.05)
            elif state.env_steps > (self._scores.last.env_steps if self._scores.last else 0):
                self._mark(state)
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

    def _mark(self, state: LearnerState) -> None:
        """Put this version first in line. Ratings rest on those before, so they skip the rest."""
        most = 0 if self._config.self_play else min(_MOST_DUE, _DUE_BYTES // state.weights.nbytes)
        due = [own for own in self._due if own[1] < state.env_steps] if most else []
        self._due = [*(due[1::2] if len(due) > most else due), (state.weights, state.env_steps)]
        self._marked = state.env_steps

    def _submit(self) -> None:
        if self._pending or not (self._child and self._due):
            return
        scores, config = self._scores, self._config
        if scores.best and scores.best_weights and not self._best_is_checked:
            self._pending = scores.best_weights, scores.best.env_steps
        else:
            self._pending = self._due.pop()
        policy = self._policy.with_weights(self._pending[0])
        # One seed for all, so that versions are compared on the same episodes.
        asked = policy, config.eval_episodes, config.seed
        if config.self_play:
            self._rivals = rivals_in(scores)
            rivals = [policy.with_weights(rival.weights) for rival in self._rivals]
            self._child.send("compete", *asked, rivals)
        else:
            self._child.send("play", *asked, default_copies(self._task, config.envs_per_actor))

    def _collect(self, seconds: float = 0) -> None:
        pending, scores = self._pending, self._scores
        try:
            if not (pending and self._child and self._child.done(seconds)):
                return
            played: list[list[Outcome]] = self._child.result()
        except (InputError, RunError) as error:
            return self._fail(error)
        self._pending, self._failures = None, 0
        weights, env_steps = pending
        figures = figures_of(played[0]) | {"env_steps": env_steps}
        if self._config.self_play:
            games = len(played[0])
            rating = rating_of([0, *(rival.rating for rival in self._rivals)], played)
            rates = {"win_rate": figures["wins"] / games, "loss_rate": figures["losses"] / games}
            figures |= rates | {"rating": rating}
            remember(scores, Rated(weights, rating))
        score = msgspec.convert(figures, Score)
        if self._best_is_checked:
            scores.last = max(score, scores.last or score, key=lambda own: own.env_steps)
            kept = scores.history[::2] if len(scores.history) >= _MOST_KEPT else scores.history
            scores.history = sorted([*kept, score], key=lambda own: own.env_steps)
        else:
            scores.best, scores.outdated, self._best_is_checked = None, False, True
        if score.cut_episodes:
            self._notify_once(f"Warning: a score with a cut episode cannot be the best. {ENDLESS}")
        elif scores.best is None or self._rank(score) >= self._rank(scores.best):
            scores.best, scores.best_weights = score, weights

    def _rank(self, score: Score) -> tuple[float, ...]:
        by_task = rewards_drift(self._task.reward_wrappers)
        return *rank(msgspec.structs.asdict(score), self._config.best_by, by_task), score.env_steps

    def _fail(self, cause: Exception) -> None:
        self.close()
        self._failures += 1
        # At the end the user waits, and has been told for how long.
        hung = self._finishing and isinstance(cause, ChildError) and not cause.death
        again = self._failures <= self._config.max_restarts and not hung
        self._notify(f"An evaluation failed{'' if again else ', and no more will run'}: {cause}")
        if again:
            self.start()
