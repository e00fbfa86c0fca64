"""Periodic evaluation, in a child process beside the training."""

import dataclasses
import statistics
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from typing import NamedTuple

from ..actors.child import Child
from ..actors.evaluation import Evaluator
from ..actors.pulse import TICKS, Silence
from ..policy.weights import Weights
from .plan import Plan
from .tally import Score, Tally


class _Pending(NamedTuple):
    returns: Future[list[float]]
    weights: Weights
    env_steps: int


class Judge:
    """Scores a version every `eval_every` steps, or as often as it can, and keeps the best.

    A failed evaluation is skipped and its child replaced. Training goes on whatever happens here.
    """

    def __init__(self, plan: Plan, tally: Tally, notify: Callable[[str], None]) -> None:
        self._plan, self._tally, self._notify = plan, tally, notify
        self._child: Child | None = None
        self._pending: _Pending | None = None
        self._judged = tally.last_score.env_steps if tally.last_score else 0
        self._failures = 0

    def start(self) -> None:
        """Start the child, if the run asks for evaluation."""
        if self._plan.config.eval_every:
            self._child = Child(Evaluator, dataclasses.replace(self._plan.task, compiled=None))
            self._silence = Silence(self._plan.config.hang_seconds)

    @property
    def ready(self) -> bool:
        """Whether the child, if there is one, is up."""
        return self._child is None or self._child.built.done()

    def offer(self, weights: Weights, env_steps: int) -> None:
        """Take in a finished evaluation, and start one of this version if it is due."""
        every = self._plan.config.eval_every
        self._check()
        if every and not self._pending and env_steps // every > self._judged // every:
            self._submit(weights, env_steps)

    def finish(self, weights: Weights, env_steps: int, called_off: Callable[[], bool]) -> None:
        """Wait for the running evaluation and for one of the last version."""
        while self._child and not called_off():
            self._check()
            if self._pending:
                time.sleep(0.02)
            elif env_steps > (self._tally.last_score.env_steps if self._tally.last_score else 0):
                self._submit(weights, env_steps)
            else:
                return

    def close(self) -> None:
        """End the child."""
        if self._child:
            self._child.close(grace=0.5)
        self._child = self._pending = None

    def _submit(self, weights: Weights, env_steps: int) -> None:
        if not self._child:
            return
        config, policy = self._plan.config, self._plan.policy(weights)
        # One seed for all, so that versions are compared on the same episodes.
        returns = self._child.call("play", policy, config.eval_episodes, config.seed)
        self._pending, self._judged = _Pending(returns, weights, env_steps), env_steps

    def _check(self) -> None:
        pending, tally = self._pending, self._tally
        if not (pending and self._child):
            return
        if not pending.returns.done():
            if self._silence.too_long(self._child.pulse[TICKS], busy=True):
                self._fail("its environment hung")
        elif error := pending.returns.exception():
            self._fail("its process died" if isinstance(error, BrokenExecutor) else str(error))
        else:
            score = Score(pending.env_steps, statistics.fmean(pending.returns.result()))
            tally.last_score, self._pending, self._failures = score, None, 0
            if tally.best_score is None or score.mean_return >= tally.best_score.mean_return:
                tally.best_score, tally.best_weights = score, pending.weights

    def _fail(self, cause: str) -> None:
        self.close()
        self._failures += 1
        again = self._failures <= self._plan.config.max_restarts
        self._notify(f"An evaluation failed{'' if again else ', and no more will run'}: {cause}")
        if again:
            self.start()
