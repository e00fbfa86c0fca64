"""Scores policies beside the training, in a child process."""

from collections.abc import Sequence

from ..core.heartbeat import Heartbeat
from ..kernels.randomness import generator
from ..policy.stored import StoredPolicy
from .envs.task import Task
from .episodes import Outcome, play
from .matches import play_games


class Evaluator:
    """On one task. Each method gives a list of episodes for each opponent, or just one list."""

    def __init__(self, heartbeat: Heartbeat, task: Task) -> None:
        self._heartbeat, self._task = heartbeat, task

    def play(
        self, policy: StoredPolicy, episodes: int, seed: int, copies: int
    ) -> list[list[Outcome]]:
        """Under the likeliest actions."""
        if self._task.game:
            return [list(play_games(self._task, policy, episodes, seed, self._heartbeat))]
        return [list(play(self._task, policy, episodes, seed, None, None, copies, self._heartbeat))]

    def compete(
        self, policy: StoredPolicy, episodes: int, seed: int, rivals: Sequence[StoredPolicy]
    ) -> list[list[Outcome]]:
        """So many games against a random player, and about as many shared among the rivals.

        With those, both sample their moves, or every game might be the same.
        """
        task, heartbeat = self._task, self._heartbeat
        assert task.game
        found = [list(play_games(task, policy, episodes, seed, heartbeat, against="random"))]
        sides, sampler = len(task.game.sides), generator(seed, 4)
        for rival in rivals:
            count = -(-episodes // (len(rivals) * sides)) * sides
            found.append(
                list(play_games(task, policy, count, seed, heartbeat, None, sampler, rival))
            )
        return found
