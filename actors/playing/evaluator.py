"""Plays policies beside the training, in a child process."""

import functools
from collections.abc import Sequence

from ...core.processes.child import Child
from ...core.processes.heartbeat import Heartbeat
from ...policy.stored import StoredPolicies
from ..envs.task import Task
from .duels import Duel, Entrant, duel
from .episodes import play
from .series import Outcome, Series


def start_evaluator(task: Task, hang_seconds: float) -> Child:
    """Start a child process that holds an `Evaluator`, and is watched for hangs."""
    purpose = "the environment of an evaluation"
    return Child(Evaluator, task, hang_seconds=hang_seconds, purpose=purpose)


class Evaluator:
    """Plays whatever policies it is sent, always on the same task."""

    def __init__(self, heartbeat: Heartbeat, task: Task) -> None:
        self._task, self._play = task, functools.partial(play, heartbeat=heartbeat)

    def play(self, policy: StoredPolicies, each: Sequence[Series]) -> list[list[Outcome]]:
        """Play each series, and return its episodes in order."""
        return [sorted(self._play(self._task, policy, series)) for series in each]

    def duel(self, first: StoredPolicies, second: StoredPolicies, series: Series) -> Duel:
        """Have two policies play a series, and return their episodes in fair pairs."""
        return duel(Entrant(self._task, first), Entrant(self._task, second), series, self._play)
