"""Periodic evaluation, in a child process beside the training."""

import dataclasses
import statistics
from collections.abc import Callable
from concurrent.futures import Future, wait

from ..actors.child import Child
from ..actors.evaluation import Evaluator
from ..actors.pulse import TICKS
from ..policy.weights import Weights
from .plan import Plan
from .tally import Score, Tally


class Judge:
    """Scores a version every `eval_every` steps, or as often as it can, and keeps the best."""

    def __init__(self, plan: Plan, tally: Tally, notify: Callable[[str], None]) -> None:
        self._plan, self._tally, self._notify = plan, tally, notify
        self._child: Child | None = None
        self._pending: tuple[Future[list[float]], Weights, int] | None = None
        self._judged = tally.last_score.env_steps if tally.last_score else 0

    def start(self) -> None:
        """Start the child, if the run asks for evaluation."""
        if self._plan.config.eval_every:
            task = dataclasses.replace(self._plan.task, compiled=None)
            self._child = Child(Evaluator, task)

    @property
    def ready(self) -> bool:
        """Whether the child, if there is one, is up."""
        return self._child is None or self._child.built.done()

    def offer(self, weights: Weights, env_steps: int) -> None:
        """Take in a finished evaluation, and start one of this version if it is due."""
        every = self._plan.config.eval_every
        if self._pending and self._pending[0].done():
            self._collect()
        if every and not self._pending and env_steps // every > self._judged // every:
            self._submit(weights, env_steps)

    def finish(self, weights: Weights, env_steps: int, called_off: Callable[[], bool]) -> None:
        """Wait for the running evaluation and for one of the last version."""
        self._await(called_off)
        if env_steps > self._judged and not self._pending:
            self._submit(weights, env_steps)
            self._await(called_off)

    def close(self) -> None:
        """End the child."""
        if self._child:
            self._child.close(grace=0.5)
            self._child = None

    def _submit(self, weights: Weights, env_steps: int) -> None:
        if self._child:
            config, policy = self._plan.config, self._plan.policy(weights)
            # One seed for all, so that versions are compared on the same episodes.
            future = self._child.call("play", policy, config.eval_episodes, config.seed)
            self._pending, self._judged = (future, weights, env_steps), env_steps

    def _await(self, called_off: Callable[[], bool]) -> None:
        ticks, silence = -1, 0.0
        while self._child and self._pending and not called_off():
            if wait([self._pending[0]], 0.1).done:
                self._collect()
                return
            silence = silence + 0.1 if self._child.pulse[TICKS] == ticks else 0.0
            ticks = self._child.pulse[TICKS]
            if silence > self._plan.config.hang_seconds:
                self._give_up("its environment hung")

    def _collect(self) -> None:
        assert self._pending is not None
        (future, weights, env_steps), self._pending = self._pending, None
        if error := future.exception():
            self._give_up(f"{type(error).__name__}: {error}")
            return
        tally = self._tally
        tally.last_score = score = Score(env_steps, statistics.fmean(future.result()))
        if tally.best_score is None or score.mean_return >= tally.best_score.mean_return:
            tally.best_score, tally.best_weights = score, weights

    def _give_up(self, cause: str) -> None:
        self._notify(f"Periodic evaluation has stopped ({cause}). Training is not affected.")
        self._pending = None
        self.close()
