"""Plays policies beside the training, in a child process."""

import functools
from collections.abc import Sequence

from ...core.processes.heartbeat import Heartbeat
from ...policy.stored import StoredPolicies
from ..envs.task import Task
from .episodes import Outcome
from .series import Duel, Entrant, Series, duel, play_series


class Evaluator:
    """Plays on one task."""

    def __init__(self, heartbeat: Heartbeat, task: Task) -> None:
        self._task, self._play = task, functools.partial(play_series, heartbeat=heartbeat)

    def play(self, policy: StoredPolicies, each: Sequence[Series]) -> list[list[Outcome]]:
        """The episodes of each series, in order."""
        return [sorted(self._play(self._task, policy, series)) for series in each]

    def duel(self, first: StoredPolicies, second: StoredPolicies, series: Series) -> Duel:
        """The episodes of two policies, in fair pairs."""
        return duel(Entrant(self._task, first), Entrant(self._task, second), series, self._play)
